import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.conversations import read_conversations
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import collected_warnings
from tokext_assets_tests.conftest import chats, write_lines

CHATS = chats()
SHAREGPT = {"user": "human", "assistant": "gpt"}
FORMS = {
    "messages": CHATS,
    "conversations": [[{"from": SHAREGPT[t["role"]], "value": t["content"]} for t in turns] for turns in CHATS],
    "Messages": [[t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns] for turns in CHATS],
}


@pytest.mark.parametrize("column", FORMS)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_every_form_gives_the_same_turns(column, name):
    rows = [{"id": i, column: turns} for i, turns in enumerate(FORMS[column])]
    write_lines(Path("a.jsonl"), map(json.dumps, rows))
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", column], *([row["id"], json.dumps(row[column])] for row in rows)])
    documents = list(read_documents(Source(path=name)))
    assert [document.turns for document in documents] == list(read_conversations(Path(name))) == CHATS
    assert documents[0] == "\n\n".join(turn["content"] for turn in CHATS[0])


def test_a_role_is_read_as_people_type_it_and_an_empty_one_is_counted():
    roles = [" Human", "human.", "User:", "ｈｕｍａｎ", " "]
    write_lines(Path("a.jsonl"), (json.dumps({"conversations": [{"from": role, "value": "hi"}]}) for role in roles))
    documents = list(read_documents(Source(path="a.jsonl"), tally := Tally()))
    assert [chat.turns[0]["role"] for chat in documents] == ["user"] * 4 and tally.dropped == {"not_text": 1}


def test_what_is_no_chat_is_counted_or_stays_text():
    values = [[], [1], [{"role": "user"}], [{"role": "user", "content": None}], "[1] a footnote", '[{"a": 1}]']
    write_lines(Path("a.jsonl"), (json.dumps({"messages": value}) for value in values))
    assert list(read_documents(Source(path="a.jsonl"), tally := Tally())) == values[-2:]
    assert tally.dropped == {"not_text": 3, "blank": 1}


CALL = {"type": "function", "function": {"name": "weather", "arguments": "{}"}}


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "assistant", "content": "", "function_call": CALL["function"]},
        {"role": "assistant", "content": None},
        {"role": "user", "content": [{"type": "image", "text": None}]},
        {"from": "function_call", "value": ""},
    ],
)
def test_no_turn_is_taught_without_its_tool_call_or_image(tmp_path, turn):
    partial = [{"role": "user", "content": "मौसम?"}, turn, {"role": "assistant", "content": "धूप है।"}]
    whole = [each | {"tool_calls": None} for each in CHATS[0]]  # As a table with one schema for all rows holds it.
    write_lines(Path("a.jsonl"), (json.dumps({"messages": turns}) for turns in (partial, whole)))
    with collected_warnings() as warnings:
        corpus = build_corpus(CorpusSettings(path="a.jsonl"), tmp_path / "out", hold_out=False)
        assert list(read_conversations(Path("a.jsonl"))) == [CHATS[0]]
    assert [chat.turns for chat in corpus.chats(10**6, 10**6)] == [CHATS[0]]
    assert next(corpus.train()) == "मौसम?\n\nधूप है।"
    assert len(warnings) == 2 and all("1 of 2 rows" in warning and "tool call" in warning for warning in warnings)
    write_lines(Path("a.jsonl"), [json.dumps({"messages": partial})])
    with pytest.raises(UserError, match="tool call"):
        list(read_conversations(Path("a.jsonl")))


@pytest.mark.parametrize("keep_copy", [True, False])
def test_both_splits_keep_their_roles(tmp_path, keep_copy):
    write_lines(Path("a.jsonl"), (json.dumps({"messages": turns}) for turns in CHATS))
    corpus = build_corpus(CorpusSettings(path="a.jsonl", heldout_fraction=0.2, keep_copy=keep_copy), tmp_path / "out")
    found = [chat.turns for chat in [*corpus.chats(10**6, 10**6), *corpus.heldout()]]
    assert sorted(found, key=str) == sorted(CHATS, key=str)
