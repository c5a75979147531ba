"""Tokenizer folders whose meaning is not all in `tokenizer.json`."""

import json
import shutil

from tokext_assets_tests.conftest import edit, load, vocab_size


def _listing(folder, **changes):
    """Edits the flags or name of the second special token, in the config alone."""
    listed = load(folder / "tokenizer_config.json")["added_tokens_decoder"]
    edit(folder / "tokenizer_config.json", added_tokens_decoder=listed | {"1": listed["1"] | changes})


def _without_listing(folder):
    config = load(folder / "tokenizer_config.json")
    del config["added_tokens_decoder"]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _older_files(folder):
    _without_listing(folder)
    (folder / "added_tokens.json").write_text(json.dumps({"<extra>": vocab_size(folder)}))


def _older_map(folder):
    _without_listing(folder)
    edit(folder / "special_tokens_map.json", pad_token={"content": "<extra>", "lstrip": True, "normalized": False})


def _no_tokenizer_json(folder):
    from tokenizers import Tokenizer

    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()


def _config(**changes):
    return lambda folder: edit(folder / "tokenizer_config.json", **changes)


IRREGULAR = {
    "added_tokens.json": _older_files,
    "special_tokens_map.json": _older_map,
    "only a pad token": _config(pad_token="<extra>"),
    "only an additional token": _config(additional_special_tokens=["<|im_start|>", "<extra>"]),
    "only a model's own role": _config(extra_special_tokens={"image_token": "<extra>"}),
    "rstrip in the config": lambda folder: _listing(folder, rstrip=True),
    "renamed in the config": lambda folder: _listing(folder, content="<extra>"),
    "add_bos_token": _config(
        tokenizer_class="LlamaTokenizerFast", add_bos_token=True, legacy=True, add_prefix_space=None
    ),
    "add_eos_token": _config(tokenizer_class="GPTNeoXTokenizer", add_eos_token=True, pad_token=None),
    "no tokenizer.json": _no_tokenizer_json,
}
TEXTS = ["Hello, world", "a <extra> b<|im_start|>  c <|im_end|>\n"]


def irregular(base, kind, folder):
    IRREGULAR[kind](shutil.copytree(base, folder))
    return folder
