"""Build a report of each kind from scripted answers, with names that are long and unbroken."""

import json
from collections import Counter
from dataclasses import asdict, replace
from functools import cache

from outcomes import means
from trunktune.config import CascadeSettings, Price, PromotionConfig, SuiteRule
from trunktune.contenders.contender import BASE, CANDIDATE, CONSTANT, Contender, Role
from trunktune.evaluation.judge.judgements import Judgement, Judgements, JudgementsManifest
from trunktune.evaluation.label_drift import LabelChange, LabelDrift
from trunktune.evaluation.predictions import (
    Cost,
    Prediction,
    Predictions,
    PredictionsManifest,
    Tally,
    TrainingSummary,
)
from trunktune.flow.decide import decide_and_report
from trunktune.metrics import TEXT_METRICS, metric_named
from trunktune.metrics.metric import Attempt
from trunktune.models.calibration import Calibration, FieldCalibration, Scaling, Threshold
from trunktune.models.stored import History
from trunktune.reports.call_counts import MISTAKE_TITLES
from trunktune.reports.overview import Outcome
from trunktune.runtime.local_files import scratch_folder, write_json_lines

LONG = "balance_not_updated_after_cheque_or_cash_deposit_at_a_foreign_branch"
LABELS = ["card_arrival", "wrong_exchange_rate_for_withdrawal", LONG]
RIVAL = Contender(name="the_hosted_model_that_answers_in_production_today", role=Role.RIVAL)
ITEMS = range(60)
PROMPTS = [
    f"Where's my e-mail about order {number}, café? See https://example.com/{LONG}"
    for number in ITEMS
]
WEEKS = ["2026-03-02", "2026-03-09", "2026-03-16", "2026-03-23"]
THRESHOLDS = [Threshold(least=0.6, aim=0.9), Threshold(least=0.85, aim=0.95)]
CALIBRATION = Calibration(slope=1, offset=0, rows=200, thresholds=THRESHOLDS)
HISTORY = History(
    losses=[2.1, 1.2, 0.6, 0.3],
    step_seconds=[1] * 4,
    examples=800,
    measures={},
    watched="loss",
    validation=[(2, 1.3), (4, 0.5)],
    kept_step=4,
    processes=1,
    precision="float32",
    resumed_from_step=0,
)
TRAINING = TrainingSummary(
    base_model="HuggingFaceTB/SmolLM2-135M-Instruct",
    start=None,
    objective="sft",
    purpose="to give the answers of",
    is_lora=True,
    records=400,
    example=("My cheque is not there yet.", LONG),
)
# The candidate is wrong on every tenth item, the rival on every fifth and the base on every other.
WRONG_EVERY = {CANDIDATE: 10, RIVAL: 5, BASE: 2}


def confidence_of(number):
    """Of the candidate's six mistakes, those on items 0 and 30 are confident."""
    return {0: 0.93, 30: 0.97}.get(number, 0.999 if number % 10 else 0.4)


def predictions(contender, answers, references, metrics, per_item=None, scores=None, **fields):
    """Score the answers with the real metrics, except for those that have their `scores` given."""
    attempts = [Attempt(answer, [right]) for answer, right in zip(answers, references, strict=True)]
    statistics = {name: means(values) for name, values in (scores or {}).items()}
    statistics |= {name: TEXT_METRICS[name].statistics(attempts) for name in metrics}
    rows = []
    for number, attempt in enumerate(attempts):
        row = Prediction(
            origin=f"support_tickets_exported_on_2026_03_30_final.csv, row {number + 2}",
            prompt=PROMPTS[number],
            prediction=attempt.prediction,
            references=attempt.references,
            ending="stop",
            scores={
                name: metric_named(name).item_score(of_metric[number])
                for name, of_metric in statistics.items()
            },
            group=str(number),
            prompt_hash=str(number),
            confidence=confidence_of(number) if "calibration" in fields else None,
            prompt_tokens=120,
            answer_tokens=8,
        )
        rows.append(replace(row, **per_item(contender, number)) if per_item else row)
    if contender == CANDIDATE:
        fields = {"history": HISTORY, "training": TRAINING} | fields
    titles = {BASE: "the base model", CONSTANT: "the constant baseline"}
    manifest = PredictionsManifest(
        items=len(rows),
        metrics=list(statistics),
        scores={name: metric_named(name).total(each.sum(0)) for name, each in statistics.items()},
        endings=Counter(row.ending for row in rows),
        contender=contender,
        title=titles.get(contender, contender.name),
        cost=Cost(seconds=0.12, prompt_tokens=120, answer_tokens=8),
        unit="questions",
        **fields,
    )
    return Predictions.write(rows, statistics, manifest)


def everyone(answer, metrics, per_item=None, scored=(), **of_candidate):
    """`answer(n)` is right for item n, and the next item's answer is wrong for it.

    The `scored` metrics are 1 where the answer is right, and otherwise 0.
    """
    references = [answer(number) for number in ITEMS]
    answers = {CONSTANT: [answer(0)] * len(ITEMS)}
    for contender, period in WRONG_EVERY.items():
        answers[contender] = [answer(number + (number % period == 0)) for number in ITEMS]
    fields = {CANDIDATE: of_candidate}
    found = []
    for contender, given in answers.items():
        is_right = [text == right for text, right in zip(given, references, strict=True)]
        scores = dict.fromkeys(scored, is_right)
        extra = fields.get(contender, {})
        found.append(predictions(contender, given, references, metrics, per_item, scores, **extra))
    return found


def label_of(number):
    return LABELS[number % 3]


def labels():
    """It also has weeks, slices, and a suite that fails."""
    drift = LabelDrift(
        new=[LabelChange(label=LONG, records=20, day=WEEKS[0])],
        vanished=[LabelChange(label=LABELS[1] + "_old", records=31, day="2026-01-05")],
    )
    tested = everyone(
        label_of,
        ["accuracy", "macro_f1"],
        lambda _, number: {"week": WEEKS[number // 15]},
        answer_type="label",
        calibration=CALIBRATION,
        label_drift=drift,
        data_notes=[f"The column {LONG} is not used."],
    )
    suite = predictions(
        CANDIDATE,
        [LONG, LONG, LONG, LONG],
        [*LABELS, LONG],
        ["accuracy"],
        name="golden",
        suite=SuiteRule(metric="accuracy", floor=1),
    )
    slices = {LONG: [label_of(number // 2) for number in ITEMS]}
    return decide_and_report([*tested, suite], None, 0, slices)


def tags():
    tested = everyone(
        lambda number: json.dumps(sorted([label_of(number), label_of(number + 1)])),
        ["micro_f1", "macro_f1", "exact_match"],
        answer_type="multilabel",
        calibration=CALIBRATION,
    )
    return decide_and_report(tested, None, 0)


def documents():
    scaling = Scaling(slope=1, offset=0)
    field = FieldCalibration(written=scaling, left_out=scaling, thresholds=THRESHOLDS)
    keys = [LONG, "total"]
    tested = everyone(
        lambda number: json.dumps({LONG: label_of(number), "total": 12}),
        ["json_field_f1", "json_match"],
        lambda _, number: {"field_confidence": dict.fromkeys(keys, confidence_of(number))},
        answer_type="json",
        calibration=CALIBRATION.model_copy(update={"fields": dict.fromkeys(keys, field)}),
    )
    return decide_and_report(tested, None, 0)


def tools():
    def call(number):
        body = json.dumps({"name": label_of(number), "arguments": {LONG: True}})
        return f"<tool_call>\n{body}\n</tool_call>"

    def outcome(contender, number):
        is_wrong = number % WRONG_EVERY.get(contender, 1) == 0
        mistake = list(MISTAKE_TITLES)[number // 10 % len(MISTAKE_TITLES)]
        return {"call_outcome": mistake.value if is_wrong else "right_call", "is_call_due": True}

    return decide_and_report(everyone(call, [], outcome, ["tool_call_match"]), None, 0)


def judge():
    tested = everyone(lambda number: f"It is about {label_of(number)}.", ["exact_match"])
    losses = {CONSTANT: 2, BASE: 6, RIVAL: 12}
    folder = scratch_folder()
    lines = [
        Judgement(contender.name, number, ["B", "A"] if number < lost else ["A", "B"], [])
        for contender, lost in losses.items()
        for number in ITEMS
    ]
    write_json_lines(folder / "judgements.jsonl", map(asdict, lines))
    counts = {"ties": 0, "judged": 60, "contradictions": 0, "unreadable": 0}
    lengths = {"candidate_length": 4, "contender_length": 4}
    tallies = {
        contender.name: Tally(wins=60 - lost, losses=lost, **counts, **lengths)
        for contender, lost in losses.items()
    }
    judgements = Judgements.seal(folder, JudgementsManifest(model=LONG, tallies=tallies))
    return decide_and_report(tested, PromotionConfig(metric="judge"), 0, judgements=judgements)


def cascade():
    tested = everyone(label_of, ["accuracy"], answer_type="label", calibration=CALIBRATION)
    fallback = CascadeSettings(
        fallback=RIVAL.name,
        metric="accuracy",
        max_loss=0.01,
        min_confidence=0.95,
        price=Price(input=2, output=8),
    )
    return decide_and_report(tested, None, 0, fallback=fallback)


def dpo():
    measures = {"accuracy": [0.5, 0.6, 0.8, 0.9], "margin": [0, 0.4, 1.1, 1.9]}
    tested = everyone(
        label_of,
        [],
        lambda *_: {"prediction": "", "ending": "not_asked"},
        ["preference_accuracy"],
        history=HISTORY.model_copy(update={"measures": measures}),
    )
    return decide_and_report(tested, None, 0)


KINDS = {kind.__name__: kind for kind in (labels, tags, documents, tools, judge, cascade, dpo)}


@cache
def scripted_report(kind):
    report = KINDS[kind]()
    outcome = Outcome(
        model=LONG,
        version="2",
        trained_on=f"{LONG}.csv",
        stage="staging",
        promoted=report.manifest.verdict.passed,
    )
    return report.concluded(outcome)
