"""Peak memory of `init-embeddings` on a 4 GB sharded checkpoint, and on one twice as deep, against Transformers."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.harness import base_folder, measured, parser, show, tokext

PEER = """
import sys
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
model.resize_token_embeddings(model.config.vocab_size + 2000, mean_resizing=False)
model.save_pretrained(sys.argv[2])
"""
SHARD_BYTES = 10**9


def write_checkpoint(folder: Path, tokenizer: Path, layers: int) -> int:
    """Random, untied, in bfloat16, written a shard at a time. Returns the bytes of its two embedding tensors."""
    shutil.copytree(tokenizer, folder)
    config = LlamaConfig(
        vocab_size=49152, hidden_size=2048, intermediate_size=8192, num_hidden_layers=layers, dtype="bfloat16"
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: t.shape for name, t in AutoModelForCausalLM.from_config(config).state_dict().items()}
    noise = torch.randn(config.vocab_size * config.hidden_size).mul_(0.02).bfloat16()
    weight_map, size = {}, 0
    for name, shape in shapes.items():
        weight_map[name] = f"model-{size // SHARD_BYTES}.safetensors"
        size += 2 * shape.numel()
    for shard in set(weight_map.values()):
        names = [name for name in shapes if weight_map[name] == shard]
        save_file(
            {n: noise[: shapes[n].numel()].view(shapes[n]).clone() for n in names}, folder / shard, {"format": "pt"}
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return 2 * noise.nbytes


def main() -> None:
    arguments = parser(__doc__).parse_args()
    tokenizer, work = base_folder("smol", arguments.work), arguments.work / "memory"
    corpus = arguments.corpora / "hindi/train.jsonl.gz"
    tokext("extend", model_id=tokenizer, method="add", extension_size=2000, corpus__path=corpus, output_dir=work)
    rows = []
    for layers in (27, 54):
        base, output = work / "base", work / "resized"
        embeddings = write_checkpoint(base, tokenizer, layers) / 1e9
        ours = tokext(
            "init-embeddings", base_model=base, extended_tokenizer=work / "add", output_dir=output, method="subword"
        )
        shutil.rmtree(output)
        peer = measured("-c", PEER, base, output)
        rows.append(
            {
                "checkpoint": f"{sum(path.stat().st_size for path in base.iterdir()) / 1e9:.1f} GB, {layers} layers",
                "1 GB + 3 x embeddings": f"{1 + 3 * embeddings:.2f} GB",
                "tokext": f"{ours.peak_gb:.2f} GB, {ours.seconds:.0f} s",
                "Transformers": f"{peer.peak_gb:.2f} GB, {peer.seconds:.0f} s",
                "memory ratio": f"{ours.peak_gb / peer.peak_gb:.2f}",
            }
        )
        for folder in (base, output):
            shutil.rmtree(folder)
    show(rows)


if __name__ == "__main__":
    main()
