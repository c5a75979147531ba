import json
import math
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from tokext_assets.config.evaluation import Windowing
from tokext_assets.config.hardware import Hardware
from tokext_assets.corpus.chat import as_chat
from tokext_assets.evaluation.metrics.bpb import Protocol, score_documents
from tokext_assets.evaluation.metrics.windows import split_at, text_cuts
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.notices import collected_warnings
from tokext_assets_tests.bases import write_small_pythia
from tokext_assets_tests.checkpoint.conftest import OUTPUT, edit_weights
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, lines, load, write_lines

DOCUMENTS = [lines(HINDI)[0], lines(ENGLISH)[0], "a", "น้ำ" * 9, " two\n\nlines "]


@pytest.mark.parametrize("name", ["smol", "llama2"])
def test_a_uniform_model_pays_for_each_token_once_under_any_windows(model, extended, name):
    lm, files = CausalLM.load(model(name), Hardware(), False), open_tokenizer(model(name)).starting_with(["Ċ"])
    lm.head.weight.zero_()
    tokenizers = [files, open_tokenizer(extended(name))]
    tokens, size = sum(map(len, files.encode(DOCUMENTS))), sum(len(text.encode()) for text in DOCUMENTS)

    @settings(max_examples=15)
    @given(st.integers(2, 90), st.floats(0.3, 1), st.sampled_from(["text", "tokens"]), st.integers(0, 1))
    def check(max_length, step, windows, first_cutter):
        windowing = Windowing(max_length=max_length, stride=max(1, int(step * max_length)), windows=windows)
        found = score_documents(
            lm, files, DOCUMENTS, Protocol.of(windowing, True, tokenizers[first_cutter:], [])
        ).summary()
        assert (found["num_tokens"], found["num_bytes"]) == (tokens, size)
        assert found["bpb"] == pytest.approx(tokens * math.log2(files.size) / size, rel=1e-5)

    check()


@pytest.mark.parametrize(
    ("name", "model_type", "keys"),
    [("llama2", "llama", {}), ("smol", "cohere", {}), ("gemma", "gemma2", {"final_logit_softcapping": 0.5})],
)
@pytest.mark.parametrize(("max_length", "stride"), [(2048, 512), (16, 10)])
def test_scores_are_the_models_own_after_one_prefix_token(model, name, model_type, keys, max_length, stride):
    folder = model(name, model_type, **keys)
    files, plain = open_tokenizer(folder).starting_with(["Ċ"]), AutoModelForCausalLM.from_pretrained(folder)
    protocol = Protocol.of(Windowing(max_length=max_length, stride=stride), False, [], [])
    found = score_documents(CausalLM.load(folder, Hardware(), False), files, DOCUMENTS[1:], protocol)
    for ids, nats in zip(files.encode(DOCUMENTS[1:]), found.nats, strict=True):
        expected = 0
        for position, token in enumerate(ids):
            start = max(0, math.ceil((position + 1 - max_length) / stride)) * stride
            with torch.no_grad():
                logits = plain(torch.tensor([[files.start_ids[0], *ids[start:position]]]), logits_to_keep=1).logits
            expected -= float(logits[0, -1].log_softmax(-1)[token])
        assert nats == pytest.approx(expected, rel=1e-5)


def test_a_chat_is_scored_on_its_last_reply_through_the_template(model):
    template = (
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}{{ '<assistant>' * add_generation_prompt }}"
    )
    files, lm = open_tokenizer(model()), CausalLM.load(model(), Hardware(), False)
    files = replace(files, config=files.config | {"chat_template": template}).starting_with(["Ċ"])
    chat = as_chat([{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "At home."}])
    found = score_documents(lm, files, [chat], Protocol.of(Windowing(), True, [files], []))
    prompt, reply = files.encode(["<user>Where?<assistant>", "At home."])
    with torch.no_grad():
        ids, labels = (
            [*prompt, *reply],
            [-100] * len(prompt) + reply,
        )  # As it is served: with nothing before the template.
        loss = AutoModelForCausalLM.from_pretrained(model())(torch.tensor([ids]), labels=torch.tensor([labels])).loss
    assert found.bytes == [8] and found.nats == [pytest.approx(float(loss) * len(reply), rel=1e-5)]


def test_text_windows_hold_the_same_text_for_every_tokenizer(base, extended):
    text = " ".join(lines(HINDI)[:6])
    tokenizers = [
        open_tokenizer(folder).backend for folder in (base("smol"), extended("smol"), extended("smol", "expand"))
    ]
    encodings = [tokenizer.encode(text) for tokenizer in tokenizers]
    starts = [[start for start, _ in encoding.offsets] for encoding in encodings]
    cuts = text_cuts(text, starts, 100)
    assert len(cuts) > 5
    for tokenizer, encoding, own in zip(tokenizers, encodings, starts, strict=True):
        windows = split_at(encoding.ids, own, cuts)
        assert max(map(len, windows)) <= 100
        assert tokenizer.decode_batch(windows) == [text[a:b] for a, b in pairwise([0, *cuts, len(text)])]


def test_the_report_labels_models_and_respects_their_context(tokext, model, tmp_path):
    short = shutil.copytree(model("gpt2", "gpt2", max_position_embeddings=64), tmp_path / "a" / "m")
    other = shutil.copytree(model(), tmp_path / "b" / "m")
    write_lines(tmp_path / "notes.md", ["  skipped  ", f"  {DOCUMENTS[0]}  ", "", DOCUMENTS[1], "beyond max_docs"])
    keys = {"corpus__path": "notes.md", "skip_docs": 1, "max_docs": 2, "output_json": "out/r.json"}
    printed = tokext("eval-init", base_model=model(), models=f"[{short},{other}]", **keys).out
    report = json.loads(Path("out/r.json").read_text(), parse_constant=pytest.fail)
    assert (report["windows"], report["max_length"], report["dtype"]) == ("text", 64, "float32")
    assert list(report["results"]) == ["base_model (reference)", "m", "m (2)"]
    assert {r["num_bytes"] for r in report["results"].values()} == {len("".join(DOCUMENTS[:2]).encode())}
    assert report["results"]["m (2)"]["bpb_vs_base"] == {"value": 0, "low": 0, "high": 0}
    assert "m (2): +0.0% from the base" in printed and "REGRESSION" in printed and "misrank" in printed


def test_max_tokens_stops_after_a_whole_document_and_json_stays_valid(tokext, model, tmp_path):
    edit_weights(wild := shutil.copytree(model(), tmp_path / "wild"), lambda t: t[OUTPUT].mul_(1e5))
    first = len(open_tokenizer(wild).encode(lines(ENGLISH)[:1])[0])
    assert (
        "warning" in tokext("eval-init", models=wild, data_file=ENGLISH, max_tokens=first + 1, output_json="r.json").err
    )
    report = load("r.json")
    assert (report["windows"], report["results"]["wild"]["num_docs"], report["results"]["wild"]["perplexity"]) == (
        "tokens",
        2,
        None,
    )
    tokext(
        "eval-init", base_model=model(), models=wild, data_file=ENGLISH, max_tokens=9, allow_token_cap_comparison=True
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"models": "[]"}, "empty_models"),
        ({"data_file": "null"}, "missing_data_file"),
        ({"data_file": "absent.jsonl"}, "missing_data_file"),
        ({"max_length": 1}, "max_length"),
        ({"stride": 0}, "stride"),
        ({"max_length": 8, "stride": 9}, "stride (9)"),
        ({"base_model": "./any", "max_tokens": 5}, "allow_token_cap_comparison"),
        ({"skip_docs": 999}, "no text to score"),
    ],
)
def test_refusals(refusal, model, keys, expected):
    assert expected in refusal("eval-init", **{"models": model(), "data_file": ENGLISH, "output_json": "r.json"} | keys)


def test_a_model_with_missing_weights_or_rows_is_not_scored(refusal, model, extended, tmp_path):
    folder = shutil.copytree(model(), tmp_path / "m")
    shutil.copy(extended("smol") / "tokenizer.json", folder)
    assert "row_count_mismatch" in refusal("eval-init", models=folder, data_file=ENGLISH)
    edit_weights(folder, lambda tensors: tensors.pop("model.norm.weight"))
    assert "lacks the weights model.norm.weight" in refusal("eval-init", models=folder, data_file=ENGLISH)


def test_bfloat16_is_within_2_percent_of_float32_on_pythia():
    folder = write_small_pythia(Path("pythia"), documents := [*lines(ENGLISH)[:6], *VIETNAMESE])
    protocol, files = Protocol.of(Windowing(), False, [], []), open_tokenizer(folder).starting_with(["Ċ"])
    single, half = (
        sum(score_documents(CausalLM.load(folder, Hardware(dtype=dtype), False), files, documents, protocol).nats)
        for dtype in ("float32", "bfloat16")
    )
    assert half == pytest.approx(single, rel=0.02)


def test_half_precision_is_kept_where_it_costs_nothing(model):
    with collected_warnings() as warnings:
        assert CausalLM.load(model(), Hardware(dtype="bfloat16"), False).model.dtype == torch.bfloat16
        assert not warnings
        assert (
            CausalLM.load(write_small_pythia(Path("pythia"), lines(ENGLISH)), Hardware(dtype="bfloat16"), False).dtype
            == "float32"
        )
    assert "so it runs in float32" in warnings[0]
