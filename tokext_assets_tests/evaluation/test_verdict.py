import html
import re
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tokext_assets.evaluation.comparison import ComparisonTable, Row
from tokext_assets.evaluation.verdict import Candidate, recommend
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.report.document import Bullets, Paragraph, Section, Table
from tokext_assets.report.rendering import as_markdown
from tokext_assets.report.sections import cells_of
from tokext_assets_tests.conftest import build

LENGTHS = np.random.default_rng(0).gamma(3, 100, 50)


def arm(method, tokens, nats, key="same", noise=0.0):
    jitter = np.resize([1 + noise, 1 - noise], 50)
    return Candidate(method, (key,), list(LENGTHS * tokens * jitter), list(LENGTHS * nats))


@pytest.mark.parametrize(
    ("arms", "taken", "reason"),
    [
        ([], None, "No arm"),
        ([arm("a", 1, 2), arm("b", 1.1, 1)], "a", "fewest tokens"),
        ([arm("a", 1, 2), arm("b", 1.005, 1)], "b", "lowest BPB"),
        ([arm("a", 1, 1.02), arm("b", 1.005, 1), arm("c", 2, 1)], None, "a and b pass, and are statistically tied"),
        ([arm("a", 1, 1), arm("b", 1.03, 1, noise=0.6)], None, "statistically tied"),
        ([arm("a", 1, 1), arm("b", 2, 2, key="other base")], None, "cannot be ranked"),
    ],
)
def test_an_arm_is_recommended_only_on_a_clear_difference(arms, taken, reason):
    recommendation = recommend(arms)
    assert recommendation.method == taken and reason in recommendation.reason


@pytest.mark.parametrize(("unspaced", "first"), [(True, "bytes/token"), (False, "fertility")])
def test_unspaced_scripts_lead_with_a_measure_that_needs_no_words(unspaced, first):
    figures = {"fertility": 9, "bytes_per_token": 2, "tokens_vs_base": None}
    table = ComparisonTable("heldout", "heldout", "m", 1, unspaced, {"fertility": "k"}, None, [Row("base", figures)])
    assert cells_of(table, [FERTILITY.metric])[0][1] == first


@pytest.mark.parametrize(
    ("parameters", "more_tokens", "taken"), [(45e6, 1.012, "small"), (8e9, 1.005, "small"), (8e9, 1.05, "large")]
)
def test_more_rows_must_pay_for_themselves(parameters, more_tokens, taken):
    arms = [
        replace(arm(name, tokens, 1), new_tokens=rows, parameters_per_token=parameters + 512 * rows)
        for name, tokens, rows in (("large", 1, 21_444), ("small", more_tokens, 4000))
    ]
    found = recommend(arms)
    assert found.method == taken and ("17,444 more new embeddings" in found.reason) == (taken == "small")


def test_before_any_model_is_scored_the_comparison_says_what_comes_next(project, tokext):
    build("add", until="tokenizer", adapt={"tokens": 100})
    shown = tokext("compare", "hindi").out
    assert "without --until" in shown and "adapted_checkpoint" not in shown and "not known to be ready" not in shown
    assert "with fewer new tokens" in shown


def test_text_stays_text_in_markdown():
    attack = "![x](http://a.example/x) <b>*y*</b> | `z` www.a.example a@b.example\n# h _i_"
    blocks = [Paragraph(attack), Bullets([attack], "flags"), Table(([attack], [[attack]]), "results", attack)]
    page = MarkdownIt("commonmark").enable("table").render(as_markdown([Section(attack, blocks)]))
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert html.unescape(page).replace("\u2060", "").count(" ".join(attack.split())) == 6 and "http:" not in page
