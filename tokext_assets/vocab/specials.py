"""The user's control tokens, which are matched in the text as they stand."""

from dataclasses import replace

from tokext_assets.tokenizer.bpe import METASPACE, Bpe
from tokext_assets.tokenizer.load_rules import ADDED_TOKEN_FLAGS, with_special_tokens
from tokext_assets.utils.errors import UserError


def with_specials(base: Bpe, tokens: list[str]) -> tuple[Bpe, list[str]]:
    """Also returns those that are new. The base may have some already."""
    added = {token["content"] for token in base.added.values()}
    for token in (new := [token for token in tokens if token not in added]):
        if token in base.ids:
            raise UserError(
                f"special_tokens: {token} is an ordinary token of {base.files.name}, and as a special one it would cut "
                f"up words. Choose another name, such as <|{token}|>."
            )
        if base.decodes_as_bytes(token) or (METASPACE in token and not base.byte_level):
            raise UserError(f"special_tokens: {token} would be decoded as other text. Spell it in ASCII.")
    if not new:
        return base, []
    files, flags = base.with_tokens(new, []).files, ADDED_TOKEN_FLAGS | {"special": True}
    entries = [{"id": len(base.tokens) + offset, "content": token, **flags} for offset, token in enumerate(new)]
    spec = files.spec | {"added_tokens": files.spec["added_tokens"] + entries}
    return Bpe(replace(files, spec=spec, config=with_special_tokens(files.config, spec["model"]["vocab"], new))), new
