"""Weights for a token's subtokens, by how close another model finds each subtoken's meaning to the token's."""

import re

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from tokext_assets.checkpoint.context import Context
from tokext_assets.checkpoint.mixture import Mixture
from tokext_assets.model.devices import resolve_hardware
from tokext_assets.model.embedding_matrix import EmbeddingMatrix
from tokext_assets.model.layout import read_layout
from tokext_assets.model.loading import NO_HUB_KERNELS
from tokext_assets.model.shards import read_header
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.model_files import model_folder, shard_holding
from tokext_assets.utils.notices import progress

_BATCH = 128
_INPUT_MATRIX = re.compile(r"^[a-z_.]*(embed_tokens|embed_in|wte|word_embeddings)\.weight$")


def subtoken_weights(context: Context, weighting: str) -> list[list[float]]:
    plan, settings = context.plan, context.job.settings.subword
    groups = [
        [plan.extended.text(token), *map(plan.base.text, subtokens)] if len(subtokens) > 1 else []
        for token, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)
    ]
    texts = sorted({"", *(text for group in groups for text in group)}, key=lambda text: (len(text), text))
    vectors = _encoded(texts, context) if weighting == "bert_weighted" else _embedded(texts, context)
    unit = dict(zip(texts, torch.nn.functional.normalize(vectors, dim=1), strict=True))
    return [
        (torch.stack([unit[text] for text in group[1:]]) @ unit[group[0]] / settings.temperature).softmax(0).tolist()
        if group
        else [1.0] * len(subtokens)
        for group, subtokens in zip(groups, plan.subtokens, strict=True)
    ]


@torch.inference_mode()
def _encoded(texts: list[str], context: Context) -> Tensor:
    job = context.job
    name = job.settings.subword.bert_model or job.language.profile.encoder
    device = resolve_hardware(job.settings)[0].partition(",")[0]  # An encoder fits one GPU.
    means = []
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=job.base.trust_remote_code)
        encoder = AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=job.base.trust_remote_code, **NO_HUB_KERNELS
        )
        encoder.to(device).eval()
        for start in progress(f"encoding with {name}", " batches", items=range(0, len(texts), _BATCH)):
            batch = texts[start : start + _BATCH]
            inputs = tokenizer(batch, padding=True, truncation=True, max_length=512, return_tensors="pt").to(device)
            mask = inputs["attention_mask"][..., None]
            means.append(((encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1)).cpu())
    except Exception as error:  # Falling back to uniform weights would pass for the initialiser that was asked for.
        raise UserError(
            f"the encoder {name} failed: {first_line(error)} Set subword.bert_model to one that loads."
        ) from error
    return torch.cat(means)


def _embedded(texts: list[str], context: Context) -> Tensor:
    """Reads that model's input embeddings alone."""
    job = context.job
    try:
        if shard := shard_holding(name := job.settings.subword.gemma_model, _INPUT_MATRIX):
            stored = next(tensor for tensor in read_header(shard).values() if _INPUT_MATRIX.search(tensor.name))
        else:
            stored = read_layout(model_folder(name), job.base.trust_remote_code).input
        ids = open_tokenizer(name, job.base.trust_remote_code).encode(texts)
    except UserError as error:
        raise UserError(f"subword.gemma_model failed: {error}") from error
    means = Mixture(ids, [[1 / len(each)] * len(each) if each else [] for each in ids])
    vectors = means.of(EmbeddingMatrix(stored.name, "input", stored.read(), torch.arange(1)))
    return vectors * torch.tensor([bool(each) for each in ids])[:, None]
