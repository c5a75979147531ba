"""`tokext score`."""

import uuid
from pathlib import Path
from typing import Any

from tokext_assets.commands.compare import compare
from tokext_assets.config.project import Project
from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.model.adapters import base_of_adapter, write_merged
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import RESUME, Arm
from tokext_assets.pipeline.ensure import add_record, ensure
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.resolve import partition_spec, with_results
from tokext_assets.pipeline.stage import Report
from tokext_assets.pipeline.stages.abilities import ABILITIES
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.eval_sets import scored_texts
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.gguf import GGUF
from tokext_assets.pipeline.stages.gguf_abilities import base_as_gguf
from tokext_assets.pipeline.stages.judging import judged, of_checkpoint, of_gguf
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.serving.gguf import llama_cpp_ids, require_same_ids
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.outputs import scratch_folder


def score(project: Project, language: str, recipe_name: str, checkpoint: str, label: str | None) -> Comparison:
    """Scores a checkpoint, adapter or GGUF that was trained from this arm's or, as a control, from its base."""
    language = with_results(project, language, [recipe_name.lower()])
    arm = Arm(partition_spec(project, language, recipe_name.lower()), Inputs(project.home))
    label = label or Path(checkpoint).name
    if Path(checkpoint).suffix.lower() == ".gguf":
        _score_gguf(arm, Path(checkpoint).expanduser(), label)
    elif base_model := base_of_adapter(model_files.tokenizer_folder(checkpoint)):
        with scratch_folder(project.home / RESUME / "merged") as merged:
            adapter = model_files.adapter_folder(checkpoint)
            write_merged(adapter, Checkpoint(base_model, arm.spec.recipe.trust_remote_code), merged)
            _score(arm, str(merged), checkpoint, label)
    else:
        _score(arm, checkpoint, checkpoint, label)
    return compare(project, language)


def _score(arm: Arm, checkpoint: str, given_as: str, label: str) -> None:
    run_id, model = f"score-{uuid.uuid4()}", arm.step(BPB).open(checkpoint)
    files, counting = model.tokenizer, ensure(arm, [FERTILITY], run_id).step
    theirs, own, base = (
        each.backend.get_vocab() for each in (files, TOKENIZER.opened(counting).files, counting.base.tokenizer)
    )
    if not (own.items() <= theirs.items() or base == theirs):
        raise UserError(f"{given_as} does not have the tokenizer of {arm}. Name the arm that it came from.")
    ABILITIES.check_ready_to_run(arm.step(ABILITIES))
    tokenizer = arm.inputs.base_tokenizer(checkpoint)
    weights = fingerprint(arm.inputs.base_weights(checkpoint), tokenizer)

    scores: dict[str, Any] = {"sets": BPB.sets(arm.step(BPB), model, weights)}
    scores["counted"], _ = FERTILITY.sets(counting, scored_texts(arm.step(BPB)), lambda: files, tokenizer, ())
    scores["earlier_languages"] = BPB.prior_languages(arm.step(BPB))
    _record(arm, BPB, run_id, label, weights, scores)
    step = arm.step(ABILITIES)
    found = judged(step, of_checkpoint(step.base, step.lineage["base"]), of_checkpoint(model, weights), is_trained=True)
    _record(arm, ABILITIES, run_id, label, weights, found)


def _score_gguf(arm: Arm, path: Path, label: str) -> None:
    """One with the arm's tokenizer meets the base under its own quantisation. One with the base's is the base,
    quantised, and meets the base as it is."""
    from tokext_assets.serving.runtime import GgufFile

    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    run_id, file, step = f"score-{uuid.uuid4()}", GgufFile(path), arm.step(ABILITIES)
    tokens = file.field("tokenizer.ggml.tokens") or []
    own = Bpe(TOKENIZER.opened(ensure(arm, [FERTILITY], run_id).step).files)
    is_arm = _spells_as(tokens, own)
    if not (is_arm or _spells_as(tokens, step.base.bpe)):
        raise UserError(f"{path} does not have the tokenizer of {arm}. Name the arm that it came from.")
    bpe = own if is_arm else step.base.bpe
    files = bpe.files
    if (file.field("tokenizer.chat_template") or "").strip() != files.named_templates().get("default", "").strip():
        raise UserError(
            f"{path} has another chat template than {arm}, whose tests would not show it. Convert it again."
        )
    # It is given ids, so a server that read its text otherwise would go unnoticed.
    texts = GGUF.texts(arm.step(GGUF))["held-out"][:100]
    require_same_ids(bpe, texts, llama_cpp_ids(path, bpe, texts), f"llama.cpp, with {path},", "held-out")
    ABILITIES.check_ready_to_run(step)
    weights = arm.inputs.files(str(path), [path])
    base = base_as_gguf(arm.step(GGUF), file.type) if is_arm else of_checkpoint(step.base, step.lineage["base"])
    found = judged(step, base, of_gguf(path, files, weights), is_trained=True)
    kinds = {"type": file.type, "base": file.type if is_arm else "unquantised"}
    _record(arm, ABILITIES, run_id, label, weights, found | {"gguf": kinds})


def _spells_as(tokens: list[str], bpe: Bpe) -> bool:
    """Converters write added tokens each in their own way, and add padding."""
    plain = (i for i in range(len(bpe.tokens)) if i not in bpe.added)
    is_padding = all(token.startswith("[PAD") for token in tokens[len(bpe.tokens) :])
    return len(tokens) >= len(bpe.tokens) and is_padding and all(tokens[i] == bpe.tokens[i] for i in plain)


def _record(arm: Arm, report: Report, run_id: str, label: str, weights: str, fields: dict[str, Any]) -> None:
    named = {"kind": report.metric.other_kinds[0], "label": label}
    add_record(
        arm, report, run_id, named | {"fingerprints": arm.step(report).lineage | {"checkpoint": weights}} | fields
    )
