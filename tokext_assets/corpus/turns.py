"""Turns, tool calls and tools, from the forms in which OpenAI, Anthropic and ShareGPT write them."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

import orjson

from tokext_assets.tokenizer.conversation import THOUGHT, Turn

MAX_DEPTH = 100
"""Of the JSON in a row. A tool's schema is rarely ten levels deep."""
_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_THOUGHT_KEYS = (THOUGHT, "reasoning", "thinking", "thought")
_TAUGHT_KEYS = ("weight", "loss_weight", "train", "training", "trainable", "loss", "loss_mask")
_CALL_KEYS = ("tool_calls", "toolcalls", "function_call", "function_calls")
_READ = {"role", "from", "content", "value", *_CALL_KEYS, "refusal", "masked"}
_PART_KEYS = ("text", "value", "content", "thinking", "refusal")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_PYTHON = re.compile(r"\s*[\[{][\[{\s]*'")
_OF_NUMPY = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=})(\s+)(?={)|array(?=\()|,\s*dtype=object""")
"""A string, to be kept; a gap between items, which lacks its comma; and what wraps an array."""


class BadRowError(ValueError):
    """Its message completes "N rows ...", and is the same for all rows with the same cause."""


class NotOnlyTextError(BadRowError):
    def __init__(self) -> None:
        super().__init__("have an image, a sound or another part that is not text")


def parsed(value: Any) -> Any:
    """A list or an object that a cell holds as text: as JSON, or as pandas writes it. Anything else stays."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    if isinstance(value, str) and _PYTHON.match(value):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            literal = _OF_NUMPY.sub(lambda found: found[1] or ("," if found[2] else ""), value.strip())
            found = orjson.loads(orjson.dumps(ast.literal_eval(literal)))
            return found if literal == value.strip() else without_nulls(found)
    return value


def fields_of(given: Any, what: str) -> dict[str, Any]:
    """In lower case, without those that are null, as a table has them for every field of any other row."""
    if not isinstance(given, dict):
        raise BadRowError(f"have {what} that is no JSON object")
    return {str(key).strip().lower(): value for key, value in given.items() if value is not None}


def is_off(value: Any) -> bool:
    return str(value).strip().lower() in ("0", "0.0", "false", "no")


def _role_as_given(fields: dict[str, Any]) -> str:
    return unicodedata.normalize("NFKC", str(fields.get("role") or fields.get("from", ""))).strip().rstrip(".:").lower()


def are_turns(value: Any) -> bool:
    """By the first one's role, since a reply may be JSON that has a `from` of its own."""
    first = value[0] if isinstance(value, list) and value else None
    known = (*_ROLES, *_ROLES.values(), "system", "developer")
    return isinstance(first, dict) and _role_as_given(fields_of(first, "a turn")) in known


def turns_of(given: Any) -> list[Turn]:
    """One given turn may be several, since Anthropic's form puts the results of tools inside a user's."""
    fields = fields_of(given, "a turn")
    said = _role_as_given(fields)
    if not said:
        raise BadRowError("have a turn with no role")
    role, content = _ROLES.get(said, said), fields.get("value") or fields.get("content", fields.get("value"))
    calls = [call for key in _CALL_KEYS for call in _listed(fields.get(key))]
    if said in ("function_call", "tool_call") and not calls:
        calls, content = _listed(content) or [None], ""
    thought = [fields[key] for key in _THOUGHT_KEYS if isinstance(fields.get(key), str) and fields[key].strip()][:1]
    if content is None and not (calls or thought or fields.get("refusal")):
        raise BadRowError("have a turn with no content")
    texts, results = list[str](), list[Turn]()
    for part in _parts(fields.get("refusal", "") if content is None else content, role):
        kind, text = part.get("type", "text"), next((part[key] for key in _PART_KEYS if key in part), "")
        if kind == "tool_use":
            calls.append({"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")})
        elif kind == "tool_call":
            calls.append(parsed(text))
        elif kind == "tool_result":
            results += turns_of({"role": "tool", "content": text, "tool_call_id": part.get("tool_use_id")})
        elif kind not in (*_TEXT_PARTS, "thinking", "reasoning") or not isinstance(text, str):
            raise NotOnlyTextError
        else:
            (texts if kind in _TEXT_PARTS else thought).append(text)
    if any(fields.get(key) for key in ("images", "image", "audio", "attachments")):
        raise NotOnlyTextError
    turn: Turn = {"role": role, "content": "\n".join(texts)}
    turn |= {key: value for key, value in fields.items() if key not in (*_READ, *_THOUGHT_KEYS, *_TAUGHT_KEYS)}
    if thought:
        turn[THOUGHT] = "\n".join(thought)
    if calls:
        turn["tool_calls"] = list(map(_call, calls))
    if role == "assistant" and not _is_taught(fields):
        turn["weight"] = 0
    return results if results and not texts else [*results, turn]


def joined(turns: list[Turn]) -> list[Turn]:
    """Some logs give each call of one reply a turn of its own. Taught so, a model would stop after the first."""
    found = list[Turn]()
    for turn in turns:
        last = found[-1] if found else {"role": None}
        if turn["role"] == "tool" and last["role"] == "assistant" and not (last["content"] or "tool_calls" in last):
            raise BadRowError("have a tool's result with no call before it")
        is_one = last["role"] == turn["role"] == "assistant" and last.get("weight") == turn.get("weight")
        if not is_one or ("tool_calls" in last and turn["content"]):
            found.append(turn)
            continue
        texts = {key: "\n\n".join(filter(None, (last.get(key), turn.get(key)))) for key in ("content", THOUGHT)}
        both = texts | {"tool_calls": last.get("tool_calls", []) + turn.get("tool_calls", [])}
        found[-1] = last | turn | {key: value for key, value in both.items() if value}
    return found


def tools_of(given: Any) -> list[dict[str, Any]]:
    tools = []
    for tool in _listed(given):
        if not isinstance(function := tool.get("function", tool) if isinstance(tool, dict) else None, dict):
            raise BadRowError("have tools that are no list of JSON objects")
        if not function.get("name"):
            raise BadRowError("have a tool with no name")
        renamed = {"parameters" if key == "input_schema" else key: value for key, value in function.items()}
        renamed.pop("type", None)
        if "parameters" in renamed:
            renamed["parameters"] = parsed(renamed["parameters"])
        tools.append({"type": "function", "function": renamed})
    return tools


def documents_of(given: Any) -> list[dict[str, Any]]:
    documents = [each if isinstance(each, dict) else {"text": each} for each in _listed(given, parses_items=False)]
    for document in documents:  # Templates read `text`.
        if "text" not in document and (key := next((k for k in ("content", "contents") if k in document), None)):
            document["text"] = document.pop(key)
    return documents


def require_within_limits(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise BadRowError(f"are nested over {MAX_DEPTH} levels deep")
    if isinstance(value, float) and 2**63 <= abs(value) < 1e40:  # JSON's parser makes a float of a longer integer.
        raise BadRowError("have a number too long to be read exactly")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            require_within_limits(item, depth + 1)


def _listed(value: Any, parses_items: bool = True) -> list[Any]:
    if (value := parsed(value)) is None or (isinstance(value, str) and value.strip().lower() in ("", "null", "none")):
        return []
    items = value if isinstance(value, list) else [value]
    return list(map(parsed, items)) if parses_items else items


def _parts(content: Any, role: str) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"text": content}]
    listed = content if isinstance(content, list) else [content]
    if listed and all(isinstance(part, dict) and _is_part(part, role) for part in listed):
        return [fields_of(part, "a part") for part in listed]
    if role != "tool" and all(isinstance(part, str) for part in listed):
        return [{"text": part} for part in listed]
    if role != "tool" and not isinstance(content, int | float):
        raise BadRowError("have a turn whose content is neither text nor a list of parts")
    return [{"text": json.dumps(content, ensure_ascii=False)}]


def _is_part(given: dict[str, Any], role: str) -> bool:
    """A tool's result may have a `type` of its own."""
    if role == "tool":
        return given.get("type") in ("image", "image_url") or (
            given.get("type") == "text" and len(given.keys() & {"text", "value"}) > 0
        )
    return "type" in given or "text" in given


def _call(given: Any) -> Turn:
    """With its arguments as an object, as servers give them to a template."""
    call = fields_of(given, "a tool call")
    function = fields_of(parsed(call.get("function", call)), "a tool call")
    arguments = parsed(
        next((function[key] for key in ("arguments", "parameters", "args") if key in function), {}) or {}
    )
    if not isinstance(function.get("name"), str):
        raise BadRowError("have a tool call with no name")
    if not isinstance(arguments, dict):
        raise BadRowError("have a tool call whose arguments are no JSON object")
    named = {"id": str(call["id"])} if "id" in call else {}
    return named | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _is_taught(fields: dict[str, Any]) -> bool:
    if (weight := fields.get("weight", fields.get("loss_weight", 1))) not in (0, 1, "0", "1"):
        raise BadRowError("have a turn whose weight is neither 0 nor 1")
    return (
        not is_off(weight) and is_off(fields.get("masked", 0)) and not any(map(is_off, map(fields.get, _TAUGHT_KEYS)))
    )


def without_nulls(value: Any) -> Any:
    """Arrow gives each object every field that any other in its column has, such as another tool's arguments."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
