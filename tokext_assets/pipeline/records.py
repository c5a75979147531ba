"""What fertility and BPB records share: their text, their lineage, and their way into the warehouse."""

from collections.abc import Iterator
from typing import Any

from tokext_assets.config.corpus_choice import is_bundled
from tokext_assets.corpus.documents import read_documents
from tokext_assets.pipeline import build
from tokext_assets.pipeline.arm import REFERENCE, Arm, ScoredText
from tokext_assets.store import warehouse
from tokext_assets.store.overrides import OverrideStore
from tokext_assets.store.results import Kind, Record, Results


def documents_of(arm: Arm, text: ScoredText) -> Iterator[str]:
    return read_documents(arm.inputs.pinned(text.own)) if text.own else build.text_of(arm, text.member).heldout()


def describe(arm: Arm, text: ScoredText) -> dict[str, Any]:
    bundled = text.role == REFERENCE and is_bundled(arm.reference)
    language = text.member.language if text.member else None
    name = language.name if language else "english" if bundled else REFERENCE
    return {
        "eval_set": text.name,
        "role": text.role,
        "source": text.fingerprint,
        "eval_language": (text.own and text.own.language) or name,
        "unspaced": bool(language and language.is_unspaced),
        "bundled": bundled,
    }


def store_record(arm: Arm, kind: Kind, run_id: str, fingerprints: dict[str, str], **fields: Any) -> tuple[Record, bool]:
    header = {"language": arm.language.name, "method": arm.method, "label": None, "base_model": arm.base_model}
    content = header | {"fingerprints": fingerprints, "settings": arm.stored_settings()} | fields
    record, is_new = Results(arm.project.home).add(kind, run_id, content)
    if is_new:
        OverrideStore(arm.project.home).remember(arm.language.name, [arm.method], arm.overrides, pin_only=True)
        # On a shared volume, pods write only result files, and the `warehouse` asset is the one publisher.
        if arm.project.profile().executor == "local":
            warehouse.publish(arm.project.home)
    return record, is_new
