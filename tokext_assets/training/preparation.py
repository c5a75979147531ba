"""All that is made once, before any process trains: token ids, conversations, validation texts, whitening."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.documents import batches, first_documents
from tokext_assets.corpus.samples import Sampled, repeated, repeats, samples_by_weight
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.abilities.data import PASSAGE
from tokext_assets.evaluation.abilities.probes import Item
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.training import chat
from tokext_assets.training.calibration import collect
from tokext_assets.training.embeddings import Embeddings
from tokext_assets.training.examples import Example
from tokext_assets.training.features import features_of
from tokext_assets.training.generation_eval import generation_prompts
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.mixture import REFERENCE, TARGET, example_length
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.own_chats import own_chats
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.training.validation import validation_data, validation_items
from tokext_assets.utils.notices import warn

CHARS_PER_TOKEN, LEAST_CHARS, MOST_CHARS = 12, 6_000_000, 300_000_000
"""Of the corpus that is held in memory, by every process."""
MAX_DOCUMENT_CHARS, WITHHELD_CHARS, WITHHELD_SHARE = 20_000, 100_000, 0.1
TOKENS_PER_REPLY, TOKENS_PER_IMITATED_REPLY, MOST_REPLIES = 2500, 600, 20_000
WHITENING_TOKENS = 3000
OWN_CHATS_SHARE, REPLIES_SHARE, IMITATED_SHARE = 0.6, 0.25, 0.7
"""Of the examples inside the template, those that are whole conversations."""
MAX_EPOCHS = 20


@dataclass(frozen=True)
class Prepared:
    """Texts are by language: `TARGET` and `REFERENCE`."""

    length: int
    conversations_share: float
    """Of the examples inside the template."""
    prompts: list[tuple[str, str]]
    documents: dict[str, list[np.ndarray]]
    conversations: dict[str, list[Example]]
    items: dict[str, list[Item]]
    embeddings: Embeddings

    def packed(self) -> dict[str, Any]:
        return vars(self) | {
            "documents": {name: _packed(documents) for name, documents in self.documents.items()},
            "conversations": {
                name: [
                    _packed([getattr(each, part) for each in own]) for part in ("ids", "loss_mask", "distillation_mask")
                ]
                for name, own in self.conversations.items()
            },
            "items": {name: list(map(asdict, items)) for name, items in self.items.items()},
            "embeddings": vars(self.embeddings),
        }

    @classmethod
    def unpacked(cls, parts: dict[str, Any]) -> "Prepared":
        return replace(
            cls(**parts),
            documents={name: _unpacked(packed) for name, packed in parts["documents"].items()},
            conversations={
                name: [Example(ids, a, b, name == REFERENCE) for ids, a, b in zip(*map(_unpacked, packed), strict=True)]
                for name, packed in parts["conversations"].items()
            },
            items={name: [Item(**item) for item in items] for name, items in parts["items"].items()},
            embeddings=Embeddings(**parts["embeddings"]),
        )


def prepare(job: TrainingJob, corpora: Sequence[tuple[Corpus, float]], reference: Sampled) -> Prepared:
    settings, plan, context = job.settings, job.plan, job.base.context_length or sys.maxsize
    tokens, length = job.planned_tokens, example_length(plan, settings.length, context)
    shares = {TARGET: 1.0, REFERENCE: settings.or_default("replay_share")}
    texts = {
        name: _Text.of(plan, own, int(np.clip(CHARS_PER_TOKEN * tokens * shares[name], LEAST_CHARS, MOST_CHARS)))
        for name, own in ((TARGET, corpora), (REFERENCE, [(reference, 1.0)]))
    }
    if (epochs := texts[TARGET].repeats * tokens / sum(map(len, texts[TARGET].documents))) > MAX_EPOCHS:
        what, remedy = ("a source", "Lower its weight") if corpora[1:] else ("the corpus", "Use auto")
        warn(f"adapt.tokens goes through {what} {epochs:,.0f} times, and will memorise it. {remedy}.")
    data = {name: validation_data(text.withheld, plan.base.files, context, name) for name, text in texts.items()}
    items = {name: validation_items(own, settings.check_texts, context) if own else [] for name, own in data.items()}
    prompts = generation_prompts(own, 2 * settings.check_texts) if (own := data[TARGET]) else []

    chats, conversations = is_chat_model(plan.extended.files) and settings.chat_share != 0, {}
    share = IMITATED_SHARE if settings.imitate else REPLIES_SHARE
    if chats and (found := own_chats(job, corpora, tokens, texts[TARGET].withheld)):
        weights = [weight for corpus, weight in corpora if settings.chat_rows or corpus.report.get("has_chats")]
        conversations[TARGET], share = found, OWN_CHATS_SHARE * sum(weights) / sum(weight for _, weight in corpora)
    lm = job.base.load(settings)
    for name in (name for name in texts if chats and shares[name] and name not in conversations):
        conversations[name] = _replies_of_base(job, lm, texts, name, tokens)
    documents = {name: text.documents for name, text in texts.items()}
    embeddings = _whitened_embeddings(job, lm, documents, length, tokens)
    return Prepared(length, share, prompts, documents, conversations, items, embeddings)


@dataclass(frozen=True)
class _Text:
    """Of one language, with each source repeated to its weight."""

    texts: list[str]
    documents: list[np.ndarray]
    withheld: list[list[str]]
    repeats: float
    """The most of any source."""

    @classmethod
    def of(cls, plan: ResizePlan, corpora: Sequence[tuple[Sampled, float]], chars: int) -> "_Text":
        kept, aside = zip(*map(_split, samples_by_weight(corpora, chars, MAX_DOCUMENT_CHARS)), strict=True)
        times = repeats([sum(len(text.encode()) for text in own) for own in kept], [weight for _, weight in corpora])
        encode = plan.text_encoder.encode_text
        encoded = [[np.array(ids, np.int32) for batch in batches(own) for ids in encode(batch)] for own in kept]
        texts = list(chain.from_iterable(map(repeated, kept, times)))
        documents = list(chain.from_iterable(map(repeated, encoded, times)))
        return cls(texts, documents, list(filter(None, chain.from_iterable(zip_longest(*aside)))), max(times))


def _split(texts: list[str]) -> tuple[list[str], list[list[str]]]:
    """Validation chooses a state, so it reads part of the training text, and never an evaluation set."""
    share = min(WITHHELD_SHARE, WITHHELD_CHARS / sum(min(len(text), 2000) for text in texts))
    step = min(round(1 / share), max(PASSAGE, len(texts) // PASSAGE))  # Of a small text, enough for one passage.
    kept = [text for number, text in enumerate(texts, 1) if number % step]
    return kept, unseen_sentences(
        first_documents(texts[step - 1 :: step], 2 * WITHHELD_CHARS, 2000), kept, make_cleaner("none")
    )


def _replies_of_base(job: TrainingJob, lm: CausalLM, texts: dict[str, _Text], name: str, tokens: int) -> list[Example]:
    plan, settings, template = job.plan, job.settings, ChatTemplate(job.plan.text_encoder)
    translates, rng = settings.imitate and name == TARGET, np.random.default_rng(settings.seed)
    count = int(np.clip(tokens // (TOKENS_PER_IMITATED_REPLY if translates else TOKENS_PER_REPLY), 4, MOST_REPLIES))
    try:
        asked = chat.prompts_about(texts[name].texts, count // 4 if translates else count, rng)
        replies = list(filter(None, chat.replies_of_base(lm, plan.base.files, asked, settings.seed)))
        if translates:
            sentences = chat.openings(texts[TARGET].texts, count // 2, rng)
            english = chat.openings(texts[REFERENCE].texts, count // 4, rng)
            replies += chat.translations(lm, plan.base.files, sentences, english, job.languages, rng)
    except CannotGenerateError as error:
        warn(f"{error} So it is trained without its own replies.")
        return []
    examples = (chat.examples_of([template.encode(reply)], own=False, replay=name == REFERENCE) for reply in replies)
    return [example.cut(lm.context_length) for (example,) in examples]


def _whitened_embeddings(
    job: TrainingJob, lm: CausalLM, documents: dict[str, list[np.ndarray]], length: int, budget: int
) -> Embeddings:
    layout, plan = job.resized.layout, job.plan
    inputs = layout.input.read()[plan.new_ids].float()
    outputs = layout.output.read()[plan.new_ids].float() if layout.output else inputs
    tied = layout.tied and torch.equal(inputs, outputs)
    if layout.bias:
        outputs = torch.cat([outputs, layout.bias.read()[plan.new_ids, None].float()], dim=1)
    model, hidden = ExtendedModel(lm, plan, start := Embeddings.of(inputs, outputs, tied)), []
    tokens = max(min(WHITENING_TOKENS, budget // 4), 2 * inputs.shape[1])
    for own in documents.values():
        stream = TokenStream(own[:: max(1, len(own) * length // (10 * tokens))], plan.extended.files.start_ids, length)
        hidden.append(collect(model, stream, tokens, job.settings.seed)[0].hidden)
    start = start.whitened_for(torch.cat(hidden), lm.scale)
    return start if tied else replace(start, features=features_of(model))


def _packed(arrays: list[np.ndarray]) -> list[Any]:
    """`torch.load` takes only tensors, and is slow on millions of small ones."""
    return [torch.from_numpy(np.concatenate(arrays or [np.zeros(0)])), torch.tensor(list(map(len, arrays)))]


def _unpacked(packed: list[Tensor]) -> list[np.ndarray]:
    return np.split(packed[0].numpy(), packed[1].cumsum(0).tolist())[:-1]
