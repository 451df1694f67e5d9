"""Write the report: the verdict and its evidence on one page, with every prediction beside it."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from trunktune.answers import ANSWER_TYPES
from trunktune.config import Price
from trunktune.contenders.contender import BASE, CANDIDATE, CONSTANT, INCUMBENT, PRODUCTION
from trunktune.data.io.writers import write_csv
from trunktune.evaluation.cascade import CascadeResult
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.predictions import STARTING_MODEL_TITLE, Results
from trunktune.evaluation.slices import Score, Slice, score_on, score_slices
from trunktune.evaluation.suites import SuiteResult
from trunktune.evaluation.verdict import Verdict, unseen_by
from trunktune.metrics import metric_named
from trunktune.metrics.json_fields import field_table
from trunktune.metrics.metric import Metric
from trunktune.models.stored import History
from trunktune.reports.call_counts import call_mistakes, count_calls
from trunktune.reports.cascade_report import report_cascade
from trunktune.reports.charts import cascade_chart, training_chart, weekly_chart
from trunktune.reports.html import render_html
from trunktune.reports.overview import Bar, NearDuplicates, Overview
from trunktune.reports.report import Report, ReportManifest
from trunktune.reports.side_by_side import SideBySide
from trunktune.runtime.local_files import scratch_folder, write_json_lines

HIGH_CONFIDENCE = 0.9
"""From here on a mistake is called confident, unless a cascade has a threshold of its own."""


@dataclass(frozen=True)
class Findings:
    """What an evaluation found. `contenders` includes those that could not be asked."""

    verdict: Verdict
    contenders: Mapping[str, Results]
    suites: Sequence[SuiteResult]
    slices: Mapping[str, Sequence[str]]
    judgements: Judgements | None
    versions_met: int | None
    seed: int
    cascade: CascadeResult | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)

    @property
    def candidate(self) -> Results:
        return self.contenders[CANDIDATE.name]

    @cached_property
    def scored_contenders(self) -> dict[str, Results]:
        return {
            name: results
            for name, results in self.contenders.items()
            if results.manifest.scores or (name == CANDIDATE.name and results.rows)
        }

    @cached_property
    def metric(self) -> Metric:
        return metric_named(self.verdict.metric or next(iter(self.candidate.statistics), "loss"))

    @cached_property
    def unseen(self) -> np.ndarray:
        return unseen_by(self.contenders.values())

    @property
    def table_items(self) -> np.ndarray:
        """The items behind the tables' scores are the unseen ones, or all if none is unseen."""
        return self.unseen if self.unseen.any() else ~self.unseen


def write_report(findings: Findings) -> Report:
    scored = findings.scored_contenders
    candidate = findings.candidate.manifest
    assert candidate.history
    confident_from = findings.cascade.threshold.value if findings.cascade else HIGH_CONFIDENCE
    answers = SideBySide(scored, findings.metric, findings.slices, confident_from)
    worst = answers.worst_answers()
    folder = scratch_folder()
    write_json_lines(folder / "predictions.jsonl", answers.rows)
    write_csv(folder / "predictions.csv", answers.csv_rows())
    write_json_lines(folder / "worst.jsonl", worst)
    write_json_lines(folder / "suites.jsonl", (suite.model_dump() for suite in findings.suites))
    if findings.judgements:
        shutil.copy(findings.judgements.path / "judgements.jsonl", folder)

    sections = _answer_type_sections(findings)
    manifest = _manifest(findings, answers, sections)
    gains, regressions = answers.gains_and_regressions(manifest.main_opponent)
    cascade = manifest.cascade
    page = render_html(
        "report.html",
        report=manifest,
        candidate=CANDIDATE.name,
        constant=CONSTANT.name,
        sections=[name for name, section in sections.items() if section is not None],
        worst=worst,
        call_mistakes=call_mistakes(findings.candidate.rows, findings.table_items),
        gains=gains,
        regressions=regressions,
        suites=findings.suites,
        scores=_score_table(findings),
        constant_answers=scored[CONSTANT.name].manifest.choices if CONSTANT.name in scored else {},
        data_notes=candidate.data_notes,
        kl=_final_kl(candidate.history),
        chart=training_chart(candidate.history),
        cascade_chart=cascade_chart(cascade) if cascade and cascade.curve else None,
        weekly_chart=weekly_chart(manifest) if len(manifest.weeks) > 1 else None,
        json_fields={
            name: field_table([(row.prediction, row.references) for row in results.rows])
            for name, results in scored.items()
        },
        slice_columns=list(findings.slices),
        search_rows=list(answers.search_rows(manifest.labels)),
        is_right_or_wrong=answers.is_right_or_wrong,
        confident_from=confident_from if answers.has_confidence else None,
        confident_mistakes=sum(map(answers.is_confident_mistake, answers.rows)),
        metric_named=metric_named,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    return Report.seal(folder, manifest)


def _answer_type_sections(findings: Findings) -> dict[str, Any]:
    rows = findings.candidate.rows
    unseen_rows = list(compress(rows, findings.unseen)) if rows else []
    candidate = findings.candidate.manifest
    return ANSWER_TYPES[candidate.answer_type].report_section(unseen_rows, candidate.calibration)


def _manifest(findings: Findings, answers: SideBySide, sections: dict[str, Any]) -> ReportManifest:
    scored = findings.scored_contenders
    manifests = {name: results.manifest for name, results in scored.items()}
    versions = {name: results.manifest.version for name, results in findings.contenders.items()}
    slices = []
    if answers.rows and findings.slices:
        slices = score_slices(
            findings.slices, scored, findings.metric, findings.unseen, findings.seed
        )
    cascade = None
    if findings.cascade:
        items = findings.table_items if answers.rows else np.zeros(0, bool)
        cascade = report_cascade(findings.cascade, items)
    logged = findings.candidate.manifest.logged
    return ReportManifest(
        verdict=findings.verdict,
        incumbent=versions.get(INCUMBENT.name),
        production=versions.get(PRODUCTION.name),
        metrics={name: _totals(results, findings.table_items) for name, results in scored.items()},
        endings={name: manifest.endings for name, manifest in manifests.items()},
        items=len(answers.rows),
        costs={name: manifest.cost for name, manifest in manifests.items()},
        judge={name: manifest.tally for name, manifest in manifests.items() if manifest.tally},
        suites={suite.name: suite.headline for suite in findings.suites if suite.broken},
        slices=slices,
        weeks=_score_weeks(findings) if answers.rows else [],
        label_drift=findings.candidate.manifest.label_drift,
        tool_calls=count_calls(scored, findings.table_items) if answers.rows else {},
        cascade=cascade,
        logged=logged.priced(findings.prices) if logged else None,
        overview=_overview(findings, answers),
        **sections,
    )


def _score_weeks(findings: Findings) -> list[Slice]:
    weeks = [row.week for row in findings.candidate.rows]
    dated = findings.unseen & np.array(weeks, object).astype(bool)
    if not dated.any():
        return []
    scored = findings.scored_contenders
    return score_slices({"week": weeks}, scored, findings.metric, dated, findings.seed)


def _overview(findings: Findings, answers: SideBySide) -> Overview:
    metric = findings.metric
    candidate = findings.candidate.manifest
    bars = []
    if answers.rows:
        bars = [_bar(results, findings) for results in findings.contenders.values()]
    sign = 1 if metric.lower_is_better else -1
    return Overview(
        training=candidate.training,
        steps=len(candidate.history.losses) if candidate.history else 0,
        records_met=candidate.history.examples if candidate.history else 0,
        metric=metric.name if answers.rows else None,
        meaning=metric.meaning,
        lower_is_better=metric.lower_is_better,
        is_share=metric.is_share,
        is_pairwise=metric.is_pairwise,
        bars=sorted(bars, key=lambda bar: sign * bar.score.value if bar.score else np.inf),
        all_items=candidate.all_items,
        unit=candidate.unit,
        is_held_out=candidate.is_held_out,
        versions_met=findings.versions_met,
        note=candidate.note,
        near_duplicates=_near_duplicates(findings) if answers.rows else None,
        conflicts=candidate.conflicts,
    )


def _near_duplicates(findings: Findings) -> NearDuplicates | None:
    distinct = findings.unseen.copy()
    distinct[findings.candidate.manifest.near_duplicates] = False
    count = int(findings.unseen.sum() - distinct.sum())
    if not count:
        return None
    scores = {}
    for name, results in findings.scored_contenders.items():
        if score := score_on(results, findings.metric, distinct, findings.seed):
            scores[name] = score
    return NearDuplicates(items=count, scores=scores)


def _bar(results: Results, findings: Findings) -> Bar:
    name = results.contender.name
    manifest = results.manifest
    base_label = "Starting model" if manifest.title == STARTING_MODEL_TITLE else "Base model"
    built_in = {
        CANDIDATE: ("This model", ""),
        BASE: (base_label, "before this training"),
        CONSTANT: ("Constant baseline", manifest.choices.get(findings.metric.name, "")),
        INCUMBENT: (f"Version {manifest.version}", "the deployed version"),
        PRODUCTION: (f"Version {manifest.version}", "in production"),
    }
    label, description = built_in.get(results.contender, (name, manifest.description))
    score = score_on(results, findings.metric, findings.unseen, findings.seed)
    return Bar(
        name=name, label=label, description=description, score=score, is_served=manifest.is_served
    )


def _totals(results: Results, items: np.ndarray) -> dict[str, float]:
    sums = {name: results.statistics[name][items].sum(axis=0) for name in results.manifest.scores}
    return {name: metric_named(name).total(summed) for name, summed in sums.items() if summed.any()}


def _score_table(findings: Findings) -> dict[str, dict[str, Score | None]]:
    """Return the scores by metric and then by contender. The candidate's metrics come first."""
    table: dict[str, dict[str, Score | None]] = {}
    for name, results in reversed(findings.scored_contenders.items()):
        for metric in results.manifest.scores:
            score = score_on(results, metric_named(metric), findings.table_items, findings.seed)
            table.setdefault(metric, {})[name] = score
    return table


def _final_kl(history: History) -> float | None:
    """Return how far RLHF moved the model: the mean KL over the last tenth of the steps it kept."""
    curve = history.measures.get("kl", [])[: history.kept_step]
    last_tenth = max(len(curve) // 10, 1)
    return fmean(curve[-last_tenth:]) if curve else None
