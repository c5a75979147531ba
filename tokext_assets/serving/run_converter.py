"""Runs llama.cpp's converter with a given vocabulary. A script, since the converter brings its own `gguf` package.

Arguments: llama.cpp's folder, a file of what `vocabulary_of` returns, and the converter's own.
Its last line of output names the tensors that it wrote.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

_UNUSED = 5


def write_vocabulary(writer: Any, vocabulary: dict[str, Any]) -> None:
    tensors = {name: tensor for shard in writer.tensors for name, tensor in shard.items()}
    size = len(vocabulary["tokens"])
    padding = range(size, tensors["token_embd.weight"].shape[0])  # llama.cpp wants a token for each embedding.
    writer.add_tokenizer_model(vocabulary["model"])
    writer.add_tokenizer_pre(vocabulary["pre"])
    writer.add_token_list([*vocabulary["tokens"], *(f"[PAD{i}]" for i in padding)])
    writer.add_token_types([*vocabulary["types"], *[_UNUSED] * len(padding)])
    if scores := vocabulary["scores"]:
        writer.add_token_scores([*scores, *[min(scores)] * len(padding)])
    else:
        writer.add_token_merges(vocabulary["merges"])
    for role, token_id in vocabulary["ids"].items():
        getattr(writer, f"add_{role}_token_id")(token_id)
    writer.add_add_bos_token(vocabulary["add_bos"])
    writer.add_add_eos_token(vocabulary["add_eos"])
    writer.add_add_space_prefix(vocabulary["add_space_prefix"])
    if templates := vocabulary["chat_templates"]:
        writer.add_chat_template([{"name": name, "template": text} for name, text in templates.items()])
    print(json.dumps({name: list(tensor.shape) for name, tensor in tensors.items()}))


def main() -> None:
    folder, vocabulary_file, *sys.argv[1:] = sys.argv[1:]
    sys.path.insert(0, folder)
    import convert_hf_to_gguf as converter

    # Older checkouts have it all in one file.
    if not (text_model := getattr(converter, "TextModel", None)):
        from conversion import base

        text_model = base.TextModel
    vocabulary, prepare = json.loads(Path(vocabulary_file).read_bytes()), text_model.prepare_metadata

    def prepare_with_ours(model: Any, *arguments: Any, **options: Any) -> None:
        model.set_vocab = partial(write_vocabulary, model.gguf_writer, vocabulary)
        prepare(model, *arguments, **options)

    def with_keys_of_the_file(model_folder: Path, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Transformers 5 drops some that the converter reads, such as Pythia's `rotary_pct`."""
        return json.loads((model_folder / "config.json").read_bytes()) | load(model_folder, *arguments, **options)

    load = converter.ModelBase.load_hparams
    converter.ModelBase.load_hparams = staticmethod(with_keys_of_the_file)
    text_model.prepare_metadata = prepare_with_ours
    converter.main()


if __name__ == "__main__":
    main()
