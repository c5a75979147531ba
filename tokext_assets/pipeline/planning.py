"""What a run would build, the disk that it needs, and whether its inputs are there, before it starts."""

import shutil
import time
from dataclasses import dataclass

from tokext_assets.config.extend import AUTO_MAX
from tokext_assets.config.sources import Source
from tokext_assets.config.stages import Stage
from tokext_assets.corpus.discovery import find_files, format_of
from tokext_assets.errors import RETRY_SECONDS, UserError, is_transient
from tokext_assets.formats import models
from tokext_assets.formats.huggingface import ModelFacts
from tokext_assets.notices import log
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.devices import require_means
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.store.results import Results

# Rough, and on the high side.
_UNPACKING = 3
_BYTES_PER_DOCUMENT = 5000
_BYTES_PER_NEW_TOKEN = 150


def check_inputs(arms: list[Arm], until: Stage) -> tuple[list[Arm], list[str]]:
    """The arms whose inputs can all be found, and what is wrong with the others. Downloads the base if need be."""
    ready, mistakes = [], []
    delays = list(RETRY_SECONDS[:2])  # For all arms together: someone is waiting.
    for arm in arms:
        while True:
            try:
                _check(arm, until)
                ready.append(arm)
            except UserError as error:
                if delays and is_transient(error):
                    log.info("%s Trying again in %d s.", error, delays[0])
                    time.sleep(delays.pop(0))
                    continue
                mistakes.append(str(error))
            break
    return ready, mistakes


def _check(arm: Arm, until: Stage) -> None:
    _ = arm.scored_texts
    if until == Stage.corpus:
        return
    arm.lineage("fertility")
    if until == Stage.tokenizer:
        return
    # Before the weights are fetched.
    if arm.recipe.init.runs_the_base and _pending(arm, Stage.checkpoint):
        require_means(arm, arm.recipe.init)
    if until == Stage.bpb and _pending(arm, Stage.bpb):
        require_means(arm, arm.recipe.bpb)
    arm.lineage("bpb")


@dataclass(frozen=True)
class Plan:
    stages: list[Stage]
    builds: dict[tuple[str, str], list[bool]]
    """For each language and method, whether each stage would be built."""
    bytes_by_arm: dict[tuple[str, str], int]
    """An artifact that arms share counts under the first."""
    free_bytes: int


def make_plan(arms: list[Arm], until: Stage) -> Plan:
    builds, sizes = {}, {}
    counted: set[str] = set()
    for arm in arms:
        pending, key = [_pending(arm, stage) for stage in until.and_earlier()], (arm.language.name, arm.method)
        artifacts = {name: size for stage in pending for name, size in stage.items()}
        builds[key] = list(map(bool, pending))
        sizes[key] = sum(size for name, size in artifacts.items() if name not in counted)
        counted |= artifacts.keys()
    home = arms[0].project.home
    free = shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists())).free
    return Plan(until.and_earlier(), builds, sizes, free)


def _pending(arm: Arm, stage: Stage) -> dict[str, int]:
    """The artifacts that the stage has yet to build, with estimates of their sizes."""
    if stage == Stage.corpus:
        corpora = {arm.corpus_fingerprint(m): m.corpus if m else arm.reference for m in [*arm.members, None]}
        missing = {name: corpus for name, corpus in corpora.items() if not arm.store.has(stage, name)}
        return {name: _text_size(corpus, corpus.samples) for name, corpus in missing.items()}
    if stage == Stage.tokenizer:
        name = arm.tokenizer_inputs[stage]
        return {} if arm.store.has(stage, name) else {name: _tokenizer_size(arm)}
    try:
        # Asking the Hub for the weights' fingerprint would download them.
        cached = Arm(arm.project, arm.language.name, arm.method, arm.overrides, Inputs(arm.project.home, offline=True))
        lineage = cached.lineage("bpb")
    except UserError:
        lineage = {"checkpoint": str(arm)}
    if stage == Stage.checkpoint:
        return {} if arm.store.has(stage, lineage[stage]) else {lineage[stage]: _checkpoint_size(arm)}
    latest = Results(arm.project.home).latest(arm.language.name, arm.method, "bpb")
    return {} if latest and latest["fingerprints"] == lineage else {f"{arm} bpb": 0}


def _text_size(source: Source, samples: int) -> int:
    most = samples * _BYTES_PER_DOCUMENT
    if not source.path:
        return most
    files = find_files(source)
    packed = [file.suffix.lower() == ".gz" or format_of(file, source) == "parquet" for file in files]
    return min(most, sum(f.stat().st_size * (_UNPACKING if p else 1) for f, p in zip(files, packed, strict=True)))


def _budget(arm: Arm) -> int:
    return AUTO_MAX if arm.recipe.extension_size == "auto" else arm.recipe.extension_size


def _tokenizer_size(arm: Arm) -> int:
    files = models.files_in(models.tokenizer_folder(arm.base_model), models.TOKENIZER_FILES)
    return sum(file.stat().st_size for file in files) + _budget(arm) * _BYTES_PER_NEW_TOKEN


def _checkpoint_size(arm: Arm) -> int:
    facts = ModelFacts.read(models.tokenizer_folder(arm.base_model))
    rows = (_budget(arm) + arm.recipe.init.pad_to_multiple_of) * (1 if facts.tied else 2)
    return models.weights_size(arm.base_model) + 4 * rows * (facts.hidden_size or 0) + _tokenizer_size(arm)
