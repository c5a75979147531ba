"""An export's model card, and what `tokext export` prints."""

from dataclasses import replace
from typing import Any

from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.report.opening import Shown
from tokext_assets.report.rendering import as_markdown
from tokext_assets.report.sections import report_of
from tokext_assets.report.tables import fenced
from tokext_assets.tokenizer.llama_cpp.patterns import LLAMA_CPP_REMEDY
from tokext_assets.tokenizer.pinning import PIN_FILE, RESAVING_ADVICE
from tokext_assets.utils.yaml_files import dump_yaml


def instructions(manifest: dict[str, Any]) -> str:
    steps = manifest["next_steps"]
    if "peft" in steps:
        return f"# peft. The adapter applies to base/, which has the trained embeddings.\n{steps['peft']}"
    if "llama_cpp" in steps:
        return f"# llama.cpp\n{steps['llama_cpp']}"
    lines = [
        f"# Nemotron's training recipes\n{steps['megatron_bridge']}",
        f"# Megatron Bridge, with a model config made from this folder\n{steps['megatron_bridge_overrides']}",
        f"# Megatron-LM\n{steps['megatron_lm']}",
        f"# Megatron-LM, in versions that have --legacy-tokenizer\n{steps['megatron_lm_legacy']}",
    ]
    return "\n\n".join([*lines, *([f"# {steps['padding']}"] if steps["padding"] else [])])


def facts(manifest: dict[str, Any]) -> list[str]:
    return [
        f"{manifest['vocab_size']:,} tokens in {manifest['rows']:,} embeddings. "
        f"{_of_new_rows(manifest['new_row_ids'])}",
        *(
            f"The base was extended for {each['language']} before. Its {len(each['new_row_ids']):,} tokens are kept."
            for each in manifest["earlier_languages"]
        ),
        _of_base_ids(manifest),
        "The pre-tokenizer is still the base's."
        if manifest["pretokenizer_is_base"]
        else "The pre-tokenizer differs from the base's. "
        "Never load it with fix_mistral_regex=True, whatever Transformers advises: that overwrites its pattern.",
        _of_llama_cpp(manifest),
        *([RESAVING_ADVICE] if PIN_FILE in manifest["sha256"] else []),
    ]


def _of_new_rows(ids: list[int]) -> str:
    if ids and ids[-1] - ids[0] < len(ids):
        return f"The {len(ids):,} new ones are ids {ids[0]} to {ids[-1]}."
    return f"The {len(ids):,} new ones are listed in the manifest, as new_row_ids." if ids else "None is new."


def _of_base_ids(manifest: dict[str, Any]) -> str:
    if manifest["base_ids_kept"]:
        return (
            "Every id of the base is unchanged"
            + (", except reserved ones" if manifest["reserved_ids_taken"] else "")
            + "."
        )
    change = "The base's ids were renumbered"
    if manifest["vocabulary_method"] == "swap":
        change = f"New tokens took the ids of {manifest['pruned_tokens']:,} of the base's"
    return f"{change}, so data that was tokenized with the base must be tokenized again."


def _of_llama_cpp(manifest: dict[str, Any]) -> str:
    if gguf := manifest["gguf"]:
        return (
            f"model.gguf is in {gguf['type']}, with the pre-tokenizer {gguf['pattern']}. "
            f"llama.cpp gave the checkpoint's ids for all {sum(gguf['verified_texts'].values()):,} texts that were "
            f"tried, predicts within {gguf['predictions']['divergence']:.3f} nats of it, and stops where it does."
        )
    if name := manifest["llama_cpp"]["name"]:
        return (
            f"llama.cpp can read it under the name {name}. Export with --format gguf: where its own converter or "
            "`ollama create` would give other ids, config.json makes them stop."
        )
    return f"llama.cpp cannot read it, so config.json makes its converter and `ollama create` stop. {LLAMA_CPP_REMEDY}"


def model_card(manifest: dict[str, Any], comparison: Comparison) -> str:
    base = manifest["base_model"]
    languages = [*dict.fromkeys(each["language"] for each in (*manifest["earlier_languages"], manifest))]
    library = "gguf" if manifest["gguf"] else "transformers"
    header = {"library_name": library, "tags": ["tokext", "tokenizer-extension", *languages]}
    header |= manifest["license"] | ({} if manifest["base_is_local"] else {"base_model": base.partition("@")[0]})
    licences = ", ".join(f"`{name}`" for name in manifest["licence_files"])
    arm = comparison.arms[0]
    main = Shown(arm, arm, "adapted_checkpoint") if manifest["training"] else Shown(arm, arm.resized or arm, None)
    if arm.quantised and arm.quantised.readiness_reason == manifest["readiness_reason"]:
        main = Shown(arm, arm.quantised, arm.quantised.label)
    elif main.judged.readiness_reason != manifest["readiness_reason"]:  # Its quantisation was not judged.
        own = {key: manifest[key] for key in ("readiness", "readiness_reason")}
        main = main._replace(judged=replace(main.judged, **own))
    parts = [
        f"---\n{dump_yaml(header)}---",
        f"# A checkpoint extended for {' and '.join(languages)}",
        f"Made by tokext {manifest['tokext_version']} with the recipe `{manifest['method']}` and the initialiser "
        f"`{manifest['engine']}`, from this base:",
        fenced(base),
        f"This is its {manifest['stage']} checkpoint. Readiness: `{manifest['readiness']}`.",
        fenced(manifest["readiness_reason"]),
        "\n".join(f"- {fact}" for fact in facts(manifest)),
        "## Measured" if manifest["training"] else "## Measured before any training",
        as_markdown([each for each in report_of(comparison, main) if not each.is_private], with_charts=False),
        comparison.caution,
        "## Next",
        fenced(instructions(manifest)),
        "`tokext_manifest.json` has the sizes, the new embedding ids, the lineage and each file's checksum.",
        "## Licence",
        f"The base's terms apply: see {licences or 'its model page, since it came with no licence file'}.",
    ]
    return "\n\n".join(parts) + "\n"
