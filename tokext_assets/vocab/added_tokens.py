"""`expand`: new tokens as added tokens, matched in the text before the pre-tokenizer and the merges see it.

A token keeps its leading space as part of its content. Trimming it and setting `lstrip`, as is usual, gives `a b`
and `ab` the same ids.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tokext_assets.config.scripts import Characters
from tokext_assets.tokenizer.bpe import METASPACE, Bpe, steps_of
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.load_rules import ADDED_TOKEN_FLAGS, Json
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.learn import NewToken


class Expansion:
    def __init__(self, base: Bpe, script_chars: Characters | None, pretokenizer: Json | None, terms: list[str]) -> None:
        self.base, self.script_chars, self._terms = base, script_chars, "".join(f" {term}\0" for term in terms)
        self.files = _with_one_prefix(replace(base.files, spec=base.files.spec | {"pre_tokenizer": pretokenizer}))
        self.tried = 0

    def usable(self, candidates: Iterable[NewToken]) -> Iterator[NewToken]:
        """The candidates that round-trip as added tokens, with their content for a string."""
        for candidate in candidates:
            self.tried += 1
            if (content := self._content(self.base.to_bytes(candidate.string))) is not None:
                yield NewToken(content, None)

    def register(self, tokens: Sequence[NewToken]) -> TokenizerFiles:
        # Matched after normalisation, so that they find what the merges would have, and special tokens come first.
        flags = ADDED_TOKEN_FLAGS | {"normalized": True}
        added = [{"id": self.files.size + offset, "content": t.string, **flags} for offset, t in enumerate(tokens)]
        return replace(self.files, spec=self.files.spec | {"added_tokens": self.files.spec["added_tokens"] + added})

    def _content(self, data: bytes) -> str | None:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return None
        if text.isspace() or (self.script_chars and self.script_chars.isdisjoint(text)):
            return None
        if self.base.decodes_as_bytes(text) or text in self._terms:  # It would be matched first, and cut the term.
            return None
        # Content is normalised too. Where that prepends a space, only the starts of words can be tokens.
        for content in (text, text.removeprefix(" ")):
            if content not in self.base.ids and self._normalized(content) == text:
                return content
        return None

    def _normalized(self, text: str) -> str:
        normalizer = self.files.backend.normalizer
        text = normalizer.normalize_str(text) if normalizer else text
        return text if self.base.byte_level else text.replace(METASPACE, " ")


def _with_one_prefix(files: TokenizerFiles) -> TokenizerFiles:
    """A pre-tokenizer that prefixes a space would do so after each added token; a normalizer does it once."""
    steps = list(steps_of(files.spec.get("pre_tokenizer")))
    if any(step["type"] == "ByteLevel" and step.get("add_prefix_space") for step in steps):
        raise UserError(
            f"{files.name} has add_prefix_space, which would put a space after each token of expand. Use method=add."
        )
    always = [
        step
        for step in steps
        if step["type"] == "Metaspace"
        and step.get("prepend_scheme", "always" if step.get("add_prefix_space", True) else "never") == "always"
    ]
    if not always:
        return files
    never = {"type": "Metaspace", "replacement": METASPACE, "prepend_scheme": "never"}
    steps = [never | {"split": step.get("split", True)} if step in always else step for step in steps]
    same_prefix = [
        {"type": "Replace", "pattern": {"String": " "}, "content": METASPACE},
        {"type": "Prepend", "prepend": METASPACE},
        {"type": "Replace", "pattern": {"Regex": rf"\A{METASPACE * 2}"}, "content": METASPACE},
    ]
    normalizer = {"type": "Sequence", "normalizers": [*steps_of(files.spec.get("normalizer")), *same_prefix]}
    pretokenizer = {"type": "Sequence", "pretokenizers": steps}
    return replace(files, spec=files.spec | {"normalizer": normalizer, "pre_tokenizer": pretokenizer})
