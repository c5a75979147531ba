import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from tokext_assets.config.evaluation import Windowing
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.probes import items_of
from tokext_assets.model.causal_lm import CPU_TOKENS_AT_ONCE, GPU_TOKENS_AT_ONCE, CausalLM, batch_that_fits
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.runtime import InTransformers
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.training.initialisers import _Run
from tokext_assets_tests.bases import write_small_pythia
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, SMALL_BUDGETS, killed, weights
from tokext_assets_tests.conftest import ENGLISH, HINDI, lines, write_lines

pytestmark = pytest.mark.usefixtures("short_fit")
SHORT = SMALL_BUDGETS | {"method": "distill", "distill__tokens": 2400}


@pytest.fixture
def trainers(monkeypatch):
    """Each with the input embeddings that it had before its first step."""
    seen, train = [], _Run.train

    def noted(run, *arguments):
        run.first_inputs = run.model.embeddings.values().inputs
        seen.append(run)
        return train(run, *arguments)

    monkeypatch.setattr(_Run, "train", noted)
    return seen


@pytest.mark.parametrize(
    ("name", "model_type", "how", "keys"),
    [
        ("smol", "llama", "add", {"tie_word_embeddings": True}),
        ("smol", "phi", "replace", {}),
        ("gemma", "gemma2", "replace", {"final_logit_softcapping": 9.0}),
        ("instruct", "llama", "replace", {}),
        ("gpt2", "gpt2", "add", {"max_position_embeddings": 32}),
    ],
)
def test_the_checkpoint_is_the_model_that_was_trained(model, resize, trainers, name, model_type, how, keys):
    folder = model(name, model_type, **keys)
    report = resize(folder, name, how, pad_to_multiple_of=1, **SHORT)
    (trainer,) = trainers
    plan, ids = trainer.context.plan, torch.tensor([open_tokenizer("out").encode(lines(HINDI))[0][:20]])
    saved = AutoModelForCausalLM.from_pretrained("out")
    with torch.no_grad():
        trained = trainer.model.logits(trainer.model.hidden(ids)[0])
        torch.testing.assert_close(saved(ids).logits[0, :, : trained.shape[1]], trained, atol=2e-3, rtol=0)
    base = AutoModelForCausalLM.from_pretrained(folder)
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.equal(getattr(saved, table)().weight[plan.kept_ids], getattr(base, table)().weight[plan.old_ids])
    assert report["tied"] == base.config.tie_word_embeddings and report["engine"]["dialogues"] == (name == "instruct")


def test_an_untied_copy_of_the_head_gets_the_rows_of_the_tied_model(model, resize):
    folder = model(tie_word_embeddings=True)
    resize(folder, output_dir="tied", **SHORT)
    assert not resize(folder, untie=True, **SHORT)["tied"]
    assert all(torch.equal(weights("out")[name], weights("tied")[INPUT]) for name in (INPUT, OUTPUT))


def test_a_row_whose_token_the_corpus_lacks_is_trained_too(model, resize, trainers):
    few = write_lines(Path("few.txt"), lines(HINDI)[:3])
    report = resize(model(), **SHORT | {"corpus__path": few, "distill__tokens": 6000, "distill__share_rows": False})
    (trainer,) = trainers
    in_corpus = np.isin(trainer.context.plan.new_ids, trainer.stream.ids)
    assert 0 < in_corpus.mean() < 0.8 and report["engine"]["rows_read"] == 200
    assert (trainer.model.embeddings.values().inputs != trainer.first_inputs).any(1).all()
    assert "no training example" not in str(report["warnings"])
    assert "of 200 new tokens occurred in no training example" in str(
        resize(model(), **SHORT | {"distill__tokens": 1})["warnings"]
    )


def test_a_dialogue_teaches_the_replies_and_their_end_and_never_the_prompts(model, resize, trainers):
    resize(model("instruct"), "instruct", **SHORT | {"distill__tokens": 1})
    files = open_tokenizer("out")
    for seed in range(20):
        example = trainers[0].mixture.samplers["target"].dialogue(np.random.default_rng(seed))
        text = files.backend.decode(example.ids.tolist(), skip_special_tokens=False)
        replies = re.findall(r"<\|im_start\|>assistant\n(.*?(?:<\|im_end\|>|\Z))", text, re.DOTALL)
        distillation_mask = files.backend.decode(
            example.ids[1:][example.distillation_mask | example.loss_mask].tolist(), skip_special_tokens=False
        )
        assert distillation_mask == "".join(replies) and not (example.loss_mask & example.distillation_mask).any()


def test_resumed_on_a_device_that_takes_other_batches_it_trains_and_reports_the_same(model, resize, monkeypatch):
    keys = SHORT | {"distill__tokens": 4000}
    unbroken = resize(model(), output_dir="unbroken", **keys)["engine"]
    with killed(at_step=7):
        resize(model(), **keys)
    monkeypatch.setattr(CausalLM, "tokens_at_once", lambda *_, **__: 96)
    resumed = resize(model(), **keys)["engine"]
    assert resumed["tokens_trained"] == unbroken["tokens_trained"] == 21 * 192 and resumed["resumed_at_step"] == 7
    torch.testing.assert_close(weights("out"), weights("unbroken"), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["smol", "instruct"])
def test_it_says_how_long_it_will_take_and_resumes_to_the_same_rows(model, resize, tokext, extended, name):
    keys = SHORT | {"distill__tokens": 4000}
    given = {"base_model": model(name), "extended_tokenizer": extended(name), "output_dir": "unbroken"}
    said = tokext("init-embeddings", **given | keys).err
    assert re.search(r"distill takes up to 4,000 tokens, and about \d+ more minute", said)
    with killed(at_step=7):
        resize(model(name), name, **keys)
    assert resize(model(name), name, **keys)["engine"]["resumed_at_step"] == 7
    assert Path("out/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_real_model_can_copy_what_distill_added_and_not_what_calibrated_did(resize, tokext):
    texts = lines(HINDI)
    pythia = write_small_pythia(Path("pythia"), [*lines(ENGLISH), *texts, "1. \n2. \n3. \n4. "])
    train = write_lines(Path("train.txt"), texts[8:])
    tokext("extend", model_id=pythia, method="add", extension_size=150, corpus__path=train, output_dir="own")
    files, copy = Checkpoint("./pythia").tokenizer, {}
    items = items_of("copy", EvalData(list(map(sentences_of, texts[:8])), files, 64), range(6))
    for engine in ("calibrated", "distill"):
        keys = {"method": engine, "corpus__path": train, "distill__tokens": 8000, "extended_tokenizer": "own/add"}
        assert resize(pythia, **SHORT | keys)["text_start"] == ["Ċ"]
        out = Checkpoint("./out")
        read = read_items(InTransformers(out.load(Windowing()), out.tokenizer.starting_with(["Ċ"])), items)
        copy[engine] = sum(sum(each["nats"]) for each in read)
    assert copy["distill"] < 0.5 * copy["calibrated"], copy


@given(st.integers(0, 2**38), st.integers(1, 128), st.sampled_from([576, 4096, 16_384]))
def test_the_batch_grows_with_memory_in_doublings(spare, layers, width):
    tokens, with_twice_as_much = batch_that_fits(spare, layers, width), batch_that_fits(2 * spare, layers, width)
    assert CPU_TOKENS_AT_ONCE <= tokens <= GPU_TOKENS_AT_ONCE and with_twice_as_much in (tokens, 2 * tokens)
    assert tokens == CPU_TOKENS_AT_ONCE or tokens * layers * width * 4 * 40 <= spare / 2
