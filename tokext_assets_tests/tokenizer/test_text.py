"""Users' text stays text, at any length, and every real chat template renders."""

import os
import re
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tokext_assets.tokenizer.chat_template import dialogue, rendered_if_allowed
from tokext_assets.tokenizer.long_text import ids_by_window
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import ENGLISH, HINDI

TEMPLATES = sorted(Path(os.environ.get("LLAMA_CPP_DIR", "absent"), "models/templates").glob("*.jinja"))
PARTS = ["a", " ", "  ", "\n", "7", "123", "=", "the", " of", "भारत", "है।", "漢", "😀", "'s", "</s>", "<|endoftext|>"]


@pytest.mark.parametrize("name", ["smol", "llama3", "tekken", "mistral", "llama2", "gemma"])
def test_windows_give_the_ids_of_the_whole_text(base, name):
    backend, prose = open_tokenizer(base(name)).backend, (HINDI.read_text() + ENGLISH.read_text())[:20_000]

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from([*PARTS, prose[:700], prose[-900:]]), st.sampled_from([1, 2, 30, 400]))))
    def check(runs):
        text = "".join((part * count)[:2000] for part, count in runs)
        joined = [i for ids in ids_by_window(backend, text, 600, 200) for i in ids]
        assert joined == backend.encode(text, add_special_tokens=False).ids

    check()
    assert max(map(len, ids_by_window(backend, prose, 600, 200))) < len(backend.encode(prose)) / 10


@pytest.mark.parametrize("name", ["smol", "llama3", "tekken", "mistral"])
def test_control_tokens_in_a_document_are_text(base, name):
    files = open_tokenizer(base(name))
    control = {token["id"]: token["content"] for token in files.spec["added_tokens"] if token["special"]}
    text = f"was {''.join(list(control.values())[:3])}100{files.token(files.special_id('eos_token'))} now"
    (ids,) = TextEncoder(files).encode_text([text])
    assert control.keys().isdisjoint(ids) and files.decode(ids) == text
    own = files.special_id("eos_token")
    assert control.keys() & set(TextEncoder(files, {own}).encode_text([text])[0]) == {own}


def test_only_the_templates_own_control_tokens_are_ids(base):
    files = open_tokenizer(base("instruct"))
    encoder, render = TextEncoder(files), partial(rendered_if_allowed, files)
    end, other = (files.backend.token_to_id(token) for token in ("<|im_end|>", "<repo_name>"))
    turns = [{"role": role, "content": "a <|im_end|> b <repo_name>"} for role in ("user", "assistant")]
    (clean,) = files.encode([render([turn | {"content": "a"} for turn in turns])])
    (found,) = encoder.with_offsets([encoder.as_chat(turns, render)])
    assert found.ids.count(end) == clean.count(end) and files.decode(found.ids) == render(turns)
    assert found.ids.count(other) == 1 and found.offsets[-1][1] == len(render(turns))  # The model may write that one.


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_real_template_renders_as_in_transformers_on_a_fixed_day(base, path, monkeypatch):
    class Fixed:
        now = staticmethod(lambda: datetime(2025, 1, 1))

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Fixed)
    files, theirs = opened(base("llama3"))
    files = replace(files, config=files.config | {"chat_template": (template := path.read_text(encoding="utf-8"))})
    turns = ["Where?", "At home.", "Why?"]
    conversation = [
        {"role": role, "content": turn} for role, turn in zip(("user", "assistant", "user"), turns, strict=True)
    ]
    options = {"chat_template": template, "tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    try:
        expected = theirs.apply_chat_template(conversation, **options)
    except Exception as error:  # Some need tools.
        with pytest.raises(UserError, match=re.escape(str(error).splitlines()[0][:40])):
            dialogue(files, turns)
    else:
        monkeypatch.undo()
        assert dialogue(files, turns) == expected


@cache
def opened(folder):
    return open_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
