"""Pre-tokenizer patterns: where they cut the target language's words, and how to stop them.

No merge crosses a cut. GPT-2, Llama 3 and Qwen cut at every combining mark, so most Indic and Thai words can never
become one token: a lower bound on fertility that no budget lowers.
"""

from dataclasses import dataclass
from typing import Any, Literal

from tokenizers import Tokenizer

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import character_class
from tokext_assets.config.vocabulary import LOWER_BOUND_TOLERANCE, Pretokenizer
from tokext_assets.corpus.counting import CUT
from tokext_assets.tokenizer.bpe import Bpe, steps_of, without_vocabulary
from tokext_assets.tokenizer.llama_cpp.patterns import GPT2_PATTERN
from tokext_assets.tokenizer.load_rules import Json
from tokext_assets.utils.errors import UserError

Mode = Literal["keep", "words", "phrases"]

_ANY_LEAD = r"[^\r\n\p{L}\p{N}]?"
_MAX_OTHER_LETTERS = 40
"""Bounds how far a match looks for a script character, so that a long run of ASCII letters costs linear time."""


@dataclass(frozen=True)
class PatternChoice:
    requested: Pretokenizer
    mode: Mode
    reason: str
    floor_keep: float
    """The fewest tokens per word that any vocabulary could reach under the base's pattern."""
    floor_words: float


def choose_mode(base: Bpe, language: Language, requested: Pretokenizer, sample: list[str]) -> PatternChoice:
    words = max(1, sum(len(text.split()) for text in sample))
    floor_keep, floor_words = (count_cuts(base, language, mode, sample) / words for mode in ("keep", "words"))
    cost = max(0.0, floor_keep / floor_words - 1)
    finding = f"with the base's pattern, the lowest possible token count is {cost:.1%} above that of whole words"
    if requested != "auto":
        return PatternChoice(requested, requested, f"{requested} was asked for; {finding}", floor_keep, floor_words)
    mode: Mode = "words" if cost > LOWER_BOUND_TOLERANCE else "keep"
    reason = f"{finding}, which is {'over' if mode == 'words' else 'within'} {LOWER_BOUND_TOLERANCE:.0%}"
    return PatternChoice(requested, mode, reason, floor_keep, floor_words)


def count_cuts(base: Bpe, language: Language, mode: Mode, texts: list[str]) -> int:
    return sum(map(len, learning_pretokenizer(base, language, mode).encode_batch_fast(texts)))


def saved_pretokenizer(base: Bpe, language: Language, mode: Mode) -> Json | None:
    """The pre-tokenizer of the extended tokenizer."""
    original = base.files.spec.get("pre_tokenizer")
    steps = _explicit_steps(original)
    if mode == "phrases" and any(step["type"] == "Metaspace" and step.get("split", True) for step in steps):
        raise UserError(f"{base.files.name} cuts at every space with Metaspace, so phrases cannot form. Use auto.")
    if mode == "keep" or not any(map(_is_pattern, steps)):
        return original
    return {"type": "Sequence", "pretokenizers": _with_alternative(steps, language, mode)}


def learning_pretokenizer(base: Bpe, language: Language, mode: Mode, digits_apart: bool = False) -> Tokenizer:
    """Cuts plain text into the pre-tokens within which merges are learned; read them off an encoding's offsets.

    A model's arithmetic rests on how numbers are split. With `digits_apart`, no new token joins a digit to anything.
    """
    steps = [
        step
        for step in _explicit_steps(base.files.spec.get("pre_tokenizer"))
        if step["type"] not in ("ByteLevel", "Metaspace")
    ]
    if not any(map(_is_pattern, steps)):
        # A SentencePiece base never cuts. Learning within words all the same keeps punctuation out of new tokens.
        steps, mode = [_split({"Regex": GPT2_PATTERN})], "words" if mode == "keep" else mode
    if mode != "keep":
        steps = _with_alternative(steps, language, mode)
    if digits_apart:
        steps = [*steps, _split({"Regex": r"\p{Nd}"})]
    pipeline = {"type": "Sequence", "pretokenizers": [_split({"String": CUT}, "Removed"), *steps]}
    return without_vocabulary({"pre_tokenizer": pipeline})


def splitter(pretokenizer: Json | None) -> Any:
    return without_vocabulary({"pre_tokenizer": pretokenizer}).pre_tokenizer


def with_first_alternative(pretokenizer: Json | None, alternative: str, has_digits: bool) -> Json | None:
    """What it matches stays whole. A pre-tokenizer with no pattern is left as it is."""
    steps = _explicit_steps(pretokenizer)
    if not any(map(_is_pattern, steps)):
        return pretokenizer
    for at, step in enumerate(steps):
        if has_digits and step["type"] == "Digits":
            steps[at] = _split({"Regex": r"\p{N}" if step["individual_digits"] else r"\p{N}+"})
    return {"type": "Sequence", "pretokenizers": _led_by(alternative, steps)}


def _split(pattern: Json, behavior: str = "Isolated") -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def _is_pattern(step: Json) -> bool:
    """Whether the step makes a pre-token of each match of a regular expression."""
    if step["type"] != "Split" or "Regex" not in step["pattern"]:
        return False
    return step["behavior"] == "Isolated" or (step["behavior"] == "Removed" and step["invert"])


def _explicit_steps(pretokenizer: Json | None) -> list[Json]:
    steps = []
    for step in steps_of(pretokenizer):
        if step["type"] == "ByteLevel" and step.get("use_regex", True):
            # After the split, ByteLevel would put its space before every piece. This puts it before the text, once.
            prefix = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
            if step.get("add_prefix_space", False):
                steps.append(prefix)
            steps += [_split({"Regex": GPT2_PATTERN}), step | {"use_regex": False, "add_prefix_space": False}]
        else:
            steps.append(step)
    return steps


def _with_alternative(steps: list[Json], language: Language, mode: Mode) -> list[Json]:
    # Where the base lets any sign lead a word, so must we, or its own alternative would match `(भ` first.
    lead = _ANY_LEAD if any(_ANY_LEAD in step["pattern"]["Regex"] for step in steps if _is_pattern(step)) else " ?"
    # The last space of an indentation still leads the next word, as the model has always seen it.
    line_end = r"(?:\n+(?: +(?= \S|\z))?)?" if language.keeps_whitespace else ""
    return _led_by(f"{lead}{_pretoken_pattern(language, mode)}{line_end}", steps)


def _led_by(alternative: str, steps: list[Json]) -> list[Json]:
    """Every pattern gets the alternative: one that lacked it would cut the word again."""
    return [
        step | {"pattern": {"Regex": f"{alternative}|{step['pattern']['Regex']}"}} if _is_pattern(step) else step
        for step in steps
    ]


def _pretoken_pattern(language: Language, mode: Mode) -> str:
    """Matches only text that holds a script character, so that other languages are cut as before."""
    letters = language.word_characters
    script_chars = letters & language.script_chars or letters
    others = f"{character_class(letters - script_chars)}{{0,{_MAX_OTHER_LETTERS}}}" if letters - script_chars else ""
    word = f"{others}{character_class(script_chars)}{character_class(letters)}*"
    if mode == "words":
        return word
    if not language.is_latin or script_chars == letters:
        return f"{word}(?: {word})*"
    # Many Vietnamese words are plain ASCII; one joins a phrase when its neighbour is marked.
    plain = f"{character_class(letters - script_chars)}{{1,{_MAX_OTHER_LETTERS}}}"
    link = f"(?:{plain} )?{word}"
    return f"{link}(?: {link})*(?: {plain}(?![\\p{{L}}\\p{{M}}]))?"
