"""What a model makes of its vocabulary, as far as that decides which ids may be reused."""

from dataclasses import dataclass, replace
from pathlib import Path

from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.tokenizer.token_ids import ids_in
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_optional_json

MAX_PADDING_ROWS = 2048
"""Or a twentieth of the vocabulary, if more. Beyond that, the model was trained with some other tokenizer."""


@dataclass(frozen=True)
class ModelUse:
    rows: int = 0
    """Of its embedding matrix; 0 for a tokenizer that comes with no model."""
    named: frozenset[int] = frozenset()
    """The ids that its configs hold."""
    untrained: frozenset[int] | None = None
    """None if the weights were not read."""

    @classmethod
    def of_configs(cls, folder: Path) -> "ModelUse":
        configs = [read_optional_json(folder / name) for name in model_files.CONFIG_FILES]
        rows = (configs[0] | model_files.text_config(configs[0])).get("vocab_size") or 0
        # A token that generation only suppresses is one that the model can do without.
        needed = [{key: value for key, value in config.items() if "suppress" not in key} for config in configs]
        return cls(rows, frozenset(ids_in(needed, rows)))

    def padding_ids(self, tokens: int) -> range:
        return range(tokens, self.rows if is_padding(self.rows, tokens) else tokens)


def is_padding(rows: int, tokens: int) -> bool:
    return rows - tokens <= max(MAX_PADDING_ROWS, tokens // 20)


def has_weights(model: str, offline: bool = False) -> bool:
    """A Hub repository with a config is taken to have them, so that nothing need be asked."""
    if Path(model).expanduser().is_file():
        return False
    folder = model_files.tokenizer_folder(model, offline)
    return (folder / "config.json").is_file() and (not model_files.is_local(model) or any(folder.glob("*.safetensors")))


def read_model_use(model: Checkpoint, settings: VocabularySettings, tokens: int) -> ModelUse:
    if not (settings.prunes or settings.use_reserved):
        return ModelUse()
    if not (settings.prunes and settings.prune_untrained and has_weights(model.name)):
        file = Path(model.name).expanduser()
        return ModelUse.of_configs(file.parent if file.is_file() else model.without_weights)

    from tokext_assets.model.embedding_matrix import load_matrices

    try:
        layout = model.layout
        matrices, _ = load_matrices(layout, tokens, untie=False)
    except UserError as error:
        raise UserError(f"{error} To prune without reading the weights, set prune_untrained=false.") from error
    trained = set(matrices[0].trained.tolist())
    return replace(ModelUse.of_configs(layout.folder), untrained=frozenset(range(min(tokens, layout.rows))) - trained)
