"""All that is made once, before any process trains: token ids, conversations, the checks' texts, and the whitening."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.corpus.chat import Conversation
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.conversations import is_teachable, read_conversations
from tokext_assets.corpus.documents import batches, first_documents
from tokext_assets.corpus.samples import Sampled, mixed_sample
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.abilities.data import PASSAGE
from tokext_assets.evaluation.abilities.probes import Item
from tokext_assets.evaluation.abilities.tasks import Prompt
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model, rendered_if_allowed
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.training import chat
from tokext_assets.training.embeddings import TrainableRows
from tokext_assets.training.examples import Lesson
from tokext_assets.training.generation_eval import rehearsal_prompts
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.joins import log_share_apart
from tokext_assets.training.student import Student
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.training.validation import REFERENCE, TARGET, check_items, check_material
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import write_bytes
from tokext_assets.utils.notices import warn

FILE = "prepared.pt"
CHARS_PER_TOKEN, LEAST_CHARS, MOST_CHARS = 12, 6_000_000, 300_000_000
"""Of the corpus that is held in memory, by every process."""
MAX_DOCUMENT_CHARS, WITHHELD_CHARS, WITHHELD_SHARE = 20_000, 100_000, 0.1
TOKENS_PER_REPLY, MOST_REPLIES = 2500, 20_000
EXCHANGE_TOKENS, WHITENING_TOKENS = 80, 3000
MAX_EPOCHS = 20


@dataclass(frozen=True)
class Prepared:
    """Texts are by language: `TARGET` and `REFERENCE`."""

    length: int
    documents: dict[str, list[np.ndarray]]
    conversations: dict[str, list[Lesson]]
    items: dict[str, list[Item]]
    prompts: list[Prompt]
    rows: TrainableRows
    log_share_apart: Tensor

    def save(self, work: Path) -> None:
        parts = {
            "length": self.length,
            "documents": {name: _packed(documents) for name, documents in self.documents.items()},
            "conversations": {
                name: [_packed([getattr(each, part) for each in lessons]) for part in ("ids", "scored", "taught")]
                for name, lessons in self.conversations.items()
            },
            "items": {name: list(map(asdict, items)) for name, items in self.items.items()},
            "prompts": list(map(asdict, self.prompts)),
            "rows": [self.rows.start_input.cpu(), self.rows.start_output.cpu(), self.rows.tied],
            "log_share_apart": self.log_share_apart,
            "whitening": self.rows.state_dict(),
        }
        torch.save(parts, buffer := io.BytesIO())
        write_bytes(work / FILE, buffer.getvalue())

    @classmethod
    def load(cls, work: Path) -> "Prepared":
        parts = torch.load(work / FILE, "cpu", weights_only=True)
        (rows := TrainableRows(*parts["rows"])).load_state_dict(parts["whitening"])
        conversations = {
            name: [Lesson(ids, a, b, name == REFERENCE) for ids, a, b in zip(*map(_unpacked, packed), strict=True)]
            for name, packed in parts["conversations"].items()
        }
        documents = {name: _unpacked(packed) for name, packed in parts["documents"].items()}
        items = {name: [Item(**item) for item in items] for name, items in parts["items"].items()}
        prompts = [Prompt(**prompt) for prompt in parts["prompts"]]
        return cls(parts["length"], documents, conversations, items, prompts, rows, parts["log_share_apart"])


def prepare(
    job: TrainingJob, plan: ResizePlan, corpora: Sequence[tuple[Corpus, float]], reference: Sampled
) -> Prepared:
    settings, files, encoder = job.settings, plan.extended.files, plan.text_encoder
    lm, budget = job.base.load(settings), settings.budget(len(plan.new_ids))
    opening = len(files.encode([dialogue(files, ["?"])])[0]) + EXCHANGE_TOKENS if is_chat_model(files) else 0
    length = min(max(settings.length, opening), lm.context_length)
    documents, conversations, items, prompts = {}, {}, {}, []
    for name, own, share in ((TARGET, corpora, 1.0), (REFERENCE, [(reference, 1.0)], settings.replay_share)):
        chars = int(np.clip(CHARS_PER_TOKEN * budget * share, LEAST_CHARS, MOST_CHARS))
        texts, withheld = _split(mixed_sample(own, chars, MAX_DOCUMENT_CHARS))
        unspaced = job.unspaced and name == TARGET
        documents[name] = [np.array(ids, np.int32) for batch in batches(texts) for ids in encoder.encode_text(batch)]
        if name == TARGET and (epochs := budget / sum(map(len, documents[name]))) > MAX_EPOCHS:
            warn(f"adapt.tokens goes through the corpus {epochs:,.0f} times, and will memorise it. Use auto.")
        material = check_material(withheld, plan.base.files, unspaced, lm.context_length, name)
        items[name] = check_items(material, settings.check_texts, lm.context_length) if material else []
        if material and name == TARGET:
            prompts = rehearsal_prompts(material, 2 * settings.check_texts)
        if name == TARGET and settings.chat_rows:
            given = read_conversations(Path(settings.chat_rows))
            conversations[name] = _own_conversations(given, settings.chat_rows, encoder, length)
        elif name == TARGET and settings.chat_share and (chats := _chats_of(corpora, files, chars, withheld)):
            conversations[name] = _own_conversations(chats, None, encoder, length)
        elif is_chat_model(files) and settings.chat_share and share:
            count = int(np.clip(budget // TOKENS_PER_REPLY, 4, MOST_REPLIES))
            try:
                replies = list(chat.replies_of_base(lm, plan.base.files, texts, unspaced, count, settings.seed))
            except CannotGenerateError as error:
                warn(f"{error} So it is trained without its own replies.")
            else:
                lessons = chat.lessons_of(encoder, replies, own=False, replay=name == REFERENCE)
                conversations[name] = [lesson.cut(length) for lesson in lessons if lesson.taught[:length].any()]
    rows = _whitened_rows(job, plan, Student(lm, plan), documents, length)
    return Prepared(length, documents, conversations, items, prompts, rows, log_share_apart(plan, documents[TARGET]))


def _split(texts: list[str]) -> tuple[list[str], list[list[str]]]:
    """The checks choose a state, so they read part of the training text, and never an evaluation set."""
    share = min(WITHHELD_SHARE, WITHHELD_CHARS / sum(min(len(text), 2000) for text in texts))
    step = min(round(1 / share), max(PASSAGE, len(texts) // PASSAGE))  # Of a small text, enough for one passage.
    kept = [text for number, text in enumerate(texts, 1) if number % step]
    return kept, unseen_sentences(
        first_documents(texts[step - 1 :: step], 2 * WITHHELD_CHARS, 2000), kept, make_cleaner("none")
    )


def _chats_of(
    corpora: Sequence[tuple[Corpus, float]], files: TokenizerFiles, chars: int, withheld: list[list[str]]
) -> list[Conversation]:
    """The corpus's own chat rows, without those that the checks read."""
    if not is_chat_model(files):
        return []
    checked, clean = {sentence for sentences in withheld for sentence in sentences}, make_cleaner()
    rows = [row for corpus, _ in corpora for row in corpus.chats(chars // len(corpora), MAX_DOCUMENT_CHARS)]
    unchecked = [row.turns for row in rows if checked.isdisjoint(map(str.strip, sentences_of(clean(row)[0])))]
    usable = [turns for turns in unchecked if is_teachable(turns) and rendered_if_allowed(files, turns)]
    if len(usable) < len(unchecked):
        warn(
            f"{len(unchecked) - len(usable):,} of {len(unchecked):,} chat rows have no assistant turn, or the chat "
            "template refuses their roles. They are trained on as plain text only."
        )
    return usable


def _own_conversations(
    rows: Iterable[Conversation], path: str | None, encoder: TextEncoder, length: int
) -> list[Lesson]:
    """With no `path` they are the corpus's, which is also trained on as running text. So nothing is refused then."""
    lessons = list(chat.lessons_of(encoder, ((turns, True) for turns in rows), own=True))
    usable = [lesson.cut(length) for lesson in lessons if lesson.scored[:length].any()]
    found = (
        f"{sum(len(lesson.scored) > length for lesson in lessons):,} of {len(lessons):,} rows of {path or 'the corpus'}"
    )
    found += f" are cut to {length:,} tokens, and {len(lessons) - len(usable):,} are left with no reply to learn from."
    remedy = f"Raise adapt.length: the longest has {max(len(lesson.scored) for lesson in lessons):,}."
    if path and 2 * len(usable) < len(lessons):
        raise UserError(f"adapt.chat_rows: {found} {remedy}")
    if len(usable) < len(lessons) or any(len(lesson.scored) > length for lesson in lessons):
        warn(f"{found} {remedy}")
    return usable


def _whitened_rows(
    job: TrainingJob, plan: ResizePlan, student: Student, documents: dict[str, list[np.ndarray]], length: int
) -> TrainableRows:
    layout = job.resized.layout
    inputs = layout.input.read()[plan.new_ids].float()
    outputs = layout.output.read()[plan.new_ids].float() if layout.output else inputs
    tied = layout.tied and torch.equal(inputs, outputs)
    if layout.bias:
        outputs = torch.cat([outputs, layout.bias.read()[plan.new_ids, None].float()], dim=1)
    rows, hidden = TrainableRows(inputs, outputs, tied).to(student.device), []
    tokens = max(min(WHITENING_TOKENS, job.settings.budget(len(inputs)) // 4), 2 * inputs.shape[1])
    for own in documents.values():
        sample = own[:: max(1, len(own) * length // (10 * tokens))]
        stream = TokenStream(sample, plan.extended.files.start_ids, length)
        positions = stream.snippets(1 + tokens // length, job.settings.seed)
        hidden.append(student.collect(stream, positions, rows.start_input).hidden)
    rows.adapt_to(torch.cat(hidden), student.lm.scale)
    return rows


def _packed(arrays: list[np.ndarray]) -> list[Any]:
    """`torch.load` takes only tensors, and is slow on millions of small ones."""
    return [torch.from_numpy(np.concatenate(arrays or [np.zeros(0)])), torch.tensor(list(map(len, arrays)))]


def _unpacked(packed: list[Tensor]) -> list[np.ndarray]:
    return np.split(packed[0].numpy(), packed[1].cumsum(0).tolist())[:-1]
