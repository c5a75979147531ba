"""The serving report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tokext_assets.config.recipe import Recipe
from tokext_assets.config.serving import ServingSettings
from tokext_assets.corpus.documents import first_documents
from tokext_assets.evaluation import speed
from tokext_assets.evaluation.results import Lineage, Record
from tokext_assets.evaluation.statistics import Change
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Report
from tokext_assets.pipeline.stages.abilities import ABILITIES
from tokext_assets.pipeline.stages.adapted_reports import ADAPTED_ABILITIES
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.eval_sets import counted_texts
from tokext_assets.pipeline.stages.gguf import GGUF, TRAINED_WEIGHTS, as_served, served_checkpoint
from tokext_assets.report import serving as serving_text
from tokext_assets.report.tables import table
from tokext_assets.report.ui import Markdown
from tokext_assets.serving import programs
from tokext_assets.tokenizer.token_ids import new_ids_of
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import NotFetchedError, UserError
from tokext_assets.utils.files import read_json
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log
from tokext_assets.utils.system import CORES

LLAMA_CPP, TRANSFORMERS, SERVER = "llama.cpp", "transformers", "server"


class ServingReport(Report):
    """The base and the arm, timed in turns as they read and write the same text.
    A run makes it only with `--until serving` or serving.enabled."""

    asset, group = "serving_report", "serving"
    needs = (CHECKPOINT, TRAINED_WEIGHTS)
    after = (ABILITIES,)  # A model's speed means nothing without its readiness.
    after_if_wanted = (ADAPTED_ABILITIES, GGUF)
    reads = ("serving", "gguf")
    hardware = "serving"
    on_request = True
    metric = speed.METRIC

    def is_wanted(self, recipe: Recipe) -> bool:
        return recipe.serving.enabled

    def ignored(self, settings: Recipe) -> set[str]:
        return {"serving.enabled", "gguf.enabled", "gguf.stage"}

    def lineage_of(self, step: Step) -> Lineage:
        return as_served(step, super().lineage_of(step))

    def is_repeated_unasked(self, recipe: Recipe) -> bool:
        return not recipe.serving.url  # That server still has the old base, and users of its own.

    def check_ready_to_run(self, step: Step) -> None:
        with suppress(NotFetchedError):  # Then it was never trained here.
            served_checkpoint(step)
        if (settings := step.settings.serving).engine == LLAMA_CPP and not settings.url:
            GGUF.check_ready_to_run(step.of(GGUF))
            programs.program(programs.SERVER)

    def measure(self, step: Step) -> dict[str, Any]:
        from tokext_assets.serving import timing

        checkpoint, sets = served_checkpoint(step), []
        base, own, new_ids = step.base.bpe, checkpoint.bpe, frozenset(new_ids_of(checkpoint.init_report))
        context, (engine, reason) = checkpoint.context_length, _engine(step)
        read, written = timing.sizes(step.settings.serving, context)
        texts, count = [text for text in counted_texts(step) if not text.own], step.settings.serving.texts
        logged = {text.name: timing.requests_of(text.documents(step), [base, own], count, context) for text in texts}
        needed = [timing.tokens_of(request, [base, own]) for requests in logged.values() for request in requests]
        with (
            step.device() as settings,
            _started(step, engine, settings, max([read + written + timing.SPARE_TOKENS, *needed])) as started,
        ):
            (of_base, of_arm), precision = started
            pair = [timing.Contestant(of_base, base, ()), timing.Contestant(of_arm, own, new_ids)]
            _require_same_ids(step, engine, pair)
            for text in texts:
                log.info("%s: timing %s on %s", step, text.name, engine)
                passages: Any = logged[text.name]
                if not passages:
                    documents = first_documents(text.documents(step), 16 * read * count, 16 * read)
                    passages = timing.passages_of(documents, [base, own], count, read)
                turns = timing.take_turns(pair, passages, written)
                named = {"text_fingerprint": fingerprint(list(map(str, passages)))}
                script_chars, ratios = step.language.script_chars, timing.ratios(*turns)
                sides = [named | timing.figures(*each, context, script_chars) for each in zip(pair, turns, strict=True)]
                sets.append(
                    text.described(step)
                    | dict(zip(("base", "arm"), sides, strict=True))
                    | {"ratios": ratios, "vs_base": vars(Change(**ratios["writing_chars_per_second"]).plus(-1))}
                    | {"comparison_key": fingerprint(step.lineage["base_weights"], named, step.lineage[self.name])}
                )
        protocol = {"passages": settings.texts, "prompt_tokens": read, "written_tokens": written}
        stage = "adapted" if TRAINED_WEIGHTS.name in step.lineage else "resized"
        how = {"engine": engine, "engine_reason": reason, "precision": precision, "device": settings.device}
        return how | protocol | {"stage": stage, "timed_on": settings.label, "sets": sets}

    def describe_record(self, record: Record) -> dict[str, Any]:
        headers, rows = serving_text.cells_of(found := speed.findings(record))
        return {
            "writing_gain": 1 + record.sets[0].vs_base.value,
            "reference_writing_gain": 1 + record.sets[-1].vs_base.value,
            "how": " ".join([serving_text.title_of(record.method, found), *serving_text.remarks_on(found)]),
            "figures": Markdown(table(rows, headers, "github")),
        }


def _engine(step: Step) -> tuple[str, str | None]:
    """And why it is not llama.cpp, where that would have been taken."""
    if (settings := step.settings.serving).url or settings.engine == TRANSFORMERS:
        return SERVER if settings.url else TRANSFORMERS, None
    try:
        programs.program(programs.SERVER)
        GGUF.models_to_time(step.of(GGUF))  # Here, so that no device is held while they are converted.
    except UserError as error:
        if settings.engine == LLAMA_CPP:
            raise
        return TRANSFORMERS, str(error)
    return LLAMA_CPP, None


@contextmanager
def _started(
    step: Step, engine: str, settings: ServingSettings, context: int
) -> Iterator[tuple[list[Any], str | None]]:
    """The base's engine and the arm's, and the precision of both."""
    from tokext_assets.model.devices import gpu_uuids
    from tokext_assets.serving.engines import InProcess, Server, llama_server

    if settings.url:
        of_base = Server.at(settings.base_url or settings.url, settings.base_served_name, "base_served_name")
        yield [of_base, Server.at(settings.url, settings.served_name, "served_name")], None
    elif engine == LLAMA_CPP:
        files, gpus = GGUF.models_to_time(step.of(GGUF)), gpu_uuids(str(settings.device))
        with ExitStack() as stack:
            servers = [stack.enter_context(llama_server(f, context, settings.threads or CORES, gpus)) for f in files]
            yield servers, read_json(files[1].with_name(model_files.GGUF_REPORT))["type"]
    else:
        loaded = [InProcess(model.load(settings), model.tokenizer) for model in (step.base, served_checkpoint(step))]
        try:
            yield loaded, loaded[1].lm.dtype
        finally:
            loaded.clear()  # The models leave the GPU before its lock does.


def _require_same_ids(step: Step, engine: str, pair: list[Any]) -> None:
    """A server that reads other tokens than these would be timed on some other model."""
    from tokext_assets.serving.gguf import require_same_ids
    from tokext_assets.tokenizer.awkward_texts import awkward_texts, chats

    if engine == SERVER:
        texts = {name: own[:100] for name, own in GGUF.texts(step).items()}
        base, arm = pair
        odd = {"awkward": awkward_texts(arm.bpe), "chat": chats(arm.bpe, texts["held-out"])}
        remedy = "Serve this arm's export, with its own tokenizer files. For llama.cpp, export with --format gguf."
        for kind, own in {**texts, **odd}.items():
            require_same_ids(arm.bpe, own, arm.engine.ids(own), "the server of serving.url", kind, remedy)
        # The base's server may be as its users have it, so only a count that would skew the gain is refused.
        ours, theirs = (sum(map(len, ids(list(texts["held-out"])))) for ids in (base.bpe.files.encode, base.engine.ids))
        if abs(theirs / ours - 1) > 0.02:
            raise UserError(
                f"the base's server makes {theirs:,} tokens of the held-out text, and {step.base_model} makes "
                f"{ours:,}. Check serving.base_url and serving.base_served_name."
            )


SERVING = ServingReport()
