"""`tokext init-embeddings`."""

import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled, members_of, reference_of
from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.loading import validate
from tokext_assets.config.project import Project, default_base_model
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.earlier import Blend, Documents, is_available
from tokext_assets.corpus.stored import Corpus
from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json, sealed, staged_folder, stat_signature, warn_of_replacing
from tokext_assets.formats.earlier import earlier_texts
from tokext_assets.formats.models import INIT_REPORT, READ_BY_LOADERS, SUMMARY, model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.formats.stock_converters import converts_as_its_base, guard_conversion
from tokext_assets.notices import warn
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.workers import Workers


def init_embeddings(settings: InitSettings, project: Path = Path()) -> dict[str, Any]:
    """Writes the checkpoint into `output_dir`, and returns its report."""
    tokenizer, output = Path(settings.extended_tokenizer).expanduser(), Path(settings.output_dir).expanduser()
    base_model = settings.base_model or default_base_model(project, "base_model")
    if output.resolve() in (tokenizer.resolve(), Path(base_model).expanduser().resolve()):
        raise UserError(f"output_dir, {output}, is one of the inputs. Choose another folder.")
    summary = read_optional_json(tokenizer / SUMMARY)
    language = load_language(settings.language or summary.get("language") or "hindi", project)
    settings = _with_text_of(summary, settings)
    _require_text(settings)
    for sentence in settings.unused_settings():
        warn(sentence)
    from tokext_assets.embeddings.context import Job
    from tokext_assets.embeddings.resize import resize_checkpoint
    from tokext_assets.formats.base_text import DOCUMENT_TOKENS, sample_documents
    from tokext_assets.formats.causal_lm import CausalLM
    from tokext_assets.formats.text_start import choose_start

    def base() -> tuple[Any, Any]:
        trust = settings.trust_remote_code
        return partial(CausalLM.load, model_folder(base_model), settings, trust), open_tokenizer(base_model, trust)

    @cache
    def text_start() -> list[str]:
        return choose_start(*base())["tokens"]

    def sampled() -> Documents:
        (load, files), count = base(), max(16, settings.calibrated.reference_tokens // DOCUMENT_TOKENS)
        files = files.starting_with(text_start())
        return Documents(sample_documents(load(), files, "train", count, language.markers))

    warn_of_replacing(
        output, INIT_REPORT, lambda was: f"{was.get('new_rows')} rows by {was.get('method')}", "output_dir"
    )
    with (
        staged_folder(output, INIT_REPORT, READ_BY_LOADERS) as folder,
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
    ):
        workers = Workers(settings.dask, Path(scratch))

        def read(name: str, source: CorpusSettings, cleaning: Cleaning, own: Language | None = None) -> Corpus:
            return build_corpus(source, Path(scratch, name), cleaning, own, workers, enough_chars=settings.corpus_chars)

        @cache
        def corpora() -> list[tuple[Corpus, float]]:
            members = enumerate(members_of(language, settings, None))
            return [(read(str(i), m.corpus, Cleaning.of(m), m.language), m.weight) for i, m in members]

        @cache
        def reference() -> Blend:
            named, home = reference_of(settings), Project(project).home
            texts = [t for t in earlier_texts(base_model, language, settings.corpora, home) if is_available(t.corpus)]
            earlier = [read(f"kept-{i}", t.corpus, Cleaning(*t.cleaning)) for i, t in enumerate(texts)]
            cleaning = Cleaning(max_chars=named.max_doc_chars)
            return Blend([sampled() if is_bundled(named) else read("reference", named, cleaning), *earlier])

        resume = _resume_file(settings, base_model, tokenizer, output)
        job = Job(
            settings,
            language,
            base_model,
            tokenizer,
            settings.arm,
            corpora,
            reference,
            text_start,
            resume,
            settings.trust_remote_code,
        )
        report = resize_checkpoint(job, folder)
        if not converts_as_its_base(summary.get("llama_cpp"), summary.get("pretokenizer"), report):
            guard_conversion(folder)
        report = sealed(folder, INIT_REPORT)
    resume.unlink(missing_ok=True)
    return report


def _with_text_of(summary: dict[str, Any], settings: InitSettings) -> InitSettings:
    """Unless other text is named, an engine that runs the base reads what the tokenizer was learned from."""
    if not settings.runs_the_base or settings.corpus.is_set or settings.corpora:
        return settings
    if settings.language not in (None, summary.get("language")) or "path" not in (keys := summary.get("corpus") or {}):
        return settings
    corpus = validate(CorpusSettings, keys | settings.corpus.given(), SUMMARY)
    return settings.model_copy(update={"corpus": corpus}) if is_available(corpus) else settings


def _require_text(settings: InitSettings) -> None:
    """With no language named, its default corpus would be a large download that nobody asked for."""
    has_vectors = settings.focus.fasttext_model or settings.focus.fasttext_url
    reads_text = settings.runs_the_base or (settings.method == "focus" and not has_vectors)
    if reads_text and not (settings.language or settings.corpus.is_set or settings.corpora):
        vectors = "focus.fasttext_model, " if settings.method == "focus" else ""
        raise UserError(
            f"method={settings.method} learns from text, and none is named (corpus_source_unset). "
            f"Set {vectors}corpus.path, or language to stream that language's default corpus. "
            "method=subword needs no text."
        )


def _resume_file(settings: InitSettings, base_model: str, tokenizer: Path, output: Path) -> Path:
    """Named after the settings and the inputs, so that only the same job resumes from it."""
    places = [tokenizer, *(Path(c.path) for c in (settings.corpus, settings.reference_corpus) if c.path)]
    if settings.method in ("refine", "distill"):
        places.append(model_folder(base_model))
    files = [file for place in places for file in (sorted(place.rglob("*")) if place.is_dir() else [place])]
    key = fingerprint(settings.tree() | {"dask": None}, [stat_signature(file) for file in files if file.is_file()])
    return output.resolve().with_name(f".{output.resolve().name}.{key}.resume")
