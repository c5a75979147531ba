"""Two toy stages: a list of a tokenizer's new tokens, and a report of the longest token in each evaluation set."""

from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.tables import CHANGE, Figure
from tokext_assets.pipeline.stage import ArtifactStage, Report
from tokext_assets.pipeline.stages.eval_sets import COUNTED_SETS, counted_texts
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.tokenizer.opening import open_tokenizer


class Listing(ArtifactStage):
    """The new tokens, one a line."""

    name, asset = "listing", "token_listing"
    needs = (TOKENIZER,)
    reads = ("extension_size",)
    goes_with = TOKENIZER

    def build(self, step, folder):
        files = open_tokenizer(step.folder(TOKENIZER))
        new = range(files.size - step.settings.extension_size, files.size)
        (folder / "tokens.txt").write_text("\n".join(map(files.token, new)), encoding="utf-8")


class Longest(Report):
    """The longest token that each text uses."""

    asset = "longest_report"
    needs = (TOKENIZER, COUNTED_SETS)
    goes_with = TOKENIZER
    metric = Metric(
        name="longest",
        title="longest token",
        change_in="length",
        figures=(Figure("longest", int, compared=True, header="longest token", format="d"), *CHANGE),
    )

    def measure(self, step):
        tokenizers, sets = [open_tokenizer(place) for place in (step.base_model, step.folder(TOKENIZER))], []
        for text in counted_texts(step):
            documents = list(text.documents(step))
            paired = [
                [max(len(files.token(i)) for i in ids) for ids in files.encode(documents)] for files in tokenizers
            ]
            base, arm = ({"longest": max(lengths), "text_fingerprint": text.fingerprint} for lengths in paired)
            comparable_by = (step.lineage["base_tokenizer"], text.fingerprint)
            sets.append(self.scored_set(text.described(step), base, arm, paired, *comparable_by))
        return {"sets": sets}


LISTING, LONGEST = Listing(), Longest()
