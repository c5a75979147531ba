"""Finds a model's files: in a local folder, or in the Hub's cache, downloading only what a stage needs."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_optional_json
from tokext_assets.utils.notices import DelayedBar
from tokext_assets.utils.preallocated import require_filled
from tokext_assets.utils.retry import is_transient
from tokext_assets.utils.yaml_files import parse_yaml

VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json", "merges.txt", "vocab.txt")
METADATA = "tokenizer_metadata.json"
TOKENIZER_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", METADATA)
CHAT_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja")
TOKENIZER_FILES = (*VOCABULARY_FILES, *TOKENIZER_SETTINGS_FILES, *CHAT_TEMPLATE_FILES)
CONFIG_FILES = ("config.json", "generation_config.json")
LICENCE_FILES = (
    "*LICEN[CS]E*",
    "[Ll]icen[cs]e*",
    "COPYING*",
    "NOTICE*",
    "Notice*",
    "*POLICY*",
    "*[Pp]olicy",
    "*[Pp]olicy.md",
    "*[Pp]olicy.txt",
    "TERMS*",
)
CARRIED_FILES = (
    *("*processor_config.json", "?*generation_config.json", "generation_config_*.json", "audio_tokenizer_config.json"),
    *("*SYSTEM_PROMPT*", *LICENCE_FILES),
)
"""No score depends on these, but a checkpoint holds them."""
COMPANION_FILES = ("*.py", *CARRIED_FILES)
"""Copied into a checkpoint."""
LONE_TOKENIZER_FILES = ("*.model", "*.model.v*", "*.tiktoken", "tekken*.json")
SUMMARY, INIT_REPORT, ADAPT_REPORT = "summary.json", "init_report.json", "adapt_report.json"
TOKENIZED_REPORT = "tokenized_report.json"
GGUF, GGUF_REPORT = "model.gguf", "gguf_report.json"
MANIFEST = "tokext_manifest.json"
ADAPTER_FOLDER = "adapter"
"""Within an adapted checkpoint: the adapter that was merged into it."""
KEPT_FOLDER = "kept"
"""Within the state of a training that diverged: the best checkpoint that it reached."""
SINGLE_SHARD = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
READ_BY_LOADERS = (*TOKENIZER_FILES, *CONFIG_FILES, "additional_chat_templates", "model*.safetensors*", "adapter_*")
"""Left in an output folder from before, one of these could be loaded in place of what is new."""
_NEVER_LOADED = ("README*", "*.md", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.pdf", "*.log", "*_results.json", "train*")


def tokenizer_folder(model: str, offline: bool = False) -> Path:
    # A cache that the first release filled lacks these, and must still open without the network.
    newer = () if offline else ("generation_config.json", INIT_REPORT, MANIFEST)
    return _folder(model, (*TOKENIZER_FILES, "config.json", ADAPTER_CONFIG, *newer), offline)


def model_folder(model: str, offline: bool = False) -> Path:
    """A Hub model's folder is one commit's snapshot, so its files cannot change under a running stage."""
    described = (*TOKENIZER_FILES, *CONFIG_FILES, *COMPANION_FILES, SHARD_INDEX)
    folder = _folder(model, (*described, ADAPTER_CONFIG, SINGLE_SHARD), offline)
    names = _shard_names(folder)
    if is_local(model):  # The Hub's client renames a file into place once it is whole.
        require_filled(folder / name for name in names)
    return folder if all((folder / name).is_file() for name in names) else _folder(model, (*described, *names), offline)


def adapter_folder(model: str) -> Path:
    return _folder(model, (*TOKENIZER_FILES, "adapter_*"), False)


def shard_holding(model: str, tensor: re.Pattern[str]) -> Path | None:
    """Downloads that shard alone. None unless the model has an index with one such tensor."""
    index = read_optional_json(_folder(model, (SHARD_INDEX,), False) / SHARD_INDEX).get("weight_map", {})
    if is_local(model) or len(found := [shard for name, shard in index.items() if tensor.search(name)]) != 1:
        return None
    return _folder(model, (found[0],), False) / found[0]


def files_left_behind(model: str) -> list[str]:
    """The names in a model's folder that a checkpoint does not get, other than its card and its weights' shards."""
    folder = model_folder(model, offline=True)
    names = {path.name for path in folder.iterdir()}
    if not is_local(model):
        with suppress(UserError):  # Only what tokext reads was downloaded.
            names |= {file.rfilename.partition("/")[0] for file in _hub_info(model).siblings or ()}
    expected = [*TOKENIZER_FILES, *CONFIG_FILES, *COMPANION_FILES, *_NEVER_LOADED, ".*", "__pycache__", "tokext_*"]
    expected += ["additional_chat_templates", INIT_REPORT, *_shard_names(folder), *filter(None, [index_of(folder)])]
    return sorted(name for name in names if not any(fnmatch(name, pattern) for pattern in expected))


def licence_of(model: str) -> dict[str, Any]:
    """What the header of a model's card says of its licence. Empty if it has no card, or that cannot be had."""
    with suppress(UserError, OSError, ValueError):
        card = (_folder(model, ("README.md",), False) / "README.md").read_text(encoding="utf-8-sig")
        block = re.match(r"\s*--- *\n(.*?)\n---", card, re.DOTALL)
        if isinstance(header := block and parse_yaml(block[1], model), dict):
            return {key: header[key] for key in ("license", "license_name", "license_link") if header.get(key)}
    return {}


def without_padding_suppressed(generation: dict[str, Any], vocab_size: int) -> dict[str, Any]:
    """A token that is added later takes the first padding id, and could then never be generated."""
    if not (suppressed := generation.get("suppress_tokens")):
        return generation
    kept = generation | {"suppress_tokens": [i for i in suppressed if i < vocab_size]}
    return {key: value for key, value in kept.items() if value or key != "suppress_tokens"}


def refuse_adapter(folder: Path) -> None:
    if adapter := read_optional_json(folder / ADAPTER_CONFIG):
        raise UserError(
            f"{folder} holds an adapter for {adapter.get('base_model_name_or_path') or 'another model'}. "
            "Merge it with peft's merge_and_unload, save that to a new folder, and give that folder."
        )


def files_in(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def copy_files(source: Path, patterns: tuple[str, ...], folder: Path) -> None:
    for path in files_in(source, patterns):
        (target := folder / path.relative_to(source)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)


def tokenizer_files(folder: Path) -> list[Path]:
    """All that its tokenizer is made from. With no `tokenizer.json`, that may be another library's file, or code."""
    converted = () if (folder / "tokenizer.json").is_file() else (*LONE_TOKENIZER_FILES, "*.py")
    return files_in(folder, (*TOKENIZER_FILES, *converted))


def is_whole(shard: Path) -> bool:
    """Whether a safetensors file is as long as its header says."""
    try:
        with safe_open(shard, "numpy"):
            return True
    except SafetensorError:
        return False


def weight_shards(folder: Path) -> list[Path]:
    """Those that Transformers loads. A shard that the index does not name is ignored."""
    refuse_adapter(folder)
    names = _shard_names(folder)
    if not (missing := [name for name in names if Path(name).name != name or not (folder / name).is_file()]):
        return [folder / name for name in names]
    if names != [SINGLE_SHARD]:
        named_by = index_of(folder) or "config.json"
        raise UserError(f"{folder} lacks {', '.join(missing[:5])}, which {named_by} names. Copy the model again.")
    raise UserError(
        f"{folder} holds no {SINGLE_SHARD} or {SHARD_INDEX}. tokext reads safetensors weights only: "
        "load the model with Transformers, and save it with save_pretrained."
    )


def index_of(folder: Path) -> str | None:
    """The index that Transformers follows. A single file beats one, as saving over an earlier save may leave both."""
    name = _named_weights(folder) or (SINGLE_SHARD if (folder / SINGLE_SHARD).is_file() else SHARD_INDEX)
    return name if name.endswith(".index.json") and (folder / name).is_file() else None


def _named_weights(folder: Path) -> str | None:
    return read_optional_json(folder / "config.json").get("transformers_weights")


def _shard_names(folder: Path) -> list[str]:
    if index := index_of(folder):
        return sorted(set(read_optional_json(folder / index).get("weight_map", {}).values())) or [SINGLE_SHARD]
    return [_named_weights(folder) or SINGLE_SHARD]


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's own part of a config, which multimodal models nest."""
    for key in ("text_config", "llm_config", "language_config"):
        if isinstance(config.get(key), dict):
            return config[key]
    return config


def is_local(model: str) -> bool:
    return model.startswith((".", "/", "~")) or model.partition("@")[0].count("/") > 1 or Path(model).exists()


def current_commit(model: str) -> str:
    """The commit that a Hub model's revision names now."""
    return _hub_info(model).sha


def weights_size(model: str) -> int:
    """In bytes, without downloading them."""
    try:
        return sum(shard.stat().st_size for shard in weight_shards(model_folder(model, offline=True)))
    except UserError:
        if is_local(model):
            raise

    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    info, repository = _hub_info(model, files_metadata=True), model.partition("@")[0]
    shards = [file for file in info.siblings or () if fnmatch(file.rfilename, "model*.safetensors")]
    with _hub_errors(model):  # A mirror may list files without their sizes.
        return sum(
            shard.size or get_hf_file_metadata(hf_hub_url(repository, shard.rfilename, revision=info.sha)).size or 0
            for shard in shards
        )


def _hub_info(model: str, **options: Any) -> Any:
    from huggingface_hub import HfApi

    repository, _, revision = model.partition("@")
    with _hub_errors(model):
        return HfApi().model_info(repository, revision=revision or None, timeout=10, **options)


def _folder(model: str, patterns: tuple[str, ...], offline: bool) -> Path:
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise UserError(f"{model} is a file. Give the folder that holds it.")
    if is_local(model):
        raise UserError(f"the folder {model} does not exist. Check the path, or give a Hub id such as owner/name.")

    from huggingface_hub import snapshot_download

    repository, _, revision = model.partition("@")
    # `*` also matches `/` here, which would fetch the ONNX exports and originals kept in subfolders.
    subfolders = ["*/*.py", "*/*.json", "*/*.safetensors"]
    with _hub_errors(model):
        return Path(
            snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=list(patterns),
                ignore_patterns=subfolders,
                local_files_only=offline,
                tqdm_class=DelayedBar,
            )
        )


@contextmanager
def _hub_errors(model: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise UserError(f"{model} is gated. Accept its terms on huggingface.co, then run `hf auth login`.") from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{model} is neither a folder nor a model on the Hub. Check its spelling; if it is private, "
            "run `hf auth login`."
        ) from error
    except Exception as error:
        refused = (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.OfflineModeIsEnabled)
        if not (isinstance(error, refused) or is_transient(error)):
            raise
        cause = first_line(error.__cause__ or error)
        if is_transient(error):
            raise UserError(f"the Hub cannot be reached for {model} ({cause}). Check the network.") from error
        raise UserError(
            f"{model} is not a folder, is not in the cache, and the Hub did not serve it ({cause}). "
            "Check its spelling, and that HF_HUB_OFFLINE is unset."
        ) from error
