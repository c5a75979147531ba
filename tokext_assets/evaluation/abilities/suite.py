"""All that the base and an arm are asked, and the figures that come of their two sets of answers."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tokext_assets.config.evaluation import AbilitySettings, Windowing
from tokext_assets.config.scripts import Characters
from tokext_assets.evaluation.abilities import harness, pairing
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.findings import Replies
from tokext_assets.evaluation.abilities.generation import reply_to
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.probes import Item, probe_items
from tokext_assets.evaluation.abilities.tasks import OWN, Prompt, task_prompts
from tokext_assets.evaluation.metrics.fertility import TextDigest
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.tokenizer.files import TokenizerFiles

_OWN_PROMPTS = ""
"""Their place among the sections, whose names are never empty."""

Answers = dict[str, Any]
"""One model's, as stored: `all_log_probs` and `replies` by section, `benchmarks`, and any `failure` to generate."""


@dataclass(frozen=True)
class Section:
    """An evaluation set."""

    name: str
    documents: list[list[str]]
    generates: bool


@dataclass(frozen=True)
class EvalSuite:
    base: TokenizerFiles
    items: dict[str, list[Item]]
    prompts: dict[str, list[Prompt]]
    unmeasured: list[str]
    settings: AbilitySettings

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        text_start: Sequence[str],
        sections: Sequence[Section],
        own_prompts: Sequence[tuple[str, list[str]]],
        settings: AbilitySettings,
    ) -> "EvalSuite":
        base = checkpoint.tokenizer.starting_with(text_start)
        context = checkpoint.context_length or sys.maxsize
        # A sentence's worth is left over, since a passage may take more tokens than its sentences do apart.
        sentence_tokens = min(settings.sentence_tokens, context // (PASSAGE + 1))
        items, prompts, unmeasured = {}, {}, []
        for section in sections:
            if (count := sum(map(len, section.documents))) < PASSAGE:
                unmeasured.append(
                    f"{section.name} has {count} sentences that are not in the training text, and the probes need "
                    f"{PASSAGE}: give it more text"
                )
                continue
            data = EvalData(section.documents, base, sentence_tokens)
            items[section.name] = probe_items(data, settings.texts)
            if section.generates:
                prompts[section.name] = task_prompts(data, settings.prompts_per_task)
        if own_prompts:
            prompts[_OWN_PROMPTS] = [Prompt(OWN, text, text, expected) for text, expected in own_prompts]
        return cls(base, items, prompts, unmeasured, settings)

    def answers_of(self, model: Checkpoint, hardware: Windowing, of_base: Answers | None) -> Answers:
        """`of_base` is None for the base itself."""
        lm, files = model.load(hardware), model.tokenizer.starting_with(self.base.text_start)
        base = (self.base, _joined(self.items, of_base["readings"])) if of_base else None
        all_log_probs = read_items(lm, files, _joined(self.items, self.items), hardware.batch_tokens, base)
        answers: Answers = {
            "readings": _split(self.items, all_log_probs),
            "replies": {},
            "failure": None,
            "dtype": lm.dtype,
        }
        try:  # All sections at once: a step of generation costs little more for more prompts.
            replies = reply_to(lm, files, _joined(self.prompts, self.prompts), self.settings.reply_tokens)
            answers["replies"] = _split(self.prompts, replies)
        except CannotGenerateError as error:
            answers["failure"] = str(error)
        tasks = self.settings.lm_eval_tasks
        return answers | {
            "benchmarks": harness.run_tasks(lm, model, files.start_ids[-1], self.settings) if tasks else []
        }

    def scored(self, base: Answers, arm: Answers, script_chars: Characters) -> dict[str, Any]:
        """The fields of a record, with `sets` by name."""
        failures = list(dict.fromkeys(filter(None, (base["failure"], arm["failure"]))))
        replies = {
            name: pairing.judged_replies(prompts, base["replies"][name], arm["replies"][name], script_chars)
            for name, prompts in ({} if failures else self.prompts).items()
        }
        sets = {name: self._set(name, base, arm, replies.get(name)) for name in self.items}
        return {
            "sets": {name: found for name, found in sets.items() if found},
            "prompts": replies.get(_OWN_PROMPTS),
            "benchmarks": [harness.compared(*pair) for pair in zip(base["benchmarks"], arm["benchmarks"], strict=True)],
            "unmeasured": self.unmeasured + failures,
        }

    def _set(self, name: str, base: Answers, arm: Answers, replies: Replies | None) -> dict[str, Any] | None:
        bits = pairing.probe_bits(self.items[name], base["readings"][name], arm["readings"][name])
        if "context" not in bits:
            return None
        ratios, agreement = {p: b.ratio for p, b in bits.items()}, pairing.agreement_of(arm["readings"][name])
        digest = TextDigest()
        for item in self.items[name]:
            digest.add(item.text.encode())

        def figures(side: str, answers: Answers) -> dict[str, Any]:
            found = {f"{probe}_bpb": sum(getattr(own, side)) / sum(own.bytes) for probe, own in bits.items()}
            if replies:
                found |= {"tasks": replies.right.of, "tasks_right": getattr(replies.right, side)}
                found |= {"replies": replies.faulty.of, "faulty_replies": getattr(replies.faulty, side)}
            return found | {"text_fingerprint": str(digest), "dtype": answers["dtype"]}

        against_base = {f"{probe}_ratio": ratio.value for probe, ratio in ratios.items()}
        return {
            "vs_base": ratios["context"].plus(-1),
            "base": figures("base", base),
            "arm": figures("arm", arm) | against_base | {"agreement_share": agreement and agreement.value},
            "ratios": ratios,
            "agreement": agreement,
            "generation": replies,
        }


def _joined(order: dict[str, Any], parts: dict[str, list[Any]]) -> list[Any]:
    return [each for name in order for each in parts[name]]


def _split(like: dict[str, list[Any]], joined: list[Any]) -> dict[str, list[Any]]:
    rest = iter(joined)
    return {name: list(islice(rest, len(part))) for name, part in like.items()}
