"""What is learned of a base once, by running it: how it starts a text, and reference text of its own.

Each takes the step's device if it has work to do, so a stage asks for them before it takes that itself.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled
from tokext_assets.corpus.earlier import Blend, Documents
from tokext_assets.formats.models import model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.graph.arm import Step
from tokext_assets.notices import log
from tokext_assets.stages.corpus import CORPUS, alphabet
from tokext_assets.stages.earlier import unchanging_text
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint

VERSION = 1
"""Raise it with the versions of the stages that run a model."""
CHARS_PER_TOKEN, DOCUMENT_CHARS = 4, 500
"""About what a base writes of English."""
LEAST_DOCUMENTS = 16


def text_start(step: Step) -> list[str]:
    """The tokens that the base, and every checkpoint of it, is given before plain text."""

    def choose(lm: Callable[[], Any]) -> dict[str, Any]:
        from tokext_assets.formats.text_start import choose_start

        found = choose_start(lm, open_tokenizer(step.base_model, step.trust_remote_code))
        log.info("%s: the base starts a text with %s", step, " ".join(found["tokens"]))
        return found

    return _measured(step, _address(step, "text_start"), choose)["tokens"]


def sample_address(step: Step, part: str, chars: int) -> Address:
    return _address(step, "base_text", part, _documents_for(chars), alphabet(step.language))


def sampled_text(step: Step, part: Any, chars: int) -> list[str]:
    """About so many characters. `part` is `train` or `heldout`."""
    start = text_start(step)

    def sample(lm: Callable[[], Any]) -> list[str]:
        from tokext_assets.formats.base_text import sample_documents

        log.info("%s: sampling reference text from the base (%s)", step, part)
        files = open_tokenizer(step.base_model, step.trust_remote_code).starting_with(start)
        return sample_documents(lm(), files, part, _documents_for(chars), step.language.markers)

    return _measured(step, sample_address(step, part, chars), sample)


def text_to_keep(step: Step, tokens: int, tops_up: bool = False) -> Blend:
    """What a model is trained to stay as it is on. `tops_up`: the base also writes what a reference corpus lacks."""
    reference, (_, *earlier) = CORPUS.text(step, None), unchanging_text(step).corpora
    given = [] if is_bundled(step.reference) else [reference]
    missing = CHARS_PER_TOKEN * tokens - sum(corpus.report["train_chars"] for corpus in given)
    if given and not (tops_up and missing > 0):
        return Blend([reference, *earlier])
    own = [text for corpus in given for text in corpus.train()]
    return Blend([Documents([*own, *sampled_text(step, "train", missing)]), *earlier])


def _documents_for(chars: int) -> int:
    return max(LEAST_DOCUMENTS, -(-chars // DOCUMENT_CHARS))


def _address(step: Step, kind: str, *identity: Any) -> Address:
    base = step.inputs.base_tokenizer(step.base_model), step.inputs.base_weights(step.base_model)
    return Address(kind, fingerprint(kind, VERSION, base, identity))


def _measured(step: Step, address: Address, measure: Callable[[Callable[[], Any]], Any]) -> Any:
    """`measure` is given what loads the base."""

    def load(hardware: Any) -> Any:
        from tokext_assets.formats.causal_lm import CausalLM

        return CausalLM.load(model_folder(step.base_model), hardware, step.trust_remote_code)

    # The device is taken before the measurement's lock: in the other order, two arms could wait for each other.
    with nullcontext() if step.store.has(address) else step.device() as hardware:
        return step.store.measured(address, lambda: measure(partial(load, hardware)))
