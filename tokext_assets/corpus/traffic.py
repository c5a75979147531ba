"""What a server reads and writes for a document: of a conversation, every request, with its template and tools."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tokext_assets.corpus.chat import Chat, place_of
from tokext_assets.corpus.tally import Findings
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate, Exchange, ServedConversation
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.fitting import UnfitError, fitted
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.notices import warn

Kind = Literal["text", "prompt", "completion"]


@dataclass
class Traffic:
    template: ChatTemplate | None
    documents: int = 0
    unserved: Findings = field(default_factory=Findings)

    @classmethod
    def of(cls, tokenizer: object) -> "Traffic":
        if isinstance(tokenizer, TokenizerFiles) and is_chat_model(tokenizer):
            return cls(ChatTemplate(TextEncoder(tokenizer)))
        return cls(None)

    def requests(self, document: str) -> list[Exchange]:
        """None for plain text. Nothing is escaped, since a server escapes nothing."""
        self.documents += 1
        if not (self.template and isinstance(document, Chat)):
            return []
        try:
            conversation, _ = fitted(self.template.encoder.files, document.conversation)
            served = ServedConversation(self.template, conversation)
            found = list(served.exchanges())
            return found or [Exchange(served.next_prompt(), "")]
        except UnfitError as error:
            self.unserved.add(f"are counted as plain text, since {error}", place_of(document))
            return []

    def texts(self, document: str) -> Iterator[tuple[Kind, str]]:
        for prompt, reply, given in (requests := self.requests(document)):
            yield "prompt", prompt
            yield "completion", reply[given:]
        if not requests:
            yield "text", document

    def as_documents(self, documents: Iterable[str]) -> Iterator[str]:
        return (text for document in documents for _, text in self.texts(document) if text)

    def settle(self, origin: str) -> None:
        for sentence in self.unserved.sentences(self.documents):
            warn(f"{origin}: {sentence}")
