"""A GGUF is judged as llama.cpp runs it."""

from pathlib import Path

import pytest

import tokext_assets
from tokext_assets.config.hardware import Hardware
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.runtime import InTransformers
from tokext_assets.serving.gguf import convert
from tokext_assets.serving.runtime import GgufFile, in_llama_cpp
from tokext_assets_tests.conftest import ENGLISH, HINDI, build, lines, load, stored
from tokext_assets_tests.serving.conftest import needs_llama_cpp

pytestmark = needs_llama_cpp


def test_both_runtimes_score_and_write_alike(model):
    checkpoint = Checkpoint(str(model("smol", "granite", initializer_range=0.3, logits_scaling=3.0)))
    convert(checkpoint, "smollm", "F32", path := Path("model.gguf").resolve())
    files = checkpoint.tokenizer
    ours, prompts = (
        InTransformers(checkpoint.load(Hardware()), files),
        files.encode([lines(HINDI)[0][:30], lines(ENGLISH)[0][:60]]),
    )
    with in_llama_cpp(GgufFile(path), files, 256, []) as theirs:
        texts = [(ids, 3) for ids in prompts]
        expected = dict(ours.log_probabilities(texts))
        for number, table in theirs.log_probabilities(texts):
            assert (table - expected.pop(number)).abs().max() < 0.05
        assert not expected and theirs.dtype == "F32" and theirs.stops == ours.stops
        stops = ours.stops | {ours.generate(prompts, [4, 4], set())[1][1]}
        assert theirs.generate(prompts, [4, 6], stops) == ours.generate(prompts, [4, 6], stops)
        assert len({str(theirs.generate(prompts[:1], [8], set(), seed)) for seed in (1, 1, 2)}) == 2


@pytest.mark.usefixtures("project")
@pytest.mark.slow
def test_a_quantised_gguf_has_its_own_readiness_against_the_base_quantised_alike(tokext, compared, refusal, sql):
    build("add", until="gguf", runtime="llama.cpp", gguf={"quantize": "Q8_0"})
    (arm,) = compared()["arms"]
    assert arm["quantised"]["abilities"]["gguf"] == {"type": "Q8_0", "base": "Q8_0"}
    assert "reference_bpb" in [check["name"] for check in arm["quantised"]["readiness_checks"]]
    assert {row["dtype"] for row in sql("select dtype from gguf_abilities")} == {"Q8_0"}
    assert tokext("compare", "hindi").out.startswith("add (gguf_model) needs ")

    for kind, reason in (("Q8_0", arm["quantised"]["readiness_reason"]), ("Q4_0", "in Q4_0: that was not judged")):
        tokext_assets.export("hindi", kind, "add", format="gguf", quantize=kind)
        assert reason in load(f"{kind}/tokext_manifest.json")["readiness_reason"]

    tokext("score", "hindi", "Q4_0/model.gguf", "--method", "add", "--label", "own")
    tokext("score", "hindi", stored("base_gguf")[0] / "model.gguf", "--method", "add", "--label", "base")
    own, base = (each["abilities"]["gguf"] for each in compared()["arms"][0]["scored_checkpoints"])
    assert own == {"type": "Q4_0", "base": "Q4_0"} and base["base"] == "unquantised"
    next(Path(".tokext/results/hindi/add").glob("*gguf_abilities.json")).unlink()
    assert "abilities were not measured" in compared()["arms"][0]["quantised"]["readiness_reason"]
    Path("cut.gguf").write_bytes(Path("Q4_0/model.gguf").read_bytes()[:500])
    assert "cut.gguf cannot be read as a GGUF" in refusal("score", "hindi", "cut.gguf", "--method", "add")
