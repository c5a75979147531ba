"""`tokext extend`."""

import filecmp
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member, members_of, reference_of
from tokext_assets.config.extend import ExtendSettings
from tokext_assets.config.languages import Language, load_language
from tokext_assets.config.project import default_base_model
from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.build import Corpus, build_corpus
from tokext_assets.corpus.counting import WordCounter, WordCounts, count_words
from tokext_assets.corpus.documents import leading, read_documents
from tokext_assets.files import read_json, staged_folder, warn_of_replacing
from tokext_assets.formats.bpe import family_of
from tokext_assets.formats.models import TOKENIZER_FILES
from tokext_assets.formats.opening import open_configured
from tokext_assets.formats.tokenizer import Tokenizer
from tokext_assets.notices import collected_warnings
from tokext_assets.vocab.extend import CURVE_CHARS, REFERENCE_CHARS, SAMPLE_CHARS, TrainingText, extend_tokenizer
from tokext_assets.vocab.summary import SUMMARY, write_summary


def extend(settings: ExtendSettings, project: Path = Path(), opened: Mapping[str, Tokenizer] = {}) -> dict[str, Any]:
    """Writes `<output_dir>/<method>/`, and returns its summary. `opened` has the keys that were given as objects."""
    output = Path(settings.output_dir).expanduser() / settings.method
    with collected_warnings() as warnings:
        language = load_language(settings.language or "hindi", project)
        language.warn_of_contradictions(settings.script_normalizer, settings.remove_script)
        members = _members(settings, language)
        model_id = settings.model_id or default_base_model(project, "model_id")
        how = (settings.tokenizer_metadata, settings.tokenizer_options, settings.trust_remote_code)
        base = replace((opened.get("model_id") or open_configured(model_id, *how)).as_files(), name=model_id)
        family_of(base)  # Refuses a base that is not a BPE before the corpus is read.
        reference = leading(read_documents(reference_of(settings)), REFERENCE_CHARS, 5000)
        heldout = settings.heldout_corpus
        curve_text = leading(read_documents(heldout), CURVE_CHARS, 20_000) if heldout.is_set else []

        phrases = language.word_characters if settings.pretokenizer == "phrases" else None
        counted: dict[Corpus, WordCounts] = {}

        def read(member: Member, folder: Path) -> Corpus:
            """Counts on a second core while the first reads."""
            counter = WordCounter(settings.max_words, phrases)
            options = (member.language, member.normalizer, False, settings.batch_size)
            corpus = build_corpus(member.corpus, folder, *options, lambda batch: counter.add(counter.chunks(batch)))
            counted[corpus] = counter.result()
            return corpus

        def count(corpus: Corpus, wanted: Characters | None) -> WordCounts:
            if wanted == phrases:
                return counted.pop(corpus)
            return count_words(corpus.train_batches(), settings.max_words, wanted)

        with staged_folder(output, SUMMARY, TOKENIZER_FILES) as folder:
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                corpora = [read(member, Path(scratch, str(i))) for i, member in enumerate(members)]
                text = TrainingText(
                    members, corpora, count, curve_text, reference, lambda: leading(reference, SAMPLE_CHARS)
                )
                fields = extend_tokenizer(settings, language, base, text, folder)
            if settings.language is None:
                fields |= {"language_source": "legacy-devanagari-default", "language_profile_defaults": None}
            earlier = output / "tokenizer.json"
            if not (earlier.is_file() and filecmp.cmp(earlier, folder / earlier.name, shallow=False)):
                warn_of_replacing(output, SUMMARY, _described, "output_dir")
            write_summary(folder, fields, model_id, output, warnings)
    return read_json(output / SUMMARY)


def _described(summary: dict[str, Any]) -> str:
    return f"{summary.get('tokens_spliced')} tokens of {summary.get('language')} on {summary.get('model_id')}"


def _members(settings: ExtendSettings, language: Language) -> list[Member]:
    # With no language named, streaming Hindi's default corpus would be a large download that nobody asked for.
    if settings.language is None and not settings.corpora:
        settings.corpus.required("corpus")
    return members_of(language, settings, settings.script_normalizer)
