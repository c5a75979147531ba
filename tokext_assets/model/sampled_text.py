"""Text that a base writes itself. With no reference corpus, it is what the model must go on doing as before."""

from itertools import cycle, islice
from typing import Literal

import torch

from tokext_assets.config.scripts import Characters
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import CannotGenerateError, generate, stop_ids
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError

Part = Literal["train", "heldout"]
DOCUMENT_TOKENS = 128
MOST_TARGET_WORDS = 0.5
# Model-written. They only set a kind of text going, and the two parts share none.
_BEGINNINGS: dict[Part, str] = {
    "train": """The history of|In 1998,|She opened the|According to the|A new study|When I was|To install|Dear|The city
|Researchers at|If you want|He said that|One of the most|The court|This chapter|On Monday,|My grandmother|The team
|Most people|Before the war,|The first step|It is a|Prices rose|Our company|The patient|After dinner,|In mathematics,
|The river|Why do|The film|Last summer,|The function""",
    "heldout": """The origin of|By 2010,|He walked into|Officials in|A recent report|When we arrived,|To make|Thank you
|The island|Scientists have|If the weather|She explained that|One reason|The government|This article|On Friday,
|My brother|The match|Many students|During the century,|The next step|There is a|Sales fell|The museum|The disease
|After school,|In physics,|The forest|How does|The novel|Every morning,|The server""",
}


def sample_documents(
    lm: CausalLM, files: TokenizerFiles, part: Part, count: int, script_chars: Characters
) -> list[str]:
    """`script_chars` are those of the target language: where the base wanders into it, the model is meant to change."""
    beginnings = _BEGINNINGS[part].replace("\n", "").split("|")
    prompts = [[*files.start_ids, *ids] for ids in files.encode(list(islice(cycle(beginnings), count)))]
    try:
        with torch.random.fork_rng():
            torch.manual_seed(list(_BEGINNINGS).index(part))
            written = generate(lm, prompts, [DOCUMENT_TOKENS] * count, stop_ids(lm, files), sample=True)
    except CannotGenerateError as error:
        raise CannotGenerateError(
            f"{error} So it cannot write its own reference text. Set reference_corpus."
        ) from error
    documents = []
    for prompt, ids in zip(prompts, written, strict=True):
        words = (
            files.backend.decode([i for i in prompt + ids if i < files.size]).replace("\ufffd", "").strip().split(" ")
        )
        kept = [word for word in words if script_chars.isdisjoint(word)]
        if len(kept) > (1 - MOST_TARGET_WORDS) * len(words):
            documents.append(" ".join(kept))
    if 4 * len(documents) < count:
        raise UserError(
            f"{files.name} writes mostly the target language, so it has no other to keep. Set reference_corpus."
        )
    return documents
