"""fastText vectors for `focus`: the user's file, a download, or vectors trained on the corpus."""

import tempfile
from pathlib import Path
from typing import Any

from tokext_assets.checkpoint.context import Context
from tokext_assets.checkpoint.initialisers.fasttext_files import vectors_file
from tokext_assets.corpus.samples import mixed_sample
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError, first_line, needs_extra
from tokext_assets.utils.notices import log

TRAINING_CHARS = 3_000_000


def word_of(bpe: Bpe, token_id: int) -> str:
    return bpe.token_bytes[token_id].decode(errors="ignore").strip()


def load_vectors(context: Context) -> Any:
    with needs_extra("focus", "fasttext-wheel", "method=focus (missing_fasttext)"):
        import fasttext
    settings = context.job.settings.focus
    if not (settings.fasttext_model or settings.fasttext_url):
        return _train(fasttext, context)
    path = vectors_file(settings, context.job.language)
    try:
        return fasttext.load_model(str(path))
    except ValueError as error:
        raise UserError(f"{path} is not a fastText .bin model: {first_line(error)}") from error


def _train(fasttext: Any, context: Context) -> Any:
    """On the corpus as the extended tokenizer cuts it, so that each token is a word with contexts of its own."""
    extended = context.plan.extended
    words = [word_of(extended, i) for i in range(len(extended.tokens))]
    documents = extended.files.encode(mixed_sample(context.job.corpora(), TRAINING_CHARS))
    log.info("training fastText vectors on the corpus")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "tokens.txt"
        text.write_text("".join(" ".join(words[i] for i in ids) + "\n" for ids in documents), encoding="utf-8")
        # One thread, because several race. It initialises only a tenth of the matrix, so the rest must be large
        # enough (over 32 MiB) to come zeroed from the system.
        options = {"dim": 64, "bucket": 200_000, "epoch": 3, "minCount": 1, "minn": 1, "maxn": 4, "thread": 1}
        return fasttext.train_unsupervised(str(text), verbose=0, **options)
