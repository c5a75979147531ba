"""Texts on which two tokenizers, or two programs, are likeliest to part."""

from collections.abc import Sequence

from tokext_assets.config.corpus_choice import SAMPLES
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.utils.errors import first_line
from tokext_assets.utils.notices import warn

AWKWARD_TEXTS = (
    "",
    " leading, trailing and  double  spaces ",
    "tabs\tand\r\nline ends\n\n",
    "x² ½ ﬁ café cafe\u0301 à ê ô",
    "क़ क\u093c ന്\u200d ൻ น้ำ 한글 👩\u200d💻",
    "def f(x):\n    return x**2  # 12345",
)
_ADDED_TOKENS_TRIED = 40
_MORE_AWKWARD = (
    "It's 1234567, WE'LL see; camelCase HTTPServer a1b2 ٣٤٥ १२३४ 3.14",
    "a\u00a0b\u2003c\u3000d  \n \n\n  e\t\tf \u200b(g)[h]/i/\n/",
    "漢字とカナ、한글。“x”—y… ไทยน้ำ \u0301mark क्\u200dष",
)


def code_sample() -> list[str]:
    return (SAMPLES / "code.txt").read_text(encoding="utf-8").split("----\n")


def awkward_texts(bpe: Bpe) -> list[str]:
    """Where two programs are likeliest to part: odd spaces, marks and digits, code, and around added tokens."""
    return [*AWKWARD_TEXTS, *_MORE_AWKWARD, *code_sample(), *around_added_tokens(bpe)]


def around_added_tokens(bpe: Bpe) -> list[str]:
    added = [token["content"] for token in bpe.added.values()]
    return [
        f"a {token} b{token}c\n" for token in added[: _ADDED_TOKENS_TRIED // 2] + added[-_ADDED_TOKENS_TRIED // 2 :]
    ]


def chats(bpe: Bpe, texts: Sequence[str]) -> list[str]:
    """Some of the texts as prompts and replies, inside the model's template."""
    try:
        turns = [[a, b, "Thank you."] for a, b in zip(texts[:5], texts[-5:], strict=True)]
        return [dialogue(bpe.files, each) for each in turns] if is_chat_model(bpe.files) else []
    except Exception as error:  # A template may need more than text, and is free to fail in any way.
        warn(f"the chat template of {bpe.files.name} is not tried with llama.cpp, since it fails: {first_line(error)}")
        return []
