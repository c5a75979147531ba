"""The pattern of llama.cpp's that each base takes, and what that costs on NTREX against `words`."""

import tokext_assets
from benchmarks.harness import base_folder, parser, read_texts, show
from tokext_assets.tokenizer.opening import open_tokenizer

CASES = [
    *((base, "hindi") for base in ("smol", "llama3", "tekken", "qwen", "mistral", "gpt2")),
    *(("smol", language) for language in ("vietnamese", "malayalam")),
]


def main() -> None:
    arguments, rows = parser(__doc__).parse_args(), []
    corpora, work = arguments.corpora, arguments.work
    for name, language in CASES:
        keys = {"model_id": base_folder(name, work), "language": language, "method": "add", "extension_size": 2000}
        keys |= {
            "corpus": corpora / language / "train.jsonl.gz",
            "reference_corpus": corpora / "english/train.jsonl.gz",
        }
        summaries = [
            tokext_assets.extend(**keys, **own, output_dir=work / f"{name}-{language}-{next(iter(own))}")
            for own in ({"runtime": "llama.cpp"}, {"pretokenizer": "words"})
        ]
        own, english = (read_texts(corpora / each / "ntrex.txt") for each in (language, "english"))
        fitted, words = (open_tokenizer(summary["output"]) for summary in summaries)
        pairs = zip(open_tokenizer(keys["model_id"]).encode(english), fitted.encode(english), strict=True)
        chosen = summaries[0]["llama_cpp"]["candidates"][0]
        rows.append(
            {
                "base": name,
                "language": language,
                "pattern": chosen["name"],
                "tokens against words": f"{sum(map(len, fitted.encode(own))) / sum(map(len, words.encode(own))):.3f}",
                "English sentences changed": f"{sum(a != b for a, b in pairs) / len(english):.1%}",
                "code tokens changed": f"{chosen['code']['tokens_changed']:.1%}",
                "code length": f"{chosen['code']['length_change']:+.1%}",
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
