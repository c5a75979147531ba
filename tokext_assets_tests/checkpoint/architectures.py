"""A tiny checkpoint of any architecture that Transformers knows, made by shrinking its default config."""

import copy
import re
import shutil

import torch
import transformers
from transformers.models.auto import modeling_auto

from tokext_assets.utils.model_files import TOKENIZER_FILES, files_in
from tokext_assets_tests.conftest import vocab_size

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
MULTIMODAL = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
MODEL_TYPES = sorted({*CAUSAL, *MULTIMODAL})
MOST_PARAMETERS = 130e6
SIZES = {
    r"(mm_|out_|text_)?hidden_size|codebook_dim|hidden_size_per_layer_input|n_embd|d_model": 32,
    r"(embed_|hidden_|word_embed_proj_|embedding_|emb_)?dim|embedding_size|width": 32,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|n_inner|d_ff|dff|d_inner|mlp_dim)(_mlp)?": 32,
    r"(num_|n_|encoder_|decoder_)(attention_|key_value_|kv_)?heads?": 2,
    r"(head_dim|d_kv|d_head|kv_channels|v_head_dim|global_head_dim)": 16,
    r"mamba_n_heads|mamba_d_state|state_size": 2,
    r"n_groups": 1,
    r"mamba_d_ssm": 64,
    r"(q|kv|o)_lora_rank|qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"(num_local_experts|num_experts|n_routed_experts|moe_num_experts)": 4,
    r"(num_experts_per_tok|moe_k|moe_topk|top_k_experts|n_group|topk_group)": 1,
    r"(max_position_embeddings|n_positions)": 256,
}
UNSET = {
    "head_dim": 16,
    "num_key_value_heads": 2,
    "n_routed_experts": 4,
    "num_experts_per_tok": 1,
    "n_shared_experts": 1,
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
        elif key == "pad_token_id" and value in (0, 1):  # Some number their positions from it.
            pass
        elif value is None and key in UNSET:
            value = UNSET[key]
        elif ID.fullmatch(key) and value is not None and not (own_vocabulary and key[:3] in ("bos", "eos", "pad")):
            value = [next(specials)] if isinstance(value, list) else next(specials)
        elif type(value) is int and "vocab_size" in key and 0 <= text.get("vocab_size", 0) - value <= value // 100:
            value = rows - 3 * (value != text["vocab_size"])
        elif key == "is_decoder" and keys is text:
            value = True
        elif key == "per_layer_config" and value and layers:
            value = {index: own for index, own in value.items() if int(index) < layers}
        elif type(value) is int and LAYERS.fullmatch(key) and layers:
            value = min(value, layers)
        elif isinstance(value, list) and layers and len(value) == keys.get("num_hidden_layers", 0) > layers:
            value = value[-layers:]
        elif type(value) is int:
            value = min([value, *(size for pattern, size in SIZES.items() if re.fullmatch(pattern, key))])
        result[key] = value
    if "mamba_d_head" in result:
        result["mamba_d_head"] = result["hidden_size"] * result.get("mamba_expand", 2) // result["mamba_n_heads"]
    if result.get("model_type") == "mamba2":
        result["head_dim"] = 32
    if "layer_types" in result and result["layer_types"] is None and "num_hidden_layers" in result:
        result["layer_types"] = ["full_attention"] * result["num_hidden_layers"]
    return result


def whole_class(config):
    """Where a model type has a class for text alone too, its checkpoints are those of the other."""
    if config.model_type in MULTIMODAL:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def write_architecture(model_type, tokenizer, folder):
    """Returns the reason if it cannot be made tiny in this way."""
    rows, reason = vocab_size(tokenizer), None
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
                if (count := whole_class(config).from_config(copy.deepcopy(config)).num_parameters()) > MOST_PARAMETERS:
                    return f"{count:,} parameters"
            torch.manual_seed(0)
            shutil.rmtree(folder, ignore_errors=True)
            whole_class(config).from_config(config).save_pretrained(folder)
            missing = whole_class(config).from_pretrained(folder, output_loading_info=True)[1]["missing_keys"]
            assert not any("embed_tokens" in name for name in missing), "Transformers does not load what it saved"
        except Exception as error:
            reason = reason or f"{type(error).__name__}: {' '.join(str(error).split())[:220]}"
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
