"""Checks a saved tokenizer as the library loads it, before it is published."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tokenizers import Tokenizer

from tokext_assets.tokenizer.awkward_texts import AWKWARD_TEXTS
from tokext_assets.tokenizer.bpe import BYTE_TOKEN, Bpe
from tokext_assets.utils.errors import VerificationError


def verify_tokenizer(
    folder: Path,
    base: Bpe,
    new_ids: Mapping[int, int],
    new: dict[str, int],
    specials: list[str],
    texts: list[str],
    words: Collection[str] = (),
) -> Tokenizer:
    """`new_ids` maps each surviving base id. `new` has the new tokens' ids, with `specials`, and with the `words` that
    are looked up. Returns the reload."""
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    saved.no_truncation()
    saved.no_padding()
    saved.model.dropout = None  # It would skip merges at random.
    _check_ids(saved, base, new_ids, new, specials)
    _check_reachable(saved, base, new_ids, [token for token in new if token not in words])
    _require((word for word in words if len(saved.model.tokenize(word)) > 1), "a whole word is not looked up")
    _check_round_trip(saved, base, texts)
    return saved


def _require(failures: Iterable[object], problem: str) -> None:
    if failed := list(failures):
        raise VerificationError(
            f"the extended tokenizer failed verification, so nothing was written: {problem}, in {len(failed):,} "
            f"case(s), such as {str(failed[0])[:120]!r}. Please report this, with the base's name. "
            "Meanwhile, pretokenizer=keep changes the base least."
        )


def _check_ids(
    saved: Tokenizer, base: Bpe, new_ids: Mapping[int, int], new: dict[str, int], specials: list[str]
) -> None:
    expected = {base.tokens[old]: moved for old, moved in new_ids.items()}
    _require((token for token in new if token in expected), "a new token repeats another")
    expected |= new
    _require(set(expected.values()) ^ set(range(len(expected))), "the ids have a gap")
    loaded = saved.get_vocab()
    if loaded != expected:
        _require({token for token, _ in loaded.items() ^ expected.items()}, "a token does not have its id")
    added = saved.get_added_tokens_decoder()
    marked = {token.content for token in added.values() if token.special and token.content in new}
    _require(marked ^ set(specials), "a new token is wrongly marked as special, or as ordinary")
    _require((token for token in new if BYTE_TOKEN.fullmatch(token)), "a new token spells a byte")
    before = base.files.backend.encode("").ids
    if saved.encode("").ids != [new_ids.get(old) for old in before]:
        _require([before], "the post-processor adds other tokens than the base's")


def _check_reachable(saved: Tokenizer, base: Bpe, new_ids: Mapping[int, int], new_strings: list[str]) -> None:
    added = {token.content for token in saved.get_added_tokens_decoder().values()}
    merged = [token for token in new_strings if token not in added]
    _require(_unreachable(saved, merged), "the merges cannot build a new token (rank_dead_tokens)")
    if len(new_ids) < len(base.tokens):
        stranded = _unreachable(saved, [base.tokens[old] for old in new_ids if old not in base.added])
        already = set(_unreachable(base.files.backend, stranded))
        _require((token for token in stranded if token not in already), "pruning left a survivor that no merge makes")


def _unreachable(tokenizer: Tokenizer, tokens: list[str]) -> list[str]:
    model = tokenizer.model
    # The flag looks a whole word up in the vocabulary, which would hide a token that merges cannot build.
    ignore_merges, model.ignore_merges = model.ignore_merges, False
    try:
        return [token for token in tokens if [piece.value for piece in model.tokenize(token)] != [token]]
    finally:
        model.ignore_merges = ignore_merges


def _check_round_trip(saved: Tokenizer, base: Bpe, texts: list[str]) -> None:
    specials = [token["content"] for token in base.added.values() if token["special"]][:3]
    words = " ".join(texts[:3]).split()[:20]
    texts = [*texts, *AWKWARD_TEXTS, "".join(words), "  ".join(words), *(special.join(words) for special in specials)]

    def round_trips(tokenizer: Tokenizer) -> list[bool]:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        return [a == b for a, b in zip(texts, tokenizer.decode_batch(ids, skip_special_tokens=False), strict=True)]

    outcomes = zip(texts, round_trips(base.files.backend), round_trips(saved), strict=True)
    _require((text for text, before, after in outcomes if before and not after), "text no longer round-trips")
