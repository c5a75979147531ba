"""The tokenized corpus."""

from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member, is_bundled
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.spec import REFERENCE
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage
from tokext_assets.pipeline.stages.corpus import CORPUS, text_bytes
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.tokenizer.token_ids import new_ids_of
from tokext_assets.utils.files import read_json
from tokext_assets.utils.model_files import TOKENIZED_REPORT
from tokext_assets.utils.notices import log


def train_split(step: Step, member: Member) -> str:
    """The prefix of its files. Each language of a mix, and each source, has its own, so that Megatron can weight it."""
    return "-".join(filter(None, ("train", member.language.name if step.language.mixed else "", member.source_name)))


def reference_splits(step: Step) -> dict[str, float]:
    """Likewise, with their shares."""
    by_source = {} if is_bundled(step.reference) else step.reference.by_source()
    return {f"{REFERENCE}-{name}" if name else REFERENCE: share for name, (_, share) in by_source.items()}


class TokenizedStage(ArtifactStage):
    """The corpus and the reference corpus as token ids, in Megatron's .bin and .idx files. A run builds it only with
    `--until tokenized` or tokenize.enabled."""

    name, asset, group = "tokenized", "tokenized_corpus", "pretraining"
    version = 2
    needs = (TOKENIZER,)
    after = (FERTILITY,)  # What is cheap to learn of a tokenizer is known before a large corpus is read.
    reads = ("tokenize",)
    on_request = True

    def is_wanted(self, recipe: Recipe) -> bool:
        return recipe.tokenize.enabled

    def is_repeated_unasked(self, recipe: Recipe) -> bool:
        return False  # It may read terabytes.

    def ignored(self, settings: Recipe) -> set[str]:
        return {"tokenize.enabled", "tokenize.reference_share"}

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.megatron.tokenize import Text, tokenize_corpus

        def text(member: Member) -> Text:
            return Text(CORPUS.text(step, member), CORPUS.cleaning(step, member))

        log.info("%s: tokenizing the corpus", step)
        tokenizer, name = TOKENIZER.opened(step), step.lineage[self.name]
        new_ids = new_ids_of(tokenizer.summary)
        own = {train_split(step, member): text(member) for member in step.members}
        cleaning, corpora = CORPUS.cleaning(step, None), [corpus for corpus, _ in CORPUS.text(step, None).by_source]
        reference = {split: Text(each, cleaning) for split, each in zip(reference_splits(step), corpora, strict=False)}
        tokenize_corpus(tokenizer.folder, new_ids, own, reference, step.settings.tokenize, step.workers, name, folder)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        """Ids take about the room of their text, and the shards' own files stay until they are joined."""
        return 2 * sum(map(text_bytes, [*(member.corpus for member in step.members), step.reference]))

    def describe(self, step: Step) -> dict[str, Any]:
        report = read_json(step.folder(self) / TOKENIZED_REPORT)
        counts = {f"{split}_{key}": own[key] for split, own in report["splits"].items() for key in ("docs", "tokens")}
        return (
            counts
            | {key: report[key] for key in ("id_type", "new_tokens")}
            | {"warnings": " ".join(report["warnings"]) or "none"}
        )


TOKENIZED = TokenizedStage()
