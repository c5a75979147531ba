"""The user's own tests, as people save them."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokext_assets.corpus.prompts import read_tests
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import write_lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", '\ufeff{"prompt": "2+2?", "expected": 4}\r\n\r\n{"prompt": "नाम?", "expected": ["राम"]}\r\n'),
        ("p.csv", "\ufeffPrompt,EXPECTED\r\n2+2?,4\r\n,\r\nनाम?,राम\r\n"),
        ("p.json", '[{"prompt": "2+2?", "expected": "4"}, {"prompt": "नाम?", "expected": "राम"}]'),
    ],
)
def test_prompts_as_people_save_them(name, content):
    Path(name).write_bytes(content.encode())
    found = [(test.asked.turns[-1]["content"], test.expected) for test in read_tests(Path(name))]
    assert found == [("2+2?", ["4"]), ("नाम?", ["राम"])]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "p.jsonl",
            '{"prompt": "a", "expected": "b"}\n{"prompt": "c", "expected": ""}\n',
            "test 2 .* blank `expected`",
        ),
        ("p.jsonl", '{"prompt": "a", "expected": "b"}\n' * 500 + "{oops\n", "cannot be parsed"),
        ("p.csv", "prompt,expected_output\na,b\n", "`expected_output`"),
        ("p.csv", "prompt,expected\n,b\n", "no prompt"),
        ("p.csv", "prompt,expected\na,b\n```\n", "test 2 .* blank `expected`"),
        ("p.txt", "a\n", "plain text"),
        ("p.csv", "prompt,expected\n" + "a,b\n" * 10_001, "over 10,000 rows"),
    ],
    ids=range(7),
)
def test_prompts_that_cannot_be_asked_are_refused(name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_tests(Path(name))


@pytest.mark.parametrize("name", ["tests.jsonl", "tests.parquet"])
def test_a_conversation_expects_its_last_turn_or_else_the_bases_reply(name):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
    call = {"function": {"name": "weather", "arguments": '{"city": "Pune"}'}}
    rows = [
        {"messages": [*asked, {"role": "assistant", "tool_calls": [call]}], "tools": [{"name": "weather"}]},
        {"messages": [*asked, {"role": "assistant", "content": "<think>Hm.</think>It rains."}]},
        {"messages": asked, "expected": "rain"},
        {"messages": asked},
    ]
    if name.endswith("jsonl"):
        write_lines(Path(name), map(json.dumps, rows))
    else:
        pq.write_table(pa.Table.from_struct_array(pa.array(rows)), name)
    tests = read_tests(Path(name))
    assert all(test.asked.turns == asked for test in tests) and tests[0].asked.tools[0]["function"]["name"] == "weather"
    assert [(list(test.calls), test.reply, test.expected) for test in tests] == [
        ([{"name": "weather", "arguments": {"city": "Pune"}}], "", []),
        ([], "It rains.", []),
        ([], "", ["rain"]),
        ([], "", []),
    ]
