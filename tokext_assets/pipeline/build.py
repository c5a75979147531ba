"""Builds an arm's artifacts, or finds them built. Each stage first makes sure of what it reads."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.build import Corpus, build_corpus
from tokext_assets.corpus.documents import leading
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.notices import collected_warnings, log
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.devices import leased
from tokext_assets.store.artifacts import Artifact


def corpus(arm: Arm, member: Member | None) -> Artifact:
    """A member's corpus, or the reference's."""

    def build(folder: Path) -> None:
        settings = arm.inputs.pinned(member.corpus if member else arm.reference)
        log.info("%s: reading %s", arm.language.name, settings.label)
        if member:
            build_corpus(settings, folder, member.language, member.normalizer)
        else:
            build_corpus(settings, folder)

    return arm.store.get("corpus", arm.corpus_fingerprint(member), build)


def text_of(arm: Arm, member: Member | None) -> Corpus:
    return Corpus(corpus(arm, member).folder)


def tokenizer(arm: Arm) -> Artifact:
    fingerprint, recipe = arm.tokenizer_inputs["tokenizer"], arm.recipe

    def build(folder: Path) -> None:
        from tokext_assets.corpus.counting import WordCounts, count_words
        from tokext_assets.vocab.extend import CURVE_CHARS, REFERENCE_CHARS, TrainingText, extend_tokenizer
        from tokext_assets.vocab.summary import write_summary

        def count(text: Corpus, phrases: Characters | None) -> WordCounts:
            key = arm.counts_fingerprint(text.folder.name, phrases)
            counted = arm.store.get(
                "word_counts", key, lambda f: count_words(text.train_batches(), recipe.max_words, phrases).save(f)
            )
            return WordCounts.load(counted.folder)

        corpora = [text_of(arm, member) for member in arm.members]
        heldout = [text for c in corpora for text in leading(c.heldout(), CURVE_CHARS // len(corpora), 20_000)]
        reference = leading(text_of(arm, None).heldout(), REFERENCE_CHARS, 5000)
        log.info("%s: learning tokens", arm)
        with collected_warnings() as warnings:
            arm.language.warn_of_contradictions(recipe.script_normalizer, recipe.remove_script)
            base = open_tokenizer(arm.base_model, recipe.trust_remote_code)
            text = TrainingText(arm.members, corpora, count, heldout, reference)
            fields = extend_tokenizer(recipe, arm.language, base, text, folder)
        write_summary(folder, fields, arm.base_model, arm.store.folder("tokenizer", fingerprint), warnings)

    return arm.store.get("tokenizer", fingerprint, build)


def checkpoint(arm: Arm) -> Artifact:
    fingerprint, recipe = arm.checkpoint_inputs["checkpoint"], arm.recipe

    def build(folder: Path) -> None:
        from tokext_assets.embeddings.context import Job
        from tokext_assets.embeddings.resize import resize_checkpoint

        job = Job(
            settings=recipe.init,
            language=arm.language,
            base_model=arm.base_model,
            extended_tokenizer=tokenizer(arm).folder,
            arm="replace" if recipe.method == "replace" else "add",
            corpora=lambda: [(text_of(arm, member), member.weight) for member in arm.members],
            reference=lambda: text_of(arm, None),
            resume_file=arm.project.home / "resume" / fingerprint,
            trust_remote_code=recipe.trust_remote_code,
        )
        with leased(arm, recipe.init) if recipe.init.runs_the_base else nullcontext(recipe.init) as settings:
            log.info("%s: making the checkpoint (%s)", arm, recipe.init.method)
            resize_checkpoint(replace(job, settings=settings), folder)
        job.resume_file.unlink(missing_ok=True)

    return arm.store.get("checkpoint", fingerprint, build)
