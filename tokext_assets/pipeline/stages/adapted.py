"""The training stage, and its control."""

import shutil
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.recipe import Recipe
from tokext_assets.config.training import AUTO_EPOCHS, AdaptSettings
from tokext_assets.corpus.conversations import Rendering, longest_checked, longest_of_corpus
from tokext_assets.evaluation.results import Build, Lineage, base_key
from tokext_assets.pipeline.arm import RESUME, Step
from tokext_assets.pipeline.stage import ArtifactStage, Input
from tokext_assets.pipeline.stages.abilities import ABILITIES
from tokext_assets.pipeline.stages.base_text import is_fluent, kept_text, text_start
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.pinning import request_of
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.pipeline.store.exports import local_facts
from tokext_assets.report import training
from tokext_assets.report.ui import Markdown
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import UserError, explained
from tokext_assets.utils.model_files import weights_size
from tokext_assets.utils.notices import log, warn
from tokext_assets.utils.system import cpu_has_bfloat16, usable_memory
from tokext_assets.utils.trees import leaves

_SAMPLE_CHARS, _BFLOAT16_PAYS_BYTES = 200_000, 200e6
_HOW_IT_RUNS = ("device", "micro_batch_tokens", "activation_checkpointing", "parallel", "processes", "nodes")


def _chat_rows(step: Step) -> str | None:
    if not (name := step.settings.adapt.chat_rows):
        return None
    if not Path(name).is_file():
        raise UserError(f"adapt.chat_rows: {name} is not a file. Check the path.")
    return step.inputs.files(name, [Path(name)])


def _sibling(step: Step) -> str | None:
    if not (name := step.settings.adapt.carry_from):
        return None
    manifest = step.open(name).manifest if Path(name).is_dir() else {}
    if (manifest.get("stage"), manifest.get("format")) != (ADAPTED.name, "huggingface"):
        raise UserError(f"adapt.carry_from: {name} is no export of a trained arm. Make one with `tokext export`.")
    return step.inputs.base_weights(name)


def _longest_chat(step: Step) -> int:
    """In the base's tokens. Finding it tries the rows, so that a mistake in them shows before any model is loaded."""
    settings, files = step.settings.adapt, step.base.tokenizer
    if settings.chat_rows and not is_chat_model(files):
        raise UserError(f"adapt.chat_rows needs a chat template, and {step.base_model} has none. Unset it.")
    if settings.carry_from or not (is_chat_model(files) and settings.chat_share != 0):
        return 0

    def find() -> int:
        context = context_length(read_config(step.base.without_weights, step.trust_remote_code))
        rendering = partial(Rendering, ChatTemplate(TextEncoder(files)), settings.chat_limit(context))
        if settings.chat_rows:
            return longest_checked(rendering(), Path(settings.chat_rows))
        return max((longest_of_corpus(rendering(), m.corpus) for m in step.members if m.corpus.path), default=0)

    from tokext_assets.model.loading import context_length, read_config

    return step.once(_longest_chat, find)


def _budget(step: Step) -> int:
    """In tokens. `auto`, and `minutes` alone, stay within a few passes through the corpus."""
    settings = step.settings.adapt
    if settings.tokens and settings.tokens != "auto":
        return settings.tokens
    rows = step.open(step.folder(CHECKPOINT)).init_report["new_rows"]
    files, tokens = TOKENIZER.opened(step).files, 0.0
    for corpus in (CORPUS.text(step, member) for member in step.members):
        sample = corpus.train_sample(_SAMPLE_CHARS)
        tokens += corpus.report["train_chars"] * sum(map(len, files.encode(sample))) / sum(map(len, sample))
    most = int(AUTO_EPOCHS * tokens)
    if not settings.tokens:
        return most
    if (budget := settings.budget(rows)) > most:
        warn(
            f"adapt.tokens=auto is {most:,} here, which is {AUTO_EPOCHS} passes through the corpus. "
            f"More text would allow {budget:,}."
        )
    return min(budget, most)


def _tokens_in_time(job: Any, warns: bool) -> int:
    from tokext_assets.training.forecast import tokens_in_time

    if (tokens := tokens_in_time(job)) > job.most_tokens and warns:
        warn(
            f"training may end before adapt.minutes, at {job.most_tokens:,} tokens, which is {AUTO_EPOCHS} passes "
            f"through the corpus. More text would allow about {tokens:,}."
        )
    return min(tokens, job.most_tokens)


def _precision(step: Step, leased: AdaptSettings) -> dict[str, Any]:
    """The key says only whether the user ruled it out, so a checkpoint does not turn stale on another CPU."""
    gains = leased.device == "cpu" and cpu_has_bfloat16() and weights_size(step.base_model) > _BFLOAT16_PAYS_BYTES
    return {"dtype": "bfloat16"} if gains and not step.gave("adapt", "dtype") else {}


CHAT_ROWS, SIBLING = (
    Input("chat_rows", "your chat rows", _chat_rows),
    Input("sibling", "the sibling's export", _sibling),
)


class AdaptedStage(ArtifactStage):
    """The resized checkpoint, trained with its base as the teacher. It is built only where adapt.tokens or
    adapt.minutes, in this launch or in tokext.yaml, asks for it, and skipped elsewhere."""

    name, asset, asked_by = "adapted", "adapted_checkpoint", "adapt.tokens=auto"
    needs = (CHECKPOINT, CHAT_ROWS, SIBLING)
    after = (ABILITIES,)  # What is cheap to learn of an arm is known before hours are spent on it.
    reads = ("adapt", "thresholds")
    hardware = "adapt"
    is_verified = True
    kinds = frozenset({"pytorch"})
    version = 2
    on_request = trains = True
    progress = training.TABLE

    def is_wanted(self, recipe: Recipe) -> bool:
        return bool(recipe.adapt.trains or recipe.adapt.carry_from)

    def ignored(self, settings: Recipe) -> set[str]:
        """Thresholds only say when training may stop. Its reports judge it, under any others."""
        by_content = ("chat_rows", "carry_from", "carry_base", "control")
        return {"thresholds", *(f"adapt.{key}" for key in (*_HOW_IT_RUNS, *by_content))}

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        insists = step.gave("adapt", "dtype") and step.settings.adapt.dtype == "float32"  # See `_precision`.
        return super().own_keys(step, needs | ({"dtype": "float32"} if insists else {}))

    def lineage_of(self, step: Step) -> Lineage:
        anew, last = super().lineage_of(step), step.last_build()
        return last.fingerprints if last and self._stands(step, last, anew) else anew

    def request(self, step: Step) -> dict[str, str] | None:
        return request_of(step, self) if self.is_wanted(step.settings) else None

    def _stands(self, step: Step, last: Build, anew: Lineage) -> bool:
        """Settings that ask for no training do not undo one. A new base does only in a run that trains."""
        was, now, is_wanted = last.request or {}, request_of(step, self), self.is_wanted(step.settings)
        if is_wanted and not (was["training"] == now["training"] if was else self._had_these_settings(step, last)):
            return False
        if last.fingerprints.get(CHECKPOINT.name) == anew[CHECKPOINT.name]:
            return True
        is_trained_anew = is_wanted and (step.trains or step.store.has(Address(self.name, anew[self.name])))
        if was.get("start") != now["start"]:
            return False
        return base_key(last.fingerprints) == base_key(anew) or not is_trained_anew

    def _had_these_settings(self, step: Step, last: Build) -> bool:
        """For a build that was stored without its request."""
        was, files = dict(leaves(last.settings)), {need: step.input(need) for need in (CHAT_ROWS, SIBLING)}
        return all(was.get(key, value) == value for key, value in leaves(self.counted_settings(step))) and all(
            last.fingerprints.get(need.name) == found for need, found in files.items()
        )

    def check_ready_to_run(self, step: Step) -> None:
        self._require_wanted(step)
        _sibling(step)
        vocabulary, settings = step.of(TOKENIZER).settings, step.settings.adapt
        adds = vocabulary.extension_size or vocabulary.tokens or vocabulary.special_tokens
        if not (adds or settings.carry_from) and "rows" in (settings.recipe, *settings.phases):
            raise UserError(
                "trim alone adds no embeddings, so `rows` has nothing to train. Set adapt.recipe=lora, with no phases."
            )
        _longest_chat(step)

    def build(self, step: Step, folder: Path) -> None:
        self._require_wanted(step)
        if not (sibling := step.settings.adapt.carry_from):
            self.train(step, folder, None)
            return
        from tokext_assets.training.weight_transfer import carry

        manifest = step.open(sibling).manifest
        named = None if manifest.get("base_is_local") else manifest["base_model"]
        if not (
            its_base := step.settings.adapt.carry_base
            or local_facts(step.home, manifest.get("export_id")).get("base_model", named)
        ):
            raise UserError(
                f"adapt.carry_from: {sibling} was trained on a folder named {manifest['base_model']}, in another "
                "project. Give that folder as adapt.carry_base."
            )
        if step.inputs.base_weights(its_base) != manifest["lineage"]["base_weights"]:
            raise UserError(f"adapt.carry_from: {its_base} has changed since {sibling} was trained on it. Restore it.")
        carry(self._job(step, step.settings.adapt, [], None), step.open(sibling), step.open(its_base), folder)

    def train(self, step: Step, folder: Path, control_steps: int | None) -> None:
        from tokext_assets.training.adapt import adapt

        start, given = text_start(step), step.settings.adapt
        imitate = is_fluent(step) if given.imitate is None else given.imitate
        chosen: dict[str, Any] = {"tokens": _budget(step), "imitate": imitate}
        with step.device() as leased:
            job = self._job(step, leased.model_copy(update=chosen | _precision(step, leased)), start, control_steps)
            if given.minutes:
                job = replace(job, expected_tokens=_tokens_in_time(job, warns=not given.tokens))
        replayed = int(job.settings.or_default("replay_share") * job.planned_tokens)
        reference = kept_text(step, replayed // AUTO_EPOCHS, tops_up=True)  # It may take the device itself.
        with step.device() as leased:
            how = "imitating the base" if job.settings.imitate else "on the text"
            log.info("%s: training the %s (%s), %s", step, self.asset.replace("_", " "), given.recipe, how)
            job = replace(job, settings=job.settings.model_copy(update={"device": leased.device}))
            corpora = [(CORPUS.text(step, member), member.weight) for member in step.members]
            adapt(job, corpora, reference, folder, lambda point: self._note(step, point.model_dump()))

    def after_publishing(self, step: Step) -> None:
        shutil.rmtree(self._work(step), ignore_errors=True)

    def report(self, step: Step) -> dict[str, Any]:
        return step.open(step.folder(self)).adapt_report

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        return CHECKPOINT.estimated_bytes(step.of(CHECKPOINT), None)

    def forecast(self, step: Step) -> dict[str, Any] | None:
        if (settings := step.settings.adapt).carry_from:
            return None
        from tokext_assets.model.devices import visible_gpus
        from tokext_assets.training import forecast

        rows, trust = max(1, TOKENIZER.budget(step.of(TOKENIZER))), step.trust_remote_code
        gpus = step.gpus if visible_gpus() and settings.device != "cpu" else 0
        processes = (settings.processes or gpus or 1) * settings.nodes
        config = step.base.without_weights
        memory = forecast.memory_bytes(config, settings, rows, processes, bool(gpus), trust, _longest_chat(step))
        hours, tokens = None, settings.budget(rows)
        try:
            base = step.open(step.inputs.model_folder(step.base_model))
            if gpus or memory < usable_memory():
                with step.device() as leased:
                    one = leased.model_copy(
                        update={"device": leased.device.partition(",")[0]} | _precision(step, leased)
                    )
                    seconds = forecast.seconds_per_token(base, one, rows) / (processes if gpus else settings.nodes)
                if settings.minutes:
                    tokens = min(tokens or sys.maxsize, int(60 * settings.minutes / seconds))
                hours = seconds * tokens / 3600
        except Exception as error:
            if not explained(error):  # The weights may not be here yet, or may not fit one device.
                raise
        return asdict(training.Forecast(tokens, processes, memory, hours))

    def describe(self, step: Step) -> dict[str, Any]:
        from tokext_assets.report.charts import training_charts

        report = self.report(step)
        charts = training_charts({self.name: report})
        shown = ("recipe", "imitated", "dtype", "ended", "tokens_trained", "tokens_kept", "new_token_bias")
        return {key: report[key] for key in shown if key in report} | {
            **{name: Markdown(f"![{name}]({uri})") for name, uri in charts.items()},
            "warnings": " ".join(report["warnings"]) or "none",
        }

    def _work(self, step: Step) -> Path:
        return step.home / RESUME / step.lineage[self.name]

    def _require_wanted(self, step: Step) -> None:
        if not self.is_wanted(step.settings):
            raise UserError(f"{step} asks for no {self.asset}. Set {self.asked_by}.")

    def _job(self, step: Step, settings: AdaptSettings, start: list[str], control_steps: int | None) -> Any:
        from tokext_assets.training.job import TrainingJob

        return TrainingJob(
            settings=settings,
            thresholds=step.settings.thresholds,
            base=step.base,
            tokenizer=TOKENIZER.opened(step),
            resized=step.open(step.folder(CHECKPOINT)),
            work=self._work(step),
            text_start=start,
            languages=[member.name.replace("_", " ").title() for member in step.members],
            control_steps=control_steps,
        )

    def _note(self, step: Step, point: dict[str, Any]) -> None:
        figures = training.figures_of(point)
        log.info("%s: %s", step, training.point_text(figures))
        step.note_progress(point["step"], figures | {"stage": self.name})


class ControlStage(AdaptedStage):
    """The base with its own tokenizer, trained on the same text as the adapted checkpoint: what the text alone gives.
    A run builds it only with adapt.control."""

    name, asset, asked_by = "control", "control_checkpoint", "adapt.control=true, with adapt.tokens"

    def __init__(self, adapted: AdaptedStage) -> None:
        self.adapted, self.needs, self.after = adapted, (adapted,), ()  # type: ignore[assignment]

    def is_wanted(self, recipe: Recipe) -> bool:
        return recipe.adapt.control and self.adapted.is_wanted(recipe)

    def request(self, step: Step) -> None:
        return None

    def _stands(self, step: Step, last: Build, anew: Lineage) -> bool:
        return last.fingerprints.get(self.adapted.name) == anew[self.adapted.name]

    def check_ready_to_run(self, step: Step) -> None:
        self._require_wanted(step)
        if base_key(step.lineage) != base_key(step.of(CHECKPOINT).lineage):
            raise UserError(f"{step} was trained on an earlier base. For a control, train it again with adapt.tokens.")
        if step.settings.adapt.recipe == "rows" or step.settings.adapt.carry_from:
            raise UserError("a control needs an arm that trains its backbone. Set adapt.recipe to edges, lora or full.")

    def build(self, step: Step, folder: Path) -> None:
        self.check_ready_to_run(step)
        self.train(step, folder, self.adapted.report(step)["steps_kept"])


ADAPTED = AdaptedStage()
CONTROL = ControlStage(ADAPTED)
