"""Trains a chat model on tool-calling logs with Arabic arguments, and asks it and its base through llama-server.

The logs are made here, in OpenAI's form, from model-written wordings and phrases of the training text. The tests use
phrases of the held-out text, first in the logs' wordings and then in others. Needs llama.cpp.

    python benchmarks/tool_calls.py CORPORA WORK_FOLDER [adapt.tokens]
"""

import json
import os
import random
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import tokext_assets as tokext
from tokext_assets.config.project import Project
from tokext_assets.config.sources import Source
from tokext_assets.corpus.documents import read_documents
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.resolve import partition_spec
from tokext_assets.pipeline.stages.gguf import GGUF
from tokext_assets.serving.engines import llama_server

BASE, NEW_TOKENS, LOGGED, ASKED = "ibm-granite/granite-4.0-350m", 200, 600, 40
TOOLS = {"search": "query", "save_note": "text", "find_book": "title", "translate": "text"}
WORDINGS = {
    "search": ('ابحث عن "{}"', 'أريد نتائج بحث عن "{}"', 'فتش في الإنترنت عن "{}"', 'من فضلك ابحث لي عن "{}"'),
    "save_note": ('احفظ ملاحظة: "{}"', 'سجل هذه الملاحظة "{}"', 'دوّن ملاحظة نصها "{}"', 'أضف إلى ملاحظاتي "{}"'),
    "find_book": ('جد كتاب "{}"', 'هل لديكم كتاب "{}"؟', 'أريد الكتاب "{}"', 'اعثر على كتاب عنوانه "{}"'),
    "translate": ('ترجم "{}"', 'ما ترجمة "{}"؟', 'أحتاج ترجمة "{}"', 'ترجم لي العبارة "{}"'),
}
"""The last of each is kept for the test."""


def phrases(path: Path, count: int, rng: random.Random) -> list[str]:
    found = []
    for document in islice(read_documents(Source(path=str(path))), 3 * count):
        words, length = document.split(), rng.randint(2, 4)
        start = rng.randrange(max(1, len(words) - length))
        if all(word.isalpha() and not word.isascii() for word in words[start : start + length]):
            found.append(" ".join(words[start : start + length]))
    return found[:count]


def request(phrase: str, rng: random.Random, is_test: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """And the call that it asks for."""
    names = rng.sample(sorted(TOOLS), 2)
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": name.replace("_", " ").capitalize(),
                "parameters": {
                    "type": "object",
                    "properties": {TOOLS[name]: {"type": "string"}},
                    "required": [TOOLS[name]],
                },
            },
        }
        for name in sorted(names)
    ]
    *logged, tested = WORDINGS[names[0]]
    asked = {"role": "user", "content": (tested if is_test else rng.choice(logged)).format(phrase)}
    return {"messages": [asked], "tools": tools}, {"name": names[0], "arguments": {TOOLS[names[0]]: phrase}}


def log_row(phrase: str, rng: random.Random) -> dict[str, Any]:
    row, call = request(phrase, rng, is_test=False)
    function = call | {"arguments": json.dumps(call["arguments"])}
    row["messages"] += [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": '{"ok": true}'},
        {"role": "assistant", "content": f'تم تنفيذ طلبك بشأن "{phrase}".'},
    ]
    return row


def calls_of(model: Path, requests: list[dict[str, Any]]) -> list[Any]:
    """The reply's text stands in where there is no call."""
    found = []
    with llama_server(model, 2048, 2, [], ["--jinja"]) as server:
        for each in requests:
            body = each | {"temperature": 0, "max_tokens": 200}
            answer = server.session.post(f"{server.url}/v1/chat/completions", json=body, timeout=600).json()
            message = answer["choices"][0]["message"] if "choices" in answer else {"content": str(answer)}
            try:
                (function,) = (call["function"] for call in message.get("tool_calls", ()))
                found.append({"name": function["name"], "arguments": json.loads(function["arguments"])})
            except ValueError:
                found.append({"name": None, "arguments": message})
    return found


def main(corpora: Path, work: Path, tokens: int = 100_000) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    rng = random.Random(0)
    rows = [log_row(phrase, rng) for phrase in phrases(corpora / "arabic/train.jsonl.gz", LOGGED, rng)]
    Path("logs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sources = {"wiki": {"path": str(corpora / "arabic/train.jsonl.gz"), "weight": 4}, "logs": {"path": "logs.jsonl"}}
    tokext.run(
        "arabic",
        "add",
        until="serving",
        base_model=BASE,
        corpus={"sources": sources},
        extension_size=NEW_TOKENS,
        init={"distill": {"tokens": 60_000}},
        adapt={
            "tokens": tokens,
            "chat_rows": "logs.jsonl",
            "chat_share": 0.8,
            "checks": 2,
            "check_texts": 8,
            "stop_when_ready": False,
        },
        abilities={"texts": 8, "prompts_per_task": 1},
        bpb={"max_bytes": 10_000},
        serving={"engine": "llama.cpp", "texts": 6, "prompt_tokens": 128, "written_tokens": 16},
    )
    project = Project(Path.cwd())
    step = Arm(partition_spec(project, "arabic", "add", {}), Inputs(project.home)).step(GGUF)
    asked = phrases(corpora / "arabic/heldout.jsonl.gz", ASKED, rng)
    new, logged = ([request(phrase, rng, is_test) for phrase in asked] for is_test in (True, False))
    for title, tests in (("In the logs' wordings", logged), ("In other wordings", new)):
        print(title)
        compare_calls(GGUF.models_to_time(step), tests)


def compare_calls(models: list[Path], tests: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    requests, wanted = map(list, zip(*tests, strict=True))
    base, trained = (calls_of(model, requests) for model in models)
    for right, of_base, own in zip(wanted, base, trained, strict=True):
        if not right == of_base == own:
            print(f"wanted  {right}\nbase    {of_base}\ntrained {own}\n")
    for name, calls in (("base", base), ("trained", trained)):
        tools = sum(call["name"] == right["name"] for call, right in zip(calls, wanted, strict=True))
        whole = sum(call == right for call, right in zip(calls, wanted, strict=True))
        print(f"{name}: of {len(wanted)} requests, {tools} call the right tool, and {whole} with the right argument")
    kept = [own == of_base for right, of_base, own in zip(wanted, base, trained, strict=True) if of_base == right]
    print(f"of the base's {len(kept)} right calls, the trained model makes {sum(kept)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), *map(int, sys.argv[3:]))
