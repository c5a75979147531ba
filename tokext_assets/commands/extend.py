"""`tokext extend`."""

import filecmp
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokext_assets.commands.resuming import resumable_folder, version_of
from tokext_assets.config.corpus_choice import Member, members_of, reference_of
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.project import Project, default_base_model
from tokext_assets.config.steps import ExtendSettings
from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.counting import count_corpus
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.own_tokens import read_own_tokens
from tokext_assets.corpus.prior_languages import PriorLanguage
from tokext_assets.corpus.samples import Blend
from tokext_assets.corpus.shards import signature_of
from tokext_assets.corpus.stored import REPORT, Corpus
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.store.exports import prior_languages_in
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.opening import open_configured
from tokext_assets.tokenizer.tokenizer import Tokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json, read_optional_json
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.model_files import SUMMARY, TOKENIZER_FILES
from tokext_assets.utils.notices import collected_warnings, warn
from tokext_assets.utils.outputs import sealed, staged_folder, warn_of_replacing
from tokext_assets.utils.workers import Workers
from tokext_assets.vocab.extend import extend_tokenizer
from tokext_assets.vocab.starting_point import StartingPoint
from tokext_assets.vocab.summary import write_summary
from tokext_assets.vocab.training_text import TrainingText, curve_sample, reference_sample, samples_of

TEMPORARY_COPY_BYTES = 1_000_000_000
"""More than a run copies, since this copy is gone when the command ends."""


def extend(settings: ExtendSettings, project: Path = Path(), opened: Mapping[str, Tokenizer] = {}) -> dict[str, Any]:
    """Writes `<output_dir>/<method>/`, and returns its summary. `opened` has the keys that were given as objects."""
    output = Path(settings.output_dir).expanduser() / settings.vocab_method
    with collected_warnings() as warnings:
        language = load_language(settings.language or "hindi", project)
        for sentence in settings.unused_settings():
            warn(sentence)
        members = _members(settings, language)
        model_id = settings.model_id or default_base_model(project, "model_id")
        how = (settings.tokenizer_metadata, settings.tokenizer_options, settings.trust_remote_code)
        base = replace((opened.get("model_id") or open_configured(model_id, *how)).as_files(), name=model_id)
        model = None if "model_id" in opened else Checkpoint(model_id, settings.trust_remote_code)
        prior = prior_languages_in(Project(project).home, model, language, settings.corpora) if model else []
        # Whatever can be refused is refused before the corpus is read.
        start = StartingPoint.of(settings, language, base, model, read_own_tokens(settings), prior)
        text = _without_corpora(settings, members, prior, base)
        how_read = [(member.normalizer, member.language.profile.tree()) for member in members], settings.batch_size
        sources = [member.corpus for member in members]
        as_filed = signature_of(sources)
        key = fingerprint(version_of(sources, as_filed), how_read)
        with staged_folder(output, SUMMARY, TOKENIZER_FILES) as folder:
            with resumable_folder(output, key) as scratch:
                workers = settings.dask.workers_in(scratch)
                corpora = [
                    _corpus(member, scratch / f"text-{i}", workers, settings) for i, member in enumerate(members)
                ]
                fields = extend_tokenizer(settings, language, start, replace(text, corpora=corpora), folder)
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


def _without_corpora(
    settings: ExtendSettings, members: list[Member], prior: list[PriorLanguage], base: TokenizerFiles
) -> TrainingText:
    reference, heldout = reference_of(settings), settings.heldout_corpus
    unchanging = [reference, *(each.corpus for each in prior if each.is_available)]
    return TrainingText(
        members=members,
        corpora=(),
        count=count_corpus,
        heldout=curve_sample([read_documents(heldout)] if heldout.is_set else [], base),
        reference=reference_sample(read_documents(reference)),
        unchanging=Blend(samples_of(unchanging, settings)),
        protect=samples_of(settings.protect if settings.prunes else [], settings),
    )


def _described(summary: dict[str, Any]) -> str:
    return f"{summary.get('tokens_spliced')} tokens of {summary.get('language')} on {summary.get('model_id')}"


def _members(settings: ExtendSettings, language: Language) -> list[Member]:
    if not (settings.extension_size or settings.prunes or settings.corpus.is_set or settings.corpora):
        return []  # The user's own tokens need no text.
    # With no language named, streaming Hindi's default corpus would be a large download that nobody asked for.
    if settings.language is None and not settings.corpora:
        settings.corpus.required("corpus")
    return members_of(language, settings, settings.script_normalizer)
