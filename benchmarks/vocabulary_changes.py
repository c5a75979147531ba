"""`swap`, `trim`, code and `min_documents` on whole vocabularies, measured on text that none of them has read."""

import sysconfig
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

import tokext_assets
from benchmarks.harness import base_folder, parser, read_texts, show
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.token_ids import from_ranges

STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/*.py"
CODE = [path.read_text() for path in sorted(Path(pytest.__file__).parents[1].glob("_pytest/*.py"))]


def tokens_in(files: TokenizerFiles, texts: list[str]) -> int:
    return sum(map(len, files.encode(texts)))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tables", nargs="+", default=["pruning", "code", "junk"])
    arguments = options.parse_args()
    corpora, work = arguments.corpora, arguments.work

    def extended(name: str, language: str, **keys: Any) -> tuple[TokenizerFiles, dict[str, Any]]:
        usual = {"corpus": corpora / language / "train.jsonl.gz", "method": "add", "output_dir": work / "changes"}
        keys = usual | {"reference_corpus": corpora / "english/train.jsonl.gz", "min_documents": 1} | keys
        summary = tokext_assets.extend(model_id=base_folder(name, work), language=language, **keys)
        return open_tokenizer(summary["output"]), summary

    def changes(name: str, after: TokenizerFiles, sets: dict[str, list[str]]) -> dict[str, str]:
        before = open_tokenizer(base_folder(name, work))
        return {key: f"{tokens_in(after, own) / tokens_in(before, own) - 1:+.2%}" for key, own in sets.items()}

    def news(*languages: str) -> dict[str, list[str]]:
        return {language: read_texts(corpora / language / "ntrex.txt") for language in languages}

    if "pruning" in arguments.tables:
        rows, sets = [], {"code": CODE} | news("hindi", "english", "ukrainian", "korean")
        swaps: list[dict[str, Any]] = [{"method": "add"}, {"method": "swap"}]
        cases = [(name, keys) for name in ("llama3", "tekken") for keys in swaps]
        for name, keys in [*cases, ("llama3", {"method": "trim", "vocab_size": 64_000})]:
            after, summary = extended(name, "hindi", **keys)
            scripts = {row["script"]: row["growth_estimate"] for row in (summary["freed"] or {}).get("scripts", ())}
            estimates = {f"{script}, estimated": f"{scripts.get(script, 0):+.0%}" for script in ("Cyrillic", "Hangul")}
            rows.append(
                {"base": name, "method": keys["method"], "size": after.size} | changes(name, after, sets) | estimates
            )
        show(rows)
    if "code" in arguments.tables:
        rows = []
        for name, mode in ((name, mode) for name in ("smol", "llama3") for mode in ("keep", "words", "phrases")):
            keys = {"corpus": STANDARD_LIBRARY, "extension_size": 4000, "min_documents": 3, "pretokenizer": mode}
            after, summary = extended(name, "code", **keys)
            texts = [after.decode([i]) for i in from_ranges(summary["new_ids"])]
            own = {"with layout": sum("\n" in text or "  " in text for text in texts)}
            own |= changes(name, after, {"code": CODE}) | {"English changed": summary["reference_changed_tokens"]}
            rows.append({"base": name, "pretokenizer": mode} | own)
        show(rows)
    if "junk" in arguments.tables:
        rows, documents = [], read_texts(corpora / "vietnamese/train.jsonl.gz")
        for least in (1, 3, 5):
            after, summary = extended("neox", "vietnamese", min_documents=least)
            used = Counter(
                i
                for start in range(0, len(documents), 500)
                for ids in after.encode(documents[start : start + 500])
                for i in set(ids)
            )
            new = Counter(min(used[i], 2) for i in from_ranges(summary["new_ids"]))
            own = {"min_documents": least, "tokens": new.total(), "in one document": new[1], "in none": new[0]}
            rows.append(own | changes("neox", after, news("vietnamese")))
        show(rows)


if __name__ == "__main__":
    main()
