import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.errors import VerificationError
from tokext_assets.vocab import curve
from tokext_assets.vocab.samples import SAMPLE_CHARS, excerpt
from tokext_assets.vocab.verify import verify_tokenizer
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, edit, lines, load, write_lines


@pytest.fixture
def usual(base):
    keys = {"model_id": base("smol"), "method": "add", "language": "hindi", "corpus__path": HINDI}
    return keys | {"extension_size": 200, "min_documents": 1, "output_dir": "out"}


@pytest.fixture
def summary_of(tokext, usual):
    def run(**keys):
        tokext("extend", **usual | keys)
        return load(Path("out", keys.get("method", "add"), "summary.json"))

    return run


def count_tokens(folder, path=HINDI):
    return sum(map(len, open_tokenizer(folder).encode(lines(path))))


def new_texts(folder, count):
    bpe = Bpe(open_tokenizer(folder))
    return [bpe.text(i) for i in range(len(bpe.tokens) - count, len(bpe.tokens))]


def test_the_summary_has_the_references_fields(summary_of):
    summary = summary_of(method="replace", language="null", script_normalizer="nfkc")
    assert summary["language_source"] == "legacy-devanagari-default" and summary["language_profile_defaults"] is None
    assert summary["language_overrides"] == {"script_normalizer": True, "remove_script": False}
    assert summary["final_vocab_size"] == summary["base_vocab_size"] - summary["removed"] + 200
    assert summary["tokens_requested"] == summary["tokens_spliced"] == 200 and summary["removed"] > 0
    assert summary["timings_sec"].keys() == {"train", "build", "total"} and summary["output"] == "out/replace"
    assert summary["corpus_counts"]["hindi"]["train_docs"] == len(lines(HINDI))


def test_output_is_deterministic_and_a_smaller_budget_is_a_prefix(summary_of, extended):
    summary_of(batch_size=7)
    assert Path("out/add/tokenizer.json").read_bytes() == (extended("smol") / "tokenizer.json").read_bytes()
    larger, smaller = (load(extended("smol", extension_size=n) / "tokenizer.json")["model"] for n in (200, 100))
    assert larger["merges"][:-100] == smaller["merges"]


@pytest.mark.parametrize(("name", "method"), [("smol", "add"), ("smol", "expand"), ("llama2", "replace")])
def test_the_curve_says_what_each_budget_would_give(summary_of, base, extended, name, method):
    summary = summary_of(model_id=base(name), method=method, heldout_corpus__path=HINDI, corpus_fractions="[0.25]")
    points = {point["budget"]: point for point in summary["budget_curve"]}
    assert points[100]["tokens"] == count_tokens(extended(name, method, extension_size=100))
    assert points[200]["tokens"] == count_tokens(f"out/{method}") < summary["corpus_curve"][0]["tokens"]
    assert points[200]["parameters_added"] == (200 * 576 if name == "smol" else None)
    used = {i for ids in open_tokenizer(f"out/{method}").encode(lines(HINDI)) for i in ids}
    assert points[200]["never_used"] == 200 - sum(i >= summary["final_vocab_size"] - 200 for i in used)


def test_auto_stops_where_more_tokens_stop_paying_on_text_that_was_set_aside(summary_of, monkeypatch, extended):
    monkeypatch.setattr(curve, "AUTO_STEP", 50)
    monkeypatch.setattr(curve, "AUTO_MIN_SAVING", 0.06)
    chosen = summary_of(extension_size="auto")["tokens_spliced"]
    assert summary_of(extension_size="auto", heldout_corpus__path=ENGLISH)["tokens_spliced"] == chosen
    assert count_tokens("out/add") == count_tokens(extended("smol", extension_size=chosen))

    aside = write_lines(Path("aside.txt"), lines(HINDI)[9::10])
    rest = write_lines(Path("rest.txt"), [line for line in lines(HINDI) if line not in lines(aside)])
    fewer, at, more = (
        count_tokens(summary_of(extension_size=chosen + step, corpus__path=rest)["output"], aside)
        for step in (-50, 0, 50)
    )
    assert 1 - at / fewer >= 0.06 > 1 - more / at


def test_fastest_stops_where_a_larger_head_costs_more_than_its_tokens_save(summary_of, monkeypatch):
    monkeypatch.setattr(curve, "AUTO_STEP", 50)
    light, heavy = (summary_of(extension_size="fastest", row_cost=cost)["tokens_spliced"] for cost in (0.3, 1))
    by_size = summary_of(extension_size="fastest")
    assert by_size["tokens_spliced"] > light > heavy
    # The cut-down base keeps SmolLM2's config: 106.2 million weights in its layers, and a head of a few thousand rows.
    assert f"({576_000 / (106.2e6 + 576 * by_size['base_vocab_size']):.2%})" in by_size["budget_rule"]


def test_a_sample_without_spaces_is_cut_near_its_limit():
    assert len(excerpt("ข่าว " + "ภาษาไทย" * 50)) == SAMPLE_CHARS and excerpt("word " * 50).endswith(" word")


def test_words_that_take_more_tokens_than_before_are_counted(summary_of, base):
    summary = summary_of(model_id=base("llama3"), method="expand", heldout_corpus__path=HINDI)
    words = [f" {word}" for word in set(HINDI.read_text().split())]
    before, after = (open_tokenizer(folder).encode(words) for folder in (base("llama3"), "out/expand"))
    longer = sum(len(now) > len(was) for was, now in zip(before, after, strict=True))
    assert (summary["longer_words"]["count"], summary["longer_words"]["of"]) == (longer, len(words)) and longer
    assert summary_of(model_id=base("llama3"), pretokenizer="keep")["longer_words"]["count"] == 0


def test_auto_takes_words_only_where_the_pattern_cuts_them(base, extended):
    for name, mode in [("llama3", "words"), ("tekken", "keep"), ("mistral", "keep")]:
        choice = load(extended(name) / "summary.json")["pretokenizer"]
        saved, original = (load(folder / "tokenizer.json")["pre_tokenizer"] for folder in (extended(name), base(name)))
        assert (choice["mode"], choice["changed"], saved != original) == (mode, mode == "words", mode == "words")
        assert "llama.cpp" in choice["note"]


def test_words_beat_the_floor_and_phrases_cross_spaces(extended):
    folders = {mode: extended("smol", pretokenizer=mode, extension_size=900) for mode in ("keep", "words", "phrases")}
    assert count_tokens(folders["words"]) < 0.6 * count_tokens(folders["keep"])
    crossing = {
        mode: any(" " in text.strip() for text in new_texts(folders[mode], 900)) for mode in ("words", "phrases")
    }
    assert crossing == {"words": False, "phrases": True}
    others = [*VIETNAMESE, "മലയാളം ภาษาไทย 👩\u200d💻 it's 1234", ENGLISH.read_text()]
    cuts = [list(map(open_tokenizer(f).backend.pre_tokenizer.pre_tokenize_str, others)) for f in folders.values()]
    assert cuts[0] == cuts[1] == cuts[2]


def test_the_marker_rule_can_be_lifted_and_is_for_plain_ascii(summary_of, tmp_path):
    mixed = write_lines(tmp_path / "mixed.txt", lines(HINDI) + [f"{i} sourdough Octopuses lorry" for i in range(99)])
    kept, lifted = (summary_of(corpus__path=mixed, target_only=value) for value in ("null", "false"))
    assert kept["reference_changed_share"] == 0 < lifted["reference_changed_share"]
    (tmp_path / "languages").mkdir()
    (tmp_path / "languages/malay.yaml").write_text("name: malay\nscript: latin")
    for language in ("swahili", "malay"):
        assert not summary_of(language=language, corpus__path=ENGLISH, extension_size=20)["target_only"]


def test_a_character_under_byte_fallback_becomes_a_token_first(summary_of, base, tmp_path):
    corpus = write_lines(tmp_path / "am.txt", ["ሰላም ለዓለም ሰላም", "ሰላም ዓለም ነው"])
    summary_of(model_id=base("mistral"), language="amharic", corpus__path=corpus, extension_size=50)
    tokens = open_tokenizer("out/add").backend.encode("ሰላም ዓለም", add_special_tokens=False).tokens
    assert tokens == ["▁ሰላም", "▁ዓለም"]


def test_a_mix_shares_its_budget_by_weight(tokext, usual, tmp_path):
    (tmp_path / "languages").mkdir()
    corpora = {"corpora__hindi__path": HINDI, "corpora__vietnamese__path": write_lines(tmp_path / "vi.txt", VIETNAMESE)}
    counts = []
    for weight in (0.05, 5):
        (tmp_path / "languages/both.yaml").write_text(f"name: both\nmix: {{hindi: 1, vietnamese: {weight}}}")
        tokext("extend", **usual | corpora | {"language": "both", "corpus__path": "null"})
        counts.append((count_tokens("out/add"), count_tokens("out/add", "vi.txt")))
    assert counts[0][0] < counts[1][0] and counts[0][1] > counts[1][1]


def test_named_chat_templates_survive(summary_of, base, tmp_path):
    folder = shutil.copytree(base("smol"), tmp_path / "chat")
    (folder / "chat_template.jinja").write_text("main {{ messages[0].content }}")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tools.jinja").write_text("tools")
    edit(folder / "tokenizer_config.json", padding_side="left", clean_up_tokenization_spaces=True)
    summary_of(model_id=folder)
    loaded = AutoTokenizer.from_pretrained("out/add")
    assert loaded.chat_template == {"default": "main {{ messages[0].content }}", "tools": "tools"}
    assert loaded.padding_side == "left" and loaded.clean_up_tokenization_spaces


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"extension_size": 50_000}, "no more pairs"),
        ({"method": "replace", "remove_script": "ethiopic"}, "no token to prune"),
        ({"remove_script": "thai"}, "contradicts hindi"),
        ({"remove_script": ",".join(["thai"] * 9)}, "thai and more contradicts hindi"),
        ({"max_words": 300}, "max_words=300 was reached"),
    ],
)
def test_what_only_warns(summary_of, keys, expected):
    assert any(expected in warning for warning in summary_of(**keys)["warnings"])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"method": "graft"}, "'expand', 'swap' or 'trim'"),
        ({"language": "hindee"}, "Did you mean 'hindi'"),
        ({"remove_script": "klingon"}, "devanagari"),
        ({"script_normalizer": "nfd"}, "'nfc', 'nfkc' or 'devanagari'"),
        ({"extension_size": 0}, "extension_size"),
        ({"corpus__path": "null", "corpus__hf_dataset": "null"}, "corpus_source_unset"),
        ({"corpus__path": "null", "language": "null"}, "corpus_source_unset"),
        ({"corpus__hf_dataset": "a/b"}, "both path"),
        ({"corpus__path": "none/*.parquet"}, "no file matches"),
        ({"corpus__path": ENGLISH}, "another script"),
        ({"corpus__path": ENGLISH, "corpus__min_script_share": 0}, "0 tokens were added"),
        ({"corpus__min_frequency": 99_999}, "0 tokens were added"),
        ({"model_id": "null"}, "no base model"),
        ({"model_id": "./absent"}, "does not exist"),
        ({"model_id": "."}, "holds no tokenizer"),
    ],
)
def test_refusals(refusal, usual, keys, expected):
    assert expected in refusal("extend", **usual | keys)


@pytest.mark.parametrize("model", [models.Unigram([("a", 0.0)], 0), models.WordPiece({"[UNK]": 0})])
def test_other_models_are_refused_by_name(refusal, usual, tmp_path, model):
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    assert f"{type(model).__name__} tokenizer, not a BPE" in refusal("extend", **usual | {"model_id": tmp_path})


def test_pruning_a_special_token_is_refused(refusal, usual, base, tmp_path):
    tokenizer = Tokenizer.from_file(str(base("smol") / "tokenizer.json"))
    tokenizer.add_special_tokens(["<हिंदी>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert "special token(s) <हिंदी>" in refusal("extend", **usual | {"model_id": tmp_path, "method": "replace"})


def test_an_earlier_output_is_replaced_but_the_users_files_are_not(summary_of, refusal, usual):
    summary_of()
    assert summary_of()["warnings"] == []
    Path("out/add/notes.md").write_text("mine")
    summary = summary_of(extension_size=10)
    assert summary["tokens_spliced"] == 10 and Path("out/add/notes.md").read_text() == "mine"
    assert "replaces the earlier output in out/add (200 tokens of hindi" in summary["warnings"][0]
    refusal("extend", **usual | {"corpus__path": ENGLISH})
    assert load("out/add/summary.json")["tokens_spliced"] == 10 and len(list(Path("out").iterdir())) == 1
    Path("out/add/summary.json").unlink()
    assert "did not write" in refusal("extend", **usual)


def swap_two_ids(spec):
    vocab = spec["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda spec: spec["model"]["merges"].pop(), "rank_dead_tokens"),
        (lambda spec: spec["model"]["merges"].remove(["Ġthe", "y"]), "survivor that no merge makes"),
        (swap_two_ids, "does not have its id"),
        (lambda spec: spec.update(normalizer={"type": "NFKC"}), "no longer round-trips"),
    ],
)
def test_verification_catches_damage(base, extended, tmp_path, damage, expected):
    folder = extended("smol", "replace")
    spec = load(folder / "tokenizer.json")
    damage(spec)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    remap = {int(old): new for old, new in load(folder / "id_remap.json").items()}
    new = list(load(folder / "tokenizer.json")["model"]["vocab"].items())[-200:]
    with pytest.raises(VerificationError, match=expected):
        verify_tokenizer(tmp_path, Bpe(open_tokenizer(base("smol"))), remap, dict(new), [], [])


def test_inspect_finds_the_floor_and_the_patterns_part_in_it(tokext, base, extended):
    cut, whole = (json.loads(tokext("inspect", base(name), HINDI, "--json").out) for name in ("smol", "tekken"))
    assert (cut["family"], cut["script"], cut["tokens"]) == ("byte-level BPE", "devanagari", count_tokens(base("smol")))
    assert cut["pattern_share_of_floor"] > 0.5 and whole["pattern_share_of_floor"] == 0
    exhausted = extended("smol", pretokenizer="keep", extension_size=900)
    assert count_tokens(exhausted) / len(HINDI.read_text().split()) == pytest.approx(cut["floor"], abs=1e-3)
    assert "would choose words" in tokext("inspect", base("smol"), HINDI).out


@pytest.mark.parametrize("method", ["add", "expand"])
@pytest.mark.parametrize("name", ["smol", "gpt2", "llama3", "mistral"])
def test_no_new_token_joins_a_digit_to_anything(summary_of, base, name, method):
    years = [f"{line} २०१८ में १२०१८" for line in lines(HINDI)]
    summary = summary_of(model_id=base(name), method=method, corpus__path=write_lines(Path("years.txt"), years))
    texts = [text.strip("\ufffd") for text in new_texts(summary["output"], 200)]
    assert [text for text in texts if len(text) > 1 and any(map(str.isdigit, text))] == []
