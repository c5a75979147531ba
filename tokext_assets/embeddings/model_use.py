"""Reads from a base model what `swap` and `trim` need to know of it."""

from dataclasses import replace
from pathlib import Path

from tokext_assets.config.extend import VocabularySettings
from tokext_assets.errors import UserError
from tokext_assets.formats import models
from tokext_assets.formats.model_use import ModelUse, has_weights


def read_model_use(model: str, settings: VocabularySettings, tokens: int, trust_remote_code: bool) -> ModelUse:
    if not (settings.prunes or settings.use_reserved):
        return ModelUse()
    if not (settings.prunes and settings.prune_untrained and has_weights(model)):
        file = Path(model).expanduser()
        return ModelUse.of_configs(file.parent if file.is_file() else models.tokenizer_folder(model))

    from tokext_assets.embeddings.layout import read_layout
    from tokext_assets.embeddings.tables import load_tables

    try:
        layout = read_layout(models.model_folder(model), trust_remote_code)
        tables, _ = load_tables(layout, tokens, untie=False)
    except UserError as error:
        raise UserError(f"{error} To prune without reading the weights, set prune_untrained=false.") from error
    trained = set(tables[0].trained.tolist())
    return replace(ModelUse.of_configs(layout.folder), untrained=frozenset(range(min(tokens, layout.rows))) - trained)
