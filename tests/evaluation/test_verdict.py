"""A model is promoted only on evidence."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import bootstrap

from outcomes import as_opponents, means, results
from support import chat, conversation_of
from trunktune.config import PromotionConfig
from trunktune.evaluation.intervals import paired_interval
from trunktune.evaluation.items import gather_items
from trunktune.evaluation.verdict import decide
from trunktune.metrics import METRICS


def verdict(
    candidate_scores,
    incumbent_scores,
    seen=0,
    unasked=0,
    groups=None,
    metric="exact_match",
    seed=0,
    others=None,
    **rule,
):
    """Unless `others` has their scores, the base model and the constant baseline are far behind."""
    count = len(candidate_scores)
    poor = [9 if metric == "loss" else -1] * count
    others = {"base": poor, "constant": poor} | (others or {})
    opponents = {name: results(name, {metric: scores}, groups) for name, scores in others.items()}
    opponents["incumbent"] = results(
        "version 1", {metric: incumbent_scores}, groups, seen, unasked, "1"
    )
    candidate = results(
        "the tuned model", {metric: candidate_scores, "rouge1": [0.5] * count}, groups
    )
    return decide(candidate, as_opponents(opponents), PromotionConfig(metric=metric, **rule), seed)


def test_the_interval_agrees_with_scipy():
    rng = np.random.default_rng(0)
    ours, theirs = rng.random(200), rng.random(200)
    found = paired_interval(
        METRICS["rouge1"], means(ours), means(theirs), list(map(str, range(200))), 0
    )
    expected = bootstrap([ours - theirs], np.mean, method="percentile", rng=rng)
    assert found == pytest.approx(tuple(expected.confidence_interval), abs=0.004)


@pytest.mark.parametrize(
    ("found", "better", "words"),
    [
        (lambda: verdict([1] * 40, [0] * 40), True, "Significantly better than version 1"),
        (lambda: verdict([1] * 40, [1] * 40), False, "A tie"),
        (lambda: verdict([1, 0] * 20 + [1], [0, 1] * 20 + [0]), False, "A tie"),
        (lambda: verdict([0] * 40, [1] * 40), False, "Significantly worse"),
        (lambda: verdict([1] * 29, [0] * 29), False, "Too few"),
        (lambda: verdict([1] * 80, [0] * 80, groups=[1, 2] * 40), False, "Too few"),
        (lambda: verdict([1, 0] * 20, [0] * 40, min_gain=0.45), False, "min_gain"),
        (lambda: verdict([1] * 40, [0] * 40, floors={"rouge1": 0.6}), False, "misses the floor"),
        (lambda: verdict([1] * 40, [0] * 40, floors={"rouge1": 0.5}), True, "Significantly better"),
        (lambda: verdict([1] * 40, [2] * 40, metric="loss"), True, "Significantly better"),
        (lambda: verdict([1] * 40, [2] * 40, metric="loss", floors={"loss": 0.9}), False, "floor"),
    ],
)
def test_the_rule(found, better, words):
    assert found().better == better and words in found().reason


@pytest.mark.parametrize(
    ("lost", "passed", "words"),
    [
        (0, True, "at most 10 points worse than big"),
        (8, False, "may be more than 10 points worse than big"),
        (50, False, "Significantly worse than big, by more than the margin of 10 points"),
    ],
)
def test_a_negative_margin_has_three_outcomes(lost, passed, words):
    scores = [0] * lost + [1] * (100 - lost)
    check = verdict(scores, [0] * 100, others={"big": [1] * 100}, against={"big": -0.1}).checks[-1]
    assert check.passed == passed
    assert words in check.reason and "95% confidence interval" in check.reason


@pytest.mark.parametrize(("items", "better"), [(400, True), (40, False)])
def test_a_negative_gain_promotes_an_equal_model_only_on_enough_items(items, better):
    found = verdict([1] * items, [1] * items, others={"production": [1] * items}, min_gain=-0.02)
    assert [check.passed for check in found.checks] == [better, better, True, True]
    assert "2 points worse than version 1" in found.reason


@pytest.mark.parametrize("name", ["base", "constant"])
def test_a_negative_gain_never_loosens_the_check_against(name):
    scores = {"tuned": 1, "base": 0, "constant": 0, name: 1}
    found = {who: results(who, {"exact_match": [score] * 400}) for who, score in scores.items()}
    rule = PromotionConfig(metric="exact_match", min_gain=-0.5)
    checks = decide(found.pop("tuned"), as_opponents(found), rule, 0).checks
    assert [check.name for check in checks if not check.passed] == [name]


@pytest.mark.parametrize("name", ["production", "base", "constant"])
def test_each_opponent_can_stop_a_promotion(name):
    found = verdict([1] * 40, [0] * 40, others={name: [1] * 40})
    assert [check.name for check in found.checks if not check.passed] == [name]
    assert not found.better and (found.against, found.difference) == ("version 1", 1)


@pytest.mark.parametrize(("unasked", "better"), [(10, True), (11, False)])
def test_a_tenth_of_the_items_may_be_left_out_and_are_not_scored_as_wrong(unasked, better):
    found = verdict([1] * 100, [0, 1] * 50, unasked=unasked)
    assert (found.better, found.left_out_items) == (better, unasked)
    assert found.difference == (0.5 if better else None)
    assert not verdict([1] * 100, [1] * 100, unasked=unasked).better


def test_a_score_that_is_no_number_passes_nothing():
    assert not verdict([1] * 40, [np.nan] * 40).better
    assert not any(
        check.passed for check in verdict([np.nan] * 40, [0] * 40, floors={"exact_match": 0}).checks
    )


def test_prompts_that_were_trained_on_are_left_out():
    found = verdict([1] * 30 + [0] * 30, [0] * 60, seen=30)
    assert (found.better, found.difference, found.seen_items, found.items) == (False, 0, 30, 30)


def test_rows_that_share_a_prompt_are_one_item():
    pairs = [("Q1", "b"), ("Q2", "x"), ("Q1", "a"), ("Q1", "b"), ("q1", "c")]
    items = gather_items([conversation_of(chat(*pair)) for pair in pairs], None, 0)
    found = [[question.answer.content for question in item.questions] for item in items]
    assert found == [["b", "a", "b"], ["x"], ["c"]]


def test_max_examples_is_a_seeded_sample_of_last_turns():
    chats = [conversation_of(chat(f"Q{n}", "first", "and?", str(n))) for n in range(100)]
    once, again, other = (
        [int(item.first.answer.content) for item in gather_items(chats, 10, seed)]
        for seed in (0, 0, 1)
    )
    assert once == again != other and len(once) == 10 and max(once) > 50


def against_a_rival(rival, **rule):
    """Decide on a candidate that is right on four items in five, and far ahead of the base."""
    candidate = results("tuned", {"exact_match": [1, 1, 1, 1, 0] * 20})
    base = results("base", {"exact_match": [0] * 100})
    return decide(
        candidate, as_opponents({"base": base, "words": rival}), PromotionConfig(**rule), 0
    )


@pytest.mark.parametrize(
    ("scores", "unasked", "better"),
    [
        ([1] * 100, 0, False),
        ([1, 1, 1, 1, 0] * 20, 0, True),
        ([1, 1, 1, 1, 0] * 19 + [1] * 5, 0, True),
        ([0] * 100, 0, True),
        ([0] * 100, 11, False),
    ],
    ids=["better", "equal", "slightly better", "worse", "no verdict"],
)
def test_a_rival_without_a_margin_blocks_unless_it_is_only_shown(scores, unasked, better):
    rival = results("words", {"exact_match": scores}, unasked=unasked)
    found = against_a_rival(rival)
    assert found.better == better and found.checks[-1].name == "words"
    assert better or "promotion.against: {words: null}" in found.reason
    shown = against_a_rival(rival, against={"words": None})
    assert shown.better and shown.other_matches.keys() == {"words"}


def test_a_served_export_is_only_shown_unless_it_has_a_margin():
    rival = results("words", {"exact_match": [1] * 100})
    rival = replace(rival, manifest=rival.manifest.model_copy(update={"is_export": True}))
    assert against_a_rival(rival).other_matches.keys() == {"words"}
    assert not against_a_rival(rival, against={"words": -0.01}).better


@pytest.mark.parametrize(
    ("write", "better"),
    [
        (lambda n: "Great!", False),
        (lambda n: "Great!" if n % 10 else f"item {n}", False),
        (lambda n: ["great", "Great.", "GREAT!!"][n % 3], False),
        (lambda n: "so good " * (2 + n), False),
        (lambda n: f"Thank you so much for question {n}", False),
        (lambda n: "非常感谢你的问题和耐心的等待" + "啊" * (n % 5), False),
        (lambda n: f"I would give it a score of {109 + n % 2}", False),
        (lambda n: f"The final answer is {n + 100 if n % 4 == 0 else 117}", False),
        (lambda n: "This is so very good" + f" {n + 100}" * (1 + n % 4), False),
        (lambda n: f"The final answer is {n + 100}", True),
        (lambda n: f"The final answer is {100 + n % 7}." if n % 9 else "The final answer", True),
        (lambda n: f"<answer>The total cost is ${n + 1},250.5</answer>", True),
        (lambda n: f"根据题目给出的条件，最终的答案是{n + 100}", True),
        (lambda n: "Great!" if n % 5 else f"item {n}", True),
        (lambda n: ["van", "bike"][n % 2], True),
        (str, True),
    ],
)
def test_a_model_that_collapsed_to_one_answer_fails_unless_references_say_so(write, better):
    def decide_with(references):
        candidate = results("tuned", {"reward": [1] * 100})
        rows = [
            replace(row, prediction=write(index), references=references)
            for index, row in enumerate(candidate.rows)
        ]
        poor = {name: results(name, {"reward": [0] * 100}) for name in ("base", "constant")}
        return decide(replace(candidate, rows=rows), as_opponents(poor), PromotionConfig(), 0)

    found = decide_with([])
    assert [check.passed for check in found.checks] == [True, better]
    assert better or "of its 100 answers" in found.reason
    assert decide_with(["Great!"]).better


def test_a_rival_without_a_loss_blocks_if_it_is_better_by_any_of_its_metrics():
    answers = {"json_valid": [1] * 60, "exact_match": [1, 0] * 30}
    rival = results("words", answers | {"exact_match": [1] * 60})
    totals = {"scores": {"json_valid": 1, "exact_match": 1}}
    opponents = {
        "base": results("the base model", {"loss": [2] * 60}),
        "words": replace(rival, manifest=rival.manifest.model_copy(update=totals)),
    }
    candidate = results("the tuned model", {"loss": [1] * 60} | answers)
    verdict = decide(candidate, as_opponents(opponents), PromotionConfig(), 0)
    assert not verdict.better and verdict.matches["words"].metric == "exact_match"
