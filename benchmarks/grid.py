"""`status` and `compare` on 100 languages × 10 recipes, against a process that only parses the result files.

One arm is really built, on the Hindi corpus and a tiny model. Its records are copied to every other arm, each under
that arm's own fingerprints, and as those of four earlier bases.
"""

import os
import shutil
from itertools import product

from benchmarks.harness import base_folder, measured, parser, show
from tokext_assets.commands.status import project_status
from tokext_assets.config.project import Project
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.resolve import given_spec
from tokext_assets.pipeline.store.builds import Builds
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.yaml_files import dump_yaml
from tokext_assets_tests.bases import write_model

LANGUAGES, RECIPES, EARLIER_BASES = 100, 10, 4
SCRIPTS = ("devanagari", "tamil", "hangul", "sinhala", "lao", "hebrew", "armenian", "han", "latin", "tibetan")
PEER = (
    "import json, pathlib, sys; [json.loads(p.read_bytes()) and 0 for p in pathlib.Path(sys.argv[1]).rglob('*.json')]"
)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    root = (arguments.work / "grid").resolve()
    shutil.rmtree(root, ignore_errors=True)
    (root / "languages").mkdir(parents=True)
    os.environ["TOKEXT_PROJECT"] = str(root)
    write_model(root / "base", base_folder("smol", arguments.work))
    settings = {
        "base_model": "./base",
        "extension_size": 2000,
        "init": {"method": "subword"},
        "abilities": {"minutes": 0},
        "corpora": {"hindi": {"path": str(arguments.corpora.resolve() / "hindi/train.jsonl.gz")}},
        "reference_corpus": {"path": str(arguments.corpora.resolve() / "english/train.jsonl.gz")},
        "recipes": {f"add-{i}": {"method": "add", "extension_size": 1000 * i} for i in range(3, RECIPES)},
    }
    (root / "tokext.yaml").write_text(dump_yaml(settings))
    measured("-m", "tokext_assets", "run", "hindi", "--method", "add")

    names = [f"language-{i}" for i in range(LANGUAGES)]
    for i, name in enumerate(names):
        (root / f"{name}.txt").write_text(name)
        profile = {"name": name, "script": SCRIPTS[i % len(SCRIPTS)], "corpus": {"path": f"{name}.txt"}}
        (root / f"languages/{name}.yaml").write_text(dump_yaml(profile))
    project = Project.here()
    results, inputs = Results(project.home), Inputs(project.home)
    builds, stages = Builds(project.home), {stage.name: stage for stage in all_stages()}
    built = [*builds.read("hindi", "add").artifacts.values(), *results.history()]
    of_models = [record for record in results.history() if "checkpoint" in record.fingerprints]
    for arm in (Arm(given_spec(project, name, method, {}), inputs) for name in names for method in project.recipes):
        own = {"language": arm.spec.language.name, "method": arm.spec.recipe_name}
        for version, record in product(range(EARLIER_BASES), of_models):
            keys = arm.step(stages[record.kind]).lineage | dict.fromkeys(("base_weights", "checkpoint"), str(version))
            results.add(record.model_dump() | own | {"fingerprints": keys})
        for build in built:
            copy = build.model_copy(update=own | {"fingerprints": arm.step(stages[build.kind]).lineage})
            builds.note(copy, results.path(results.add(copy.model_dump())[0]) if hasattr(copy, "sets") else None)
    assert sum(arm.state == "fresh" for arm in project_status(project, names).arms) == LANGUAGES * RECIPES

    peer = measured("-c", PEER, results.folder).seconds
    print(f"{len(results.files()):,} results")
    seconds = {}

    def timed(name: str, *command: str) -> None:
        seconds[name] = measured("-m", "tokext_assets", *command).seconds

    timed("sql, when it must first rebuild the warehouse", "sql", "from checkpoints limit 1")
    timed("compare LANGUAGE", "compare", names[0])
    results.add(of_models[0].model_dump() | {"fingerprints": of_models[0].fingerprints | {"checkpoint": "new"}})
    timed("compare LANGUAGE, after a new result", "compare", "hindi")
    (root / "tokext.yaml").write_text(dump_yaml(settings | {"thresholds": {"min_token_reduction": 0.99}}))
    timed("compare LANGUAGE, after a new threshold", "compare", names[0])
    timed("compare, of every language", "compare")
    timed("status", "status")
    show([{"command": n, "seconds": f"{s:.2f}", "against the peer": f"{s / peer:.2f}"} for n, s in seconds.items()])


if __name__ == "__main__":
    main()
