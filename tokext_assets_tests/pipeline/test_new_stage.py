"""One more file, and its line in the registry, is all that a new stage takes."""

import json
import subprocess
import sys
from pathlib import Path

from tokext_assets_tests.conftest import build, stored

PROGRAM = """
import json, sys
sys.path.append(sys.argv[1])
import longest, tokext_assets as tokext, tokext_assets.pipeline.registry
tokext_assets.pipeline.registry.LISTED += [longest.LISTING, longest.LONGEST]

from dagster import AssetKey
from tokext_assets.config.project import Project
from tokext_assets.definitions import defs
from tokext_assets.defs.metadata import latest
from tokext_assets.defs.instance import open_instance
from tokext_assets.commands.gc import collect_garbage
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.ensure import ensure
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import stages_until
from tokext_assets.pipeline.resolve import given_spec

def stages():
    return tokext.status("hindi")["arms"][0]["stages"]

found = {"before": stages(), "plan": tokext.run("hindi", "add", dry_run=True)["arms"][0]["builds"]}
found["rows"] = tokext.run("hindi", "add", until="tokenizer")["comparisons"]["hindi"]["tables"][0]["rows"]
found["after"] = stages()
found["table"] = tokext.query("select method, longest from longest where role = 'heldout'")
with open_instance(Project.here()) as instance:
    made = latest(instance, AssetKey("longest_report"), "hindi|add").asset_materialization
    found["shown"] = made.metadata["longest"].value
graph = defs.resolve_asset_graph()
found["parents"] = {node.key.path[0]: sorted(key.path[0] for key in node.parent_keys) for node in graph.asset_nodes}
found["kept"] = [item.kind for item in collect_garbage(Project.here(), False)]
smaller = given_spec(Project.here(), "hindi", "add", {"extension_size": 30})
ensure(Arm(smaller, Inputs(Project.here().home)), stages_until("tokenizer"), "no run")
found["freed"] = [item.kind for item in collect_garbage(Project.here(), False)]
print(json.dumps(found))
"""


def test_a_stage_in_one_file_reaches_dagster_status_gc_the_comparison_and_the_warehouse(project, grid, tokext):
    build("add", until="tokenizer")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, Path(__file__).parent / "toy"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)

    assert found["parents"]["token_listing"] == found["parents"]["longest_report"] == ["extended_tokenizer"]
    assert "longest_report" in found["parents"]["comparison"] and "longest_report" in found["parents"]["warehouse"]
    assert [found["before"][name] for name in ("tokenizer", "listing", "longest")] == ["fresh", "missing", "missing"]
    assert [found["plan"][name] for name in ("tokenizer", "listing", "longest")] == [False, True, True]
    assert found["after"]["listing"] == found["after"]["longest"] == "fresh"
    base, add = found["rows"]
    assert found["table"] == [{"method": row["method"], "longest": row["longest"]} for row in (base, add)]
    assert found["shown"] == add["longest"] > base["longest"] and add["length_vs_base"]["value"] > 0
    assert (found["kept"], sorted(found["freed"])) == ([], ["listing", "tokenizer"])
    assert len((stored("listing")[0] / "tokens.txt").read_text(encoding="utf-8").split("\n")) == 30

    # Without the file, what it stored is left alone.
    assert grid()["add"] == ("fresh", "tokenizer") and tokext("gc").out == "Nothing to free.\n"
    assert "a report that this tokext lacks" in tokext("sql", "select 1").err
