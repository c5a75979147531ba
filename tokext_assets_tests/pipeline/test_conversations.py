"""Logs with a system prompt and tools, and several weighted sources, through the stages."""

import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import tokext_assets
from tokext_assets.config.hardware import Hardware
from tokext_assets.config.sources import CorpusSettings, layered
from tokext_assets.evaluation import speed
from tokext_assets.evaluation.abilities.generation import Prompt, reply_to
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.runtime import InTransformers
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.tokenizer import thoughts
from tokext_assets_tests.conftest import (
    ENGLISH,
    HINDI,
    build,
    chats,
    edit,
    lines,
    load,
    megatron_flags,
    shuffled,
    stored,
    write_lines,
)
from tokext_assets_tests.tokenizer.test_exchanges import CHATML, TOOLS

SYSTEM = {"role": "system", "content": "You are the clerk of a ferry company, and you answer all its customers. " * 8}
ROWS = [{"messages": [SYSTEM, *turns], "tools": TOOLS} for turns in chats()]
LOGS = {"hindi": {"path": "logs.jsonl", "heldout_fraction": 0.3}}


def with_template(template):
    Path("base/chat_template.jinja").unlink(missing_ok=True)
    edit("base/tokenizer_config.json", chat_template=template)


@pytest.fixture
def logs(project, model):
    shutil.rmtree("base")
    shutil.copytree(model("instruct"), "base")
    with_template("{{ tools | tojson if tools }}" + CHATML)
    write_lines(Path("logs.jsonl"), map(json.dumps, ROWS))


def test_savings_are_those_of_the_traffic_with_prompts_and_completions_apart(logs, sql, tokext):
    step = build("add", until="tokenizer", corpora=LOGS)
    heldout = [chat.conversation for chat in CORPUS.text(step, step.members[0]).heldout()]
    counts = []
    for folder in ("base", *stored("tokenizer")):
        theirs = AutoTokenizer.from_pretrained(folder)
        options = {"tools": TOOLS, "add_generation_prompt": True, "return_dict": False}
        prompts = sum(len(theirs.apply_chat_template(each.turns[:-1], **options)) for each in heldout)
        counts.append((prompts, sum(len(theirs.encode(each.turns[-1]["content"])) + 1 for each in heldout)))
    query = "select * from fertility where eval_set = 'heldout' order by method desc"
    base, arm = sql(query)
    assert [(row["prompt_tokens"], row["completion_tokens"]) for row in (base, arm)] == counts
    assert arm["vs_base"] == pytest.approx(sum(counts[1]) / sum(counts[0]) - 1) and arm["requests"] == len(heldout)
    assert arm["completion_tokens_vs_base"] < arm["vs_base"] < arm["prompt_tokens_vs_base"] < 0
    assert load(stored("tokenizer")[0] / "summary.json")["budget_curve"][-1]["tokens"] == arm["tokens"]
    assert f"saves {-arm['vs_base']:.1%} of the tokens that a server sees" in tokext("compare", "hindi").out


def test_the_serving_report_times_logged_requests(logs, sql, compared):
    serving = {"engine": "transformers", "texts": 2, "prompt_tokens": 32, "written_tokens": 4}
    build("add", until="serving", corpora=LOGS, serving=serving)
    rows = {row["eval_set"]: row for row in sql("select * from serving where method = 'add'")}
    assert rows["heldout"]["request_seconds"] > rows["heldout"]["first_token_seconds"] > 0
    assert rows["reference"]["request_seconds"] is None
    (arm,) = compared()["arms"]
    timed = arm["serving"]["sets"][0]
    timed["base"]["target_letter_share"] = 0  # A random model keeps to no language.
    gain = speed.gain(arm["serving"])["value"]
    assert gain == pytest.approx(timed["base"]["request_seconds"] / timed["arm"]["request_seconds"])


def test_a_dry_run_finds_rows_that_the_template_cannot_take(logs, refusal):
    with_template(CHATML)
    said = refusal("run", "hindi", "--dry-run", adapt__tokens=1000, adapt__chat_rows="logs.jsonl")
    assert "does not show tools" in said and " of " + str(Path("logs.jsonl").resolve()) in said
    assert not stored("checkpoint")


def test_a_reply_that_is_marked_bad_is_neither_running_text_nor_in_megatrons_data(logs):
    rows = [{"prompt": turns[:1], "completion": turns[1:], "label": True} for turns in chats()]
    write_lines(
        Path("logs.jsonl"), map(json.dumps, [*rows, *(r | {"completion": "Bad.", "label": False} for r in rows)])
    )
    step = build("add", until="tokenized", corpora=LOGS)
    splits = load(stored("tokenized")[0] / "tokenized_report.json")["splits"].values()
    assert sum(split["docs"] for split in splits) == sum(split["chats_not_taught"] for split in splits) == len(rows)
    assert "Bad." not in "".join(CORPUS.text(step, step.members[0]).train())


def test_a_model_that_always_thinks_is_given_room_and_its_thought_is_not_graded(logs, monkeypatch):
    monkeypatch.setattr(thoughts, "THOUGHT_TOKENS", 20)
    with_template(CHATML.replace("assistant\\n'", "assistant\\n<think>'"))
    checkpoint, lengths = Checkpoint("base"), []
    lm = checkpoint.load(Hardware())
    lm.model.register_forward_hook(lambda *_: lengths.append(1))
    (reply,) = reply_to(InTransformers(lm, checkpoint.tokenizer), checkpoint.bpe, [Prompt.of("copy", "Say a")], [4])
    assert len(lengths) == 24 and reply["text"] == "" and not reply["stopped"]


def test_sources_count_by_their_weights_in_every_stage(logs, sql):
    write_lines(Path("wiki.txt"), [*shuffled(lines(HINDI), 300), "झझझ ठठठ"])
    write_lines(Path("small.txt"), (f"झझझ ठठठ {n}" for n in range(20)))
    write_lines(Path("code.txt"), (f"x{n} = 1" for n in range(500)))
    sources = {"wiki": {"path": "wiki.txt"}, "small": {"path": "small.txt", "weight": 3}}
    reference = {"sources": {"prose": {"path": str(ENGLISH), "weight": 4}, "code": {"path": "code.txt"}}}
    keys = {"corpus": {"sources": sources}, "reference_corpus": reference, "extension_size": 8}
    step = build("add", until="tokenizer", **keys)
    rows = {row["eval_set"]: row["vs_base"] for row in sql("select * from fertility where method = 'add'")}
    assert rows.keys() == {"wiki/heldout", "small/heldout", "reference"} and rows["small/heldout"] < -0.5
    sample = CORPUS.text(step, None).train_sample(3000)
    assert sum(len(text) for text in sample if "=" in text) / sum(map(len, sample)) == pytest.approx(0.2, abs=0.08)
    report = tokext_assets.tokenize("hindi", "data", "add", tokenize={"reference_share": 0.5})
    expected = {"train-small": 0.375, "train-wiki": 0.125, "reference-code": 0.1, "reference-prose": 0.4}
    assert report["weights"] == pytest.approx(expected) and len(megatron_flags(report).train_data_path) == 8


def test_sources_are_trained_on_exported_and_extended_again(logs, tokext):
    sources = {"wiki": {"path": "hindi.txt"}, "logs": {"path": "logs.jsonl"}}
    reference = {"sources": {name: {"path": str(ENGLISH)} for name in "ab"}}
    adapt = {"tokens": 2000, "checks": 1, "check_texts": 2}
    write_lines(Path("hindi.txt"), shuffled(lines(HINDI), 200))
    build("add", corpus={"sources": sources}, reference_corpus=reference, adapt=adapt, force=True)
    tokext("export", "hindi", "out", "--method", "add")
    assert str(Path.cwd()) not in Path("out/tokext_manifest.json").read_text()
    keys = {"language": "english", "corpus": {"sources": {"a": lines(ENGLISH), "b": {"path": ENGLISH, "weight": 2}}}}
    summary = tokext_assets.extend(
        model_id="out", method="add", extension_size=5, min_documents=1, output_dir="again", **keys
    )
    assert summary["corpus_counts"].keys() == {"english/a", "english/b"} and summary["warnings"] == []


def test_naming_other_text_replaces_the_sources_and_a_weight_alone_does_not():
    several = {"sources": {"a": {"path": "a"}}, "samples": 5}
    assert layered({"hf_dataset": "x", "hf_name": "y"}, several) == several
    assert layered(several, {"path": "b"}) == {"path": "b", "samples": 5}
    assert layered(several, {"sources": {"a": {"weight": 2}}})["sources"] == {"a": {"path": "a", "weight": 2}}
    assert CorpusSettings(**layered(several, {"sources": {"a": None, "b": {"path": "b"}}})).label == "b"
