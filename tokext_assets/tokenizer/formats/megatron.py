"""The tokenizers that Megatron knows by name: GPT-2's BPE, BERT's WordPiece, and the null one."""

from dataclasses import dataclass
from pathlib import Path

import orjson
from pydantic import PositiveInt
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from tokext_assets.config.settings import Settings
from tokext_assets.tokenizer.files import TokenizerFiles, converted
from tokext_assets.tokenizer.formats.huggingface import read_folder
from tokext_assets.utils.errors import UserError, first_line, unknown
from tokext_assets.utils.files import read_json

_GPT2, _UNCASED, _CASED = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
NAMES = {
    **dict.fromkeys(("GPT2BPETokenizer", "megatron-gpt-345m"), _GPT2),
    **dict.fromkeys(("BertWordPieceLowerCase", "megatron-bert-uncased", "megatron-bert-345m-uncased"), _UNCASED),
    **dict.fromkeys(("BertWordPieceCase", "megatron-bert-cased", "megatron-bert-345m-cased"), _CASED),
}
"""Each with the Hub model that has its stock vocabulary."""
_BERT_ROLES = {"bos": "CLS", "cls": "CLS", "eos": "SEP", "sep": "SEP", "pad": "PAD", "unk": "UNK", "mask": "MASK"}
_END_OF_TEXT = "<|endoftext|>"


class NamedOptions(Settings):
    vocab_file: Path | None = None
    merges_file: Path | None = None


class NullOptions(Settings):
    vocab_size: PositiveInt


def read_named(name: str, options: NamedOptions) -> TokenizerFiles:
    if name not in NAMES:
        raise UserError(f"{unknown('megatron tokenizer', name, NAMES)}.")
    is_gpt2 = NAMES[name] == _GPT2
    roles = {f"{role}_token": f"[{token}]" for role, token in _BERT_ROLES.items()}
    if is_gpt2:
        roles = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
    if not (options.vocab_file or options.merges_file):
        return converted(read_folder(NAMES[name], False).spec, roles, name)
    if not options.vocab_file or is_gpt2 != bool(options.merges_file):
        raise UserError(f"{name} takes vocab_file{' and merges_file together' if is_gpt2 else ' alone'}.")
    try:
        if options.merges_file:
            merges = [tuple(line.split()) for line in _lines(options.merges_file) if not line.startswith("#version")]
            made = ByteLevelBPETokenizer(read_json(options.vocab_file.expanduser()), list(filter(None, merges)))  # type: ignore[arg-type]
            made.add_special_tokens([_END_OF_TEXT])
        else:
            vocab = {token: i for i, token in enumerate(_lines(options.vocab_file))}
            made = BertWordPieceTokenizer(vocab, lowercase=NAMES[name] == _UNCASED)  # type: ignore[assignment]
    except UserError:
        raise
    except Exception as error:  # The library raises bare Exception.
        given = " and ".join(str(path) for path in (options.vocab_file, options.merges_file) if path)
        raise UserError(f"{given} cannot be read as {name}: {first_line(error)}") from error
    return converted(orjson.loads(made.to_str()), roles, name)


def _lines(path: Path) -> list[str]:
    return path.expanduser().read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")


@dataclass(frozen=True)
class NullEncoder:
    """Its text is the ids themselves, written out. The last id ends a document."""

    size: int

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [list(map(self._id, text.split())) for text in texts]

    def decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def token(self, token_id: int) -> str:
        return str(token_id)

    def special_id(self, role: str) -> int | None:
        return self.size - 1 if role == "eos_token" else None

    def to_files(self) -> TokenizerFiles:
        raise UserError("the null tokenizer has no vocabulary, so it cannot be extended. Choose another base.")

    def _id(self, word: str) -> int:
        if not (word.isdecimal() and len(word) < 20 and int(word) < self.size):
            raise UserError(f"the null tokenizer reads ids from 0 to {self.size - 1:,}, not {word[:40]!r}.")
        return int(word)
