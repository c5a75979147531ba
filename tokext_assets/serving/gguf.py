"""Converts a checkpoint to a GGUF, and has the real llama.cpp show that it is the same model."""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.serving import programs
from tokext_assets.serving.vocabulary import vocabulary_of
from tokext_assets.tokenizer.awkward_texts import awkward_texts, chats
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.llama_cpp.converter_guard import without_guard
from tokext_assets.tokenizer.llama_cpp.patterns import LLAMA_CPP_REMEDY
from tokext_assets.tokenizer.llama_cpp.readability import readability_of
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, VerificationError
from tokext_assets.utils.files import (
    read_json,
    require_free_space,
    write_bytes,
    write_config,
    write_json,
)
from tokext_assets.utils.notices import log

FORMAT_VERSION = 1
_EXAMPLE_TOKENS, _PROBE_CHARS = 4, 4000
_BEFORE_TRANSFORMERS_5 = {"full_attention": "attention", "linear_attention": "mamba"}
"""Granite's kinds of layer. The converter takes any that is not `attention` for Mamba."""
Texts = Mapping[str, Sequence[str]]


def write_gguf(
    checkpoint: Checkpoint, expands: bool, quantize: str | None, texts: Texts, folder: Path
) -> dict[str, Any]:
    """Writes the model and its report into `folder`. `texts`, by kind, must all get the checkpoint's ids."""
    from tokext_assets.serving.predictions import Expectation

    programs.require_for_a_gguf(quantize)
    own, bpe, files = [text for each in texts.values() for text in each], checkpoint.bpe, checkpoint.tokenizer
    if (readability := readability_of(bpe, own, expands)).obstacle:
        raise UserError(f"no GGUF was written, since {readability.note}")
    pattern = readability.name
    tried = {**texts, "awkward": awkward_texts(bpe), "chat": chats(bpe, own)}
    probes = [files.backend.encode("\n".join(each)[:_PROBE_CHARS]).ids for each in texts.values()]
    expected = cache(lambda: Expectation.of(checkpoint, probes + files.encode(list(tried["chat"][:1]))))

    def before_quantising(converted: Path) -> None:
        expected().require_of(converted, files, None)

    model = folder / model_files.GGUF
    kind = convert(checkpoint, pattern, quantize, model, before_quantising)
    for name, each in tried.items():
        require_same_ids(bpe, each, llama_cpp_ids(model, bpe, each), f"llama.cpp, under the name {pattern},", name)
    if (theirs := _tokenized(model, own[0])) != (ours := bpe.files.backend.encode(own[0]).ids):
        raise VerificationError(
            f"llama.cpp puts other tokens around a text ({theirs[:2]} ... {theirs[-2:]}) than the checkpoint does "
            f"({ours[:2]} ... {ours[-2:]}), so no GGUF was written. Serve this base with Transformers or vLLM."
        )
    report = {
        "format_version": FORMAT_VERSION,
        "pattern": pattern,
        "type": kind,
        "quantize": quantize,
        "bytes": model.stat().st_size,
        "verified_texts": {name: len(each) for name, each in tried.items()},
        "predictions": expected().require_of(model, files, None if kind in programs.CONVERTERS_OWN_TYPES else kind),
    }
    write_json(folder / model_files.GGUF_REPORT, report)
    return report


def convert(
    checkpoint: Checkpoint,
    pattern: str,
    quantize: str | None,
    model: Path,
    before_quantising: Callable[[Path], None] = lambda _: None,
) -> str:
    """Returns the type of its weights."""

    programs.require_for_a_gguf(quantize)
    layout = checkpoint.layout
    lossless = layout.input.dtype if layout.input.dtype in programs.CONVERTERS_OWN_TYPES else "F32"
    kind = quantize or lossless
    direct, size = (
        kind in programs.CONVERTERS_OWN_TYPES,
        sum(shard.stat().st_size for shard in layout.shards),
    )
    require_free_space(model.parent, 2 * size if quantize else size, "the GGUF", "choose another disk")
    with tempfile.TemporaryDirectory(dir=model.parent) as scratch:
        write_json(
            vocabulary := Path(scratch, "vocabulary.json"), vocabulary_of(checkpoint.bpe, pattern, layout.folder)
        )
        source, converted = _for_the_converter(layout.folder, Path(scratch, "model")), Path(scratch, "converted.gguf")
        log.info("converting to a GGUF (%s)", kind)
        # llama.cpp changes how it reads text for some models' names, which must not happen behind our back.
        options = ["--model-name", "tokext", "--outfile", str(converted)]
        options += ["--outtype", (kind if direct else lossless).lower()]
        script = Path(__file__).with_name("run_converter.py")
        printed = programs.run(
            [sys.executable, "-P", script, programs.converter_folder(), vocabulary, source, *options],
            "llama.cpp's converter failed: {}. Update llama.cpp, or serve this model with Transformers or vLLM.",
            HF_HUB_OFFLINE="1",
        )
        if not (tensors := next((json.loads(line) for line in printed.splitlines() if line.startswith('{"')), None)):
            raise UserError("llama.cpp's converter wrote no language model. Serve it with Transformers or vLLM.")
        if layout.output and not layout.tied and "output.weight" not in tensors:
            raise VerificationError(
                "llama.cpp takes this architecture's head from its input embeddings, and the checkpoint has a head "
                "of its own, so no GGUF was written. Build it with init.untie=false."
            )
        if direct:
            converted.replace(model)
        else:
            before_quantising(converted)
            failure = f"{programs.QUANTIZE} failed: {{}}. Take another type, such as Q8_0."
            programs.run([programs.program(programs.QUANTIZE), converted, model, kind], failure)
    return kind


def _for_the_converter(checkpoint: Path, folder: Path) -> Path:
    """Links to the checkpoint's files, with its config in the words that the converter knows."""
    folder.mkdir()
    for path in (path for path in checkpoint.iterdir() if path.name != "config.json"):
        (folder / path.name).symlink_to(path.resolve())
    config = without_guard(read_json(checkpoint / "config.json"))
    if config.get("model_type") == "granitemoehybrid" and config.get("layer_types"):
        config["layer_types"] = [_BEFORE_TRANSFORMERS_5.get(kind, kind) for kind in config["layer_types"]]
    write_config(folder / "config.json", config)
    return folder


def llama_cpp_ids(model: Path, bpe: Bpe, texts: Sequence[str]) -> list[list[int]]:
    """In one call, with a special token after each text: llama.cpp reads what lies between such tokens apart."""
    specials = [i for i, token in bpe.added.items() if token["special"]]
    if not (texts and specials):
        return [_tokenized(model, text, "--no-bos") for text in texts]
    mark, token = specials[0], bpe.tokens[specials[0]]
    ids, found = iter(_tokenized(model, "".join(text + token for text in texts), "--no-bos")), []
    for text in texts:
        own, marks = list[int](), text.count(token)
        while (next_id := next(ids, None)) is not None and (marks := marks - (next_id == mark)) >= 0:
            own.append(next_id)
        found.append(own)
    return found


def require_same_ids(
    bpe: Bpe, texts: Sequence[str], theirs: list[list[int]], reader: str, kind: str, remedy: str = LLAMA_CPP_REMEDY
) -> None:
    pairs = zip(bpe.files.encode(list(texts)), theirs, strict=True)
    if not (unequal := [(ours, other) for ours, other in pairs if ours != other]):
        return
    ours, other = unequal[0]
    at = next((i for i, (a, b) in enumerate(zip(ours, other, strict=False)) if a != b), min(len(ours), len(other)))
    part = slice(max(0, at - 1), at + _EXAMPLE_TOKENS)
    raise VerificationError(
        f"{reader} gives other ids than the checkpoint's tokenizer for {len(unequal):,} of {len(texts):,} {kind} "
        f"texts, so nothing was written. Near {bpe.files.decode(ours[part])!r} it gives {other[part]}, not "
        f"{ours[part]}. {remedy}"
    )


def _tokenized(model: Path, text: str, *options: str) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        write_bytes(file := Path(scratch, "text"), text.encode())
        command = [
            programs.program(programs.TOKENIZE),
            "-m",
            str(model),
            "-f",
            str(file),
            "--ids",
            "--no-escape",
            *options,
        ]
        failure = (
            f"{programs.TOKENIZE} failed on the GGUF: {{}}. Update llama.cpp's programs to the converter's version."
        )
        return json.loads(programs.run(command, failure).strip().splitlines()[-1])
