"""Faults that were mended for some bases and settings only.

Raising a stage's version would make every stored artifact stale. These count in a key only where they change what
the stage makes, so whatever was right stays fresh.
"""

from contextlib import suppress

from tokext_assets.corpus.stored import REPORT
from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json
from tokext_assets.formats import models
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import Input
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint

_LABEL = ""
"""None, or a user who changed the dtype would be told of a correction too. Alone, one reads as tokext's own code."""


def _named(applies: dict[str, object]) -> str | None:
    return fingerprint(names) if (names := [name for name, found in applies.items() if found]) else None


def _in_half_precision(step: Step) -> bool:
    return bool(step.hardware and step.hardware.dtype in ("bfloat16", "float16"))


def of_corpus(step: Step, address: Address) -> str:
    """The key. Format 1 took the first documents of each file, which is wrong only where `samples` was reached.

    Only reading the text tells that, so the stored corpus is asked.
    """
    corrected = Address(address.kind, fingerprint(address.key, "a fair sample"))
    report = {}
    with suppress(UserError):  # The store reports damage.
        report = read_optional_json(step.store.folder(address) / REPORT)
    source_was_cut = report.get("format_version") == 1 and report.get("reached_samples")
    return corrected.key if source_was_cut or step.store.folder(corrected).is_dir() else address.key


def _of_tokenizer(step: Step) -> str | None:
    return _named({"separate text for the budget": step.settings.extension_size == "auto"})


def _of_checkpoint(step: Step) -> str | None:
    folder = step.inputs.model_folder(step.base_model)
    config = read_optional_json(folder / "config.json")
    keys, (tokenizer,) = config | models.text_config(config), step.stage.parents
    nested = any(key.endswith("_config") for key in config) or models.files_in(folder, ("*processor_config.json",))
    return _named(
        {
            "half precision": _in_half_precision(step),
            "ids at any depth": nested and step.of(tokenizer).settings.method == "replace",
            "copies of tables": any(value for key, value in keys.items() if "nextn" in key or "mtp" in key),
            "a count that limits the logits": keys.get("unpadded_vocab_size"),
            "generation settings in the config": not (folder / "generation_config.json").is_file(),
        }
    )


def _of_bpb(step: Step) -> str | None:
    cuts_unspaced = step.settings.bpb.max_bytes > 0 and step.language.is_unspaced
    return _named({"half precision": _in_half_precision(step), "cuts near the limit": cuts_unspaced})


OF_TOKENIZER = Input("tokenizer_corrections", _LABEL, _of_tokenizer)
OF_CHECKPOINT = Input("checkpoint_corrections", _LABEL, _of_checkpoint)
OF_BPB = Input("bpb_corrections", _LABEL, _of_bpb)
