import os
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext_assets
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.serving import gguf
from tokext_assets.serving.engines import OF_LLAMA_CPP, llama_server
from tokext_assets.tokenizer.llama_cpp.readability import Readability
from tokext_assets.utils.errors import UserError, VerificationError
from tokext_assets.utils.files import sha256_of
from tokext_assets_tests.conftest import HINDI, build, lines, load, stored
from tokext_assets_tests.serving.conftest import needs_llama_cpp
from tokext_assets_tests.training.conftest import SHORT, keeps_the_last, rebase  # noqa: F401

pytestmark = needs_llama_cpp
FITTED = {"runtime": "llama.cpp"}
EXACT = ("--jinja", "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
slow = pytest.mark.slow


def answers(checkpoint, model, prompts, tokens):
    """Greedy, in float32: the prompt's length and the reply's ids, from Transformers and from llama-server."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    loaded, ours, theirs = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32), [], []
    with llama_server(Path(model), 1024, 1, [], EXACT) as server:
        for prompt in prompts:
            if tokenizer.chat_template:
                chat = [{"role": "user", "content": prompt}]
                ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
                prompt = server.session.post(f"{server.url}/apply-template", json={"messages": chat}).json()["prompt"]
            else:
                ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
            written = loaded.generate(ids, max_new_tokens=tokens, do_sample=False)
            ours.append((ids.shape[1], written[0, ids.shape[1] :].tolist()))
            request = OF_LLAMA_CPP | {"prompt": prompt, "temperature": 0, "n_predict": tokens}
            answer = server.session.post(f"{server.url}/completion", json=request).json()
            theirs.append((answer["tokens_evaluated"], answer["tokens"]))
    return ours, theirs


@pytest.mark.parametrize(
    ("name", "model_type", "method"),
    [
        ("instruct", "llama", "add"),
        ("mistral", "mistral", "replace"),
        pytest.param("gemma", "gemma2", "add", marks=slow),
        pytest.param("qwen", "qwen2", "add", marks=slow),
        pytest.param("llama3", "llama", "replace", marks=slow),
        pytest.param("llama3", "llama", "swap", marks=slow),
        pytest.param("mistral", "mistral", "swap", marks=slow),
        pytest.param("instruct", "llama", "trim", marks=slow),
    ],
)
def test_an_export_answers_through_llama_server_as_in_transformers(rebase, tokext, name, model_type, method):  # noqa: F811
    # llama.cpp takes Gemma's attention scale from the heads' width, as the real models have it.
    rebase(name, model_type, initializer_range=0.3, max_position_embeddings=1024, query_pre_attn_scalar=16)
    own = {"tokens": ["Kubernetes"], "special_tokens": ["<call>"]} if method in ("swap", "trim") else {}
    build(method, until="bpb", vocab_size=1400, **FITTED, **own)
    tokext("export", "hindi", "--method", method, "hf")
    printed = tokext("export", "hindi", "--method", method, "out", "--format", "gguf").out
    manifest = load("out/tokext_manifest.json")
    assert manifest["sha256"]["model.gguf"] == sha256_of(Path("out/model.gguf")) and "llama-server -m" in printed
    assert manifest["gguf"]["type"] == "F32" and manifest["gguf"]["verified_texts"]["held-out"]
    assert f"under the name {manifest['gguf']['pattern']}." in Path("hf/README.md").read_text()
    ours, theirs = answers("hf", "out/model.gguf", [line[:60] for line in lines(HINDI)[:3]], 6)
    assert ours == theirs


@pytest.mark.usefixtures("keeps_the_last")
def test_the_asset_is_of_the_trained_weights_and_an_export_reuses_it(project, tokext, monkeypatch, grid):
    keys = FITTED | {"gguf": {"quantize": "q8_0"}}
    step = build("add", until="gguf", adapt=SHORT | {"recipe": "rows"}, **keys)
    (folder,) = stored("gguf")
    assert step.lineage["trained_weights"] == stored("adapted")[0].name and grid()["add"][0] == "fresh"
    assert (folder / "model.gguf").stat().st_size < (stored("adapted")[0] / "model.safetensors").stat().st_size / 2
    monkeypatch.delenv("LLAMA_CPP_DIR")
    manifest = tokext_assets.export("hindi", "out", "add", format="gguf")
    assert (manifest["stage"], manifest["gguf"]["type"]) == ("adapted", "Q8_0")
    assert manifest["sha256"]["model.gguf"] == sha256_of(folder / "model.gguf")
    for other in ({"stage": "resized"}, {"quantize": "F16"}):
        with pytest.raises(UserError, match="LLAMA_CPP_DIR"):
            tokext_assets.export("hindi", "other", "add", format="gguf", **other)
    assert "Nothing to free" in tokext("gc").out


def test_what_llama_cpp_would_misread_is_refused_with_an_example(project, tokext, refusal, monkeypatch):
    build("add", until="bpb")
    said = refusal("export", "hindi", "--method", "add", "out", "--format", "gguf")
    assert "gets other ids" in said and "runtime=llama.cpp" in said
    assert "gets other ids" in refusal("run", "hindi", "--method", "add", "--until", "gguf")
    assert "expand" in refusal("run", "hindi", "--method", "expand", "--until", "gguf")
    assert "llama.cpp cannot read it" in tokext("export", "hindi", "--method", "add", "hf").out

    # Under the name that the stock converter would write, the real program is what notices.
    Path("forced").mkdir()
    monkeypatch.setattr(gguf, "readability_of", lambda *_: Readability("smollm", None))
    with pytest.raises(VerificationError, match=r"under the name smollm, .* for 48 of 48 held-out texts.*Near '"):
        gguf.write_gguf(Checkpoint("./hf"), False, None, {"held-out": lines(HINDI)}, Path("forced"))
    assert not Path("forced/gguf_report.json").exists()


def test_what_is_missing_is_named_before_any_work(project, refusal, monkeypatch):
    run = ("run", "hindi", "--method", "add", "--until", "gguf", "runtime=llama.cpp")
    assert "Q4_K_M" in refusal(*run, "gguf.quantize=Q9")
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(str(Path(shutil.which("llama-tokenize")).parent), "none"))
    assert "llama-tokenize is not on PATH" in refusal(*run)
    monkeypatch.setenv("LLAMA_CPP_DIR", ".")
    assert "holds no convert_hf_to_gguf.py" in refusal(*run)
    monkeypatch.delenv("LLAMA_CPP_DIR")
    assert "LLAMA_CPP_DIR is not set" in refusal(*run) and not stored("corpus")


@slow
def test_a_head_that_the_converter_would_drop_is_refused(rebase, refusal):  # noqa: F811
    rebase("gemma", "gemma2")
    build("add", until="bpb", init={"method": "subword", "untie": True}, **FITTED)
    assert "init.untie=false" in refusal("export", "hindi", "--method", "add", "out", "--format", "gguf")


def test_llama_cpp_looks_whole_words_up_as_transformers_does(rebase, tokext):  # noqa: F811
    rebase("llama3", initializer_range=0.3, max_position_embeddings=1024)
    build("add", until="bpb", whole_words=True, extension_size=50, **FITTED)
    tokext("export", "hindi", "--method", "add", "hf")
    tokext("export", "hindi", "--method", "add", "out", "--format", "gguf")
    ours, theirs = answers("hf", "out/model.gguf", [line[:60] for line in lines(HINDI)[:3]], 6)
    assert ours == theirs and load("out/tokext_manifest.json")["gguf"]["pattern"] == "youtu"
