"""Conversations as text, through a model's chat template. Templates run in Jinja's sandbox."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, Protocol

from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line

ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "cls_token", "sep_token")
_REPEATABLE = {"enable_thinking": False}
"""Some templates open a long chain of thought."""
_DAY = date(2025, 1, 1)
_DIRECTIVES = [f"%{flag}{letter}" for letter in "aAbBcdDeFHIjmMpSTuUwWxXyY" for flag in ("", "-")]
_FIXED_DAY = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace({directive!r}, {_DAY.strftime(directive)!r})" for directive in _DIRECTIVES)
    + " }}{% endmacro %}\n"
)
"""Some print today's date, and a result must not depend on the day. Transformers passes a template no function."""


class Vocabulary(Protocol):
    def token(self, token_id: int) -> str: ...
    def special_id(self, role: str) -> int | None: ...


def render_chat(
    vocabulary: Vocabulary,
    template: str,
    conversation: Sequence[Mapping[str, Any]],
    add_generation_prompt: bool,
    origin: str,
    variables: Mapping[str, Any],
) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    ids = {role: vocabulary.special_id(role) for role in ROLES}
    named = {role: vocabulary.token(i) for role, i in ids.items() if i is not None} | dict(variables)
    try:
        (text,), _ = render_jinja_template(
            [conversation], chat_template=template, add_generation_prompt=add_generation_prompt, **named
        )
    except Exception as error:  # A template is a program, and fails in any way that one can.
        raise UserError(f"the chat template of {origin} failed: {first_line(error)}") from error
    return text


def is_chat_model(files: TokenizerFiles) -> bool:
    return "default" in files.named_templates()


def dialogue(files: TokenizerFiles, turns: Sequence[str]) -> str:
    """The user and the model speak in turn. If the user spoke last, it ends where the reply starts."""
    conversation = [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    return rendered(files, conversation, len(turns) % 2 == 1)


def rendered(files: TokenizerFiles, conversation: Sequence[Mapping[str, Any]], add_generation_prompt: bool) -> str:
    template = files.named_templates()["default"]
    if "strftime_now" in template:
        template = _FIXED_DAY + template
    return render_chat(files, template, conversation, add_generation_prompt, files.name, _REPEATABLE)


def rendered_if_allowed(
    files: TokenizerFiles, conversation: Sequence[Mapping[str, Any]], add_generation_prompt: bool = False
) -> str | None:
    """Some templates refuse a system turn, or two turns of one role in a row."""
    with suppress(UserError):
        return rendered(files, conversation, add_generation_prompt)
    return None
