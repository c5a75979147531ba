"""All that is made once, before any process trains: token ids, conversations, validation texts, whitening."""

import io
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.documents import batches, first_documents
from tokext_assets.corpus.samples import Sampled, repeated, repeats
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.abilities.data import PASSAGE
from tokext_assets.evaluation.abilities.probes import Item
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.training import chat
from tokext_assets.training.embeddings import TrainableEmbeddings
from tokext_assets.training.examples import Example
from tokext_assets.training.generation_eval import generation_prompts
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.joins import log_share_apart
from tokext_assets.training.own_chats import own_chats
from tokext_assets.training.student import Student
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.training.validation import REFERENCE, TARGET, validation_data, validation_items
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
    conversations: dict[str, list[Example]]
    items: dict[str, list[Item]]
    prompts: list[tuple[str, str]]
    embeddings: TrainableEmbeddings
    log_share_apart: Tensor
    chats_weight: float
    """The share of the corpus that the user's conversations stand for."""

    def save(self, work: Path) -> None:
        parts = {
            "length": self.length,
            "documents": {name: _packed(documents) for name, documents in self.documents.items()},
            "conversations": {
                name: [
                    _packed([getattr(each, part) for each in examples])
                    for part in ("ids", "loss_mask", "distillation_mask")
                ]
                for name, examples in self.conversations.items()
            },
            "items": {name: list(map(asdict, items)) for name, items in self.items.items()},
            "prompts": self.prompts,
            "rows": [self.embeddings.start_input.cpu(), self.embeddings.start_output.cpu(), self.embeddings.tied],
            "log_share_apart": self.log_share_apart,
            "chats_weight": self.chats_weight,
            "whitening": self.embeddings.state_dict(),
        }
        torch.save(parts, buffer := io.BytesIO())
        write_bytes(work / FILE, buffer.getvalue())

    @classmethod
    def load(cls, work: Path) -> "Prepared":
        parts = torch.load(work / FILE, "cpu", weights_only=True)
        (embeddings := TrainableEmbeddings(*parts["rows"])).load_state_dict(parts["whitening"])
        conversations = {
            name: [Example(ids, a, b, name == REFERENCE) for ids, a, b in zip(*map(_unpacked, packed), strict=True)]
            for name, packed in parts["conversations"].items()
        }
        documents = {name: _unpacked(packed) for name, packed in parts["documents"].items()}
        items = {name: [Item(**item) for item in items] for name, items in parts["items"].items()}
        return cls(
            parts["length"],
            documents,
            conversations,
            items,
            parts["prompts"],
            embeddings,
            parts["log_share_apart"],
            parts["chats_weight"],
        )


def prepare(
    job: TrainingJob, plan: ResizePlan, corpora: Sequence[tuple[Corpus, float]], reference: Sampled
) -> Prepared:
    settings, files, encoder = job.settings, plan.extended.files, plan.text_encoder
    budget, context = settings.budget(len(plan.new_ids)), job.base.context_length or sys.maxsize
    opening = len(files.encode([dialogue(files, ["?"])])[0]) + EXCHANGE_TOKENS if is_chat_model(files) else 0
    length = min(max(settings.length, opening), context)
    documents, texts, conversations, items, prompts = {}, {}, {}, {}, []
    for name, own, share in ((TARGET, corpora, 1.0), (REFERENCE, [(reference, 1.0)], settings.replay_share)):
        chars, weights = int(np.clip(CHARS_PER_TOKEN * budget * share, LEAST_CHARS, MOST_CHARS)), [w for _, w in own]
        splits = [_split(text.train_sample(1 + int(chars * w / sum(weights)), MAX_DOCUMENT_CHARS)) for text, w in own]
        withheld = list(filter(None, chain.from_iterable(zip_longest(*(aside for _, aside in splits)))))
        times = repeats([sum(len(text.encode()) for text in kept) for kept, _ in splits], weights)
        encoded = [
            [np.array(ids, np.int32) for batch in batches(kept) for ids in encoder.encode_text(batch)]
            for kept, _ in splits
        ]
        texts[name] = [text for (kept, _), count in zip(splits, times, strict=True) for text in repeated(kept, count)]
        documents[name] = [ids for kept, count in zip(encoded, times, strict=True) for ids in repeated(kept, count)]
        if name == TARGET and (epochs := max(times) * budget / sum(map(len, documents[name]))) > MAX_EPOCHS:
            what, remedy = ("a source", "Lower its weight") if own[1:] else ("the corpus", "Use auto")
            warn(f"adapt.tokens goes through {what} {epochs:,.0f} times, and will memorise it. {remedy}.")
        data = validation_data(withheld, plan.base.files, context, name)
        items[name] = validation_items(data, settings.check_texts, context) if data else []
        if data and name == TARGET:
            prompts = generation_prompts(data, 2 * settings.check_texts)
        if name == TARGET and is_chat_model(files) and settings.chat_share:
            conversations[name] = own_chats(job, corpora, budget, withheld)
    lm = job.base.load(settings)
    for name, share in ((TARGET, 1.0), (REFERENCE, settings.replay_share)):
        if is_chat_model(files) and settings.chat_share and share and not conversations.get(name):
            conversations[name] = _replies_of_base(job, lm, texts[name], name)
    embeddings = _whitened_embeddings(job, plan, Student(lm, plan), documents, length)
    of_chats = [weight for corpus, weight in corpora if settings.chat_rows or corpus.report.get("has_chats")]
    chats_weight = sum(of_chats) / sum(weight for _, weight in corpora)
    return Prepared(
        length,
        documents,
        conversations,
        items,
        prompts,
        embeddings,
        log_share_apart(plan, documents[TARGET]),
        chats_weight,
    )


def _split(texts: list[str]) -> tuple[list[str], list[list[str]]]:
    """Validation chooses a state, so it reads part of the training text, and never an evaluation set."""
    share = min(WITHHELD_SHARE, WITHHELD_CHARS / sum(min(len(text), 2000) for text in texts))
    step = min(round(1 / share), max(PASSAGE, len(texts) // PASSAGE))  # Of a small text, enough for one passage.
    kept = [text for number, text in enumerate(texts, 1) if number % step]
    return kept, unseen_sentences(
        first_documents(texts[step - 1 :: step], 2 * WITHHELD_CHARS, 2000), kept, make_cleaner("none")
    )


def _replies_of_base(job: TrainingJob, lm: CausalLM, texts: list[str], name: str) -> list[Example]:
    plan, settings, template = job.plan, job.settings, ChatTemplate(job.plan.text_encoder)
    count = int(np.clip(settings.budget(len(plan.new_ids)) // TOKENS_PER_REPLY, 4, MOST_REPLIES))
    try:
        replies = list(chat.replies_of_base(lm, plan.base.files, texts, count, settings.seed))
    except CannotGenerateError as error:
        warn(f"{error} So it is trained without its own replies.")
        return []
    examples = (chat.examples_of([template.encode(reply)], own=False, replay=name == REFERENCE) for reply in replies)
    return [example.cut(lm.context_length) for (example,) in examples]


def _whitened_embeddings(
    job: TrainingJob, plan: ResizePlan, student: Student, documents: dict[str, list[np.ndarray]], length: int
) -> TrainableEmbeddings:
    layout = job.resized.layout
    inputs = layout.input.read()[plan.new_ids].float()
    outputs = layout.output.read()[plan.new_ids].float() if layout.output else inputs
    tied = layout.tied and torch.equal(inputs, outputs)
    if layout.bias:
        outputs = torch.cat([outputs, layout.bias.read()[plan.new_ids, None].float()], dim=1)
    embeddings, hidden = TrainableEmbeddings(inputs, outputs, tied).to(student.device), []
    tokens = max(min(WHITENING_TOKENS, job.settings.budget(len(inputs)) // 4), 2 * inputs.shape[1])
    for own in documents.values():
        sample = own[:: max(1, len(own) * length // (10 * tokens))]
        stream = TokenStream(sample, plan.extended.files.start_ids, length)
        positions = stream.snippets(1 + tokens // length, job.settings.seed)
        hidden.append(student.collect(stream, positions, embeddings.start_input).hidden)
    embeddings.adapt_to(torch.cat(hidden), student.lm.scale)
    return embeddings


def _packed(arrays: list[np.ndarray]) -> list[Any]:
    """`torch.load` takes only tensors, and is slow on millions of small ones."""
    return [torch.from_numpy(np.concatenate(arrays or [np.zeros(0)])), torch.tensor(list(map(len, arrays)))]


def _unpacked(packed: list[Tensor]) -> list[np.ndarray]:
    return np.split(packed[0].numpy(), packed[1].cumsum(0).tolist())[:-1]
