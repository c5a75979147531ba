"""`tokext extend`."""

import filecmp
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokext_assets.compat.resuming import resumable_folder, version_of
from tokext_assets.config.corpus_choice import Member, members_of, reference_of
from tokext_assets.config.extend import ExtendSettings
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.project import Project, default_base_model
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.counting import count_corpus
from tokext_assets.corpus.documents import first_documents, read_documents, spread_sample
from tokext_assets.corpus.earlier import is_available
from tokext_assets.corpus.own_tokens import read_own_tokens
from tokext_assets.corpus.shards import signature_of
from tokext_assets.corpus.stored import REPORT, Corpus
from tokext_assets.embeddings.model_use import read_model_use
from tokext_assets.errors import UserError
from tokext_assets.files import read_json, read_optional_json, sealed, staged_folder, warn_of_replacing
from tokext_assets.formats.bpe import family_of
from tokext_assets.formats.earlier import earlier_ids, earlier_texts
from tokext_assets.formats.models import TOKENIZER_FILES
from tokext_assets.formats.opening import open_configured
from tokext_assets.formats.tokenizer import Tokenizer
from tokext_assets.notices import collected_warnings, warn
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.vocab import training_text as sizes
from tokext_assets.vocab.extend import extend_tokenizer
from tokext_assets.vocab.placement import Protection
from tokext_assets.vocab.summary import SUMMARY, write_summary
from tokext_assets.vocab.training_text import TrainingText
from tokext_assets.workers import Workers

TEMPORARY_COPY_BYTES = 1_000_000_000
"""More than a run copies, since this copy is gone when the command ends."""


def extend(settings: ExtendSettings, project: Path = Path(), opened: Mapping[str, Tokenizer] = {}) -> dict[str, Any]:
    """Writes `<output_dir>/<method>/`, and returns its summary. `opened` has the keys that were given as objects."""
    output = Path(settings.output_dir).expanduser() / settings.method
    with collected_warnings() as warnings:
        language = load_language(settings.language or "hindi", project)
        language.warn_of_contradictions(settings.script_normalizer, settings.remove_script)
        for sentence in settings.unused_settings():
            warn(sentence)
        members = _members(settings, language)
        model_id = settings.model_id or default_base_model(project, "model_id")
        how = (settings.tokenizer_metadata, settings.tokenizer_options, settings.trust_remote_code)
        base = replace((opened.get("model_id") or open_configured(model_id, *how)).as_files(), name=model_id)
        # Whatever can be refused is refused before the corpus is read.
        family_of(base)
        settings.require_sizes(base.size)
        read_own_tokens(settings)
        protection = _protection(
            settings, language, None if "model_id" in opened else model_id, base.size, Project(project).home
        )
        reference = first_documents(read_documents(reference_of(settings)), sizes.REFERENCE_CHARS, 5000)
        heldout = settings.heldout_corpus
        curve_text = first_documents(read_documents(heldout), sizes.CURVE_CHARS, 20_000) if heldout.is_set else []

        how_read = [(member.normalizer, member.language.profile.tree()) for member in members], settings.batch_size
        sources = [member.corpus for member in members]
        as_filed = signature_of(sources)
        key = fingerprint(version_of(sources, as_filed), how_read)
        with staged_folder(output, SUMMARY, TOKENIZER_FILES) as folder:
            with resumable_folder(output, key) as scratch:
                workers = Workers(settings.dask, scratch)
                corpora = [
                    _corpus(member, scratch / f"text-{i}", workers, settings) for i, member in enumerate(members)
                ]
                text = TrainingText(
                    members,
                    corpora,
                    count_corpus,
                    curve_text,
                    reference,
                    lambda: first_documents(reference, sizes.SAMPLE_CHARS),
                )
                fields = extend_tokenizer(settings, language, base, text, protection, folder)
            if signature_of(sources) != as_filed:
                raise UserError("the corpus changed while it was being read. Run again once it is complete.")
            if settings.language is None:
                fields |= {"language_source": "legacy-devanagari-default", "language_profile_defaults": None}
            earlier = output / "tokenizer.json"
            if not (earlier.is_file() and filecmp.cmp(earlier, folder / earlier.name, shallow=False)):
                warn_of_replacing(output, SUMMARY, _described, "output_dir")
            write_summary(folder, fields, model_id, output, warnings)
            sealed(folder, SUMMARY)
    return read_json(output / SUMMARY)


def _corpus(member: Member, folder: Path, workers: Workers, settings: ExtendSettings) -> Corpus:
    if "warnings" in (report := read_optional_json(folder / REPORT)):  # A killed command had finished it.
        for warning in report["warnings"]:
            warn(warning)
        return Corpus(folder, member.corpus, workers)
    options = member.corpus, folder, Cleaning.of(member), member.language, workers, f"reading-{folder.name}"
    return build_corpus(*options, hold_out=False, batch_size=settings.batch_size, copied_bytes=TEMPORARY_COPY_BYTES)


def _protection(settings: ExtendSettings, language: Language, model: str | None, tokens: int, home: Path) -> Protection:
    """`model` is None for a tokenizer that has no files."""
    earlier = earlier_texts(model, language, settings.corpora, home) if model and settings.prunes else []
    for missing in (text for text in earlier if not is_available(text.corpus)):
        warn(missing.absence)
    sources = [reference_of(settings), *settings.protect, *(t.corpus for t in earlier if is_available(t.corpus))]
    most = sizes.PROTECTED_CHARS, sizes.PROTECTED_DOCUMENT_CHARS
    texts = [spread_sample(source, *most) for source in sources] if settings.prunes else []
    if not model:
        return Protection(texts)
    return Protection(texts, earlier_ids(model), read_model_use(model, settings, tokens, settings.trust_remote_code))


def _described(summary: dict[str, Any]) -> str:
    return f"{summary.get('tokens_spliced')} tokens of {summary.get('language')} on {summary.get('model_id')}"


def _members(settings: ExtendSettings, language: Language) -> list[Member]:
    if not (settings.extension_size or settings.prunes or settings.corpus.is_set or settings.corpora):
        return []  # The user's own tokens need no text.
    # With no language named, streaming Hindi's default corpus would be a large download that nobody asked for.
    if settings.language is None and not settings.corpora:
        settings.corpus.required("corpus")
    return members_of(language, settings, settings.script_normalizer)
