"""Conversations as text, through a model's chat template. Templates run in Jinja's sandbox."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Protocol

from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line

ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "cls_token", "sep_token")
THINKING_SWITCHES = ("enable_thinking", "thinking")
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
    return rendered(files, Conversation.alternating(*turns), len(turns) % 2 == 1)


def template_for(files: TokenizerFiles, conversation: Conversation) -> str:
    """As Transformers chooses it."""
    named = files.named_templates()
    return named.get("tool_use" if conversation.tools else "default") or named["default"]


def rendered(
    files: TokenizerFiles, conversation: Conversation, add_generation_prompt: bool = False, thinks: bool = False
) -> str:
    """The conversation's own variables beat `thinks`."""
    if "strftime_now" in (template := template_for(files, conversation)):
        template = _FIXED_DAY + template
    variables = dict.fromkeys(THINKING_SWITCHES, thinks) | conversation.variables
    variables |= {"tools": conversation.tools or None, "documents": conversation.documents or None}
    return render_chat(files, template, conversation.turns, add_generation_prompt, files.name, variables)
