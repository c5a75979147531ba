"""`status` and `compare` on 100 languages × 10 recipes, against a process that only parses the result files.

One arm is really built, on the Hindi corpus and a tiny model. Its records are copied to every other arm, each under
that arm's own fingerprints.
"""

import os
import shutil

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

LANGUAGES, RECIPES = 100, 10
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
    for arm in (Arm(given_spec(project, name, method, {}), inputs) for name in names for method in project.recipes):
        for build in built:
            own = {"language": arm.spec.language.name, "method": arm.spec.recipe_name}
            copy = build.model_copy(update=own | {"fingerprints": arm.step(stages[build.kind]).lineage})
            builds.note(copy, results.path(results.add(copy.model_dump())[0]) if hasattr(copy, "sets") else None)
    assert sum(arm.state == "fresh" for arm in project_status(project, names).arms) == LANGUAGES * RECIPES

    peer = measured("-c", PEER, results.folder).seconds
    commands = {"status": ["status"], "compare": ["compare", names[0]], "sql, rebuilding": ["sql", "select 1"]}
    seconds = {name: measured("-m", "tokext_assets", *command).seconds for name, command in commands.items()}
    show([{"command": n, "seconds": f"{s:.1f}", "against the peer": f"{s / peer:.2f}"} for n, s in seconds.items()])


if __name__ == "__main__":
    main()
