"""Runs tasks of lm-evaluation-harness on a model that is already loaded."""

import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from numbers import Real
from typing import Any

from tokext_assets.config.evaluation import AbilitySettings
from tokext_assets.evaluation.abilities.findings import Benchmark
from tokext_assets.evaluation.sequential import ratio_of
from tokext_assets.evaluation.statistics import Change, paired_difference
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.utils.errors import UserError, first_line, needs_extra

Scores = dict[str, Any]
"""Of one `task` and `metric`: its `value`, whether `higher_is_better`, and its terms `by_example`, if a mean."""


def task_manager(settings: AbilitySettings) -> Any:
    """Refuses a missing harness or an unknown task, so that it can be called before any long work."""
    with needs_extra("lm-eval", "lm-eval", "abilities.lm_eval_tasks"):
        from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=settings.lm_eval_folder)
    for task in settings.lm_eval_tasks:
        if task not in manager.all_tasks:
            raise UserError(f"abilities.lm_eval_tasks: lm-eval has no task '{task}'. `lm-eval ls tasks` lists them.")
    return manager


def run_tasks(checkpoint: Checkpoint, settings: AbilitySettings, loaded: Any) -> list[Scores]:
    """`loaded` is the checkpoint in Transformers."""
    manager, lm, start_id = task_manager(settings), loaded.lm, loaded.files.start_ids[-1]
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from transformers import AutoTokenizer

    class Model(HFLM):
        def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
            """The harness cuts the joint ids at the context's length, though a new token may span the two."""
            read, answer = super()._encode_pair(context, continuation)
            if read + answer == self.tok_encode(context + continuation) and answer:
                return read, answer
            # After a line break, where SentencePiece adds no space of its own.
            text = context[len(context.rstrip()) :] + continuation
            lead, joint = (self.tok_encode(each, add_special_tokens=False) for each in ("\n", f"\n{text}"))
            return read, joint[len(lead) :] if joint[: len(lead)] == lead else self.tok_encode(
                text, add_special_tokens=False
            )

    tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code)
    try:
        with lm.float32_head(), redirect_stdout(sys.stderr):
            found = simple_evaluate(
                Model(lm.model, tokenizer=tokenizer, prefix_token_id=start_id),
                tasks=settings.lm_eval_tasks,
                limit=settings.lm_eval_limit,
                task_manager=manager,
                bootstrap_iters=0,
                confirm_run_unsafe_code=checkpoint.trust_remote_code,
            )
    except Exception as error:  # A task brings its own code and data.
        raise UserError(f"lm-eval failed on {', '.join(settings.lm_eval_tasks)}: {first_line(error)}") from error
    return list(_scores(found))


def _scores(found: dict[str, Any]) -> Iterator[Scores]:
    for task, figures in found["results"].items():
        for key, value in figures.items():
            metric, _, chosen = key.partition(",")
            if chosen and isinstance(value, Real) and not metric.endswith("_stderr"):
                examples = sorted(found["samples"].get(task, ()), key=lambda example: example["doc_id"])
                values = [example.get(metric) for example in examples if example["filter"] == chosen]
                numeric = bool(values) and all(isinstance(each, Real) for each in values)
                is_mean = numeric and math.isclose(sum(values) / len(values), value, abs_tol=1e-9)
                yield {
                    "task": task,
                    "metric": metric if chosen == "none" else key,
                    "value": float(value),
                    "higher_is_better": found["higher_is_better"].get(task, {}).get(metric) is not False,
                    "by_example": list(map(float, values)) if is_mean else None,
                }


def compared(base: Scores, arm: Scores) -> Benchmark:
    examples = base["by_example"], arm["by_example"]
    difference = paired_difference(*examples) if all(examples) else Change(arm["value"] - base["value"], None, None)
    named = {key: base[key] for key in ("task", "metric", "higher_is_better")}
    estimate = ratio_of(*examples, 1) if all(examples) else None
    return Benchmark(**named, base=base["value"], arm=arm["value"], difference=difference, estimate=estimate)
