"""Real tokenizers of every family, whole or cut down, and tiny random models to put behind them."""

import base64
import json
import shutil
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tokext_assets.tokenizer.bpe import BYTE_ALPHABET
from tokext_assets.utils.model_files import TOKENIZER_FILES, files_in, model_folder, tokenizer_folder
from tokext_assets_tests.shrinking import kept_tokens, shrink

SMOL = "HuggingFaceTB/SmolLM2-135M"
PYTHIA = "EleutherAI/pythia-70m"
ON_THE_HUB = {"smol": SMOL, "instruct": f"{SMOL}-Instruct", "neox": PYTHIA, "gpt2": "openai-community/gpt2"}
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPACE_TO_METASPACE = normalizers.Replace(" ", "▁")


def packaged(package, path):
    return Path(distribution(package).locate_file(path))


def write_base(name, folder, tiny=False):
    folder.mkdir(parents=True)
    if name in ON_THE_HUB:
        for path in files_in(hub_folder(ON_THE_HUB[name]), (*TOKENIZER_FILES, "config.json")):
            shutil.copyfile(path, folder / path.name)
    else:
        make = {"tekken": tekken, "llama3": llama3, "qwen": qwen}.get(name, sentencepiece)
        tokenizer, config = make(name, folder, tiny)
        tokenizer.save(str(folder / "tokenizer.json"))
        config = {"tokenizer_class": "PreTrainedTokenizerFast"} | config
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if tiny:
        shrink(folder)
    return folder


hub_folder = cache(tokenizer_folder)


def write_small_pythia(folder, texts):
    """pythia-70m's own weights, with only the tokens that these texts need: its head is most of its cost."""
    from safetensors.torch import load_file, save_file

    write_base("neox", folder)
    real = Tokenizer.from_file(str(folder / "tokenizer.json"))
    old_ids = shrink(folder, {token for text in texts for token in real.encode(text).tokens})
    weights = load_file(model_folder(PYTHIA) / "model.safetensors")
    for table in ("gpt_neox.embed_in.weight", "embed_out.weight"):
        weights[table] = weights[table][old_ids]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def from_ranks(tokens, pattern, tiny, first_id=0, below=()):
    """A tiktoken vocabulary as BPE: every way to split a token in two is a merge, as in the Hub's conversions."""
    tokens = [token.decode("latin-1").translate(BYTE_ALPHABET) for token in tokens]
    kept = kept_tokens(tokens) if tiny else set(tokens)
    ranks = {token: rank for rank, token in enumerate(token for token in tokens if token in kept)}
    merges = []
    for token in ranks:
        splits = [(token[:i], token[i:]) for i in range(1, len(token)) if token[:i] in ranks and token[i:] in ranks]
        merges += sorted(splits, key=lambda pair: (ranks[pair[0]], ranks[pair[1]]))
    vocab = {token: i for i, token in enumerate(below)} | {token: first_id + rank for token, rank in ranks.items()}
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def tekken(name, folder, tiny):
    data = json.loads(packaged("mistral-common", "mistral_common/data/tekken_240718.json").read_text())
    config = data["config"]
    count = config["default_num_special_tokens"]
    specials = ["<unk>", "<s>", "</s>", *(f"<SPECIAL_{i}>" for i in range(3, 20 if tiny else count))]
    tokens = [base64.b64decode(entry["token_bytes"]) for entry in data["vocab"][: config["default_vocab_size"] - count]]
    tokenizer = from_ranks(tokens, config["pattern"], tiny, len(specials), specials)
    tokenizer.add_special_tokens(specials)
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>"}


@cache
def llama3_tokens():
    lines = packaged("llama-models", "llama_models/llama3/tokenizer.model").read_text().splitlines()
    return [base64.b64decode(line.split()[0]) for line in lines]


def llama3(name, folder, tiny):
    """Its special tokens lie above the BPE vocabulary, and outside it."""
    tokenizer = from_ranks(llama3_tokens(), LLAMA3_PATTERN, tiny)
    bos, eos = "<|begin_of_text|>", "<|end_of_text|>"
    tokenizer.add_special_tokens([bos, eos, *(f"<|reserved_special_token_{i}|>" for i in range(254))])
    template = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    return tokenizer, {"bos_token": bos, "eos_token": eos}


def qwen(name, folder, tiny):
    """Qwen's pipeline, class and model type, over the start of Llama 3's vocabulary, which Qwen's shares."""
    tokenizer = from_ranks(llama3_tokens()[:30_000], LLAMA3_PATTERN.replace("{1,3}", ""), tiny)
    tokenizer.model.ignore_merges = False
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<tool_call>", normalized=False)])
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen2"}))
    return tokenizer, {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|endoftext|>"}


def sentencepiece(name, folder, tiny):
    """Mistral v1's vocabulary, under each of the ways in which the Hub's files handle spaces."""
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(str(packaged("mistral-common", "mistral_common/data/tokenizer.model.v1")))
    vocab = {model.id_to_piece(i): i for i in range(model.vocab_size())}
    merges = [
        (piece[:i], piece[i:])
        for piece in sorted(list(vocab)[259:], key=lambda piece: -model.get_score(vocab[piece]))
        for i in range(1, len(piece))
        if piece[:i] in vocab and piece[i:] in vocab
    ]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps if name == "gemma" else [*steps, decoders.Strip(" ", 1)])
    if name == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), SPACE_TO_METASPACE])
    elif name == "gemma":
        tokenizer.normalizer = SPACE_TO_METASPACE
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        scheme = {"mistral": "first", "mistral-always": "always"}[name]
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}


def write_model(folder, tokenizer, model_type="llama", dtype="float32", shard="1GB", seed=0, **settings):
    """A tiny random checkpoint with the files of the tokenizer folder beside it."""
    import torch
    import transformers

    from tokext_assets.tokenizer.opening import open_tokenizer

    files = open_tokenizer(tokenizer)
    special_ids = {f"{role}_id": files.special_id(role) for role in ("bos_token", "eos_token")}
    text = TINY | {"vocab_size": files.size, "pad_token_id": None} | special_ids | settings
    if model_type == "gemma3":
        vision = {key: TINY[key] for key in list(TINY)[:4]} | {"image_size": 28, "patch_size": 14}
        text = {"text_config": text, "vision_config": vision, "mm_tokens_per_image": 4}
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **text))
    if getattr(model.get_output_embeddings(), "bias", None) is not None:
        torch.nn.init.normal_(model.get_output_embeddings().bias)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    for path in files_in(Path(tokenizer), TOKENIZER_FILES):
        shutil.copyfile(path, folder / path.name)
    return folder
