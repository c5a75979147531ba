"""`add` and `replace`: edits of the BPE model itself."""

from collections.abc import Sequence
from dataclasses import replace

from tokext_assets.config.scripts import Characters
from tokext_assets.errors import UserError
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.huggingface import Json, TokenizerFiles
from tokext_assets.formats.token_ids import remap_config, remap_post_processor
from tokext_assets.vocab.learn import NewToken


def append_tokens(base: Bpe, tokens: Sequence[NewToken], pretokenizer: Json | None) -> TokenizerFiles:
    # `base.ids` includes the added tokens. Left outside the model's vocabulary, as Llama 3 and Qwen store theirs,
    # they would be renumbered at load to follow the new tokens.
    vocab = base.ids | {token.string: len(base.tokens) + offset for offset, token in enumerate(tokens)}
    merges = [*base.merges, *(list(token.parts) for token in tokens if token.parts)]
    model = base.files.spec["model"] | {"type": "BPE", "vocab": vocab, "merges": merges}
    return replace(base.files, spec=base.files.spec | {"model": model, "pre_tokenizer": pretokenizer})


def prune(base: Bpe, characters: Characters) -> tuple[Bpe, dict[int, int]]:
    """Removes the tokens that hold one of `characters`. Returns what is left, and each survivor's new id.

    No survivor is stranded: had one of its parts held such a character, it would hold that character too.
    """
    removed = set(base.holding(characters))
    if specials := [base.tokens[i] for i in sorted(removed) if i in base.added and base.added[i]["special"]]:
        raise UserError(
            f"pruning would remove the special token(s) {', '.join(specials[:5])}. "
            "Narrow remove_script, or use method=add."
        )
    new_ids = {old: new for new, old in enumerate(i for i in range(len(base.tokens)) if i not in removed)}
    vocab = {base.tokens[old]: new for old, new in new_ids.items()}
    merges = [
        merge for merge in base.merges if merge[0] + merge[1] in vocab and merge[0] in vocab and merge[1] in vocab
    ]
    spec = base.files.spec
    pruned = spec | {
        "model": spec["model"] | {"vocab": vocab, "merges": merges},
        "added_tokens": [token | {"id": new_ids[old]} for old, token in base.added.items() if old in new_ids],
        "post_processor": remap_post_processor(spec.get("post_processor"), new_ids.get),
        "padding": remap_config(spec.get("padding"), new_ids.get),
    }
    return Bpe(replace(base.files, spec=pruned, config=remap_config(base.files.config, new_ids.get))), new_ids
