"""A LoRA arm as a peft adapter, and anyone's adapter as a checkpoint that can be scored."""

import shutil
from pathlib import Path

from tokext_assets.files import read_json, write_config
from tokext_assets.formats import adapters, models


def write_adapter(adapted: Path, resized: Path, folder: Path, final_place: Path, trust_remote_code: bool) -> None:
    """The adapter, and in `base/` the checkpoint that it goes on: the trained rows, and the base's own layers."""
    from tokext_assets.embeddings.layout import read_layout
    from tokext_assets.training.writing import write_over

    (base := folder / adapters.BASE_FOLDER).mkdir()
    write_over(resized, {table.name: table.read for table in read_layout(adapted, trust_remote_code).tables}, base)
    config = read_json(adapted / models.ADAPTER_FOLDER / models.ADAPTER_CONFIG)
    # With the dot, a path that is not there is an error, and no stranger's model on the Hub.
    write_config(folder / models.ADAPTER_CONFIG, config | {"base_model_name_or_path": f"./{final_place / base.name}"})
    shutil.copyfile(adapted / models.ADAPTER_FOLDER / adapters.ADAPTER_WEIGHTS, folder / adapters.ADAPTER_WEIGHTS)
    models.copy_files(adapted, (*models.TOKENIZER_FILES, *models.COMPANION_FILES, models.ADAPT_REPORT), folder)


def write_merged(adapter: Path, base_model: str, folder: Path, trust_remote_code: bool) -> None:
    from tokext_assets.formats.causal_lm import load_as_stored

    base = models.model_folder(base_model)
    models.weight_shards(base)
    # In 16 bits, the merge would round part of the adapter away.
    adapters.merged_and_checked(load_as_stored(base, trust_remote_code).float(), adapter).save_pretrained(folder)
    has_tokenizer = models.files_in(adapter, models.VOCABULARY_FILES)
    models.copy_files(base, ("*.py",), folder)
    models.copy_files(adapter if has_tokenizer else base, models.TOKENIZER_FILES, folder)
