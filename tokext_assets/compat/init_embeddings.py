"""`tokext init-embeddings`."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled, members_of, reference_of
from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.project import default_base_model
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.earlier import Blend, is_available
from tokext_assets.corpus.stored import Corpus
from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json, staged_folder, warn_of_replacing
from tokext_assets.formats.earlier import EarlierText, earlier_texts
from tokext_assets.formats.models import INIT_REPORT, READ_BY_LOADERS, SUMMARY, model_folder
from tokext_assets.store.fingerprints import fingerprint, stat_signature
from tokext_assets.workers import Workers


def init_embeddings(settings: InitSettings, project: Path = Path()) -> dict[str, Any]:
    """Writes the checkpoint into `output_dir`, and returns its report."""
    tokenizer, output = Path(settings.extended_tokenizer).expanduser(), Path(settings.output_dir).expanduser()
    base_model = settings.base_model or default_base_model(project, "base_model")
    if output.resolve() in (tokenizer.resolve(), Path(base_model).expanduser().resolve()):
        raise UserError(f"output_dir, {output}, is one of the inputs. Choose another folder.")
    summary = read_optional_json(tokenizer / SUMMARY)
    language = load_language(settings.language or summary.get("language") or "hindi", project)
    _require_text(settings)

    from tokext_assets.embeddings.context import Job
    from tokext_assets.embeddings.resize import resize_checkpoint

    warn_of_replacing(
        output, INIT_REPORT, lambda was: f"{was.get('new_rows')} rows by {was.get('method')}", "output_dir"
    )
    with (
        staged_folder(output, INIT_REPORT, READ_BY_LOADERS) as folder,
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
    ):
        workers = Workers(settings.dask, Path(scratch))

        def read(name: str, source: CorpusSettings, cleaning: Cleaning, own: Language | None = None) -> Corpus:
            readers = Workers() if is_bundled(source) else workers
            return build_corpus(source, Path(scratch, name), cleaning, own, readers, enough_chars=settings.corpus_chars)

        @cache
        def corpora() -> list[tuple[Corpus, float]]:
            members = enumerate(members_of(language, settings, None))
            return [(read(str(i), m.corpus, Cleaning.of(m), m.language), m.weight) for i, m in members]

        @cache
        def reference() -> Blend:
            earlier = [t for t in earlier_texts(base_model, language, settings.corpora) if is_available(t.corpus)]
            texts = enumerate([EarlierText("reference", reference_of(settings)), *earlier])
            return Blend([read(f"kept-{i}", t.corpus, Cleaning(*t.cleaning)) for i, t in texts])

        resume = _resume_file(settings, base_model, tokenizer, output)
        job = Job(
            settings,
            language,
            base_model,
            tokenizer,
            settings.arm,
            corpora,
            reference,
            resume,
            settings.trust_remote_code,
        )
        report = resize_checkpoint(job, folder)
    resume.unlink(missing_ok=True)
    return report


def _require_text(settings: InitSettings) -> None:
    """With no language named, its default corpus would be a large download that nobody asked for."""
    has_vectors = settings.focus.fasttext_model or settings.focus.fasttext_url
    reads_text = settings.runs_the_base or (settings.method == "focus" and not has_vectors)
    if reads_text and not (settings.language or settings.corpus.is_set or settings.corpora):
        vectors = "focus.fasttext_model, " if settings.method == "focus" else ""
        raise UserError(
            f"method={settings.method} learns from text, and none is named (corpus_source_unset). "
            f"Set {vectors}corpus.path, or language to stream that language's default corpus."
        )


def _resume_file(settings: InitSettings, base_model: str, tokenizer: Path, output: Path) -> Path:
    """Named after the settings and the inputs, so that only the same job resumes from it."""
    places = [tokenizer, *(Path(c.path) for c in (settings.corpus, settings.reference_corpus) if c.path)]
    if settings.method in ("refine", "distill"):
        places.append(model_folder(base_model))
    files = [file for place in places for file in (sorted(place.rglob("*")) if place.is_dir() else [place])]
    key = fingerprint(settings.tree() | {"dask": None}, [stat_signature(file) for file in files if file.is_file()])
    return output.resolve().with_name(f".{output.resolve().name}.{key}.resume")
