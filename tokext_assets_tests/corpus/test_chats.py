import csv
import json
import operator
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.chat import Chat, as_chat
from tokext_assets.corpus.chat_rows import COLUMNS, ChatRow, conversation_of
from tokext_assets.corpus.conversations import draw_conversations
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.corpus.turns import BadRowError
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import collected_warnings
from tokext_assets_tests.conftest import chats, write_lines


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(role, value):
    return {"from": role, "value": value}


Q, A, RULE = turn("user", "मौसम?"), turn("assistant", "धूप है।"), turn("system", "Be brief.")
FUNCTION = {"name": "weather", "parameters": {"type": "object"}}
CALLED = {"name": "weather", "arguments": {"city": "दिल्ली", "days": 1.5}}
AS_TEXT = CALLED | {"arguments": json.dumps(CALLED["arguments"])}
TOOL, CALL = ({"type": "function", "function": each} for each in (FUNCTION, CALLED))
PLAIN, THINKING = Conversation([Q, A]), Conversation([Q, A | {"reasoning_content": "Hm."}])
CALLING = Conversation([RULE, Q, turn("assistant", "", tool_calls=[CALL]), turn("tool", "31"), A], [TOOL])
UNTAUGHT = Conversation([Q, A | {"weight": 0}])
FORMS = {
    "openai": (
        {
            "messages": [RULE, Q, turn("assistant", None, tool_calls=[{"function": AS_TEXT}]), turn("tool", "31"), A],
            "tools": [TOOL],
        },
        CALLING,
    ),
    "older openai": (
        {
            "Messages": [Q, turn("assistant", None, function_call=AS_TEXT), turn("function", "31"), A],
            "functions": [FUNCTION],
            "System": "Be brief.",
        },
        CALLING,
    ),
    "sharegpt": (
        {
            "conversations": [
                shared(" Human.", "मौसम?"),
                shared("function_call", json.dumps(CALLED)),
                shared("observation", "31"),
                shared("ｇｐｔ", "धूप है।"),
            ],
            "tools": json.dumps([FUNCTION]),
            "system": "Be brief.",
        },
        CALLING,
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "tools": [{"name": "weather", "input_schema": {"type": "object"}}],
            "messages": [
                turn("user", [{"type": "text", "text": "मौसम?"}]),
                turn("assistant", [{"type": "tool_use", "name": "weather", "input": CALLED["arguments"]}]),
                turn("user", [{"type": "tool_result", "content": "31"}]),
                turn("assistant", [{"type": "text", "value": "धूप है।"}]),
            ],
        },
        CALLING,
    ),
    "reasoning": ({"messages": [Q, A | {"reasoning": "Hm."}]}, THINKING),
    "documents": ({"messages": [Q, A], "documents": ["A notice."]}, Conversation([Q, A], [], [{"text": "A notice."}])),
    "switch": (
        {"messages": [Q, A], "chat_template_kwargs": {"enable_thinking": True}},
        Conversation([Q, A], variables={"enable_thinking": True, "thinking": True}),
    ),
    "alpaca": (
        {"instruction": "a", "input": "b", "output": "c", "history": [["d", "e"]]},
        Conversation.alternating("d", "e", "a\n\nb", "c"),
    ),
    "completion": ({"prompt": "मौसम?", "completion": "धूप है।"}, PLAIN),
    "a reply in JSON": ({"prompt": "a", "output": '{"from": "b"}'}, Conversation.alternating("a", '{"from": "b"}')),
    "loss weight": ({"messages": [Q | {"loss_weight": 0.0}, A | {"loss_weight": 0.0}]}, UNTAUGHT),
    "turns as a reply": (
        {"prompt": "a", "output": json.dumps([Q, A])},
        Conversation.alternating("a", json.dumps([Q, A])),
    ),
    "a question too": ({"instruction": "a", "question": "b", "answer": "c"}, Conversation.alternating("a\n\nb", "c")),
    "choices": ({"messages": [Q], "choices": [{"message": A}]}, PLAIN),
    "request": ({"request": {"messages": [Q]}, "response": {"message": A, "done_reason": "stop"}}, PLAIN),
    "openai's pair": ({"input": {"messages": [Q]}, "preferred_output": [A]}, PLAIN),
    "pair with a system turn": ({"prompt": [RULE, Q], "chosen": [Q, A]}, Conversation([RULE, Q, A])),
    "columns of a reply": (
        {"prompt": "मौसम?", "response": "धूप है।", "thinking": "Hm.", "tool_calls": [CALL]},
        Conversation([Q, THINKING.turns[1] | {"tool_calls": [CALL]}]),
    ),
    "a turn for each call": (
        {"messages": [Q, A, *[turn("tool_call", json.dumps(CALLED))] * 2]},
        Conversation([Q, A | {"tool_calls": [CALL, CALL]}]),
    ),
    "cut off, by a column": ({"messages": [Q, A], "finish_reason": "length"}, UNTAUGHT),
    "kto from pandas": ({"prompt": "मौसम?", "completion": "धूप है।", "label": 0.0}, UNTAUGHT),
    "completion as turns": ({"prompt": [Q], "completion": [A]}, PLAIN),
    "pair": ({"prompt": "मौसम?", "chosen": [Q, A], "rejected": [Q, turn("assistant", "x")]}, PLAIN),
    "pair of sharegpt": ({"conversations": [shared("human", "मौसम?")], "chosen": shared("gpt", "धूप है।")}, PLAIN),
    "transcript": ({"chosen": "\n\nHuman: मौसम?\n\nAssistant: धूप है।", "rejected": "x"}, PLAIN),
    "server's log": ({"messages": [Q], "response": {"choices": [{"message": A}]}}, PLAIN),
    "cut off": ({"messages": [Q], "response": {"choices": [{"message": A, "finish_reason": "length"}]}}, UNTAUGHT),
    "weight": ({"messages": [Q, A | {"weight": 0}]}, UNTAUGHT),
    "train": ({"messages": [Q, A | {"train": False}]}, UNTAUGHT),
    "kto": ({"prompt": [Q], "completion": [A], "label": False}, UNTAUGHT),
}


def drawn(name, max_bytes=10**6):
    return [conversation for _, conversation in draw_conversations(Path(name), max_bytes)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_in_every_file_gives_the_same_conversation(form):
    row, expected = FORMS[form]
    Path("a.jsonl").write_text(f"\ufeff{json.dumps(row)}\r\n\r\n")
    Path("a.json").write_text(json.dumps([row], indent=2))
    pq.write_table(pa.Table.from_pylist([{"id": 1} | row]), "a.parquet")
    for name, cell in (("a.csv", json.dumps), ("pandas.csv", repr)):
        with Path(name).open("w", newline="") as file:
            cells = [value if isinstance(value, str) else cell(value) for value in row.values()]
            csv.writer(file).writerows([["My chats"], ["id", *row], [1, *cells]])
    for name in ("a.jsonl", "a.json", "a.parquet", "a.csv", "pandas.csv"):
        assert [chat.conversation for chat in read_documents(Source(path=name))] == drawn(name) == [expected], name


def test_a_nested_request_keeps_its_tools():
    write_lines(Path("a.jsonl"), [json.dumps({"request": FORMS["openai"][0]})])
    assert next(read_documents(Source(path="a.jsonl", text_field="request.messages"))).conversation == CALLING


def test_a_table_that_pandas_read_from_parquet_and_wrote_as_csv():
    pq.write_table(pa.Table.from_pylist([CALLING.as_row(), {"messages": [turn("user", "} {"), A]}]), "a.parquet")
    pq.read_table("a.parquet").to_pandas().to_csv("a.csv")
    assert sorted(drawn("a.csv"), key=str) == sorted(drawn("a.parquet"), key=str)


def test_a_file_may_mix_chats_with_text_and_start_with_a_failed_request():
    rows = [{"error": "timeout"}, PLAIN.as_row(), {"text": "plain"}, {"id": 1}]
    write_lines(Path("a.jsonl"), map(json.dumps, rows))
    assert list(read_documents(Source(path="a.jsonl"), tally := Tally())) == [Chat.of(PLAIN), "plain"]
    assert +tally.dropped == {"not_text": 1, "bad_conversation": 1}


def test_parquet_gives_no_call_the_arguments_of_another():
    calls = [[{"function": {"name": "f", "arguments": {key: "x"}}}] for key in "ab"]
    rows = [{"messages": [Q, turn("assistant", "", tool_calls=own)]} for own in calls]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    found = [chat.conversation.turns[1]["tool_calls"][0] for chat in read_documents(Source(path="a.parquet"))]
    assert [call["function"]["arguments"] for call in found] == [{"a": "x"}, {"b": "x"}]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([1], "no JSON object"),
        ('[{"role": "user", "cont', "no list of turns"),
        ([turn(" ", "a"), A], "no role"),
        ([Q, turn("assistant", None)], "no content"),
        ([Q, turn("assistant", "", tool_calls=[{"function": {"name": "f", "arguments": "{a"}}])], "arguments"),
        ([Q, turn("assistant", ""), turn("tool", "31")], "no call before it"),
        ([Q, turn("assistant", "", function_call={"name": "f", "arguments": f'{{"id": {10**22}}}'})], "too long"),
        ([Q, A | {"weight": 0.5}], "weight"),
        ([Q, A] * 1001, "over 2,000 turns"),
        ([Q | {"extra": json.loads("[" * 200 + "]" * 200)}, A], "levels deep"),
        ([turn("user", [{"type": "image_url"}, {"type": "text", "text": "यह?"}]), A], "an image"),
    ],
)
def test_a_bad_row_is_counted_and_named_and_stops_no_other(messages, cause):
    write_lines(Path("a.jsonl"), (json.dumps({"messages": each}) for each in ([Q, A], messages, [Q, A])))
    with collected_warnings() as warnings:
        documents = list(read_documents(Source(path="a.jsonl"), tally := Tally()))
        assert drawn("a.jsonl") == [PLAIN, PLAIN]
    assert len(warnings) == 2 and all(cause in each and "1 of 3" in each and "row 2 of" in each for each in warnings)
    assert documents[1:-1] == (["यह?\n\nधूप है।"] if cause == "an image" else [])
    assert tally.dropped["bad_conversation"] == 3 - len(documents)
    write_lines(Path("a.jsonl"), [json.dumps({"messages": messages})])
    with pytest.raises(UserError, match=cause):
        drawn("a.jsonl")


def test_text_that_only_looks_like_a_chat_stays_text():
    texts = ["[1] a footnote", '[{"a": 1}]', '{"prompt": "a", "completion": "b"}']
    write_lines(Path("a.jsonl"), (json.dumps({"text": text, "system": "x"}) for text in texts))
    assert list(read_documents(Source(path="a.jsonl"))) == texts


@pytest.mark.parametrize("keep_copy", [True, False])
def test_both_splits_keep_all_of_a_row_and_rows_that_differ_only_in_a_call_are_distinct(tmp_path, keep_copy):
    calls = ([CALL | {"function": {"name": "f", "arguments": {"n": n}}}] for n in range(10))
    rows = [Conversation([Q, turn("assistant", "", tool_calls=own)], [TOOL]) for own in calls]
    rows += [*map(Conversation, chats()), THINKING, PLAIN]
    write_lines(Path("a.jsonl"), (json.dumps(row.as_row()) for row in rows))
    corpus = build_corpus(CorpusSettings(path="a.jsonl", heldout_fraction=0.2, keep_copy=keep_copy), tmp_path / "out")
    found = [chat.conversation for chat in [*corpus.chats(10**6, 10**6), *corpus.heldout()]]
    assert sorted(found, key=str) == sorted(rows, key=str)


def test_a_draw_is_spread_over_the_file_and_holds_no_more_than_it_keeps():
    write_lines(Path("a.jsonl"), (json.dumps({"prompt": str(n), "completion": "x" * 2000}) for n in range(5000)))
    tracemalloc.start()
    numbers = [int(each.turns[0]["content"]) for each in drawn("a.jsonl", 200_000)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 90 < len(numbers) < 110 and 2000 < sum(numbers) / len(numbers) < 3000
    assert peak < Path("a.jsonl").stat().st_size / 3


KEYS = "role content from value text type tool_calls function name arguments input id reasoning weight choices message"
WORDS = "user assistant system tool gpt function_call text tool_use tool_result thinking a [ {} [{}] <think>a</think>"
JSON = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", *WORDS.split(), Q, A, CALL]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)
TURNS = st.lists(
    st.builds(operator.or_, st.sampled_from([Q, A]), st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=2))
)


@settings(max_examples=300)
@given(TURNS, st.dictionaries(st.sampled_from(sorted(COLUMNS)), JSON, max_size=3))
def test_any_row_is_refused_by_its_cause_or_is_stored_and_read_back_the_same(turns, columns):
    with suppress(BadRowError):
        chat = Chat.of(conversation_of(ChatRow.of({"messages": turns} | columns)))
        assert as_chat(chat.as_json()).conversation == chat.conversation
