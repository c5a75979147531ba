"""SentencePiece `.model` files: run by their own library, and converted when they are to be extended."""

import base64
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from tokext_assets.tokenizer.bpe import METASPACE
from tokext_assets.tokenizer.files import TokenizerFiles, converted
from tokext_assets.tokenizer.formats.conversion import added_token, merges_of, starting_with
from tokext_assets.tokenizer.load_rules import Json
from tokext_assets.utils.errors import UserError, first_line

_PROBES = ("Hello,  world: it's 12345!\n\n\tx² café ", "भारत एक देश है। Tiếng Việt 한글 👩\u200d💻")


class SentencePiece:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._processor = SentencePieceProcessor(str(path))
            self.size = self._processor.vocab_size()
        except (RuntimeError, OSError) as error:
            raise UserError(
                f"{path} is not a SentencePiece model ({first_line(error)}). Copy it again, or name its library."
            ) from error

    def encode(self, texts: list[str]) -> list[list[int]]:
        return self._processor.encode(texts)

    def decode(self, ids: list[int]) -> str:
        return self._processor.decode(ids)

    def token(self, token_id: int) -> str:
        return self._processor.id_to_piece(token_id)

    def special_id(self, role: str) -> int | None:
        find = getattr(self._processor, role.replace("_token", "_id"), None)
        return found if find and (found := find()) >= 0 else None

    def to_files(self) -> TokenizerFiles:
        """Refuses a conversion that does not give the library's own ids."""
        from sentencepiece import sentencepiece_model_pb2

        model = sentencepiece_model_pb2.ModelProto.FromString(self._processor.serialized_model_proto())
        trainer = model.trainer_spec
        if trainer.model_type != trainer.BPE:
            kind = trainer.ModelType.Name(trainer.model_type).title()
            raise UserError(f"{self.path} is a {kind} tokenizer, not a BPE, so it cannot be extended. Choose another.")
        ids = {f"{role}_token": self.special_id(f"{role}_token") for role in ("bos", "eos", "unk", "pad")}
        roles = {role: self.token(i) for role, i in ids.items() if i is not None}
        files = converted(_spec(model, roles), roles, str(self.path), self.path.parent)
        ordinary = [piece.piece.replace(METASPACE, " ") for piece in model.pieces if piece.type == piece.NORMAL]
        texts = [*_PROBES, *("".join(ordinary[i : i + 8]).strip() for i in range(0, len(ordinary), 64))]
        for text, ours, theirs in zip(texts, files.encode(texts), self.encode(texts), strict=True):
            if ours != theirs and trainer.byte_fallback:  # Without it, the base is refused for that.
                raise UserError(
                    f"{self.path} cannot be converted to give the same ids, as on {text!r}. "
                    "Use the model's tokenizer.json as the base."
                )
        return files


def _spec(model: Any, roles: dict[str, str]) -> Json:
    settings, pieces = model.normalizer_spec, list(model.pieces)
    vocab = {piece.piece: i for i, piece in enumerate(pieces)}
    ranks = {piece.piece: -piece.score for piece in pieces if piece.type == piece.NORMAL}
    matched = (pieces[0].UNKNOWN, pieces[0].CONTROL, pieces[0].USER_DEFINED)
    added = [added_token(i, p.piece, p.type != p.USER_DEFINED) for i, p in enumerate(pieces) if p.type in matched]
    normalizers: list[Json] = []
    if settings.precompiled_charsmap:
        charsmap = base64.b64encode(settings.precompiled_charsmap).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": charsmap})
    if settings.remove_extra_whitespaces:
        normalizers.append(_replace({"Regex": r"\A +| +\z|(?<= ) +"}, ""))
    # Prepending is exact, but for text with the model's own added tokens, each of which it would follow with a space.
    by_metaspace = settings.add_dummy_prefix and not all(token["special"] for token in added)
    if settings.add_dummy_prefix and not by_metaspace:
        normalizers.append({"type": "Prepend", "prepend": METASPACE})
    normalizers.append(_replace({"String": " "}, METASPACE))
    metaspace = {"type": "Metaspace", "replacement": METASPACE, "prepend_scheme": "first", "split": False}
    decoders = [_replace({"String": METASPACE}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if settings.add_dummy_prefix:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    bos, fallback = roles.get("bos_token"), model.trainer_spec.byte_fallback
    bpe = {"type": "BPE", "unk_token": roles.get("unk_token"), "fuse_unk": True, "byte_fallback": fallback}
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": metaspace if by_metaspace else None,
        "post_processor": starting_with(bos, vocab[bos]) if bos else None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": bpe | {"vocab": vocab, "merges": list(merges_of(ranks))},
    }


def _replace(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}
