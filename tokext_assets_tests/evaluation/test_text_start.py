"""A model is scored and trained on text that starts as its own does."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext_assets
from tokext_assets.config.hardware import Hardware
from tokext_assets.model import causal_lm
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.text_start import choose_start
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.eval_sets import scored_texts
from tokext_assets.tokenizer.load_rules import enclosing
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.bases import write_small_pythia
from tokext_assets_tests.conftest import CORPORA, ENGLISH, HINDI, build, edit, lines, load, needs_corpora, stored
from tokext_assets_tests.training.conftest import SHORT

GRANITE = "ibm-granite/granite-4.0-350m"


def plain_bpb(folder, documents, start):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, nats = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0
    for text in documents:
        ids = torch.tensor([start + tokenizer.encode(text, add_special_tokens=False)])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(start), -100)
        with torch.no_grad():
            nats += float(model(ids, labels=labels, use_cache=False).loss) * int((labels[:, 1:] >= 0).sum())
    return nats / math.log(2) / sum(len(text.encode()) for text in documents)


def test_a_start_after_which_the_base_breaks_down_is_not_taken(project):
    folder = write_small_pythia(Path("pythia"), lines(ENGLISH))
    files, lm = open_tokenizer(folder), CausalLM.load(folder, Hardware(), False)
    eos, (line_break,) = files.special_id("eos_token"), files.encode(["\n"])[0]
    table = lm.model.get_input_embeddings().weight
    table[eos] = table[line_break]
    assert choose_start(lambda: lm, files)["tokens"] == ["<|endoftext|>"]  # Of equals, the one that it names.
    table[eos] = float("nan")
    assert choose_start(lambda: lm, files)["tokens"] == ["Ċ"]


def test_every_stage_starts_text_as_was_chosen_once_on_the_base(project, monkeypatch, sql, short_fit):
    chosen, streams, make = [], [], TokenStream.__init__

    def choose(*_):
        chosen.append(True)
        return {"tokens": ["Ċ"], "nats": {}}

    def noted(stream, documents, start, snippet_tokens):
        streams.append(start)
        make(stream, documents, start, snippet_tokens)

    monkeypatch.setattr("tokext_assets.model.text_start.choose_start", choose)
    monkeypatch.setattr(TokenStream, "__init__", noted)
    init = {"method": "distill", "distill": {"tokens": 300}, "calibrated": {"tokens": 300, "reference_tokens": 200}}
    step = build("add", init=init, adapt=SHORT)
    start = open_tokenizer("base").encode(["\n"])[0]
    assert len(chosen) == 1 and len(streams) > 4 and all(each == start for each in streams)
    assert load(step.of(ADAPTED).folder(ADAPTED) / "init_report.json")["text_start"] == ["Ċ"]
    (row,) = sql("select bpb, text_start from bpb where method = 'base' and eval_set = 'heldout'")
    documents = list(scored_texts(step)[0].documents(step))[:4]
    assert row == {"bpb": pytest.approx(plain_bpb("base", documents, start), rel=1e-4), "text_start": "Ċ"}


@pytest.mark.parametrize("tokens", [["<s>"], ["<s>", "<unk>"]])
def test_a_tokenizer_that_starts_a_text_itself_is_followed(model, tmp_path, resize, tokens):
    folder = shutil.copytree(model("llama2"), tmp_path / "base")
    files = open_tokenizer(folder)
    start = [files.backend.token_to_id(token) for token in tokens]
    edit(folder / "tokenizer.json", post_processor=enclosing(dict(zip(tokens, start, strict=True)), {}))
    assert choose_start(pytest.fail, open_tokenizer(folder)) == {"tokens": tokens, "nats": {}}
    (result,) = tokext_assets.eval_init(models=folder, corpus=lines(HINDI)[:3])["results"].values()
    assert result["bpb"] == pytest.approx(plain_bpb(folder, lines(HINDI)[:3], start), rel=1e-4)
    budgets = {"distill__tokens": 300, "calibrated__tokens": 300, "calibrated__reference_tokens": 200}
    assert resize(folder, "llama2", method="distill", **budgets)["text_start"] == tokens


def test_a_line_break_inside_a_document_is_text_and_the_one_before_it_is_not():
    stream = TokenStream([[5, 9, 6], [7]], [9], 4)
    assert stream.ids.tolist() == [9, 5, 9, 6, 9, 7]
    assert np.flatnonzero(~stream.is_text).tolist() == [0, 4]


def test_with_no_reference_corpus_the_base_writes_one_part_to_train_on_and_one_to_compare_on(
    project, compared, trainers
):
    step = build("add", adapt=SHORT)
    (trainer,), heldout = trainers, list(scored_texts(step)[-1].documents(step))
    trained_on = [
        trainer.job.plan.extended.files.decode(ids.tolist()) for ids in trainer.prepared.documents["reference"]
    ]
    written = [text for folder in stored("base_text") for text in load(folder / "measurement.json")]
    assert trained_on and set(trained_on) <= set(written) - set(heldout) and set(heldout) <= set(written)
    found = compared()
    assert any("sampled from the base itself" in flag for flag in found["flags"]) and "bundled" not in str(
        found["flags"]
    )
    (table,) = (table for table in found["tables"] if table["role"] == "reference")
    assert table["docs"] == len(heldout) and all(row["bpb"] and row["fertility"] for row in table["rows"])


def test_a_model_that_is_lossy_in_half_precision_runs_in_float32_or_not_at_all(monkeypatch):
    folder, half = write_small_pythia(Path("pythia"), lines(ENGLISH)), Hardware(dtype="bfloat16")
    assert CausalLM.load(folder, half, False).dtype == "float32"
    monkeypatch.setattr(causal_lm, "memory_of", lambda _: 50e6)
    with pytest.raises(UserError, match="would skew every figure"):
        CausalLM.load(folder, half, False)


def test_no_kernel_is_fetched_from_the_hub(model):
    assert not CausalLM.load(model(), Hardware(), False).model.use_kernels


@pytest.mark.slow
@needs_corpora
def test_granite_scores_as_in_a_plain_loop():
    documents = [" ".join(lines(CORPORA / "arabic/ntrex.txt")[start : start + 4]) for start in range(0, 24, 4)]
    (result,) = tokext_assets.eval_init(models=GRANITE, corpus=documents)["results"].values()
    assert result["text_start"] == "Ċ" and result["bpb"] == pytest.approx(plain_bpb(GRANITE, documents, []), rel=0.03)
