"""What a model makes of its vocabulary, as far as that decides which ids may be reused."""

from dataclasses import dataclass
from pathlib import Path

from tokext_assets.files import read_optional_json
from tokext_assets.formats import models
from tokext_assets.formats.token_ids import IdRewriter

MAX_PADDING_ROWS = 2048
"""Or a twentieth of the vocabulary, if more. Beyond that, the model was trained with some other tokenizer."""


@dataclass(frozen=True)
class ModelUse:
    rows: int = 0
    """Of its embedding table; 0 for a tokenizer that comes with no model."""
    named: frozenset[int] = frozenset()
    """The ids that its configs hold."""
    untrained: frozenset[int] | None = None
    """None if the weights were not read."""

    @classmethod
    def of_configs(cls, folder: Path) -> "ModelUse":
        configs, named = [read_optional_json(folder / name) for name in models.CONFIG_FILES], set[int]()

        def note(token_id: int) -> int:
            named.add(token_id)
            return token_id

        rows = (configs[0] | models.text_config(configs[0])).get("vocab_size") or 0
        # A token that generation only suppresses is one that the model can do without.
        IdRewriter(note, rows=rows).config([{k: v for k, v in c.items() if "suppress" not in k} for c in configs])
        return cls(rows, frozenset(named))

    def padding_ids(self, tokens: int) -> range:
        return range(tokens, self.rows if is_padding(self.rows, tokens) else tokens)


def is_padding(rows: int, tokens: int) -> bool:
    return rows - tokens <= max(MAX_PADDING_ROWS, tokens // 20)


def has_weights(model: str, offline: bool = False) -> bool:
    """A Hub repository with a config is taken to have them, so that nothing need be asked."""
    if Path(model).expanduser().is_file():
        return False
    folder = models.tokenizer_folder(model, offline)
    return (folder / "config.json").is_file() and (not models.is_local(model) or any(folder.glob("*.safetensors")))
