"""The memory and the time that training would take, before anything is built."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.causal_lm import (
    ACTIVATIONS_PER_LAYER,
    CPU_LOGITS_AT_ONCE,
    CPU_TOKENS_AT_ONCE,
    GPU_LOGITS_AT_ONCE,
    CausalLM,
)
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.devices import gpu_indices, release_models
from tokext_assets.model.loading import auto_class, read_config
from tokext_assets.training import presets
from tokext_assets.training.backbone import Backbone, layers_of
from tokext_assets.training.embeddings import Embeddings
from tokext_assets.training.examples import Batch, Example
from tokext_assets.training.features import KINDS
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.loop import Trainer
from tokext_assets.training.losses import Objective
from tokext_assets.training.model import ExtendedModel
from tokext_assets.utils.files import read_json, write_json

OPTIMIZER_BYTES = 12
"""For each trained value: its gradient, and Adam's two moments."""
LOGIT_TENSORS, SUBTOKENS, TIMED_STEPS = 8, 3, 3
SPELLING_PARTS = 3
"""Roughly, how many shared steps each new token brings. It has five, and others have some of them too."""


def memory_bytes(
    folder: Path,
    settings: AdaptSettings,
    new_tokens: int,
    processes: int,
    on_gpu: bool,
    trust_remote_code: bool,
    longest_chat: int = 0,
) -> int:
    """Of one process's tensors, from the config alone."""
    config, dtype = read_config(folder, trust_remote_code), settings.dtype or "float32"
    with torch.device("meta"):
        skeleton = auto_class(config).from_config(
            config, trust_remote_code=trust_remote_code, dtype=getattr(torch, dtype)
        )
        backbone = Backbone(CausalLM(skeleton, dtype), settings)
    sharded = {p for each in backbone.models for layer in layers_of(each) for p in layer.parameters()}
    share = 1 / processes if settings.parallel == "fsdp" else 1
    weights = sum(
        p.numel() * (p.element_size() + OPTIMIZER_BYTES * p.requires_grad) * (share if p in sharded else 1)
        for p in {p for each in backbone.models for p in each.parameters()}
    )
    head, depth = skeleton.get_output_embeddings().weight, len(backbone.layers)
    own, shared, features = 2 * (8 + OPTIMIZER_BYTES), 2 * SPELLING_PARTS * (4 + OPTIMIZER_BYTES), 2 * 2 * KINDS
    rows = (own + shared + features) * new_tokens * head.shape[1] + (0 if dtype == "float32" else 4 * head.numel())
    tokens = max(settings.length, longest_chat, settings.micro_batch_tokens or CPU_TOKENS_AT_ONCE)
    vectors = ACTIVATIONS_PER_LAYER + depth if settings.activation_checkpointing else ACTIVATIONS_PER_LAYER * depth
    logits = LOGIT_TENSORS * (GPU_LOGITS_AT_ONCE if on_gpu else CPU_LOGITS_AT_ONCE)
    return int(weights + rows + 4 * (tokens * vectors * head.shape[1] + logits))


def seconds_per_token(checkpoint: Checkpoint, settings: AdaptSettings, new_tokens: int) -> float:
    """Of one process, on random text in which half the tokens are new. The base's last tokens stand in for those."""
    lm, base = checkpoint.load(settings), checkpoint.bpe
    size, length = min(len(base.tokens), len(lm.head.weight)), min(settings.length, lm.context_length)
    plan = ResizePlan(base, base, {i: i for i in range(size - min(new_tokens, size // 2))}, size, "add")
    vars(plan)["subtokens"] = [[min(i, size - 1)] * SUBTOKENS for i in plan.new_ids]
    width = lm.head.weight.shape[1] + (lm.head.bias is not None)
    inputs = 0.02 * torch.randn(len(plan.new_ids), lm.model.get_input_embeddings().weight.shape[1])
    start = Embeddings.of(inputs, torch.zeros(len(inputs), width), False)
    model = ExtendedModel(lm, plan, replace(start, features=inputs.bfloat16().expand(KINDS, -1, -1)), settings)
    preset = presets.of_adapt(settings, sys.maxsize, settings.budget(new_tokens) or sys.maxsize, 0)
    count = max(1, min(preset.step_tokens, settings.micro_batch_tokens or lm.tokens_to_train()) // length)
    shape, rng, everywhere = (count, length + 1), np.random.default_rng(0), np.ones(length, bool)
    ids = np.where(rng.random(shape) < 0.5, rng.choice(plan.new_ids, shape), rng.integers(len(plan.kept), size=shape))
    batch = Batch(count * length, [Example(own, everywhere, everywhere & (at % 4 < 3)) for at, own in enumerate(ids)])
    trainer, seconds = Trainer(Objective(model, preset), lambda _: [batch]), []
    for _ in range(TIMED_STEPS):
        started = time.perf_counter()
        trainer.train()
        seconds.append(time.perf_counter() - started)
    return min(seconds) / batch.tokens


def tokens_in_time(job: TrainingJob) -> int:
    """Roughly, and once for all its lives. It sizes a step and the text, while the schedule follows the clock."""
    settings, gpus, file = job.settings, len(gpu_indices(job.settings.device or "cpu")), job.work / "expected.json"
    if not file.is_file():
        # With its own weights frozen, a base that trains only in shards can still be timed.
        frozen = settings.model_copy(update={"recipe": "rows", "phases": {}})
        seconds = seconds_per_token(job.base, frozen, max(1, len(job.plan.new_ids)))
        release_models()
        devices = ((settings.processes or gpus) if gpus else 1) * settings.nodes
        write_json(file, {"tokens": 1 + int(60 * (settings.minutes or 0) * devices / seconds)})
    return read_json(file)["tokens"]
