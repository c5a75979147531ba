"""Prints docs/configuration.md from the typed settings."""

import json
from typing import Any, Literal, get_args, get_origin

from tokext_assets.config import (
    corpus_choice,
    evaluation,
    execution,
    hardware,
    initialisers,
    languages,
    recipe,
    serving,
    sources,
    steps,
    training,
    vocabulary,
)
from tokext_assets.config.settings import Settings

INTRODUCTION = """# Configuration

Generated from the typed settings by `scripts/configuration_docs.py`.

## The keys that most projects set

{first}
## How settings are given

Settings come from YAML files and from dotted overrides, whose values are YAML too: `corpus.hf_dataset=null`,
`models=[./a,./b]`. A key that takes text keeps it, so `2024.10` stays a folder's name.
A number may end in `k`, `M` or `B`: `8k` is 8,000, and `1.5M` is 1,500,000.
An unknown key is an error that suggests the nearest. On a step command, `-c FILE` reads a file,
`-c default` reads Nemotron's stock settings, and `-d` prints the result and exits.

A recipe's settings are, from weakest to strongest: the defaults, the top level of `tokext.yaml`, its block under
`recipes`, and the overrides given to `tokext run`. Paths in them are taken from the project's folder.
A block's own `device`, `dtype` or `seed` beats the one at the top of the recipe, wherever each was given.
`profiles` in that file holds [execution profiles](#execution-profiles) by name.
"""
FIRST = (
    "base_model",
    "corpora",
    "reference_corpus",
    "extension_size",
    "method",
    "pretokenizer",
    "init.method",
    "adapt.tokens",
    "adapt.recipe",
    "device",
    "dtype",
    "seed",
)
SECTIONS: dict[str, type[Settings]] = {
    "Recipes": recipe.Recipe,
    "Vocabulary": vocabulary.VocabularySettings,
    "Choice of corpora": corpus_choice.CorpusChoice,
    "Sources": sources.Source,
    "Training corpora": sources.CorpusSettings,
    "Weighted sources": sources.WeightedSource,
    "Evaluation text": sources.EvaluationText,
    "Evaluation sets": sources.EvaluationSet,
    "Initialisers": initialisers.InitialiserSettings,
    "Training": training.AdaptSettings,
    "Serving": serving.ServingSettings,
    "Windows": evaluation.Windowing,
    "Hardware": hardware.Hardware,
    "Dask": execution.DaskSettings,
    "extend": steps.ExtendSettings,
    "init-embeddings": steps.InitSettings,
    "evaluate": steps.EvaluateSettings,
    "eval-init": steps.EvalInitSettings,
    "Choice of tokenizer": steps.TokenizerChoice,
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
        meaning += (
            f" Keys: {LINKS[block]}." if block else (f" One of {', '.join(choices)}." if len(choices) > 1 else "")
        )
        default = "required" if field.is_required() else "" if block else f"`{json.dumps(field.default)}`"
        found.append([f"`{prefix}{key}`", default, meaning])
    return found


def table(found: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [["key", "default", "meaning"], ["---"] * 3, *found])


def row_of(key: str) -> list[str]:
    """Of a recipe's key, with dots."""
    model: Any = recipe.Recipe
    *blocks, name = key.split(".")
    for block in blocks:
        model = model.model_fields[block].annotation
    own = (row for each in (model, *documented_bases(model)) for row in rows(each) if row[0] == f"`{name}`")
    return [f"`{key}`", *next(own)[1:]]


def page() -> str:
    parts = [INTRODUCTION.format(first=table(list(map(row_of, FIRST))))]
    for title, model in SECTIONS.items():
        bases = " and of ".join(LINKS[base] for base in documented_bases(model))
        inherited = f"The keys of {bases}, and:\n\n" if bases else ""
        parts.append(f"## {title}\n\n{inherited}{table(rows(model))}")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
