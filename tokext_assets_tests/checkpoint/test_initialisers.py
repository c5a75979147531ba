import gzip
import math
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from tokext_assets.checkpoint.initialisers.focus import sparsemax
from tokext_assets.config.initialisers import InitialiserSettings
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import PYTHIA, write_small_pythia
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, SMALL_BUDGETS, edit_weights, killed, weights
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, load

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def new_rows(report, name=INPUT, folder="out"):
    return weights(folder)[name][report["kept_rows"] : report["vocab_size"]]


def pieces_of(base_folder, report):
    """From the library alone: each new token's own string through the base's merges."""
    old, new = (Tokenizer.from_file(f"{folder}/tokenizer.json") for folder in (base_folder, "out"))
    ids = range(report["kept_rows"], report["vocab_size"])
    return [[piece.id for piece in old.model.tokenize(new.id_to_token(i))] for i in ids]


def targets_of(folder):
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    return [
        i for i in range(tokenizer.get_vocab_size()) if any("\u0900" <= c <= "\u097f" for c in tokenizer.decode([i]))
    ]


@pytest.mark.parametrize("how", ["add", "replace"])
def test_subword_is_the_mean_of_byte_pieces_corrected_on_the_input_side(model, resize, how):
    report, base = resize(model(), how=how), weights(model())
    pieces = pieces_of(model(), report)
    assert any("\ufffd" in Bpe(open_tokenizer("out")).text(i) for i in range(report["kept_rows"], report["vocab_size"]))
    torch.testing.assert_close(new_rows(report, OUTPUT), torch.stack([base[OUTPUT][ids].mean(0) for ids in pieces]))
    median = base[INPUT][targets_of(model())].norm(dim=1).median()
    means = [base[INPUT][ids].mean(0) for ids in pieces]
    expected = [mean * median / mean.norm() if len(ids) > 1 else mean for mean, ids in zip(means, pieces, strict=True)]
    torch.testing.assert_close(new_rows(report), torch.stack(expected))
    assert [source["id"] for source in report["samples"][0]["sources"]] == pieces[0]


def test_tied_rows_are_not_rescaled_unless_asked(model, resize):
    folder = model(tie_word_embeddings=True)
    report = resize(folder)
    means = torch.stack([weights(folder)[INPUT][ids].mean(0) for ids in pieces_of(folder, report)])
    torch.testing.assert_close(new_rows(report), means)
    assert "tied model" in resize(folder, subword__input_norm_correction=True)["warnings"][0]


@pytest.mark.parametrize("weighting", ["first", "max_char", "char_weighted"])
def test_weightings_by_position_and_length(model, resize, weighting):
    report = resize(model(), subword__output_averaging=weighting)
    tokenizer, table = Tokenizer.from_file(f"{model()}/tokenizer.json"), weights(model())[OUTPUT]
    for row, ids in zip(new_rows(report, OUTPUT), pieces_of(model(), report), strict=True):
        lengths = torch.tensor([float(len(tokenizer.decode([i]))) for i in ids])
        expected = {"first": table[ids[0]], "max_char": table[ids[lengths.argmax()]]}
        torch.testing.assert_close(row, expected.get(weighting, lengths / lengths.sum() @ table[ids]))


@pytest.mark.parametrize("weighting", ["bert_weighted", "gemma_weighted"])
def test_weightings_by_another_models_similarity(model, resize, weighting):
    from transformers import AutoModel, AutoTokenizer

    other = model("gemma")
    keys = {"subword__bert_model": ENCODER, "subword__gemma_model": other, "subword__temperature": 0.2}
    report = resize(model(), how="replace", subword__output_averaging=weighting, **keys)

    def vector(text):
        if weighting == "gemma_weighted":
            return weights(other)[INPUT][open_tokenizer(other).encode([text])[0]].mean(0)
        inputs = AutoTokenizer.from_pretrained(ENCODER)(text, return_tensors="pt")
        return AutoModel.from_pretrained(ENCODER)(**inputs).last_hidden_state[0].mean(0).detach()

    old, new = (Tokenizer.from_file(f"{folder}/tokenizer.json") for folder in (model(), "out"))
    index, ids = next((i, ids) for i, ids in enumerate(pieces_of(model(), report)) if len(set(ids)) == 3)
    whole = vector(new.decode([report["kept_rows"] + index]))
    cosines = torch.stack([torch.cosine_similarity(vector(old.decode([i])), whole, dim=0) for i in ids])
    expected = (cosines / 0.2).softmax(0) @ weights(model())[OUTPUT][ids]
    torch.testing.assert_close(new_rows(report, OUTPUT)[index], expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("how", ["add", "replace"])
@pytest.mark.parametrize("mode", ["mean_all", "mean_target", "hf_default"])
def test_baselines_leave_out_reserved_rows(model, resize, tmp_path, mode, how):
    folder = shutil.copytree(model(), tmp_path / "base")
    edit_weights(folder, lambda t: (t[INPUT].add_(0.5)[500:700].mul_(1e-9), t[OUTPUT][500:700].fill_(9)))
    report, base = resize(folder, how=how, method="baseline", baseline__mode=mode), weights(folder)
    trained = [*range(500), *range(700, len(base[INPUT]))]
    ids = sorted(set(targets_of(folder)) & set(trained)) if mode == "mean_target" else trained
    rows = new_rows(report, OUTPUT)
    torch.testing.assert_close(
        rows, base[OUTPUT][ids].mean(0).expand(200, -1), atol=5e-4 if mode == "hf_default" else 1e-6, rtol=0
    )
    assert (len(rows.unique(dim=0)) == 200) == (mode == "hf_default")
    if mode != "hf_default":
        torch.testing.assert_close(new_rows(report)[0].norm(), base[INPUT][trained].norm(dim=1).median())


def test_a_seed_fixes_what_is_drawn(model, resize):
    keys = {"method": "baseline", "baseline__mode": "hf_default"}
    a, b, c = (new_rows(resize(model(), seed=seed, **keys)).clone() for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=9))
def test_sparsemax_is_the_nearest_point_of_the_simplex(values):
    scores = torch.tensor([values], dtype=torch.float64)
    shares = sparsemax(scores)
    cut = (scores - shares)[shares > 0]
    assert shares.sum() == pytest.approx(1) and cut.max() - cut.min() < 1e-9
    assert (scores[shares == 0] <= cut.max() + 1e-9).all()


@pytest.mark.parametrize("how", ["add", "replace"])
def test_focus_trains_vectors_and_mixes_target_rows(model, resize, how):
    keys = {"method": "focus", "corpus__path": HINDI, "focus__top_contributors": 999}
    report = resize(model(), how=how, **keys)
    first = new_rows(report).clone()
    sample = report["samples"][-1]
    ids, shares = (torch.tensor([source[key] for source in sample["sources"]]) for key in ("id", "weight"))
    assert set(ids.tolist()) <= set(targets_of(model())) and shares.sum() == pytest.approx(1, abs=0.01)
    for name in (INPUT, OUTPUT):
        torch.testing.assert_close(
            weights("out")[name][sample["id"]], shares @ weights(model())[name][ids], atol=1e-4, rtol=0
        )
    assert torch.equal(new_rows(resize(model(), how=how, **keys)), first)


def test_focus_downloads_vectors_once(model, resize, tmp_path, monkeypatch):
    import fasttext

    vectors = fasttext.train_unsupervised(str(HINDI), dim=64, bucket=150_000, minCount=1, thread=1, verbose=0)
    vectors.save_model("made.bin")
    (remote := tmp_path / "cc.xx.bin.gz").write_bytes(gzip.compress(Path("made.bin").read_bytes(), 1))
    monkeypatch.setenv("FASTTEXT_CACHE_DIR", str(tmp_path / "cache"))
    given_rows = new_rows(resize(model(), method="focus", focus__fasttext_model="made.bin")).clone()
    for _ in range(2):
        assert torch.equal(new_rows(resize(model(), method="focus", focus__fasttext_url=remote.as_uri())), given_rows)
        remote.unlink(missing_ok=True)


def test_an_engine_that_lacks_what_it_needs_is_refused(model, extended, refusal, monkeypatch):
    def message(**keys):
        return refusal("init-embeddings", base_model=model(), **{"extended_tokenizer": extended("smol")} | keys)

    without_summary = shutil.copytree(extended("smol"), "bare", ignore=shutil.ignore_patterns("summary.json"))
    assert "needs target tokens" in message(method="baseline", language="amharic")
    assert "candidate_pool=all" in message(method="focus", language="amharic")
    assert "focus.fasttext_model" in message(method="focus")
    assert "corpus.path" in message(method="calibrated", extended_tokenizer=without_summary)
    assert "encoder ./absent failed" in message(
        method="subword", subword__input_averaging="bert_weighted", subword__bert_model="./absent"
    )
    assert "sees no such GPU" in message(method="calibrated", corpus__path=HINDI, device="cuda:99")
    monkeypatch.setitem(sys.modules, "fasttext", None)
    assert "pip install fasttext-wheel" in message(method="focus", language="hindi")


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_on_a_real_model_calibrated_beats_the_mean_of_pieces_and_refine_beats_both(resize, tokext, whole):
    pythia = PYTHIA if whole else write_small_pythia(Path("pythia"), lines(ENGLISH) + lines(HINDI))
    tokext("extend", model_id=pythia, method="add", extension_size=200, corpus__path=HINDI, output_dir="own")
    keys = SMALL_BUDGETS | {"calibrated__tokens": 2000, "refine__tokens": 4000, "extended_tokenizer": "own/add"}
    for engine in ("subword", "calibrated", "refine"):
        report = resize(pythia, method=engine, output_dir=engine, **keys)
    assert report["engine"]["padding_probability"] < 1e-4

    def bpb(text, models):
        tokext("eval-init", base_model=pythia, models=models, data_file=text, max_docs=4, output_json="bpb.json")
        return [result["bpb"] for result in load("bpb.json")["results"].values()]

    _, mean, calibrated, refined = bpb(HINDI, "[subword,calibrated,refine]")
    assert refined < calibrated < 0.5 * mean
    base, *fitted = bpb(ENGLISH, "[calibrated,refine]")
    assert max(fitted) < 1.05 * base


@pytest.mark.parametrize(
    ("name", "model_type", "keys"),
    [
        ("smol", "llama", {"tie_word_embeddings": True}),
        ("smol", "phi", {}),
        ("gemma", "gemma2", {"final_logit_softcapping": 9.0}),
    ],
)
@pytest.mark.usefixtures("short_fit")
def test_refine_saves_the_model_that_it_trained(model, resize, tokext, name, model_type, keys):
    """Its curve is measured on the rows in memory, and `eval-init` on the checkpoint: they must be one model."""
    from tokext_assets.config.sources import CorpusSettings
    from tokext_assets.corpus.build import build_corpus

    folder = model(name, model_type, **keys)
    # The curve leaves padding rows out, and among so few rows they would not be negligible.
    report = resize(
        folder, name, "replace", method="refine", refine__tokens=3000, pad_to_multiple_of=1, **SMALL_BUDGETS
    )
    heldout = build_corpus(CorpusSettings(path=str(HINDI)), Path("corpus")).folder / "heldout.parquet"
    tokext("eval-init", models="out", data_file=heldout, output_json="bpb.json")
    curve = report["engine"]["heldout_curve"]
    assert load("bpb.json")["results"]["out"]["bpb"] == pytest.approx(curve[-1]["bpb"], abs=2e-4)
    assert curve[-1]["bpb"] != curve[0]["bpb"] and curve[-1]["tokens"] == math.ceil(3000 / 384) * 384


@pytest.mark.usefixtures("short_fit")
def test_refine_resumes_to_the_same_rows(model, resize):
    keys = SMALL_BUDGETS | {"method": "refine", "refine__tokens": 2000}
    resize(model(), output_dir="unbroken", **keys)
    with killed(at_step=3):
        resize(model(), **keys)
    assert not Path("out").exists()
    assert resize(model(), **keys)["engine"]["resumed_at_step"] == 3
    assert Path("out/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["out", "unbroken"]


@pytest.mark.usefixtures("short_fit")
def test_refine_stops_when_its_minutes_are_up(model, resize):
    report = resize(model(), method="refine", refine__tokens=10**7, refine__minutes=1e-6, **SMALL_BUDGETS)
    assert report["engine"]["tokens_trained"] == 384


@pytest.mark.usefixtures("short_fit")
def test_calibrated_reads_no_setting_of_another_initialiser(model, resize):
    keys = SMALL_BUDGETS | {"method": "calibrated"}
    resize(model(), output_dir="plain", **keys)
    resize(model(), refine__tokens=10**7, distill__tokens=10**7, **keys)
    assert Path("out/model.safetensors").read_bytes() == Path("plain/model.safetensors").read_bytes()
    sizes = {"refine": {"tokens": 10**7}, "distill": {"tokens": 10**7}}
    assert InitialiserSettings(method="calibrated", **sizes).corpus_chars == InitialiserSettings().corpus_chars


@pytest.mark.usefixtures("short_fit")
def test_snippets_fit_a_short_context(model, resize):
    short = model("gpt2", "gpt2", max_position_embeddings=32)
    report = resize(short, "gpt2", method="refine", refine__tokens=200, **SMALL_BUDGETS)
    assert report["engine"]["tokens_trained"] == 384
