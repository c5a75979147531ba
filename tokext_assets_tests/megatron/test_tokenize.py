"""The files are read by the real megatron-core, and their ids compared with the exported tokenizer's."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import tokext_assets
from tokext_assets.corpus import shards
from tokext_assets.megatron import indexed, tokenize
from tokext_assets_tests.conftest import (
    ENGLISH,
    HINDI,
    VIETNAMESE,
    append,
    build,
    chats,
    edit,
    lines,
    load,
    megatron_flags,
    shuffled,
    stored,
    write_lines,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"


@pytest.fixture(scope="module")
def read():
    dataset = pytest.importorskip("megatron.core.datasets.indexed_dataset").IndexedDataset

    def documents(prefix):
        found = dataset(str(prefix))
        assert found.document_indices.tolist() == list(range(len(found) + 1))
        return [found[i].tolist() for i in range(len(found))]

    return documents


def test_megatron_reads_every_distinct_document_as_the_export_tokenizes_it(project, tokext, read, monkeypatch):
    from megatron.core.datasets.utils import get_blend_from_list
    from transformers import AutoTokenizer

    monkeypatch.setattr(shards, "SHARD_BYTES", 4000)
    texts = [*lines(HINDI), "  देखिए  https://example.org\tयहाँ "]
    write_lines(Path("hindi.txt"), texts + texts[:7])
    build("add", until="bpb", corpora={"hindi": {"samples": 30}}, reference_corpus={"path": shutil.copy(ENGLISH, ".")})
    tokext("export", "hindi", "--method", "add", "model")
    done = tokext("tokenize", "hindi", "--method", "add", "my data")
    theirs, report = AutoTokenizer.from_pretrained("model"), load("my data/tokenized_report.json")

    def ids_of(documents):
        return [[*theirs.encode(text, add_special_tokens=False), theirs.eos_token_id] for text in documents]

    train, heldout = read("my data/train"), read("my data/heldout")
    assert len(heldout) == 6 and train == [ids for ids in ids_of(texts) if ids not in heldout]
    assert sorted(train + heldout) == sorted(ids_of(texts))
    assert all(ids in ids_of(lines(ENGLISH)) for ids in read("my data/reference"))
    assert report["splits"]["train"]["dropped"] == {"duplicate": 7, "held_out": 6}
    assert report["tokenizer_sha256"] == load("model/tokext_manifest.json")["sha256"]["tokenizer.json"]

    uses, counts = Counter(i for ids in train for i in ids), load("my data/new_token_counts.json")
    assert {c["id"]: c["count"] for c in counts} == {
        i: uses[i] for i in load("model/tokext_manifest.json")["new_row_ids"]
    }
    assert f"{sum(c['count'] < 100 for c in counts)} of {len(counts)} new tokens occur fewer" in done.err
    assert report["next_steps"]["megatron_lm"] in done.out.replace(f"{Path.cwd()}/", "").splitlines()
    prefixes, weights = get_blend_from_list((flags := megatron_flags(report)).train_data_path)
    assert list(map(read, prefixes + flags.valid_data_path)) == [train, read("my data/reference"), heldout]
    assert weights == [0.75, 0.25]
    Path(flags.data_cache_path).mkdir(parents=True)

    status = tokext_assets.status("hindi")["arms"][0]
    assert status["stages"]["tokenized"] == "fresh" and "Nothing" in tokext("gc").out
    keys = {"whole_corpus": False, "add_bos": True}
    report = tokext_assets.tokenize("hindi", "my data", "add", tokenize=keys)
    assert report["splits"]["train"]["docs"] == 24 and not Path(megatron_flags(report).data_cache_path).exists()
    assert all(ids[0] == theirs.bos_token_id and ids[1:] in train for ids in read("my data/train"))
    assert tokext_assets.status("hindi")["arms"][0]["overrides"] == status["overrides"]


def test_wide_ids_and_a_tokenizer_that_proves_to_need_whole_documents(project, read, monkeypatch):
    monkeypatch.setattr(indexed, "_WIDE_FROM", 100)
    monkeypatch.setattr(tokenize, "encodes_words_alone", lambda *_: True)
    build("add", until="tokenized", pretokenizer="phrases")
    (folder,), ours = stored("tokenized"), tokext_assets.from_pretrained(stored("tokenizer")[0])
    assert load(folder / "tokenized_report.json")["id_type"] == "int32"
    expected = [[*ours.tokenize(text), ours.eod] for text in lines(HINDI)]
    assert sorted(read(folder / "train") + read(folder / "heldout")) == sorted(expected)


def test_chat_rows_go_through_the_template(project, read):
    edit("base/tokenizer_config.json", chat_template=TEMPLATE)
    write_lines(Path("chats.jsonl"), (json.dumps({"messages": turns}) for turns in chats()))
    build("add", until="tokenized", corpora={"hindi": {"path": "chats.jsonl"}})
    (folder,), ours = stored("tokenized"), tokext_assets.from_pretrained(stored("tokenizer")[0])
    # This template ends no reply, so the end of the document does.
    expected = [[*ours.apply_chat_template(turns), ours.eod] for turns in chats()]
    assert sorted(read(folder / "train") + read(folder / "heldout")) == sorted(expected)


def test_it_never_learns_another_tokenizer(project, refusal):
    command = "tokenize", "hindi", "--method", "add", "out"
    assert "tokext run hindi" in refusal(*command)
    build("add", until="tokenizer")
    assert "only keys under" in refusal(*command, extension_size=5)
    assert "did not write" in refusal(*command[:-1], "base")
    append("hindi.txt", "एक और वाक्य यहाँ है।\n")
    assert "is stale; changed since: the corpus" in refusal(*command)


def test_documents_start_as_the_tokenizer_starts_them_and_hold_no_control_token(project, model, read, monkeypatch):
    monkeypatch.setattr("tokext_assets.megatron.tokenize.LONG_CHARS", 5000)
    texts = [*lines(HINDI), "दाम <s>100</s> 80 है", " ".join(lines(HINDI)[::-1]).replace("।", ",")]
    write_lines(Path("hindi.txt"), texts)
    build("add", until="tokenized", base_model=str(model("llama2")))
    (folder,), ours = stored("tokenized"), tokext_assets.from_pretrained(stored("tokenizer")[0])
    documents = read(folder / "train") + read(folder / "heldout")
    assert all(
        (ids[0], ids[-1]) == (ours.bos_id, ours.eod) and {ours.bos_id, ours.eod}.isdisjoint(ids[1:-1])
        for ids in documents
    )
    assert sorted(ours.detokenize(ids[1:-1]) for ids in documents) == sorted(texts)
    assert ours.tokenize(texts[-1]) in [ids[1:-1] for ids in documents]


def test_each_language_of_a_mix_has_its_file_and_its_weight(project, read):
    Path("languages").mkdir()
    Path("languages/pair.yaml").write_text("name: pair\nmix: {hindi: 3, vietnamese: 1}")
    corpora = {"vietnamese": {"path": str(write_lines(Path("vi.txt"), shuffled(VIETNAMESE, 20)))}}
    build("add", language="pair", until="tokenizer", corpora=corpora)
    blend = megatron_flags(tokext_assets.tokenize("pair", "data", "add")).train_data_path
    assert [Path(part).name for part in blend] == ["0.75", "train-hindi", "0.25", "train-vietnamese"]
    assert len(read(blend[3])) == 19  # With no reference corpus, the bundled sample is no part of it.


def test_a_small_reference_corpus_gets_a_weight_that_repeats_it_four_times_at_most(project):
    build("add", until="tokenizer", reference_corpus={"path": str(write_lines(Path("en.txt"), lines(ENGLISH)[:3]))})
    report = tokext_assets.tokenize("hindi", "data", "add")
    weights, tokens = report["weights"], {name: own["tokens"] for name, own in report["splits"].items()}
    assert weights["reference"] / weights["train"] * tokens["train"] == pytest.approx(4 * tokens["reference"])
