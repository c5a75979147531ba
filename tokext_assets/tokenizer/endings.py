"""How a chat template ends a reply. It is learned from small conversations, since no file of a model says it."""

import re
from dataclasses import dataclass

from tokext_assets.tokenizer.chat_template import rendered
from tokext_assets.tokenizer.conversation import Conversation, Turn
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
"""What a control token looks like."""
_REPLY, _NEXT = "zqreplyqz", "zqnextqz"
_TOOL = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}


@dataclass(frozen=True)
class Ending:
    eos: str
    written: str
    """The end of a last reply, as the template writes it."""
    surplus: str = ""
    """What follows the token that ends the turn: the EOS of Phi's template, or the next prompt of Command R's."""
    after_text: str = ""
    after_call: str = ""
    """These two end a reply where the template leaves that to the next turn's first token, as GLM's does."""

    @classmethod
    def of(cls, files: TokenizerFiles, with_tools: bool) -> "Ending":
        tools = [{"type": "function", "function": _TOOL}] if with_tools else []
        eos = "" if (eos_id := files.special_id("eos_token")) is None else files.token(eos_id)

        def after_reply(*texts: str) -> str:
            text = rendered(files, Conversation(Conversation.alternating("?", _REPLY, *texts).turns, tools))
            return text.rpartition(_REPLY)[2].partition(_NEXT)[0].strip()

        last, between = after_reply(), after_reply(_NEXT)
        if not last:
            end = _leading_token(files, between) or eos
            return cls(eos, "", "", end, _after_call(files, tools, end))
        ends_only_a_text = last.endswith(eos) and eos not in between and TAG.search(last.removesuffix(eos))
        surplus = eos if ends_only_a_text else last.partition(eos)[2] if eos else ""
        return cls(eos, last, surplus)

    def ended(self, reply: str, is_call: bool) -> str:
        """Up to and with the token that ends it, and no further."""
        if missing := self.after_call if is_call else self.after_text:
            return reply if reply.endswith((missing, self.after_text)) else reply + missing
        reply = reply.rstrip().removesuffix(self.surplus).rstrip()
        if self.eos and self.eos in reply and not TAG.sub("", rest := reply.rpartition(self.eos)[2]).strip():
            return reply.removesuffix(rest)
        has_end = reply.endswith((">", self.written.removesuffix(self.surplus).rstrip()))
        return reply if has_end or not is_call else reply + self.eos


def _after_call(files: TokenizerFiles, tools: list[Turn], after_text: str) -> str:
    call = {"id": "call00000", "type": "function", "function": {"name": "f", "arguments": {}}}
    turns: list[Turn] = [
        {"role": "user", "content": "?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": _NEXT, "tool_call_id": call["id"], "name": "f"},
    ]
    try:
        called, answered = (rendered(files, Conversation(turns[:count], tools)).rstrip() for count in (2, 3))
    except UserError:
        return after_text
    if not answered.startswith(called):
        return after_text
    return _leading_token(files, answered.removeprefix(called).lstrip())


def _leading_token(files: TokenizerFiles, text: str) -> str:
    """A server can stop only on one that the tokenizer has whole."""
    added = (token["content"] for token in files.spec["added_tokens"])
    return max(filter(text.startswith, added), key=len, default="")
