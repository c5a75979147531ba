"""A tiny checkpoint of any architecture that Transformers knows, made by shrinking its default config."""

import copy
import re
import shutil

import torch
import transformers
from transformers.models.auto import modeling_auto

from tokext_assets.formats.causal_lm import auto_class
from tokext_assets.formats.models import TOKENIZER_FILES, files_in
from tokext_assets_tests.conftest import vocab_size

MODEL_TYPES = sorted(
    {*modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES}
)
MOST_PARAMETERS = 40e6
SIZES = {
    r"(mm_)?hidden_size|n_embd|d_model|(embed_|hidden_|word_embed_proj_|embedding_|emb_)?dim|embedding_size|width": 32,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|n_inner|d_ff|dff|d_inner|mlp_dim)(_mlp)?": 32,
    r"(num_|n_|encoder_|decoder_)(attention_|key_value_|kv_)?heads?": 2,
    r"(head_dim|d_kv|d_head|kv_channels|v_head_dim|global_head_dim)": 16,
    r"(q|kv|o)_lora_rank|qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"(num_local_experts|num_experts|n_routed_experts|moe_num_experts)": 4,
    r"(num_experts_per_tok|moe_k|moe_topk|top_k_experts|n_group|topk_group)": 1,
    r"(max_position_embeddings|n_positions)": 256,
}
LAYERS = re.compile(r"num_hidden_layers|num_layers|n_layers?|depth|(encoder|decoder)_layers")
ID = re.compile(r".*token_(id|ids|index)")


def shrunk(keys, text, rows, specials, layers):
    """`specials` is an iterator of ids, so that each of the config's token ids names another token."""
    own_vocabulary = "vocab_size" in keys and keys is not text
    result = {}
    for key, value in keys.items():
        if isinstance(value, dict) and ("model_type" in value or key.endswith("_config")):
            value = shrunk(value, text, rows, specials, layers)
        elif ID.fullmatch(key) and value is not None and not (own_vocabulary and key[:3] in ("bos", "eos", "pad")):
            value = [next(specials)] if isinstance(value, list) else next(specials)
        elif type(value) is int and "vocab_size" in key and value == text.get("vocab_size"):
            value = rows
        elif type(value) is int and LAYERS.fullmatch(key) and layers:
            value = min(value, layers)
        elif isinstance(value, list) and layers and len(value) == keys.get("num_hidden_layers", 0) > layers:
            value = value[-layers:]
        elif type(value) is int:
            value = min([value, *(size for pattern, size in SIZES.items() if re.fullmatch(pattern, key))])
        result[key] = value
    return result


def write_architecture(model_type, tokenizer, folder):
    """Returns the reason if it cannot be made tiny in this way."""
    rows = vocab_size(tokenizer)
    for layers in (2, None):
        try:
            default = transformers.AutoConfig.for_model(model_type)
            keys, wanted = default.to_dict(), default.get_text_config().to_dict()
            text = next(
                block
                for block in blocks(keys)
                if all(block.get(k) == wanted.get(k) for k in ("model_type", "vocab_size"))
            )
            config = type(default).from_dict(
                copy.deepcopy(shrunk(keys, text, rows, iter(range(rows - 250, rows)), layers))
            )
            with torch.device("meta"):
                if (count := auto_class(config).from_config(copy.deepcopy(config)).num_parameters()) > MOST_PARAMETERS:
                    return f"{count:,} parameters"
            torch.manual_seed(0)
            shutil.rmtree(folder, ignore_errors=True)
            auto_class(config).from_config(config).save_pretrained(folder)
            auto_class(config).from_pretrained(folder)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error)[:100]}"
        else:
            for path in files_in(tokenizer, TOKENIZER_FILES):
                shutil.copy(path, folder)
            return None
    return reason


def blocks(keys):
    yield keys
    for value in keys.values():
        if isinstance(value, dict):
            yield from blocks(value)
