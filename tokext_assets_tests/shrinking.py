"""Cuts a real tokenizer down to about two thousand tokens. Its pipeline, special tokens and Hindi tokens all stay."""

import json

from tokext_assets.tokenizer.bpe import BYTE_ALPHABET
from tokext_assets.tokenizer.token_ids import remap_config, remap_post_processor

FIRST_TOKENS = 1500
DEVANAGARI = ("\xe0\xa4".translate(BYTE_ALPHABET), "\xe0\xa5".translate(BYTE_ALPHABET), *map(chr, range(0x900, 0x980)))


def kept_tokens(tokens, also=(), first=FIRST_TOKENS):
    """With every token that is part of one of them, so that each is still built by the same merges."""
    letters, known = set(DEVANAGARI[2:]), set(tokens)
    hindi = [t for t in tokens if DEVANAGARI[0] in t or DEVANAGARI[1] in t or not letters.isdisjoint(t)]
    wanted = [*tokens[:first], *hindi, *also]
    return known & {t[i:j] for t in wanted for i in range(len(t)) for j in range(i + 1, len(t) + 1)}


def shrink(folder, also=()):
    """Rewrites the folder's tokenizer and configs. Returns the old id of each token that is left."""
    spec = json.loads((folder / "tokenizer.json").read_bytes())
    model, added = spec["model"], {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocab = model["vocab"]
    # SentencePiece ranks single characters last.
    letters = [token for token in vocab if len(token) == 1 and (token.isascii() or token == "▁")]
    kept = kept_tokens(sorted(vocab, key=vocab.get), [*also, *letters]) | added.keys()
    old_ids = sorted(old for token, old in (vocab | added).items() if token in kept)
    new_id = {old: new for new, old in enumerate(old_ids)}.get
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [pair for pair in pairs if "".join(pair) in kept]
    model["vocab"] = {token: new_id(old) for token, old in vocab.items() if token in kept}
    spec["added_tokens"] = [token | {"id": new_id(token["id"])} for token in spec["added_tokens"]]
    spec["post_processor"] = remap_post_processor(spec["post_processor"], new_id)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink(missing_ok=True)
    for path in folder.glob("*config.json"):
        config = remap_config(json.loads(path.read_bytes()), new_id)
        if "added_tokens_decoder" in config:
            config["added_tokens_decoder"] = {new_id(int(i)): t for i, t in config["added_tokens_decoder"].items()}
        if "vocab_size" in config:
            config["vocab_size"] = len(old_ids)
        path.write_text(json.dumps(config))
    return old_ids
