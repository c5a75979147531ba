"""Hands a tokenized corpus to Megatron: its files, and the flags that name them."""

import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets import __version__
from tokext_assets.config.adaptation import AUTO_EPOCHS
from tokext_assets.config.spec import REFERENCE
from tokext_assets.errors import UserError
from tokext_assets.files import folder_listing, read_json, require_free_space, sha256_of, write_json
from tokext_assets.formats.models import TOKENIZED_REPORT
from tokext_assets.graph.arm import Step
from tokext_assets.handoff.destination import Destination
from tokext_assets.notices import warn
from tokext_assets.report.step_text import table
from tokext_assets.stages.tokenized import TOKENIZED, train_split
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.checksums import mark_damaged, recorded_files

REFERENCE_SHARE = 0.25


def export_tokenized(step: Step, method: str, destination: Destination) -> dict[str, Any]:
    """Returns the report, whose `next_steps` name the folder by its full path."""
    source = step.folder(TOKENIZED)
    report, files = read_json(source / TOKENIZED_REPORT), recorded_files(source) or {}
    for warning in report["warnings"]:
        warn(warning)
    names, weights = sorted(files.keys() - {TOKENIZED_REPORT}), _weights(step, report["splits"])
    if destination.address and not destination.address.startswith("s3://"):
        warn(f"Megatron cannot read {destination.address}. Download it first: the flags name a local folder.")
    with destination.staged(TOKENIZED_REPORT) as folder:
        require_free_space(folder, sum(files[name]["size"] for name in names), "the data", "choose another folder")
        for name in names:  # Never a link: editing the copy must not reach the store.
            if sha256_of(Path(shutil.copyfile(source / name, folder / name))) != files[name]["sha256"]:
                mark_damaged(source, damage := f"{source / name} no longer has the checksum that it was stored with")
                raise UserError(f"the tokenized corpus is damaged: {damage}. Run this again, to build it anew.")
        report |= {
            "tokext_version": __version__,
            "language": step.language.name,
            "method": method,
            "tokenizer_sha256": sha256_of(step.folder(TOKENIZER) / "tokenizer.json"),
            "lineage": step.lineage,
            "weights": weights,
            "sha256": {name: files[name]["sha256"] for name in names},
            "files": folder_listing(folder),
        }
        flags = partial(_flags, weights=weights, fingerprint=step.lineage[TOKENIZED.name])
        write_json(folder / TOKENIZED_REPORT, report | {"next_steps": flags(destination.relative), "warnings": []})
    return report | {"next_steps": flags(destination)}


def _weights(step: Step, splits: dict[str, Any]) -> dict[str, float]:
    """By the files' prefix. They add up to one."""
    total = sum(member.weight for member in step.members)
    own = {train_split(step, member): member.weight / total for member in step.members}
    if REFERENCE not in splits:
        warn("no reference_corpus is set, so the blend holds no other language for the model to keep.")
        return own
    tokens, repeated = sum(splits[name]["tokens"] for name in own), AUTO_EPOCHS * splits[REFERENCE]["tokens"]
    most = repeated / (tokens + repeated)
    if (share := step.settings.tokenize.reference_share) is None:
        if (share := min(REFERENCE_SHARE, most)) < REFERENCE_SHARE:
            warn(f"the reference corpus is small, so its weight is {share:.2g}. More would have it memorised.")
    elif share > most:
        repeats = share / (1 - share) * tokens / splits[REFERENCE]["tokens"]
        warn(
            f"this blend repeats the reference corpus {repeats:,.0f} times for each pass through the corpus. Give more "
            "reference text, or unset tokenize.reference_share."
        )
    return {name: (1 - share) * weight for name, weight in own.items()} | ({REFERENCE: share} if share else {})


def as_text(report: dict[str, Any]) -> str:
    rows = [[split, f"{own['docs']:,}", f"{own['tokens']:,}", _dropped(own)] for split, own in report["splits"].items()]
    new, steps = report["new_tokens"], report["next_steps"]
    lines = [table(rows, ["files", "documents", "tokens", "left out"]), ""]
    lines.append(f"Ids are {report['id_type']}, and each document ends with id {report['end_of_document_id']}.")
    if new["count"]:
        lines.append(
            f"The median new token occurs {new['median_occurrences']:,.0f} times. {new['rare']:,} of {new['count']:,} "
            f"occur fewer than {new['rare_below']} times."
        )
    heading = "# Megatron-LM. The tokenizer comes with the checkpoint: add the flags that `tokext export` prints."
    lines += ["", heading, steps["megatron_lm"]]
    return "\n".join([*lines, "", "# Or let Megatron-LM split the data itself", steps["megatron_lm_split"]])


def _dropped(split: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in split["dropped"].items()) or "-"


def _flags(destination: Destination, weights: dict[str, float], fingerprint: str) -> dict[str, str]:
    # Megatron knows its cached indices by the data's path alone, and would use old ones on data that replaced them.
    folder, cache = str(destination.folder), f"{destination.folder}/cache/{fingerprint[:12]}"
    reading = ["--data-cache-path", cache]
    if destination.address and destination.address.startswith("s3://"):
        folder = destination.address
        reading += ["--object-storage-cache-path", cache, "--no-mmap-bin-files"]
    blend = [part for name, weight in weights.items() for part in (f"{weight:g}", f"{folder}/{name}")]
    blend = blend if len(weights) > 1 else blend[1:]
    return {
        "megatron_lm": shlex.join(["--train-data-path", *blend, "--valid-data-path", f"{folder}/heldout", *reading]),
        "megatron_lm_split": shlex.join(["--data-path", *blend, "--split", "99,1,0", *reading]),
    }
