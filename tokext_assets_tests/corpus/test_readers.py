import bz2
import csv
import gzip
import io
import json
import lzma
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tokext_assets.config.sources import CorpusSettings, EvaluationText
from tokext_assets.corpus import formats
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import collected_warnings

TEXTS = ["नमस्ते, दुनिया; फिर मिलेंगे", 'she said "no"', "007", "null", "a\u2028b"]
RECORDS = [{"id": i, "Text": text} for i, text in enumerate(TEXTS)]


def table(delimiter, one_column=False):
    text = io.StringIO()
    rows = [["id", "Text"], *enumerate(TEXTS)]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(row[one_column:] for row in rows)
    return text.getvalue()


JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n\n" for record in RECORDS)
FILES = {
    "a.jsonl": JSON_LINES,
    "a.NDJSON": JSON_LINES,
    "lines.json": JSON_LINES,
    "array.json": json.dumps(RECORDS, indent=1),
    "strings.json": json.dumps(TEXTS),
    "a.csv": table(","),
    "semicolons.csv": table(";"),
    "titled [1] é.csv": "Export of 2024;\n\n" + table(";") + ";\n",
    "one-column.csv": table(";", one_column=True),
    "spaced.csv": re.sub(r"(?m)^(id|\d),", r"\1, ", table(",")),
    "a.tsv": table("\t"),
    "a.txt": "\n \n".join(TEXTS),
}
PACKERS = {
    ".gz": gzip.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".XZ": lzma.compress,
    ".bz2": bz2.compress,
}


def read(path, tally=None, **keys):
    return list(read_documents(EvaluationText(path=str(path), **keys), tally))


@pytest.mark.parametrize("saved", ["clean", "windows", *PACKERS])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_documents(tmp_path, name, saved):
    data = FILES[name].encode()
    if saved == "windows":
        data = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
    path = tmp_path / (name + saved * (saved in PACKERS))
    # In two parts, as `cat` and parallel compressors leave it.
    path.write_bytes(PACKERS[saved](data[:20]) + PACKERS[saved](data[20:]) if saved in PACKERS else data)
    assert read(path) == TEXTS


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, ending):
    (tmp_path / f"a.jsonl{ending}").write_bytes(PACKERS[ending](JSON_LINES.encode() * 99)[:-12])
    with pytest.raises(UserError, match="truncated"):
        read(f"a.jsonl{ending}")


def test_a_nested_field_is_read_from_each_format_that_has_them(tmp_path):
    import datasets

    rows = [{"translation": {"en": "x", "hi": text}} for text in [*TEXTS, None]]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    feather.write_feather(pa.Table.from_pylist(rows), "a.arrow")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    datasets.Dataset.from_list(rows).save_to_disk("saved")
    with collected_warnings() as warnings:
        read("saved", text_field="translation.en")
    assert warnings == []
    datasets.load_from_disk("saved").map(lambda row: row)  # It leaves a cache there.
    for name in ("a.parquet", "a.arrow", "a.jsonl", "saved"):
        assert read(name, tally := Tally(), text_field="translation.hi") == TEXTS and tally.dropped == {"not_text": 1}
        with pytest.raises(UserError, match="has no field 'x'"):
            read(name, text_field="translation.hi.x")


def test_a_cloned_data_set_gives_only_its_training_text(tmp_path):
    for name in ("README.txt", "LICENSE.txt", "data/train-0.txt", "data/test-0.txt", "validation/0.txt", "contest.txt"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    with collected_warnings() as warnings:
        assert list(read_documents(CorpusSettings(path="set"))) == ["contest.txt", "data/train-0.txt"]
    assert "LICENSE.txt, README.txt, data/test-0.txt, validation/0.txt" in warnings[0]


@pytest.mark.parametrize("training", ["train.txt", "training.txt", "train01.txt", "news.txt"])
def test_no_split_that_the_hub_knows_is_learned_from_unseen(tmp_path, training):
    from datasets.data_files import SPLIT_KEYWORDS

    others = [f"{word}1.txt" for split, words in SPLIT_KEYWORDS.items() if split != "train" for word in words]
    (tmp_path / "set").mkdir()
    for name in (training, *others):
        (tmp_path / "set" / name).write_text(name)
    # With no file named for training, such a name may mean something else. A glob says which files are meant.
    ambiguous = CorpusSettings(path="set", glob=None if training == "news.txt" else "*.txt")
    with pytest.raises(UserError, match="named like a test split") as refused:
        list(read_documents(ambiguous))
    assert all(name in str(refused.value) for name in others)
    if training == "news.txt":
        assert len(list(read_documents(CorpusSettings(path="set", glob="*.txt")))) == 1 + len(others)
        return
    with collected_warnings() as warnings:
        assert list(read_documents(CorpusSettings(path="set"))) == [training]
    assert len(warnings) == 1 and all(name in warnings[0] for name in others)


def test_links_are_followed_once_or_named(tmp_path):
    for name in ("own", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    for link, target in {"linked": "elsewhere", "loop": "own", "gone.txt": "absent"}.items():
        (tmp_path / "own" / link).symlink_to(tmp_path / target)
    with collected_warnings() as warnings:
        assert read("own") == ["own", "elsewhere"]
    assert "gone.txt" in warnings[0]


@pytest.mark.parametrize(("name", "line"), [("a.txt", b"%s\n"), ("a.jsonl", b'{"score": NaN, "text": "%s"}\n')])
def test_a_bad_byte_costs_only_its_line_and_nan_costs_nothing(tmp_path, name, line):
    (tmp_path / name).write_bytes(line % b"good" * 50 + line % b"b\xffd" + line % b"good")
    with collected_warnings() as warnings:
        assert read(name, tally := Tally()) == ["good"] * 51
    assert tally.dropped == {"unparsable": 1} and "line 51, which is not UTF-8" in warnings[0]


def test_parquet_with_nulls_and_a_dictionary(tmp_path):
    pq.write_table(pa.table({"text": pa.array([None, *TEXTS, " "]).dictionary_encode()}), tmp_path / "a.parquet")
    assert read("a.parquet", tally := Tally()) == TEXTS
    assert (tally.rows, tally.dropped) == (7, {"not_text": 1, "blank": 1})


def test_a_glob_works_under_a_folder_with_brackets_and_in_any_case(tmp_path):
    (folder := tmp_path / "données [v2]").mkdir()
    (folder / "a.TXT").write_text("one")
    for source in (EvaluationText(path=f"{folder}/*.txt"), EvaluationText(path=str(folder), glob="*.txt")):
        assert list(read_documents(source)) == ["one"]


def test_a_folder_a_glob_and_a_stretch(tmp_path):
    (tmp_path / "d [x]").mkdir()
    for name in ("b.txt", "a.txt", "notes.md", ".hidden.txt"):
        (tmp_path / "d [x]" / name).write_text(name)
    with collected_warnings() as warnings:
        assert read("d [x]") == ["a.txt", "b.txt"]
    assert "notes.md" in warnings[0]
    assert read("d [x]", glob="b*") == read("*/b.txt") == read("d [x]", skip_docs=1, num_docs=1) == ["b.txt"]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "array.json", "semicolons.csv", "titled [1] é.csv"])
def test_a_missing_column_lists_those_that_there_are(tmp_path, name):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    if name in FILES:
        (tmp_path / name).write_text(FILES[name])
    with pytest.raises(UserError, match="no column 'body'.*id, Text"):
        read(name, text_field="body")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.txt", "é".encode("utf-16"), "not UTF-8"),
        ("a.txt.gz", gzip.compress(b"text\n" * 99)[:-12], "truncated"),
        ("a.parquet", b"PAR1 half", "truncated"),
        ("a.json", b'[{"text": "a"}, {"te', "truncated"),
        ("a.csv", b'id,text\n1,"open\n2,b\n', "not valid CSV"),
        ("a.jsonl", b"plain text\n", "could not be parsed"),
        ("a.xlsx", b"", "cannot tell the format"),
        ("a.txt", b"x" * 200_000, "over 100,000 characters"),
        ("a.json", b'["' + b"x" * 400_000 + b'"]', "over 100,000 characters"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named(tmp_path, monkeypatch, name, data, expected):
    monkeypatch.setattr(formats, "MAX_RECORD_CHARS", 100_000)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=expected) as refused:
        read(name)
    assert name in str(refused.value)


def test_unparsable_lines_are_counted_and_fail_past_a_small_share(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n' * 50 + "{broken\n")
    with collected_warnings() as warnings:
        assert len(read("a.jsonl")) == 50
    assert "1 of 51 rows" in warnings[0] and "line 51" in warnings[0]
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n' * 50 + "{broken\n" * 5)
    with pytest.raises(UserError, match="5 of 55 rows"):
        read("a.jsonl")


def test_an_unquoted_delimiter_never_shortens_a_document(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,whole\n2,cut, in two\n")
    assert read("a.csv", tally := Tally()) == ["whole"]
    assert tally.dropped == {"unparsable": 1}
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"No," he said\n')
    assert read("a.tsv", format="unquoted_tsv") == ['"No," he said']
