"""Trained weights cost too much to be a cache entry. They stand until the user asks for something else.

A stage's key also holds code versions and defaults, which an upgrade changes. A training's *request* holds only the
settings that the user gave, and the content of the user's files.
"""

from collections.abc import Sequence

from tokext_assets.config.corpus_choice import is_bundled
from tokext_assets.evaluation.results import BASE_PARTS, TRAINED_ON, Lineage, base_key
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Input, Stage
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.corpus import CORPUS, UNREAD_OF_A_PROFILE
from tokext_assets.pipeline.stages.prior_languages import PRIOR_LANGUAGES, available_languages
from tokext_assets.pipeline.stages.tokenizer import LANGUAGE, TOKENIZER
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.trees import leaves

_MADE_FROM = (*CORPUS.key_names(), TOKENIZER.name, CHECKPOINT.name)


def request_of(step: Step, training: Stage) -> dict[str, str]:
    return {
        "start": fingerprint(
            _given(step, [TOKENIZER, CHECKPOINT]), _texts(step), step.given.get("aim", {}).get("gpus")
        ),
        "training": fingerprint(_given(step, [training])),
    }


def beside_todays_base(step: Step, lineage: Lineage, trained: Lineage) -> Lineage:
    """Of what is made from trained weights: it names their tokenizer and text, and the base that they now meet."""
    today = step.of(CHECKPOINT).lineage
    earlier = {TRAINED_ON: base_key(trained)} if base_key(trained) != base_key(today) else {}
    return lineage | {name: trained[name] for name in _MADE_FROM} | {name: today[name] for name in BASE_PARTS} | earlier


def _given(step: Step, stages: Sequence[Stage]) -> list[tuple[str, object]]:
    counted = {key for stage in stages for key, _ in leaves(stage.counted_settings(step.of(stage)))}
    inputs = (need for stage in stages for need in stage.needs if isinstance(need, Input) and not need.of_base)
    # The fingerprints of these two hold defaults, so `_texts` stands for them.
    files = [(need.name, step.input(need)) for need in inputs if need not in (LANGUAGE, PRIOR_LANGUAGES)]
    return sorted((key, value) for key, value in leaves(step.given) if key in counted) + [f for f in files if f[1]]


def _texts(step: Step) -> list[object]:
    own = [
        (
            step.inputs.given_text(member.corpus),
            (member.weight, member.normalizer, member.corpus.given().get("min_frequency")),
            {key: value for key, value in member.language.profile.given().items() if key not in UNREAD_OF_A_PROFILE},
        )
        for member in step.members
    ]
    others = [step.reference, *(language.corpus for language in available_languages(step))]
    return [*own, *(step.inputs.given_text(source) for source in others if not is_bundled(source))]
