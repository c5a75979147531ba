"""Edits of the BPE model itself: appending tokens, and removing or renumbering them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tokext_assets.config.scripts import Characters
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.load_rules import Json, with_special_tokens
from tokext_assets.tokenizer.token_ids import remap_config, remap_post_processor
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.learn import NewToken
from tokext_assets.vocab.pruning import Pruner


def append_tokens(base: Bpe, tokens: Sequence[NewToken], pretokenizer: Json | None) -> TokenizerFiles:
    spec = base.spec_with([token.string for token in tokens], [token.parts for token in tokens if token.parts])
    return replace(base.files, spec=spec | {"pre_tokenizer": pretokenizer})


def prune(base: Bpe, characters: Characters, kept: Collection[int]) -> tuple[Bpe, dict[int, int]]:
    """Removes the tokens that hold one of `characters`, but for `kept`. Returns the rest, and each survivor's new id.

    No survivor is stranded: had one of its parts held such a character, it would hold that character too.
    """
    removed = set(base.ids_containing(characters)) - Pruner(base).with_parts(kept)
    if specials := [base.tokens[i] for i in sorted(removed) if i in base.added and base.added[i]["special"]]:
        raise UserError(
            f"pruning would remove the special token(s) {', '.join(specials[:5])}. "
            "Narrow remove_script, or use method=add."
        )
    new_ids = {old: new for new, old in enumerate(i for i in range(len(base.tokens)) if i not in removed)}
    return renumbered(base, new_ids), new_ids


def renumbered(base: Bpe, new_ids: dict[int, int]) -> Bpe:
    """A token with no new id is removed, and so is each merge that it is in."""
    vocab = {base.tokens[old]: new_ids[old] for old in sorted(new_ids, key=new_ids.__getitem__)}
    merges = [
        merge for merge in base.merges if merge[0] + merge[1] in vocab and merge[0] in vocab and merge[1] in vocab
    ]
    added = [token | {"id": new_ids[old]} for old, token in base.added.items() if old in new_ids]
    spec = base.files.spec
    spec = spec | {
        "model": spec["model"] | {"vocab": vocab, "merges": merges},
        "added_tokens": sorted(added, key=lambda token: token["id"]),
        "post_processor": remap_post_processor(spec.get("post_processor"), new_ids.get),
        "padding": remap_config(spec.get("padding"), new_ids.get),
    }
    config = with_special_tokens(remap_config(base.files.config, new_ids.get), vocab, [])
    return Bpe(replace(base.files, spec=spec, config=config))
