"""What one run of the trainer does. Each initialiser that trains, and `adapt`, is a choice of these values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tokext_assets.config.initialisers import Distill, Refine
from tokext_assets.config.training import AdaptSettings

FIT_POSITIONS, LEAST_FIT_STEPS = 1024, 100
PRIOR = 3.0
"""The precision of a normal prior on whitened steps. More text outweighs it."""
RELATIVE_RATES = {"turn": 1, "shift": 3, "shared_turn": 0.1, "output_blend": 20}
RELATIVE_RATES |= {"input_step": 25, "shared_input_step": 2.5, "input_blend": 12, "input_map": 300}
"""To `embedding_rate`."""


@dataclass(frozen=True)
class Mix:
    """Each share is of the examples that those above it leave."""

    replay: float = 0
    chat: float = 0
    """Within the template, `conversations` are whole ones, and the rest are made up around snippets."""
    conversations: float = 0
    copy: float = 0
    distilled: float = 0
    """Of running text."""
    by_token: float = 0
    """Of the target language's windows, those drawn around a new token. It skews the frequencies that are learned."""
    draws_labels: bool = False
    imitates: bool = False
    """Only what is copied or quoted is taught as written. All else follows the base."""


@dataclass(frozen=True)
class Preset:
    name: str
    tokens: int
    step_tokens: int
    """No device has a say in it, so that none changes the result, and a run can resume on any."""
    rates: Mapping[str, float]
    """By the embeddings' parameter. One that is not named is not trained."""
    weights: Mapping[str, float]
    """By loss."""
    mix: Mix = field(default_factory=Mix)
    minutes: float | None = None
    checks: int = 1
    prior: float = 0
    decay: float = 0
    """Like `prior`, on each embedding's own output step, which a rare token would otherwise fit to its few examples."""


def of_fit(positions: int, epochs: int) -> Preset:
    """Fits output embeddings to cached states, so that no gradient passes through the model."""
    tokens, weights = max(LEAST_FIT_STEPS * FIT_POSITIONS, epochs * positions), {"next_token": 1, "leak": 8}
    rates = {"turn": 0.01, "shift": 0.03}
    return Preset("fitting output embeddings", tokens, FIT_POSITIONS, rates, weights, prior=PRIOR / positions)


def of_refine(settings: Refine, tied: bool) -> Preset:
    # A tied embedding moves only in whitened space: a plain step that suits an input would jolt its logit.
    rates = {"turn": 0.004, "shift": 0.012} if tied else {"turn": 0.005, "shift": 0.015, "input_step": 0.1}
    step_tokens, weights = _step_tokens(settings, settings.tokens // 128, 384), {"next_token": 1, "leak": 8}
    mix, prior = Mix(draws_labels=True), PRIOR / settings.tokens
    return Preset("refine", settings.tokens, step_tokens, rates, weights, mix, settings.minutes, 5, prior)


def of_distill(settings: Distill, tokens: int, tied: bool) -> Preset:
    rates = {"turn": 0.004, "shift": 0.012} if tied else {"turn": 0.01, "shift": 0.03, "input_step": 0.1}
    if settings.share_rows:
        rates |= {"shared_turn": rates["turn"] / 10, "shared_input_step": 0.01, "link": 0.01}
    weights = dict.fromkeys(("distillation", "drift"), settings.distribution_weight)
    weights |= {"next_token": settings.next_token_weight, "hidden": settings.hidden_weight, "leak": 24}
    # A tied embedding is written as it was read. Untied ones must learn to match, which takes more copy tasks.
    copy = settings.echo_share if settings.echo_share is not None else 0.3 if tied else 0.55
    mix = Mix(chat=0.4, copy=copy, distilled=0.4, by_token=0.5, draws_labels=True)
    step_tokens = _step_tokens(settings, tokens // 400, 192)
    return Preset("distill", tokens, step_tokens, rates, weights, mix, settings.minutes, 10, decay=0.5)


def of_adapt(settings: AdaptSettings, most_tokens: int, expected_tokens: int, conversations: float) -> Preset:
    value, imitates = settings.or_default, bool(settings.imitate)
    rates = {name: times * value("embedding_rate") for name, times in RELATIVE_RATES.items()}
    weights = {"next_token": 1, "distillation": value("distillation_weight"), "hidden": value("hidden_weight")}
    weights |= {
        "replay": settings.replay_weight,
        "drift": settings.replay_weight if imitates else weights["distillation"],
    }
    shares = value("replay_share"), value("chat_share"), conversations, value("echo_share")
    mix = Mix(*shares, distilled=1, by_token=0.2, imitates=imitates)
    step_tokens = settings.batch_tokens or _within(expected_tokens // 2000, 384 if imitates else 512, 131_072)
    return Preset("training", most_tokens, step_tokens, rates, weights, mix, settings.minutes, settings.checks)


def _step_tokens(settings: Refine | Distill, aimed: int, least: int) -> int:
    """With a time limit, the tokens say little of how many steps there will be."""
    return _within(aimed, least, 384 if settings.minutes else 12_288)


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)
