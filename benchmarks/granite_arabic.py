"""One short training of Granite on Arabic, with a checkpoint at each validation, for the benchmarks of judging."""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.recipe import Recipe
from tokext_assets.training.changes import save_changes
from tokext_assets.training.states import Point
from tokext_assets.training.validation import Validator
from tokext_assets.training.writing import write_trained
from tokext_assets.utils.model_files import ADAPTER_FOLDER
from tokext_assets.utils.trees import merged
from tokext_assets.utils.yaml_files import dump_yaml
from tokext_assets_tests.conftest import build

BASE = "ibm-granite/granite-4.0-350m"


def enter_project(corpora: Path, work: Path, overrides: list[str]) -> None:
    settings = {
        "base_model": BASE,
        "extension_size": 250,
        "corpora": {"arabic": {"path": str(corpora / "arabic/train.jsonl.gz")}},
        "reference_corpus": {"path": str(corpora / "english/train.jsonl.gz")},
        "init": {"distill": {"tokens": 30_000}},
        "adapt": {"tokens": 60_000, "checks": 5, "check_texts": 4, "stop_when_ready": False},
        "force": True,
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
