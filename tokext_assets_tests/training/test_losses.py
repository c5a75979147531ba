import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tokext_assets.model import causal_lm
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.tokenizer.exchanges import Exchange
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.training import chat, generation_eval, validation
from tokext_assets.training.dialogues import FORMS
from tokext_assets.training.examples import Batch, Example
from tokext_assets.training.joins import log_share_apart
from tokext_assets.training.losses import DEPTHS, LOSSES
from tokext_assets.training.sampler import ExampleSampler
from tokext_assets.training.token_stream import TokenStream
from tokext_assets_tests.conftest import ENGLISH, HINDI, build, chats, lines, shuffled, write_lines
from tokext_assets_tests.training.conftest import SHORT

TURNS = [
    {"role": "user", "content": "a नमस्ते"},
    {"role": "assistant", "content": "a"},
    {"role": "user", "content": "और?"},
    {"role": "assistant", "content": "मैं ठीक हूँ।"},
]


def lesson_of(text, loss_mask, distillation_mask, replay=False):
    ids = np.array([0, *open_tokenizer("out").encode([text])[0][:24]])
    return Example(ids, np.full(len(ids) - 1, loss_mask), np.full(len(ids) - 1, distillation_mask), replay)


def test_each_loss_is_what_the_two_checkpoints_give(train, trainers):
    job, _ = train(recipe="edges")
    trainable, plan = trainers[0].objective, job.plan
    hindi, english = lesson_of(lines(HINDI)[0], True, False), lesson_of(lines(ENGLISH)[0], False, True, True)
    distilled = replace(hindi, loss_mask=~hindi.loss_mask, distillation_mask=hindi.loss_mask)
    totals = dict(zip(LOSSES, trainable(Batch(0, [hindi, english, distilled]))[1], strict=True))
    before_new = np.isin(hindi.ids, plan.new_ids).argmax()
    assert totals["drift"][1] == before_new > 0
    totals = torch.stack([totals["next_token"], totals["distillation"] + totals["drift"], totals["replay"]])
    own, base = (AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False) for folder in ("out", "base"))

    def predicted(model, ids):
        return model(torch.tensor(ids)[None]).logits[0, :, : len(plan.extended.tokens)].softmax(1)

    def divergence(theirs, ours):
        return float((theirs * (theirs / ours).log()).sum())

    ours, size = predicted(own, hindi.ids[:-1]), len(plan.base.tokens)
    pieces = {i: [i] for i in plan.kept} | dict(zip(plan.new_ids, plan.subtokens, strict=True))
    distillation, apart = 0, trainable.log_share_apart.to_dense().exp()
    for at, label in enumerate(hindi.ids[1:]):
        theirs = predicted(base, [piece for i in hindi.ids[: at + 1] for piece in pieces[i]])[-1]
        theirs[: apart.shape[1]] *= apart[hindi.ids[at]]
        theirs /= theirs.sum()
        by_subtoken = torch.zeros(size).index_add(0, torch.tensor([own[0] for own in pieces.values()]), ours[at])
        distillation += divergence(theirs, by_subtoken) - float((ours[at, label] / by_subtoken[pieces[label][0]]).log())
    replay = divergence(predicted(base, english.ids[:-1]), predicted(own, english.ids[:-1])[:, :size])
    next_token = -float(ours[range(len(ours)), hindi.ids[1:]].log().sum())
    assert totals[:, 0].tolist() == pytest.approx([next_token, distillation, replay], rel=1e-3)
    assert totals[:, 1].tolist() == [len(hindi.loss_mask), len(hindi.loss_mask), len(english.loss_mask)]


def test_the_base_is_not_followed_where_our_tokenizer_would_have_joined_two_pieces(train):
    plan = train(tokens=1)[0].plan
    ids = plan.extended.ids
    joined, (left, right) = next(
        (token, [ids[part] for part in parts])
        for parts in plan.extended.merges
        if (token := ids["".join(parts)]) in plan.new_ids
    )
    found = log_share_apart(plan, [np.array([joined] * 6 + [left, right, 70, left, 70], np.int32)]).to_dense().exp()
    assert found[left, right] == pytest.approx((1 + 1) / (1 + 1 + 6)) and (found != 1).sum() == 1


def test_the_gradient_through_the_head_in_parts_is_that_of_the_whole_loss(train, trainers, monkeypatch):
    train(recipe="full")
    trainable, example = trainers[0].model, lesson_of(lines(HINDI)[0], True, False)
    ids, parameters = torch.tensor(example.ids), list(trainers[0].trainer.optimizer.parameters.values())
    logits = trainable.logits(trainable.hidden(ids[None, :-1])[0])
    whole = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum")
    expected = torch.autograd.grad(whole, parameters)
    monkeypatch.setattr(causal_lm, "CPU_LOGITS_AT_ONCE", 5 * len(trainable.lm.head.weight))
    found = torch.autograd.grad(trainers[0].objective(Batch(0, [example]))[0], parameters)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_hidden_states_are_compared_at_the_last_subtoken_of_each_token(train, trainers):
    train(hidden_weight=1, tokens=1)
    example, worker = lesson_of(lines(HINDI)[0], False, True), trainers[0]
    own, base, ids = open_tokenizer("out"), AutoModelForCausalLM.from_pretrained("base"), example.ids[:-1]
    ((_, states),) = worker.objective._teach([example], DEPTHS)
    for end in range(2, len(ids) + 1):
        if "\ufffd" not in (text := own.decode(ids[1:end].tolist())):
            read = base(torch.tensor([[0, *open_tokenizer("base").encode([text])[0]]]), output_hidden_states=True)
            torch.testing.assert_close(states[-1][end - 1], read.hidden_states[-1][0, -1], atol=1e-4, rtol=0)
    english = lesson_of(lines(ENGLISH)[0], False, True)
    of_hindi, of_english = (
        worker.objective(Batch(0, [each]))[1][LOSSES.index("hidden")] for each in (example, english)
    )
    assert of_hindi[1] == len(example) - 1 and of_english[0] < 0.05 * of_hindi[0]


def test_the_labels_of_a_long_example_take_memory_in_proportion_to_it(train):
    plan, rng = train(tokens=1)[0].plan, np.random.default_rng(0)
    stream = TokenStream([rng.integers(len(plan.extended.tokens), size=20_000)], [0], 8192)
    sampler = ExampleSampler(stream, plan, 8192, 0, 0, draws_labels=True)
    tracemalloc.start()
    example, (_, peak) = sampler.text(rng), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6 and (example.drawn_labels != example.ids[1:, None]).any()
    for at in range(200):
        assert not set(example.drawn_labels[at]) & set(example.ids[1 : at + 1]) - {example.ids[at + 1]}


@pytest.mark.usefixtures("keeps_the_last")
def test_imitation_teaches_as_written_only_what_is_copied_and_asks_the_base_to_translate(rebase, train, trainers):
    rebase("instruct")
    job, _ = train(tokens=4000, imitate=True, backbone_rate=None, echo_share=0, replay_share=0)
    examples, decode = [trainers[0].mixture[n] for n in range(60)], open_tokenizer("out").backend.decode
    texts = [decode(each.ids.tolist(), False) for each in examples]
    assert not any((each.loss_mask & each.distillation_mask).any() for each in examples)
    assert all("<|im_start|>user" in text for each, text in zip(examples, texts, strict=True) if each.loss_mask.any())
    assert all(any(name in text for text in texts) for name in ("Hindi", "English"))
    assert (job.settings.peak_backbone_rate, *map(job.settings.or_default, ("hidden_weight", "replay_share"))) == (
        5e-5,
        3,
        0,
    )
    assert not trainers[0].objective.log_share_apart.values().any()

    whole = next(each for each in examples if each.opening_weight > 1)
    assert not whole.distillation_mask[:5].any()
    assert trainers[0].objective(Batch(0, [whole]))[1][1:3, 1].sum() == whole.distillation_mask.sum() + 9


@pytest.mark.parametrize(
    ("reply", "english"),
    [
        ("Here is the English translation:\n\nThe sun is up.<|im_end|>", "The sun is up."),
        ('The translation of "सूरज उगा" is "The sun is up".', "The sun is up"),
        ("The sun is up.", "The sun is up."),
        ("सूरज उगा", None),
    ],
)
def test_a_sentence_is_also_taught_as_the_reply_to_the_bases_english(base, monkeypatch, reply, english):
    monkeypatch.setattr(chat, "replies_of_base", lambda *_: [Exchange("asked", reply)])
    monkeypatch.setattr(chat, "TRANSLATION_FORMS", ["{language}: ({text})"])
    _, *back = chat.translations(
        None, open_tokenizer(base("instruct")), ["सूरज उगा"], [], ["Hindi"], np.random.default_rng(0)
    )
    assert [(f"Hindi: ({english})" in each.prompt, each.reply) for each in back] == [(True, "सूरज उगा")] * bool(english)


def test_imitation_follows_the_base_on_the_users_own_conversations_too(rebase, train, trainers):
    rebase("instruct")
    Path("chat.jsonl").write_text(json.dumps({"messages": TURNS}))
    train(tokens=1, chat_rows="chat.jsonl", imitate=True, replay_share=0)
    own = trainers[0].prepared.conversations["target"][0]
    drawn = next(each for each in map(trainers[0].mixture.__getitem__, range(20)) if np.array_equal(each.ids, own.ids))
    assert np.array_equal(drawn.distillation_mask, own.loss_mask) and not drawn.loss_mask.any()


def test_the_mix_follows_its_shares_and_the_reference_language_is_only_replayed(rebase, train, trainers):
    rebase("instruct")
    train(tokens=1, replay_share=0.3, chat_share=0.4)
    examples, opening = (
        [trainers[0].mixture[n] for n in range(200)],
        open_tokenizer("out").encode(["<|im_start|>system"])[0],
    )
    assert np.mean([example.replay for example in examples]) == pytest.approx(0.3, abs=0.02)
    assert np.mean([example.ids[: len(opening)].tolist() == opening for example in examples]) == pytest.approx(
        0.4, abs=0.02
    )
    assert not any(example.loss_mask.any() for example in examples if example.replay)
    assert all(trainers[0].prepared.conversations.values())


def test_the_checks_read_neither_what_is_trained_on_nor_what_judges_the_result(train, trainers):
    train(tokens=1)
    step, prepared, files = build("add", until="checkpoint"), trainers[0].prepared, open_tokenizer("out")
    trained = " ".join(files.decode(ids.tolist()) for ids in prepared.documents["target"])
    heldout = " ".join(CORPUS.text(step, step.members[0]).heldout())
    sentences = [item.answer for item in prepared.items["target"] if item.probe == "alone"]
    assert sentences and not any(sentence in trained + heldout for sentence in sentences)

    def triples(wordings):
        split = [[word for word in wording.lower().split() if "{" not in word] for wording in wordings]
        return {tuple(words[at : at + 3]) for words in split for at in range(len(words) - 2)}

    checking = triples(sum(validation.REPLY_FORMS + generation_eval.WORDINGS, ()))
    assert checking and triples([*chat.PROMPTS, *chat.TRANSLATION_FORMS, *sum(FORMS, ())]).isdisjoint(checking)


def test_chat_rows_are_trained_inside_the_template_on_the_assistants_turns_alone(rebase, train, trainers):
    rebase("instruct")
    long = [{"role": "user", "content": "hello " * 3000}, TURNS[1]]
    Path("chat.jsonl").write_text("\n".join(json.dumps({"messages": turns}) for turns in (TURNS, TURNS, long)))
    _, report = train(tokens=1, chat_rows="chat.jsonl")
    example, decode = trainers[0].prepared.conversations["target"][0], open_tokenizer("out").backend.decode
    assert decode(example.ids[1:][example.loss_mask].tolist(), False) == "a<|im_end|>मैं ठीक हूँ।<|im_end|>"
    assert "<|im_start|>user\na नमस्ते<|im_end|>" in decode(example.ids.tolist(), False)
    assert "1 of 3 rows" in str(report["warnings"]) and "are not taught. One is row 3" in str(report["warnings"])


def test_a_corpus_of_chat_rows_is_trained_inside_the_template_too(rebase, train, trainers):
    rebase("instruct")
    write_lines(Path("chat.jsonl"), (json.dumps({"messages": turns}) for turns in chats()))
    train(tokens=1, arm={"corpora": {"hindi": {"path": "chat.jsonl"}}})
    decode, prepared = open_tokenizer("out").backend.decode, trainers[0].prepared
    distillation_mask = {
        decode(each.ids[1:][each.loss_mask].tolist(), False) for each in prepared.conversations["target"]
    }
    assert distillation_mask and distillation_mask < {f"{turns[1]['content']}<|im_end|>" for turns in chats()}
    assert not any(
        item.answer in reply
        for item in prepared.items["target"]
        if item.probe == "alone"
        for reply in distillation_mask
    )


def test_long_conversations_are_whole_and_take_only_their_share_of_the_budget(rebase, train, trainers):
    rebase("instruct")
    write_lines(Path("chat.jsonl"), (json.dumps({"system": "Be brief. " * 200, "messages": t}) for t in chats()))
    train(tokens=1, chat_rows="chat.jsonl", replay_share=0)
    (trainer,), end = trainers, open_tokenizer("out").special_id("eos_token")
    length, examples = trainer.prepared.length, list(filter(None, map(trainer.mixture.__getitem__, range(1000))))
    long = [each for each in examples if len(each.ids) > 600]
    assert all(each.ids[-1] == end and each.loss_mask[-1] for each in long)
    assert sum(len(each.loss_mask) for each in long) / (1000 * length) == pytest.approx(0.5 * 0.6, abs=0.04)
    passes = [batch.examples for step in range(200) for batch in trainer.batches(step)]
    assert (
        all(len(own) == 1 for own in passes if len(own[0].ids) > 600) and max(len(own[0].ids) for own in passes) > 600
    )


def test_chat_rows_that_are_also_the_corpus_do_not_teach_its_held_out_rows(rebase, train, trainers):
    rebase("instruct")
    write_lines(Path("chat.jsonl"), (json.dumps({"messages": turns}) for turns in chats()))
    corpus = {"corpora": {"hindi": {"path": "chat.jsonl", "heldout_fraction": 0.3}}}
    _, report = train(chat_rows="chat.jsonl", arm=corpus)
    step, decode = build("add", until="tokenizer", **corpus), open_tokenizer("out").decode
    taught = [decode(each.ids.tolist()) for each in trainers[0].prepared.conversations["target"]]
    heldout = [chat.conversation.turns for chat in CORPUS.text(step, step.members[0]).heldout()]
    assert taught and heldout and "are held out" in str(report["warnings"])
    assert not any(all(turn["content"] in text for turn in turns) for turns in heldout for text in taught)


def test_the_conversations_of_a_source_count_by_its_weight(rebase, trainers):
    rebase("instruct")
    write_lines(Path("chat.jsonl"), (json.dumps({"messages": turns}) for turns in chats()))
    sources = {"wiki": {"path": "hindi.txt", "weight": 9}, "logs": {"path": "chat.jsonl"}}
    write_lines(Path("hindi.txt"), shuffled(lines(HINDI), 200))
    build("add", corpus={"sources": sources}, adapt=SHORT | {"replay_share": 0, "length": 512}, force=True)
    mixture, own = trainers[0].mixture, {id(each.ids) for each in trainers[0].prepared.conversations["target"]}
    assert np.mean([id(mixture[n].ids) in own for n in range(300)]) == pytest.approx(0.5 * 0.6 * 0.1, abs=0.015)
