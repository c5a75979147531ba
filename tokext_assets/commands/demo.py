"""`tokext demo`."""

from tokext_assets.commands.run import Finished, raise_failures, run
from tokext_assets.config.corpus_choice import DEMO_TEXT
from tokext_assets.config.project import Project
from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import log
from tokext_assets.utils.trees import Tree, merged

DEMO: Tree = {
    "base_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "extension_size": 100,
    "corpus": {"path": str(DEMO_TEXT / "hindi.txt"), "heldout_fraction": 0.1},
    "reference_corpus": {"path": str(DEMO_TEXT / "english.txt"), "heldout_fraction": 0.2},
    "init": {"calibrated": {"tokens": 2000, "reference_tokens": 500}, "distill": {"tokens": 12_000}},
    "bpb": {"max_bytes": 4000},
    "abilities": {"texts": 4, "prompts_per_task": 2, "sentence_tokens": 48, "reply_tokens": 16},
}


def demo(project: Project, overrides: Tree) -> Comparison:
    log.info("The demo trains for minutes on a small, model-written sample. Real text and more time give more.")
    finished = run(project, ["hindi"], ["add"], merged(DEMO, overrides))
    if not isinstance(finished, Finished):
        raise UserError("the demo's run was submitted to a cluster. Unset TOKEXT_PROFILE to run it here.")
    raise_failures(finished.mistakes, finished.crashes)
    return finished.comparisons[0]
