"""A step command's settings, from `-c` and overrides."""

from contextlib import suppress
from pathlib import Path

from tokext_assets.config.corpus_choice import members_of
from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.extend import ExtendSettings
from tokext_assets.config.languages import load_language
from tokext_assets.config.loading import S, Settings, Tree, merged, parse_overrides, read_yaml, validate
from tokext_assets.config.project import Project
from tokext_assets.config.sources import lower_case, outranked_corpora
from tokext_assets.errors import UserError

STOCK = Path(__file__).parent / "stock"


def step_settings(step: str, model: type[S], config: str | None, overrides: list[str]) -> S:
    keys: Tree = {}
    if config:
        keys = read_yaml(STOCK / f"{step}.yaml" if config == "default" else Path(config).expanduser())
    given = parse_overrides(overrides)
    for tree in (keys, given):  # An override beats the file under either name of the key.
        if isinstance(corpus := tree.get("corpus"), dict) and "hf_config" in corpus:
            alias = corpus.pop("hf_config")
            corpus["hf_name"] = corpus.get("hf_name") or alias
    if config == "default" and lower_case(given.get("method")) == "trim":
        keys.pop("extension_size", None)  # Nemotron's budget is for growing a vocabulary.
    keys = outranked_corpora(keys, given, [lower_case(merged(keys, given).get("language")) or "hindi"])
    return validate(model, merged(keys, given), config if config and not overrides else "")


def resolved(settings: Settings, root: Path) -> Tree:
    """The settings as the step will see them, with what the project and the language's profile supply."""
    tree = settings.tree()
    if isinstance(settings, ExtendSettings | InitSettings):
        key = "model_id" if isinstance(settings, ExtendSettings) else "base_model"
        tree[key] = tree[key] or Project(root).base_model("add", {})
        language = load_language(settings.language or "hindi", root)
        if settings.language and not language.mixed:
            with suppress(UserError):  # Printing settings needs no corpus.
                tree["corpus"] = members_of(language, settings, None)[0].corpus.tree()
    return tree
