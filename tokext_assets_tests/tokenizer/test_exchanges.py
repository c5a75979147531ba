"""Every reply is taught after the prompt that a server would build, in every chat template that llama.cpp ships."""

import json
import os
import re
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.tokenizer.thoughts import answer_in
from tokext_assets.training.chat import examples_of

FOLDER = Path(os.environ.get("LLAMA_CPP_DIR", "absent"), "models/templates")
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecasts.", "parameters": PARAMETERS}}]
CALL = {"id": "call12345", "type": "function", "function": {"name": "weather", "arguments": {"city": "دبي"}}}
TURNS = [
    {"role": "system", "content": "Ferry clerk."},
    {"role": "user", "content": "Will it rain?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "cloudless", "tool_call_id": "call12345", "name": "weather"},
    {"role": "assistant", "content": "Stays dry.\n", "reasoning_content": "Pondering clouds."},
    {"role": "user", "content": "And tomorrow?"},
    {"role": "assistant", "content": "Nobody knows."},
]
WITH_A_CALL, WITHOUT = Conversation(TURNS, TOOLS), Conversation([*TURNS[:2], *TURNS[4:]])
REFUSED = {
    "does not show tool": "SmolLM3|LFM2-8B|LFM2.5-Instruct|R1-Distill|V3.1|granite-3.3|rwkv|Phi-3.5",
    "is unsafe": "Kimi-K2-(Instruct|Thinking)",
    "'functions' is undefined": "firefunction",
    "must alternate": "gemma-2",
    "not JSON serializable": "llama-cpp-deepseek-r1",
}
"""Why a template cannot take the call. All but the first are the template's own errors, in Transformers too."""
ENDS = {
    "GLM": "<|user|> <|observation|>",
    "Apertus": "<|assistant_end|> <|tools_suffix|>",
    "Cohere": "<|END_OF_TURN_TOKEN|>",
    "GigaChat": "<|message_sep|>",
    "Seed": "<seed:eos>",
    "Kimi-K3": "<|end_of_msg|>",
    "MiniMax": "<end_of_sentence> [e~[",
    "Nano-v2": "<SPECIAL_12>",
    "Reka": "<sep>",
    "Spark|[Dd]eep[Ss]eek": "<｜end▁of▁sentence｜>",
    "gemma": "<end_of_turn> <turn|> <|tool_response>",
    "granite": "<|end_of_text|>",
    "ling": "<|role_end|>",
    "meetkai|meta-llama": "<|eot_id|> <|eom_id|>",
    "muse": "<|eot|>",
    "gpt-oss": "<|return|> <|call|>",
    "poolside": "</assistant>",
    "Hy3": "<｜hy_eos:opensource｜>",
    "Phi|Apriel-1.6|Solar": "<|end|> <|calls|>",
    "istral|rwkv|Apriel-1.5": "</s>",
    "": "<|im_end|>",
}
"""Read from the templates. The first is the model's EOS, except where that is a token of its own."""


@cache
def opened(folder):
    return open_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def template_of(files, source, eos=None, ends=()):
    known = {token["content"] for token in files.spec["added_tokens"]}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    added = [flags | {"id": i, "content": end} for i, end in enumerate(sorted({*ends} - known), files.size)]
    spec = files.spec | {"added_tokens": [*files.spec["added_tokens"], *added]}
    config = files.config | {"chat_template": source} | ({"eos_token": eos} if eos else {})
    return ChatTemplate(TextEncoder(replace(files, spec=spec, config=config, chat_templates={})))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.jinja")), ids=lambda path: path.stem)
def test_prompts_are_those_of_transformers_and_only_replies_are_taught(base, path, monkeypatch):
    class Fixed:
        now = staticmethod(lambda: datetime(2025, 1, 1))

    files, theirs = opened(base("instruct"))
    ends = next(ends for name, ends in ENDS.items() if re.search(name, path.stem)).split()
    eos = "<|endoftext|>" if re.search("GLM|Apertus|Phi|Apriel-1.6|gemma", path.stem) else ends[0]
    template, conversation = template_of(files, source := path.read_text(encoding="utf-8"), eos, ends), WITH_A_CALL
    if cause := next((cause for cause, names in REFUSED.items() if re.search(names, path.stem)), None):
        with pytest.raises(UnfitError, match=cause):
            template.serve(conversation)
        if "firefunction" in path.stem:
            return
        conversation = WITHOUT
    served, own = template.serve(conversation), template.encoder.files
    encoded = list(map(template.encode, served.exchanges()))
    examples, turns = examples_of(encoded, own=True), served.conversation.turns
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Fixed)
    for number, exchange in zip(served.conversation.replies, encoded, strict=True):
        turn, thinks = turns[number], "reasoning_content" in turns[number]
        options = {"tools": conversation.tools or None, "enable_thinking": thinks, "thinking": thinks, "eos_token": eos}
        prompt = theirs.apply_chat_template(
            turns[:number], chat_template=source, add_generation_prompt=True, tokenize=False, **options
        )
        ids = own.encode([prompt])[0]
        example = next(each for each in examples if each.ids[: len(ids)].tolist() == ids)
        mask = [*example.loss_mask[len(ids) - 1 :].tolist(), False]
        start = mask.index(True)
        taught = own.decode(example.ids[len(ids) + start : len(ids) + mask.index(False, start)].tolist())
        assert exchange.prompt == ids and taught.endswith(tuple(ends))
        argument = json.dumps("دبي", ensure_ascii="Reka" in path.stem)[1:-1]  # Its template asks for escapes.
        wanted = ["weather", argument] if "tool_calls" in turn else [turn["content"].strip()]
        assert all(part in taught for part in wanted)
        assert ("Pondering clouds." in taught) == (thinks and not any("thought" in note for note in served.notes))
        assert not re.search(r"Ferry|rain\?|cloudless|tomorrow|Forecasts|<\|im_start\|>", taught)
        whole = prompt[-30:] + own.decode(exchange.reply)
        assert whole.count("<think>") <= 1 and whole.count("</think>") <= 1
    assert sum(each.loss_mask.sum() for each in examples) == sum(each.taught.sum() for each in encoded)
    if not served.notes:  # Nothing but the form of the call was changed for it.
        assert [turn["content"] or "" for turn in turns] == [turn["content"] for turn in conversation.turns]


CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@pytest.mark.parametrize("name", ["llama3", "llama2", "mistral"])
def test_no_token_spans_the_end_of_the_prompt(base, name):
    source = "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}"
    template = template_of(open_tokenizer(base(name)), source + "{{ 'assistant: ' if add_generation_prompt }}")
    (exchange,) = template.serve(Conversation.alternating("Where?", "the end")).exchanges()
    encoded, files = template.encode(exchange), template.encoder.files
    assert encoded.prompt == files.encode([exchange.prompt])[0] and encoded.reply[-1] == files.special_id("eos_token")
    assert files.decode(encoded.prompt + encoded.reply) == files.decode(files.encode(["".join(exchange[:2])])[0])


def test_a_model_that_always_thinks_is_not_taught_to_stop_thinking(base):
    template = template_of(opened(base("instruct"))[0], CHATML.replace("assistant\\n'", "assistant\\n<think>\\n'"))
    conversation = Conversation.alternating("a?", "Plain.", "b?", "<think>Hm.</think>Thought through.")
    plain, thought = map(template.encode, template.serve(conversation).exchanges())
    decode = template.encoder.files.decode
    assert "</think>" in decode(plain.reply) and decode(plain.reply[(~plain.taught).sum() :]) == "Plain.<|im_end|>"
    assert thought.taught.all() and decode(thought.reply) == "Hm.</think>Thought through.<|im_end|>"
    assert [answer_in("<think>\n", text) for text in ("Hm", "Hm</think>A")] == ["", "A"] and answer_in("", "A") == "A"


def test_a_turn_of_weight_0_is_only_read(base):
    turns = Conversation.alternating("a?", "Bad.", "b?", "Good.").turns
    turns[1]["weight"] = 0
    served = template_of(opened(base("instruct"))[0], CHATML).serve(Conversation(turns))
    (exchange,) = served.exchanges(taught_only=True)
    assert "Bad." in exchange.prompt and exchange.reply == "Good.<|im_end|>"


def test_only_the_templates_own_control_tokens_are_ids(base):
    template = template_of(files := opened(base("instruct"))[0], "{{ tools | tojson }}" + CHATML)
    end, other = (files.backend.token_to_id(token) for token in ("<|im_end|>", "<repo_name>"))
    tools = [{"type": "function", "function": {"name": "<|im_end|>"}}]
    conversation = Conversation(Conversation.alternating(*["a <|im_end|> b <repo_name>"] * 2).turns, tools)
    (found,) = map(template.encode, template.serve(conversation).exchanges())
    assert found.prompt.count(end) == found.reply.count(end) == 1 and other not in found.prompt
    assert files.decode(found.reply) == "a <|im_end|> b <repo_name><|im_end|>"
    assert found.reply.count(other) == 1  # The model may write that one.


def test_documents_that_a_template_skips_are_refused_by_name(base):
    with pytest.raises(UnfitError, match="does not show documents"):
        template_of(opened(base("instruct"))[0], CHATML).serve(replace(WITHOUT, documents=[{"text": "A notice."}]))


@pytest.mark.skipif(not FOLDER.is_dir(), reason="llama.cpp's source is not installed")
@pytest.mark.parametrize(
    ("name", "content", "variables", "reply"),
    [
        ("Qwen-Qwen3-0.6B", "<think>Hm.</think>A", {"enable_thinking": False}, "A<|im_end|>"),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\n\n</think>\n\nA", {}, "A<|im_end|>"),
        ("HuggingFaceTB-SmolLM3-3B", "Type </think> to end.", {}, "Type </think> to end.<|im_end|>"),
        ("Kimi-K2-Thinking", "<think>Hm.</think>A", {}, "<think>Hm.</think>A<|im_end|>"),
    ],
)
def test_a_reply_has_at_most_one_thought(base, name, content, variables, reply):
    template = template_of(opened(base("instruct"))[0], (FOLDER / f"{name}.jinja").read_text())
    (exchange,) = template.serve(replace(Conversation.alternating("?", content), variables=variables)).exchanges()
    assert exchange.reply == reply
