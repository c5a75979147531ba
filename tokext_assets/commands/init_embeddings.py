"""`tokext init-embeddings`."""

import shutil
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled, members_of, reference_of
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.project import Project, default_base_model
from tokext_assets.config.settings import validate
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.config.steps import InitSettings
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.discovery import is_available
from tokext_assets.corpus.samples import Blend, text_to_keep
from tokext_assets.corpus.shards import signature_of
from tokext_assets.corpus.stored import Corpus
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.store.exports import prior_languages_in
from tokext_assets.tokenizer.extended import ExtendedTokenizer
from tokext_assets.tokenizer.llama_cpp.converter_guard import converts_as_its_base, guard_conversion
from tokext_assets.utils.errors import UserError, VerificationError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.model_files import INIT_REPORT, READ_BY_LOADERS, SUMMARY
from tokext_assets.utils.notices import warn
from tokext_assets.utils.outputs import sealed, staged_folder, warn_of_replacing


def init_embeddings(settings: InitSettings, project: Path = Path()) -> dict[str, Any]:
    """Writes the checkpoint into `output_dir`, and returns its report."""
    output, trust = Path(settings.output_dir).expanduser(), settings.trust_remote_code
    tokenizer = ExtendedTokenizer(Path(settings.extended_tokenizer).expanduser(), trust)
    base = Checkpoint(settings.base_model or default_base_model(project, "base_model"), trust)
    if output.resolve() in (tokenizer.folder.resolve(), Path(base.name).expanduser().resolve()):
        raise UserError(f"output_dir, {output}, is one of the inputs. Choose another folder.")
    summary = tokenizer.summary
    language = load_language(settings.language or summary.get("language") or "hindi", project)
    settings = _with_text_of(summary, settings)
    _require_text(settings)
    for sentence in settings.unused_settings():
        warn(sentence)

    from tokext_assets.checkpoint.resize import resize_checkpoint
    from tokext_assets.pipeline.initialisers import INITIALISERS

    warn_of_replacing(output, INIT_REPORT, _described, "output_dir")
    with (
        staged_folder(output, INIT_REPORT, READ_BY_LOADERS) as folder,
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
    ):
        job = _job(settings, language, base, tokenizer, Project(project).home, Path(scratch))
        try:
            report = resize_checkpoint(job, INITIALISERS[settings.initialiser], folder)
        except VerificationError:  # Resuming would only fail the same way.
            shutil.rmtree(job.work, ignore_errors=True)
            raise
        if not converts_as_its_base(summary.get("llama_cpp"), summary.get("pretokenizer"), report):
            guard_conversion(folder)
        report = sealed(folder, INIT_REPORT)
    shutil.rmtree(job.work, ignore_errors=True)
    return report


def _job(
    settings: InitSettings,
    language: Language,
    base: Checkpoint,
    tokenizer: ExtendedTokenizer,
    home: Path,
    scratch: Path,
) -> Any:
    """What the checkpoint stage takes from the store, this reads into `scratch`."""
    from tokext_assets.checkpoint.context import ResizeJob
    from tokext_assets.model.sampled_text import sample_documents
    from tokext_assets.model.text_start import choose_start

    def read(name: str, source: CorpusSettings, cleaning: Cleaning, own: Language | None = None) -> Corpus:
        workers = settings.dask.workers_in(scratch)
        return build_corpus(source, scratch / name, cleaning, own, workers, enough_chars=settings.corpus_chars)

    @cache
    def text_start() -> list[str]:
        return choose_start(partial(base.load, settings), base.tokenizer)["tokens"]

    def written_by_the_base(count: int) -> list[str]:
        files = base.tokenizer.starting_with(text_start())
        return sample_documents(base.load(settings), files, "train", count, language.script_chars)

    @cache
    def corpora() -> list[tuple[Corpus, float]]:
        members = enumerate(members_of(language, settings, None))
        return [(read(str(i), m.corpus, Cleaning.of(m), m.language), m.weight) for i, m in members]

    @cache
    def reference() -> Blend:
        source, prior = reference_of(settings), prior_languages_in(home, base, language, settings.corpora)
        corpus = None if is_bundled(source) else read("reference", source, Cleaning.of_reference(source))
        kept = [read(f"kept-{i}", each.corpus, each.cleaning) for i, each in enumerate(prior) if each.is_available]
        return text_to_keep(corpus, kept, settings.calibrated.reference_tokens, written_by_the_base)

    vocab_method, work = settings.arm or tokenizer.vocab_method, _work_folder(settings, base, tokenizer)
    return ResizeJob(settings, language, base, tokenizer, vocab_method, corpora, reference, text_start, work)


def _described(report: dict[str, Any]) -> str:
    return f"{report.get('new_rows')} embeddings by {report.get('method')}"


def _with_text_of(summary: dict[str, Any], settings: InitSettings) -> InitSettings:
    """Unless other text is named, an initialiser that runs the base reads what the tokenizer was learned from."""
    if not settings.runs_the_base or settings.corpus.is_set or settings.corpora:
        return settings
    if settings.language not in (None, summary.get("language")) or "path" not in (keys := summary.get("corpus") or {}):
        return settings
    corpus = validate(CorpusSettings, keys | settings.corpus.given(), SUMMARY)
    return settings.model_copy(update={"corpus": corpus}) if is_available(corpus) else settings


def _require_text(settings: InitSettings) -> None:
    """With no language named, its default corpus would be a large download that nobody asked for."""
    has_vectors = settings.focus.fasttext_model or settings.focus.fasttext_url
    reads_text = settings.runs_the_base or (settings.initialiser == "focus" and not has_vectors)
    if reads_text and not (settings.language or settings.corpus.is_set or settings.corpora):
        vectors = "focus.fasttext_model, " if settings.initialiser == "focus" else ""
        raise UserError(
            f"method={settings.initialiser} learns from text, and none is named (corpus_source_unset). "
            f"Set {vectors}corpus.path, or language to stream that language's default corpus. "
            "method=subword needs no text."
        )


def _work_folder(settings: InitSettings, base: Checkpoint, tokenizer: ExtendedTokenizer) -> Path:
    """Named after the settings and the inputs, so that only the same job resumes from it."""
    folders = [tokenizer.folder, base.folder] if settings.initialiser in ("refine", "distill") else []
    sources = [settings.corpus, settings.reference_corpus, *settings.corpora.values()]
    key = fingerprint(settings.tree() | {"dask": None}, signature_of(sources, folders))
    output = Path(settings.output_dir).expanduser().resolve()
    return output.with_name(f".{output.name}.{key}.work")
