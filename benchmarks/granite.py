"""What the benchmarks of Granite share: a project, one short training, and tasks from held-out text."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import read_texts
from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.examinees import Model
from tokext_assets.evaluation.abilities.languages import TextLanguage
from tokext_assets.evaluation.abilities.tasks import Tasks
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.stages.judging import of_checkpoint
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.training.changes import save_changes
from tokext_assets.training.states import Point
from tokext_assets.training.validation import Validator
from tokext_assets.training.writing import write_trained
from tokext_assets.utils.model_files import ADAPTER_FOLDER
from tokext_assets.utils.trees import merged
from tokext_assets.utils.yaml_files import dump_yaml
from tokext_assets_tests.conftest import build

BASE = "ibm-granite/granite-4.0-350m"


SHORT_TRAINING = {
    "extension_size": 250,
    "force": True,
    "init": {"distill": {"tokens": 30_000}},
    "adapt": {"tokens": 60_000, "checks": 5, "check_texts": 4, "stop_when_ready": False},
}


def enter_project(
    corpora: Path, work: Path, overrides: list[str], recipe: dict[str, Any] = SHORT_TRAINING, language: str = "arabic"
) -> None:
    settings = recipe | {
        "base_model": BASE,
        "corpora": {language: {"path": str(corpora / language / "train.jsonl.gz")}},
        "reference_corpus": {"path": str(corpora / "english/train.jsonl.gz")},
    }
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    Path("tokext.yaml").write_text(dump_yaml(merged(settings, parse_overrides(overrides, Recipe))))


def checkpoints() -> list[Path]:
    """In the order of training. Each is named for the tokens that it has seen."""
    validate = Validator.__call__

    def validate_and_keep(validator: Validator, point: Point, could_stop: bool) -> bool:
        (folder := Path(f"checkpoints/{point.tokens:07}").resolve()).mkdir(parents=True)
        save_changes(validator.model, validator.job.work, writes=True)
        write_trained(validator.job, validator.job.plan, folder)
        shutil.rmtree(validator.job.work / ADAPTER_FOLDER)
        return validate(validator, point, could_stop)

    if not Path("checkpoints").is_dir():
        with patch.object(Validator, "__call__", validate_and_keep):
            build("add", language="arabic", until="adapted")
    return sorted(Path("checkpoints").resolve().iterdir())


def model_of(name: str) -> Model:
    weights = of_checkpoint(Checkpoint(name), name)
    files = weights.files.starting_with(["Ċ"])
    hardware = Project(Path.cwd()).recipe("add", {}).bpb
    return Model(f"{name} {hardware.dtype}", files, partial(weights.run, files, hardware, 0))


def heldout_tasks(corpora: Path, base: Model, name: str = "arabic") -> Tasks:
    documents = list(filter(None, map(sentences_of, read_texts(corpora / name / "heldout.jsonl.gz"))))
    language = TextLanguage.of(name.title(), (each[0] for each in documents))
    return Tasks(EvalData(documents, base.files, AbilitySettings().sentence_tokens), language, 0)


def remember(key: str, find: Callable[[], Any]) -> Any:
    return ArtifactStore(Path(".tokext").resolve()).measured(Address("benchmark", key), find)
