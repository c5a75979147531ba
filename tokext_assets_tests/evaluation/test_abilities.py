"""What models are asked and how they are scored, against plain Transformers."""

import math
from pathlib import Path

import pytest
import regex
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokext_assets.config.evaluation import Windowing
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.sentences import sentences_of, words_of
from tokext_assets.evaluation.abilities import tasks
from tokext_assets.evaluation.abilities.attribution import attribution_of, nats_in_old_tokens
from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.findings import PROBES
from tokext_assets.evaluation.abilities.languages import ENGLISH
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.probes import Item, items_of, paired_bits, probe_items
from tokext_assets.evaluation.abilities.spellings import Spellings
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.generation import generate
from tokext_assets.model.runtime import InTransformers
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.training import chat, generation_eval, validation
from tokext_assets.training.dialogues import FORMS
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, edit_weights
from tokext_assets_tests.conftest import HINDI, lines


def running(folder):
    checkpoint = Checkpoint(str(Path(folder).resolve()))
    return InTransformers(checkpoint.load(Windowing()), checkpoint.tokenizer.starting_with(["<|endoftext|>"]))


def data_of(model):
    return EvalData(list(map(sentences_of, lines(HINDI))), model.files, 32)


def log_probabilities(folder, text):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    ids = tokenizer(text, add_special_tokens=False).input_ids
    with torch.no_grad():
        return ids, model(torch.tensor([[tokenizer.bos_token_id, *ids]])).logits[0].log_softmax(1)


@pytest.fixture
def arm(model, extended, tokext):
    base = model(initializer_range=0.3)
    tokext("init-embeddings", base_model=base, extended_tokenizer=extended("smol"), method="subword", output_dir="arm")
    return base, Path("arm")


def test_each_probe_is_the_bits_of_its_answer_after_its_cue(arm):
    def bits(folder, text):
        ids, table = log_probabilities(folder, text)
        return -float(table[range(len(ids)), ids].sum()) / math.log(2)

    items = probe_items(data_of(running(arm[0])), 2)
    for item, *read in zip(items, *(read_items(running(folder), items) for folder in arm), strict=True):
        expected = [bits(folder, item.text) - (bits(folder, item.cue) if item.cue else 0) for folder in arm]
        assert paired_bits(item, *read) == pytest.approx((*expected, len(item.answer.encode())), rel=1e-4)
    assert all(item.answer.strip() in item.cue for item in items if item.probe in ("copy", "lookup"))


def test_bits_count_every_spelling_and_on_average_no_more(arm, monkeypatch):
    edit_weights(arm[1], lambda tensors: tensors[OUTPUT].mul_(0.1))  # So that many spellings matter.
    model = running(arm[1])
    own, spellings = Bpe(model.files), Spellings(Bpe(running(arm[0]).files), Bpe(model.files))
    text = next(
        own.text(i) for i in spellings.new_ids if len(spellings.old_ids(i)) >= 4 and "\ufffd" not in own.text(i)
    )
    old = [i for token in model.files.encode([text])[0] for i in spellings.old_ids(token)]

    def every_spelling(rest):
        for end in range(1, len(rest) + 1):
            token = rest[0] if end == 1 else spellings.by_bytes.get(b"".join(own.token_bytes[i] for i in rest[:end]))
            if token is not None:
                yield from ([token, *tail] for tail in (every_spelling(rest[end:]) if rest[end:] else [[]]))

    # Short tokens are made likely, or the spelling with fewest tokens would be all that counts.
    with torch.no_grad():
        model.lm.head_weight[len(spellings.base.tokens) :] *= 0
    real = type(model).log_probabilities

    def favouring(self, texts):
        for number, table in real(self, texts):
            table = table.clone()
            table[:, [*old, *(i for path in paths for i in path if i not in model.files.encode([text])[0])]] += 7
            yield number, table.log_softmax(1)

    paths = list(every_spelling(old))
    monkeypatch.setattr(type(model), "log_probabilities", favouring)
    scored = model.log_probabilities([(model.files.start_ids + path, 1) for path in paths])
    each = {tuple(paths[n]): math.exp(table[range(len(table)), paths[n]].sum()) for n, table in scored}
    read = read_items(model, [Item("alone", "", text)] * 200, spellings)
    estimates = [math.exp(one["spared"] - sum(one["nats"])) for one in read]
    assert each[tuple(old)] + each[tuple(model.files.encode([text])[0])] < 0.5 * sum(each.values())
    assert sum(estimates) / len(estimates) == pytest.approx(sum(each.values()), rel=0.05)


@pytest.mark.parametrize("damaged", ["weights", "reading", "writing"])
def test_the_loss_is_put_where_the_damage_is(arm, damaged):
    """The prompts hold new tokens only where reading is damaged, and the answers only where writing is."""
    base = running(arm[0])
    old = base.files.size

    def damage(tensors):
        noise = torch.Generator().manual_seed(0)
        if damaged == "weights":
            tensors["model.norm.weight"].mul_(-1)
        elif damaged == "reading":
            tensors[INPUT][old:].normal_(generator=noise)
        else:
            tensors[OUTPUT][old:].normal_(std=5, generator=noise)

    edit_weights(arm[1], damage)
    model = running(arm[1])
    cues = [line[:40] for line in lines(HINDI)[:12]] if damaged == "reading" else ["It was", "We are", "The end"]
    prompts = [base.files.start_ids + ids for ids in base.files.encode(cues)]
    plain = [i for i in range(old) if regex.fullmatch(" [a-z]+", base.files.decode([i]))]
    tables = dict(base.log_probabilities([([*ids, 0], len(ids)) for ids in prompts]))
    items = [Item("open", cue, base.files.decode([plain[tables[n][0, plain].argmax()]])) for n, cue in enumerate(cues)]
    spellings = Spellings(Bpe(base.files), Bpe(model.files))
    old_tokens = nats_in_old_tokens(model, base.files, spellings, items)
    parts = vars(attribution_of(read_items(base, items), read_items(model, items, spellings), old_tokens))
    assert parts.pop(damaged) > 0.2 and max(map(abs, parts.values())) < 0.1


def test_agreement_is_the_probability_that_two_models_share(model, monkeypatch):
    monkeypatch.setattr("tokext_assets.evaluation.abilities.log_probs.LIKELIEST", 10**6)
    base, other = (model(initializer_range=0.3, seed=seed) for seed in (0, 1))
    items, bpe = [Item("context", "It is", " the end of the day")], Bpe(running(base).files)
    of_base = read_items(running(base), items, expects=True)
    (ids, theirs), (_, own) = (log_probabilities(folder, "It is the end of the day") for folder in (base, other))
    cue = len(log_probabilities(base, "It is")[0])
    shared = torch.minimum(theirs, own).exp().sum(1)[cue : len(ids)].tolist()
    for folder, expected in ((other, shared), (base, [1] * len(shared))):
        (reading,) = read_items(running(folder), items, Spellings(bpe, bpe), of_base=of_base)
        assert reading["agreement"] == pytest.approx(expected, abs=1e-4)
    assert max(shared) < 0.8


def test_a_token_that_reaches_over_the_end_of_the_cue_is_scored_for_neither_model():
    base = {"spans": [(3, 5), (5, 8)], "nats": [100, math.log(2)]}
    own = {"spans": [(0, 5), (5, 8)], "nats": [100, math.log(4)]}
    assert paired_bits(Item("copy", "abc", " d ef"), base, own) == pytest.approx((1, 2, 3))


def test_a_batch_of_prompts_gets_the_replies_that_each_gets_alone(model):
    folder = model(initializer_range=0.3)
    plain, prompts, limits = (
        AutoModelForCausalLM.from_pretrained(folder),
        [[5, 99], [7, 300, 8, 41, 9], [77]],
        [40, 3, 5],
    )
    alone = [
        plain.generate(torch.tensor([ids]), max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()
        for ids, limit in zip(prompts, limits, strict=True)
    ]
    stop = alone[2][2]
    expected = [ids[: ids.index(stop) + 1] if stop in ids else ids for ids in alone]
    assert generate(CausalLM.load(folder, Windowing(), False), prompts, limits, {stop}) == expected


def test_half_precision_picks_the_token_that_a_float32_head_would(model):
    lm, ids = CausalLM.load(model(), Windowing(dtype="bfloat16"), False), torch.arange(5, 69)[:, None]
    assert lm.dtype == "bfloat16"
    assert generate(lm, ids.tolist(), [1] * 64, set()) == lm.logits(lm.hidden(ids)).argmax(-1).tolist()


@pytest.mark.parametrize("sequences", [1, 2])
def test_a_pass_in_half_precision_never_copies_the_head(model, sequences):
    lm = CausalLM.load(model(), Windowing(dtype="bfloat16"), False)
    with torch.profiler.profile(record_shapes=True) as profile:
        lm.hidden(torch.arange(5, 5 + 8 * sequences).view(sequences, 8))
    rows = len(lm.head.weight)
    reading_it = {event.name for event in profile.events() if any(rows in shape for shape in event.input_shapes)}
    assert "aten::mm" in reading_it and not {"aten::bmm", "aten::copy_"} & reading_it


def test_an_item_is_the_same_in_whichever_round_it_comes(model):
    data = data_of(running(model()))
    made = tasks.Tasks(data, ENGLISH, 100)
    makers = [made.copy, made.passage, made.long, made.open]
    for make in [*makers, *(lambda numbers, probe=probe: items_of(probe, data, numbers) for probe in PROBES)]:
        assert make(range(3)) + make(range(3, 9)) == make(range(9)) and len(set(map(str, make(range(9))))) == 9


def test_no_task_is_worded_like_a_prompt_that_training_uses():
    def word_runs(wordings, length):
        parts = (part for wording in wordings for part in regex.split(r"\{\w+\}", wording))
        words = (regex.findall(r"\w+", part.lower()) for part in parts)
        return {tuple(each[at : at + length]) for each in words for at in range(len(each) - length + 1)}

    of_tools = (request for _, _, request in tasks.TOOLS.values())
    asked = [*tasks.TRANSLATE, *tasks.COPY, *tasks.QUESTION, *tasks.SECRET, *tasks.OPEN, *of_tools]
    assert word_runs(asked, 2) & word_runs((wording for pair in FORMS for wording in pair), 2) <= {("it", "is")}
    tested = word_runs(asked, 3)
    pairs = (*FORMS, *validation.REPLY_FORMS, *generation_eval.WORDINGS)
    trained = word_runs(
        [
            *chat.PROMPTS,
            *chat.TRANSLATION_FORMS,
            *chat.TRANSLATION_VERBS,
            *(wording for pair in pairs for wording in pair),
        ],
        3,
    )
    assert tested and trained and not tested & trained


def test_a_sentence_that_is_trained_on_or_repeated_is_not_tested_on():
    seen, fresh, other = (f"This is the {word} sentence of some held-out text." for word in ("old", "new", "last"))
    documents = [f"{seen} {fresh}", seen, f"{fresh}\n{other}"]
    assert unseen_sentences(documents, [f"Before it. {seen} After it."], make_cleaner("none")) == [[fresh], [other]]


@given(st.text("aकि่ก漢の。 \n", max_size=30))
def test_words_spell_their_text(text):
    assert "".join(words_of(text)).strip() == text.strip()
