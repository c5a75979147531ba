"""Hub data sets, and local folders laid out like one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokext_assets.config.sources import Source
from tokext_assets.corpus.columns import column_of_records, columns_to_read, without_nested_nulls
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.retry import is_transient, retried, short_delays

CACHED_SHARDS = 16
"""A cached data set is one table; it is sampled at this many evenly spaced places."""


def open_shards(source: Source) -> list[Any]:
    import datasets

    options: dict[str, Any] = {
        "data_dir": source.hf_data_dir,
        "data_files": source.hf_data_files,
        "revision": source.hf_revision,
    }
    try:
        dataset = retried(lambda: _load(datasets, source, options), short_delays())
    except Exception as error:  # datasets raises a dozen unrelated types for a data set that does not load.
        if is_transient(error):
            raise UserError(
                f"the Hub cannot be reached for {source.label} ({first_line(error)}). Try later."
            ) from error
        raise UserError(
            f"the data set {source.label} did not load: {first_line(error)} {_what_exists(source, options)}"
            "Check hf_dataset, hf_name and hf_split, or set `path` to local files."
        ) from error
    if dataset.column_names:
        dataset = dataset.select_columns(columns_to_read(dataset.column_names, source.text_field, source.label))
    if not source.streaming:
        dataset = dataset.to_iterable_dataset(num_shards=max(1, min(len(dataset), CACHED_SHARDS)))
    return [dataset.shard(dataset.num_shards, index) for index in range(dataset.num_shards)]


def _load(datasets: Any, source: Source, options: dict[str, Any]) -> Any:
    split = source.hf_split or "train"
    if not source.streaming:
        # Unasked, it downloads every split, and then checks them all against the sizes in the data set's card.
        files = datasets.load_dataset_builder(source.hf_dataset, source.hf_name, **options).config.data_files or {}
        if wanted := {name: list(files[name]) for name in re.findall(r"[\w.]+", split) if name in files}:
            options = options | {"data_files": wanted, "data_dir": None, "verification_mode": "no_checks"}
    return datasets.load_dataset(source.hf_dataset, source.hf_name, split=split, streaming=source.streaming, **options)


def read_shard(shard: Any, source: Source) -> Iterator[Any]:
    try:
        yield from column_of_records(without_nested_nulls(shard), source.text_field, source.label)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"reading the data set {source.label} failed: {first_line(error)}. Check the network and its files."
        ) from error


def _what_exists(source: Source, options: dict[str, Any]) -> str:
    import datasets

    found = ""
    with suppress(Exception):  # Only a hint for an error that is already being reported.
        configs = datasets.get_dataset_config_names(source.hf_dataset, revision=source.hf_revision)
        found = f"Its configs are: {', '.join(configs[:50])}{' ...' if len(configs) > 50 else ''}. "
        config = source.hf_name if source.hf_name in configs else configs[0]
        splits = datasets.get_dataset_split_names(source.hf_dataset, config, **options)
        found += f"The splits of {config} are: {', '.join(splits)}. "
    return found


def current_commit(source: Source) -> str | None:
    """The commit that the data set's revision names now, or None when the Hub cannot be asked."""
    from huggingface_hub import HfApi

    assert source.hf_dataset
    with suppress(Exception):  # Loading the data set reports why, with more to say.
        return HfApi().dataset_info(source.hf_dataset, revision=source.hf_revision, timeout=20).sha
    return None


def local_folder(source: Source) -> Path | None:
    """A data set folder, or the folder of a packaged loader, such as `json`, whose name has no owner."""
    name = source.hf_dataset or ""
    candidates = [name] if "/" in name else [name, source.hf_data_dir]
    return next((Path(path) for path in candidates if path and Path(path).is_dir()), None)
