"""Fertility on NTREX after adding 30,000 tokens, and the share of English sentences whose ids change."""

from benchmarks.harness import base_folder, parser, read_texts, show, tokext
from tokext_assets.tokenizer.opening import open_tokenizer

ROWS = [
    ("tekken", "hindi"),
    ("tekken", "malayalam"),
    ("tekken", "vietnamese"),
    ("llama3", "hindi"),
    ("llama3", "malayalam"),
]
WITH_PHRASES = [("tekken", "hindi"), ("tekken", "vietnamese")]
VARIANTS = {
    "textbook continued BPE": {"pretokenizer": "keep", "target_only": "false"},
    "auto": {},
    "phrases": {"pretokenizer": "phrases"},
}


def main() -> None:
    arguments = parser(__doc__).parse_args()
    english = read_texts(arguments.corpora / "english/ntrex.txt")
    rows = []
    for name, language in ROWS:
        news = read_texts(arguments.corpora / language / "ntrex.txt")
        words = sum(len(line.split()) for line in news)
        folder = base_folder(name, arguments.work)
        base = open_tokenizer(folder)
        row = {"base": name, "language": language, "base fertility": f"{sum(map(len, base.encode(news))) / words:.3f}"}
        for variant, keys in VARIANTS.items():
            if variant == "phrases" and (name, language) not in WITH_PHRASES:
                continue
            output = arguments.work / "tokens"
            corpus = arguments.corpora / language / "train.jsonl.gz"
            tokext(
                "extend",
                model_id=folder,
                method="add",
                min_documents=1,
                language=language,
                corpus__path=corpus,
                output_dir=output,
                **keys,
            )
            extended = open_tokenizer(output / "add")
            changed = sum(a != b for a, b in zip(base.encode(english), extended.encode(english), strict=True))
            row[variant] = f"{sum(map(len, extended.encode(news))) / words:.3f} ({changed / len(english):.2%})"
        rows.append(row)
    show(rows)


if __name__ == "__main__":
    main()
