"""Prints docs/configuration.md from the typed settings."""

import json
from typing import Any, Literal, get_args, get_origin

from tokext_assets.config import (
    adaptation,
    embeddings,
    evaluation,
    execution,
    extend,
    languages,
    project,
    serving,
    sources,
)
from tokext_assets.config.loading import Settings

INTRODUCTION = """# Configuration

Generated from the typed settings by `scripts/configuration_docs.py`.

Settings come from YAML files and from dotted overrides, whose values are YAML too: `corpus.hf_dataset=null`,
`models=[./a,./b]`. A key that takes text keeps it, so `2024.10` stays a folder's name.
An unknown key is an error that suggests the nearest. On a step command, `-c FILE` reads a file,
`-c default` reads Nemotron's stock settings, and `-d` prints the result and exits.

A recipe's settings are, from weakest to strongest: the defaults, the top level of `tokext.yaml`, its block under
`recipes`, and the overrides given to `tokext run`. Paths in them are taken from the project's folder.
`profiles` in that file holds [execution profiles](#execution-profiles) by name.
"""
SECTIONS: dict[str, type[Settings]] = {
    "Sources": sources.Source,
    "Training corpora": sources.CorpusSettings,
    "Evaluation text": sources.EvaluationText,
    "Evaluation sets": sources.EvaluationSet,
    "Choice of corpora": extend.CorpusChoice,
    "Choice of tokenizer": extend.TokenizerChoice,
    "Dask": execution.DaskSettings,
    "Vocabulary": extend.VocabularySettings,
    "Hardware": embeddings.Hardware,
    "Engines": embeddings.EngineSettings,
    "Training": adaptation.AdaptSettings,
    "Serving": serving.ServingSettings,
    "Windows": evaluation.Windowing,
    "Recipes": project.Recipe,
    "extend": extend.ExtendSettings,
    "init-embeddings": embeddings.InitSettings,
    "evaluate": evaluation.EvaluateSettings,
    "eval-init": evaluation.EvalInitSettings,
    "Language profiles": languages.Profile,
    "Pods": execution.Pod,
    "Execution profiles": execution.ExecutionProfile,
}
LINKS = {model: f"[{title}](#{title.lower().replace(' ', '-')})" for title, model in SECTIONS.items()}


def nested(annotation: Any) -> list[Any]:
    return [annotation, *(inner for argument in get_args(annotation) for inner in nested(argument))]


def documented_bases(model: type[Settings]) -> list[Any]:
    return [base for base in model.__bases__ if base in LINKS]


def rows(model: type[Settings], prefix: str = "") -> list[list[str]]:
    inherited = {key for base in documented_bases(model) for key in base.model_fields}
    found = []
    for key, field in model.model_fields.items():
        if key in inherited:
            continue
        types = nested(field.annotation)
        block = next((t for t in types if isinstance(t, type) and issubclass(t, Settings)), None)
        if block and block not in LINKS:
            bases = [[f"`{key}.*`", "", f"The keys of {LINKS[base]}."] for base in documented_bases(block)]
            found += bases + rows(block, f"{key}.")
            continue
        choices = [choice for t in types if get_origin(t) is Literal for choice in get_args(t)]
        meaning = field.description or ""
        meaning += f" Keys: {LINKS[block]}." if block else f" One of {', '.join(choices)}." * (len(choices) > 1)
        default = "required" if field.is_required() else "" if block else f"`{json.dumps(field.default)}`"
        found.append([f"`{prefix}{key}`", default, meaning])
    return found


def page() -> str:
    parts = [INTRODUCTION]
    for title, model in SECTIONS.items():
        bases = " and of ".join(LINKS[base] for base in documented_bases(model))
        table = "\n".join(
            f"| {' | '.join(row)} |" for row in [["key", "default", "meaning"], ["---"] * 3, *rows(model)]
        )
        parts.append(f"## {title}\n\n" + f"The keys of {bases}, and:\n\n" * bool(bases) + f"{table}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
