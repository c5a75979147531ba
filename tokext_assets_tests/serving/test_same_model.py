"""A GGUF is published only as the same model, and no export converts to other ids."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from transformers import AutoConfig, AutoTokenizer

import tokext_assets
from tokext_assets.serving import gguf
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.bases import write_model, write_small_pythia
from tokext_assets_tests.conftest import ENGLISH, HINDI, build, edit, lines, load, stored
from tokext_assets_tests.serving.conftest import needs_llama_cpp
from tokext_assets_tests.training.conftest import SHORT, keeps_the_last  # noqa: F401

pytestmark = [needs_llama_cpp, pytest.mark.usefixtures("project")]
FITTED = {"runtime": "llama.cpp"}
GRANITE = {"shared_intermediate_size": 64, "position_embedding_type": "rope", "num_local_experts": 0}
GRANITE |= {"num_experts_per_tok": 0, "mamba_n_heads": 2, "mamba_d_head": 32, "layer_types": ["attention"] * 2}


def exported_gguf():
    return tokext_assets.export("hindi", "out", "add", format="gguf")["gguf"]


def test_a_granite_that_transformers_saved_loads_and_predicts_alike(base):
    shutil.rmtree("base")
    write_model(Path("base"), base("smol"), "granitemoehybrid", **GRANITE)
    assert load("base/config.json")["layer_types"] == ["full_attention"] * 2
    build("add", until="checkpoint", **FITTED)
    found = exported_gguf()["predictions"]
    assert found["places"] >= 16 and found["error"] < 0.02 and found["stops"] == [0]


def test_the_converter_gets_the_keys_that_transformers_drops():
    shutil.rmtree("base")
    edit(write_small_pythia(Path("base"), lines(ENGLISH)) / "config.json", rotary_pct=0.25)
    build("add", until="checkpoint", **FITTED)
    assert exported_gguf()["predictions"]["divergence"] < 0.01


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"rms_norm_eps": 0.01}, "predicts otherwise"), ({"num_hidden_layers": 3}, "cannot load|converter failed")],
)
def test_a_gguf_of_another_model_is_not_published(monkeypatch, changes, expected):
    def misread(checkpoint, folder):
        edit(prepare(checkpoint, folder) / "config.json", **changes)
        return folder

    prepare = gguf._for_the_converter
    monkeypatch.setattr(gguf, "_for_the_converter", misread)
    with pytest.raises(UserError, match=expected):
        build("add", until="gguf", **FITTED)
    assert stored("gguf") == []


def test_nor_is_one_that_writes_on_where_the_checkpoint_stops():
    edit("base/generation_config.json", eos_token_id=[0, 300, 301, 302])
    build("add", until="checkpoint", **FITTED)
    with pytest.raises(UserError, match="writes on after"):
        exported_gguf()


@pytest.mark.usefixtures("keeps_the_last")
def test_a_run_converts_the_trained_checkpoint_unless_told_otherwise():
    trained = build("add", adapt=SHORT, **FITTED).lineage["adapted"]
    assert build("add", until="gguf", **FITTED).lineage["trained_weights"] == trained
    with pytest.raises(UserError, match="has a trained checkpoint.*--stage resized"):
        build("add", until="gguf", extension_size=50, **FITTED)
    assert (
        "trained_weights"
        not in build("add", until="gguf", extension_size=50, gguf={"stage": "resized"}, **FITTED).lineage
    )


def test_a_tokenizer_that_llama_cpp_cannot_read_is_refused_before_any_training(refusal):
    assert "runtime=llama.cpp" in refusal("run", "hindi", "--until", "gguf", "adapt.tokens=500")
    assert stored("checkpoint") == []


def test_a_pattern_of_llama_cpp_is_taken_where_it_costs_nothing_and_never_one_that_crashes_it(extended):
    names = {name: load(extended(name) / "summary.json")["llama_cpp"]["name"] for name in ("qwen", "smol", "llama3")}
    assert names == {"qwen": "qwen35", "smol": None, "llama3": None}
    with pytest.raises(UserError, match="crash it"):
        extended("smol", pretokenizer="phrases", **FITTED)


@pytest.mark.parametrize(("name", "keys"), [("smol", {}), ("smol", FITTED), ("llama2", {})])
def test_llama_cpps_own_converter_stops_where_it_would_give_other_ids(model, name, keys):
    build("add", until="checkpoint", base_model=str(model(name)), **keys)
    tokext_assets.export("hindi", "out", "add")
    AutoConfig.from_pretrained("out").save_pretrained("out")  # As after a fine-tuning.
    converter = Path(os.environ["LLAMA_CPP_DIR"], "convert_hf_to_gguf.py")
    done = subprocess.run(
        [sys.executable, converter, "out", "--outfile", "a.gguf"], capture_output=True, text=True, check=False
    )
    assert done.returncode and "tokext export --format gguf" in done.stderr and not Path("a.gguf").exists()


def test_an_export_with_the_bases_own_pattern_is_left_convertible():
    build("add", until="checkpoint", pretokenizer="keep")
    tokext_assets.export("hindi", "out", "add")
    assert load("out/config.json").keys() == load("base/config.json").keys()


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("trust", [False, True])
def test_an_extended_qwen_keeps_its_ids_through_save_pretrained(model, has_config, trust, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    shutil.copytree(
        model("qwen", "qwen2"), "qwen", ignore=None if has_config else shutil.ignore_patterns("config.json")
    )
    output = tokext_assets.extend(model_id="./qwen", method="add", corpus=HINDI, extension_size=100)["output"]
    AutoTokenizer.from_pretrained(output, trust_remote_code=trust).save_pretrained("saved")
    shutil.copy(model("qwen", "qwen2") / "config.json", "saved")
    assert AutoTokenizer.from_pretrained("saved")(lines(HINDI))["input_ids"] == open_tokenizer(output).encode(
        lines(HINDI)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_llama_server_ends_with_a_parent_that_is_killed():
    build("add", until="gguf", **FITTED)
    script = f"""
import time
from tokext_assets.serving.engines import llama_server
with llama_server({str(stored("gguf")[0] / "model.gguf")!r}, 64, 1, ()) as server:
    print(server.process.pid, flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        parent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                server.kill()
                pytest.fail("llama-server lives on")
            time.sleep(0.05)
