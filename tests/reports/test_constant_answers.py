"""The constant baseline answers in another way for each metric, and the report shows which."""

import csv

import pytest
from sklearn.metrics import accuracy_score, f1_score

from parcels import Depot, Scripted, parcel_rows
from scripted_reports import HISTORY, LONG
from trunktune.config import PromotionConfig
from trunktune.contenders.contender import BASE, CANDIDATE, CONSTANT
from trunktune.evaluation.constant_search import Baseline, ConstantSearch
from trunktune.evaluation.evaluator import Evaluator
from trunktune.flow.decide import decide_and_report
from trunktune.flow.derived import evaluation_settings


def test_each_score_of_the_constant_baseline_follows_from_the_answers_shown(base_model, tmp_path):
    def mostly_vans(numbers):
        return parcel_rows(numbers, kinds=4, mistaken=1)

    data = Depot(base_model, tmp_path).data(
        mostly_vans(range(80)),
        mostly_vans(range(200, 260)),
        evaluation={"metrics": ["accuracy", "macro_f1"]},
    )
    evaluator = Evaluator(data.prompts, evaluation_settings(data.config))
    perfect = Scripted(lambda question: question.reference)
    tuned = evaluator.evaluate(perfect).with_fields(contender=CANDIDATE, history=HISTORY)
    search = ConstantSearch(evaluator, perfect, data.prompts, data.prompts)
    constant = search.evaluate([row.prediction for row in tuned.rows()])
    everyone = [tuned, tuned.with_fields(contender=BASE), constant.with_fields(contender=CONSTANT)]
    report = decide_and_report(everyone, PromotionConfig(metric="macro_f1"), 0)

    with (report.path / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    right, shown, for_accuracy = (
        [row[column] for row in rows]
        for column in ("references", "constant", "constant answer for accuracy")
    )
    scores = report.manifest.metrics["constant"]
    assert shown != for_accuracy
    assert scores["macro_f1"] == pytest.approx(f1_score(right, shown, average="macro"))
    assert scores["accuracy"] == pytest.approx(accuracy_score(right, for_accuracy))
    assert all(f'[["{label}",' in report.page for label in shown)  # The search's first answer.


def test_a_long_label_is_named_in_the_baseline_s_description():
    assert LONG[:50] in Baseline(LONG).description
