"""Hands a tokenized corpus to Megatron: its files, and the flags that name them."""

import shlex
from typing import Any

from tokext_assets import __version__
from tokext_assets.config.corpus_choice import is_bundled
from tokext_assets.files import folder_listing, link_or_copy, read_json, write_json
from tokext_assets.formats.models import TOKENIZED_REPORT
from tokext_assets.graph.arm import Step
from tokext_assets.handoff.destination import Destination
from tokext_assets.notices import warn
from tokext_assets.report.step_text import table
from tokext_assets.stages.tokenized import TOKENIZED
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.checksums import recorded_files
from tokext_assets.store.fingerprints import sha256_of

MOST_REPEATS = 4
"""Of the reference corpus, in one pass through the training text."""


def export_tokenized(step: Step, method: str, destination: Destination) -> dict[str, Any]:
    """Returns the report. The large files are links to the store's, where the file system allows that."""
    source, share = step.folder(TOKENIZED), step.settings.tokenize.reference_share
    report, files = read_json(source / TOKENIZED_REPORT), recorded_files(source) or {}
    for warning in report["warnings"]:
        warn(warning)
    tokens = {split: own["tokens"] for split, own in report["splits"].items()}
    if share and is_bundled(step.reference):
        warn("the reference corpus is only the small bundled sample. Set reference_corpus before you use this blend.")
    elif (repeats := share / (1 - share) * tokens["train"] / tokens["reference"]) > MOST_REPEATS:
        warn(
            f"this blend repeats the reference corpus {repeats:,.0f} times for each pass through the corpus. Give more "
            "reference text, or lower tokenize.reference_share."
        )
    with destination.staged(TOKENIZED_REPORT) as folder:
        for name in (names := sorted(files.keys() - {TOKENIZED_REPORT})):
            link_or_copy(source / name, folder / name)
        report |= {
            "tokext_version": __version__,
            "language": step.language.name,
            "method": method,
            "tokenizer_sha256": sha256_of(step.folder(TOKENIZER) / "tokenizer.json"),
            "lineage": step.lineage,
            "next_steps": _flags(destination, share, step.lineage[TOKENIZED.name]),
            "sha256": {name: files[name]["sha256"] for name in names},
            "files": folder_listing(folder),
        }
        write_json(folder / TOKENIZED_REPORT, report)
    return report


def as_text(report: dict[str, Any]) -> str:
    rows = [[split, f"{own['docs']:,}", f"{own['tokens']:,}"] for split, own in report["splits"].items()]
    new, steps = report["new_tokens"], report["next_steps"]
    lines = [table(rows, ["files", "documents", "tokens"]), ""]
    lines.append(f"Ids are {report['id_type']}, and each document ends with id {report['end_of_document_id']}.")
    if new["count"]:
        lines.append(
            f"The median new token occurs {new['median_occurrences']:,.0f} times. {new['rare']:,} of {new['count']:,} "
            f"occur fewer than {new['rare_below']} times."
        )
    heading = "# Megatron-LM. The tokenizer comes with the checkpoint: add the flags that `tokext export` prints."
    lines += ["", heading, steps["megatron_lm"]]
    return "\n".join([*lines, "", "# Or let Megatron-LM split the data itself", steps["megatron_lm_split"]])


def _flags(destination: Destination, share: float, fingerprint: str) -> dict[str, str]:
    # Megatron knows its cached indices by the data's path alone, and would use old ones on data that replaced them.
    folder, cache = str(destination.folder), f"{destination.folder}/cache/{fingerprint[:12]}"
    reading = ["--data-cache-path", cache]
    if destination.address and destination.address.startswith("s3://"):
        folder = destination.address
        reading += ["--object-storage-cache-path", cache, "--no-mmap-bin-files"]
    elif destination.address:
        warn(f"Megatron cannot read {destination.address}. Download it first: the flags name a local folder, {folder}.")
    blend = [f"{1 - share:g}", f"{folder}/train", f"{share:g}", f"{folder}/reference"] if share else [f"{folder}/train"]
    return {
        "megatron_lm": shlex.join(["--train-data-path", *blend, "--valid-data-path", f"{folder}/heldout", *reading]),
        "megatron_lm_split": shlex.join(["--data-path", *blend, "--split", "99,1,0", *reading]),
    }
