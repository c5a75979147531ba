"""What is learned of a base once, by running it: how it starts a text, whether it is fluent, and text of its own.

Each takes the step's device if it has work to do, so a stage asks for them before it takes that itself.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled
from tokext_assets.config.hardware import Hardware
from tokext_assets.corpus.samples import Blend, mixed_sample, text_to_keep
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stages.corpus import CORPUS, alphabet
from tokext_assets.pipeline.stages.prior_languages import prior_corpora
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log

VERSION = 1
"""Raise it with the versions of the stages that run a model."""


def text_start(step: Step) -> list[str]:
    """The tokens that the base, and every checkpoint of it, is given before plain text."""

    def choose(lm: Callable[[], Any]) -> dict[str, Any]:
        from tokext_assets.model.text_start import choose_start

        found = choose_start(lm, step.base.tokenizer)
        log.info("%s: the base starts a text with %s", step, " ".join(found["tokens"]))
        return found

    return _measured(step, _address(step, "text_start"), choose)["tokens"]


def is_fluent(step: Step) -> bool:
    """Whether the base knows the language of the step's corpus."""
    start, corpora = text_start(step), [(CORPUS.text(step, member), member.weight) for member in step.members]

    def measure(lm: Callable[[], Any]) -> dict[str, Any]:
        from tokext_assets.model import fluency
        from tokext_assets.model.runtime import InTransformers

        model = InTransformers(lm(), step.base.tokenizer.starting_with(start))
        ratio = fluency.bits_against_lzma(model, mixed_sample(corpora, fluency.SAMPLE_CHARS))
        found = "is" if (fluent := ratio < fluency.FLUENT_BELOW) else "is not"
        log.info("%s: the base %s fluent: it needs %.2f of a compressor's bits", step, found, ratio)
        return {"ratio": ratio, "is_fluent": fluent}

    texts = [(corpus.folder.name, weight) for corpus, weight in corpora]
    return _measured(step, _address(step, "fluency", texts), measure)["is_fluent"]


def sample_address(step: Step, part: str, count: int) -> Address:
    return _address(step, "base_text", part, count, alphabet(step.language))


def sampled_text(step: Step, part: Any, count: int) -> list[str]:
    """Up to so many documents. `part` is `train` or `heldout`."""
    start = text_start(step)

    def sample(lm: Callable[[], Any]) -> list[str]:
        from tokext_assets.model.sampled_text import sample_documents

        log.info("%s: sampling reference text from the base (%s)", step, part)
        files = step.base.tokenizer.starting_with(start)
        return sample_documents(lm(), files, part, count, step.language.script_chars)

    return _measured(step, sample_address(step, part, count), sample)


def kept_text(step: Step, tokens: int, tops_up: bool = False) -> Blend:
    reference = None if is_bundled(step.reference) else CORPUS.text(step, None)
    return text_to_keep(reference, prior_corpora(step), tokens, partial(sampled_text, step, "train"), tops_up)


def _address(step: Step, kind: str, *identity: Any) -> Address:
    base = step.inputs.base_tokenizer(step.base_model), step.inputs.base_weights(step.base_model)
    return Address(kind, fingerprint(kind, VERSION, base, identity))


def _measured(step: Step, address: Address, measure: Callable[[Callable[[], Any]], Any]) -> Any:
    """`measure` is given what loads the base."""
    # The device is taken before the measurement's lock: in the other order, two arms could wait for each other.
    with nullcontext(Hardware()) if step.store.has(address) else step.device() as hardware:
        return step.store.measured(address, lambda: measure(partial(step.base.load, hardware)))
