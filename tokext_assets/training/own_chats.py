"""The user's conversations as examples, drawn to the budget: from `adapt.chat_rows`, or else from the corpus."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tokext_assets.corpus.chat import Chat, dialogue_text, place_of
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.conversations import KEY, Rendering, Row, draw_conversations, identity_of
from tokext_assets.corpus.samples import repeated, repeats
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.corpus.stored import Corpus
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.training.chat import examples_of
from tokext_assets.training.examples import Example
from tokext_assets.training.job import TrainingJob

LEAST_TOKENS, MOST_TOKENS = 100_000, 50_000_000
"""Of what is drawn. Every process holds it, at 6 bytes a token."""
BYTES_PER_TOKEN = 8


def own_chats(
    job: TrainingJob, corpora: Sequence[tuple[Corpus, float]], budget: int, withheld: list[list[str]]
) -> list[Example]:
    """Without the rows that validation reads, whose sentences are `withheld`."""
    settings, template = job.settings, ChatTemplate(job.plan.text_encoder)
    tokens, limit = int(np.clip(budget, LEAST_TOKENS, MOST_TOKENS)), settings.chat_limit(job.base.context_length)
    checked, clean = {sentence for sentences in withheld for sentence in sentences}, make_cleaner()

    def examples(rendering: Rendering, rows: Iterable[Row], wanted: float) -> list[Example]:
        unchecked = (
            row
            for row in rows
            if checked.isdisjoint(map(str.strip, sentences_of(clean(dialogue_text(Chat.of(row[1])))[0])))
        )
        found = list[Example]()
        for exchanges in rendering.of(unchecked):
            found += (made := examples_of(exchanges, own=True))
            if (wanted := wanted - _tokens(made)) <= 0:
                break
        return found

    if settings.chat_rows:
        heldout = {identity_of(chat) for corpus, _ in corpora for chat in corpus.heldout() if isinstance(chat, Chat)}
        rows = draw_conversations(Path(settings.chat_rows), BYTES_PER_TOKEN * tokens, settings.seed)
        found = examples(rendering := Rendering(template, limit, heldout), rows, tokens)
        rendering.settle(KEY, is_required=True)
        return found
    by_corpus, with_chats = [], [(corpus, weight) for corpus, weight in corpora if corpus.report.get("has_chats")]
    for corpus, weight in with_chats:
        share = tokens * weight / sum(weight for _, weight in with_chats)
        chats = list(corpus.chats(int(BYTES_PER_TOKEN * share) // 2, 1 << 30))
        shuffled = (chats[i] for i in np.random.default_rng(settings.seed).permutation(len(chats)))
        rows = ((place_of(chat), chat.conversation) for chat in shuffled)
        by_corpus.append(examples(rendering := Rendering(template, limit), rows, share))
        rendering.settle(corpus.report["source"], is_required=False)
    times = repeats(list(map(_tokens, by_corpus)), [weight for _, weight in with_chats])
    return [example for own, count in zip(by_corpus, times, strict=True) for example in repeated(own, count)]


def _tokens(examples: list[Example]) -> int:
    return sum(len(example.ids) for example in examples)
