"""A cascade's threshold, its check and its bill, from answers whose confidence the test sets."""

import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from outcomes import as_opponents, results
from trunktune.config import CascadeSettings, Price, PromotionConfig
from trunktune.contenders.contender import Contender, Role
from trunktune.evaluation.cascade import choose_threshold, evaluate_cascade
from trunktune.evaluation.predictions import Prediction, PredictionsManifest, Results
from trunktune.evaluation.verdict import decide
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Attempt, Evidence
from trunktune.models.calibration import Calibration
from trunktune.reports.cascade_report import report_cascade

LABELS = list("abcde")
ACCURACY = metric_named("accuracy")
SETTINGS = CascadeSettings(
    fallback="big", metric="accuracy", max_loss=0.01, min_confidence=None, price=None
)


def answered(truths, answers, confidences=None, metric=ACCURACY, seen=0):
    """Return the model's results or, without confidences, big's. None stands for no answer."""
    asked = [index for index, answer in enumerate(answers) if answer is not None]
    attempts = [Attempt(answers[index], [truths[index]]) for index in asked]
    measured = metric.measure(Evidence(None, [], attempts, labels=LABELS))
    statistics = np.zeros((len(truths), *measured.shape[1:]), measured.dtype)
    statistics[asked] = measured
    rows = [
        Prediction(
            origin=str(index),
            prompt=str(index),
            prediction=answer or "",
            references=[truths[index]],
            ending="stop" if answer else "unanswerable",
            scores={metric.name: 0.0 if answer else None},
            group=str(index),
            prompt_hash=str(index),
            seen_in_training=index < seen,
            left_out=[] if answer else [metric.name],
            confidence=confidences[index] if confidences and answer else None,
        )
        for index, answer in enumerate(answers)
    ]
    name, role = ("tuned", Role.CANDIDATE) if confidences else ("big", Role.RIVAL)
    manifest = PredictionsManifest(
        items=len(rows),
        metrics=[metric.name],
        scores={metric.name: metric.total(statistics.sum(axis=0))},
        endings={},
        title=name,
        contender=Contender(name=name, role=role),
        calibration=Calibration(slope=1, offset=0, rows=100) if confidences else None,
    )
    return Results(manifest, rows, {metric.name: statistics})


@pytest.mark.parametrize(
    ("name", "score"),
    [("accuracy", accuracy_score), ("macro_f1", lambda *pair: f1_score(*pair, average="macro"))],
)
def test_the_threshold_and_the_score_are_those_of_a_plain_search(name, score):
    generator = random.Random(1)
    truths = LABELS + generator.choices(LABELS, k=295)
    confidences = [generator.random() for _ in truths]

    def guess(truth, chance):
        return truth if generator.random() < chance else generator.choice(LABELS)

    ours = [guess(*each) for each in zip(truths, confidences, strict=True)]
    theirs = [guess(truth, 0.9) for truth in truths]
    # With these gaps, each of the two meets the labels in another order.
    ours[1], theirs[0], theirs[2] = None, None, None
    metric = metric_named(name)
    both = answered(truths, ours, confidences, metric), answered(truths, theirs, metric=metric)

    def score_at(threshold, items):
        stands = [ours[i] and (confidences[i] >= threshold or not theirs[i]) for i in items]
        mixed = [ours[i] if own else theirs[i] for i, own in zip(items, stands, strict=True)]
        return score([truths[i] for i in items], mixed)

    compared = [index for index, answer in enumerate(theirs) if answer]
    least = score_at(2, compared) - 0.03
    lowest = next(p / 100 for p in range(30, 100) if score_at(p / 100, compared) >= least)
    settings = SETTINGS.model_copy(update={"metric": name, "max_loss": 0.03})
    report = report_cascade(evaluate_cascade(settings, both, both), np.ones(300, bool))
    assert 0.3 < report.threshold == lowest
    assert report.score == pytest.approx(score_at(lowest, range(300)))
    own = sum(bool(ours[i]) and confidences[i] >= lowest for i in range(300))
    assert report.share == pytest.approx(own / 300)


def test_the_models_answer_stands_where_the_fallbacks_breaks_the_schema():
    truths = ["a"] * 100
    model = answered(truths, truths, [0.1] * 100)
    big = answered(truths, ["b"] * 30 + ["a"] * 70)
    big = replace(big, manifest=big.manifest.model_copy(update={"invalid_answers": [*range(20)]}))
    settings = SETTINGS.model_copy(update={"min_confidence": 0.5})
    report = report_cascade(evaluate_cascade(settings, (model, big), None), np.ones(100, bool))
    assert (report.score, report.fallback_score, report.failures) == (0.9, 0.7, 20)


def test_a_perfect_model_still_passes_on_what_is_off_topic():
    truths = LABELS * 20
    model = answered(truths, truths, [0.05] * 100)
    assert choose_threshold(model, answered(truths, truths), ACCURACY, 0.01).value == 0.3


def test_items_that_the_model_was_trained_on_do_not_lower_the_threshold():
    truths = ["a"] * 400
    model = answered(truths, ["a"] * 397 + ["b"] * 3, [0.9] * 397 + [0.6] * 3, seen=300)
    chosen = choose_threshold(model, answered(truths, truths), ACCURACY, 0.01)
    assert (chosen.value, chosen.items) == (0.61, 100)


def half_right():
    """Return a model that knows which half of its answers is right, and a perfect fallback."""
    truths = ["a"] * 400
    return answered(truths, ["a", "b"] * 200, [0.9, 0.5] * 200), answered(truths, truths)


def checks_of(tested, validated, settings=SETTINGS, **rule):
    model, fallback = tested
    others = {"base": results("base", {"accuracy": [1, 1, 1, 0] * 100})}
    cascade = evaluate_cascade(settings, tested, validated)
    base = as_opponents(others)[0]
    base = replace(base, rows=model.rows)
    verdict = decide(model, [base, fallback], PromotionConfig(**rule), 0, cascade=cascade)
    return {check.name: check for check in verdict.checks}


def test_only_the_check_against_the_fallback_is_about_the_pair():
    both = half_right()
    checks = checks_of(both, both)
    assert checks["big"].passed and "at most 2 points worse than big" in checks["big"].reason
    assert not checks["base"].passed
    assert "big" not in checks_of(both, both, against={"big": None})
    too_low = checks_of(both, None, SETTINGS.model_copy(update={"min_confidence": 0.5}))["big"]
    assert not too_low.passed and "raise serving.min_confidence" in too_low.reason


def test_there_is_no_verdict_without_a_threshold_that_rests_on_evidence():
    model, fallback = both = half_right()
    failing = answered(["a"] * 400, ["a", None] * 200)
    check = checks_of(both, (model, failing))["big"]
    assert not check.passed and "200 of 400 validation items" in check.reason
    manifest = model.manifest.model_copy(update={"calibration": None})
    check = checks_of((replace(model, manifest=manifest), fallback), both)["big"]
    assert not check.passed and "no confidence" in check.reason


def test_the_bill_counts_the_tokens_of_the_items_that_are_passed_on():
    model, fallback = half_right()
    rows = [
        replace(row, prompt_tokens=300 if index % 2 else 100, answer_tokens=5)
        for index, row in enumerate(fallback.rows)
    ]
    both = model, replace(fallback, rows=rows)
    settings = SETTINGS.model_copy(update={"price": Price(input=2, output=8)})
    bill = report_cascade(evaluate_cascade(settings, both, both), np.ones(400, bool)).bill
    # A million requests are 200 million tokens in and 5 million out, or else 150 and 2.5 million.
    assert (bill.alone, bill.with_model) == (440, 320)
