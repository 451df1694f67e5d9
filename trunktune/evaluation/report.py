"""The report: the verdict and its evidence on one page, with every prediction beside it."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from difflib import SequenceMatcher
from statistics import fmean
from typing import Any

from trunktune.config import PromotionConfig
from trunktune.evaluation.names import LOWER_IS_BETTER
from trunktune.evaluation.predictions import Predictions, write_sheet
from trunktune.evaluation.structured import field_table
from trunktune.evaluation.verdict import Verdict, interval_of, judge, resampled_scores, seen_by_any
from trunktune.folders import Folder, scratch_folder, write_lines
from trunktune.models.stored import TunedModel
from trunktune.pages import render_page
from trunktune.pages.charts import training_chart

CHANGES_SHOWN = 5
WORDS_SHOWN = 400


class Report(Folder):
    """`report.html`, and all models' answers side by side in `predictions.jsonl` and `.csv`."""


def write_report(
    model: TunedModel,
    answers: Mapping[str, Predictions],
    incumbent: tuple[str, TunedModel] | None,
    rule: PromotionConfig,
    seed: int,
) -> Report:
    """`answers` holds `base`, `tuned` and, if a version holds the stage, `incumbent`."""
    rival, against, seen = "base", "base", model.seen_prompts()
    if incumbent:
        rival, against = "incumbent", f"version {incumbent[0]}"
        seen |= incumbent[1].seen_prompts()
    base_title = f"the {'starting' if model.facts['ancestors'] else 'base'} model"
    verdict = judge(answers["tuned"], answers[rival], against, seen, rule, seed, base_title)
    answers = {name: found for name, found in answers.items() if found.facts["items"]}
    rows = list(_side_by_side(answers, seen))

    folder = scratch_folder()
    write_lines(folder / "predictions.jsonl", rows)
    write_sheet(folder / "predictions.csv", map(_flat, rows))
    gains, regressions = _changes(rows, verdict, rival)
    page = render_page(
        "report.html",
        verdict=verdict,
        rival=rival,
        items=len(rows),
        metrics=_with_intervals(answers, [row["group"] for row in rows], seed),
        endings={name: found.facts["endings"] for name, found in answers.items()},
        lengths={name: found.facts["answer_tokens"] for name, found in answers.items()},
        kl=late_kl(model),
        chart=training_chart(model.facts["history"]),
        fields={
            name: field_table(
                [(row["models"][name]["prediction"], row["references"]) for row in rows]
            )
            for name in answers
        },
        changes={"Largest gains": gains, "Largest regressions": regressions},
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    return Report.seal(
        folder,
        verdict=asdict(verdict),
        incumbent=incumbent and incumbent[0],
        metrics={name: found.facts["scores"] for name, found in answers.items()},
        endings={name: found.facts["endings"] for name, found in answers.items()},
        items=len(rows),
    )


def late_kl(model: TunedModel) -> float | None:
    """How far RLHF moved from its start: the mean over the last tenth of the steps it kept."""
    history = model.facts["history"]
    curve = history["measures"].get("kl", [])[: history["kept_step"]]
    return fmean(curve[-max(len(curve) // 10, 1) :]) if curve else None


def _side_by_side(answers: Mapping[str, Predictions], seen: Collection[str]) -> Iterator[dict]:
    was_seen = seen_by_any(answers.values(), seen)
    for place, versions in enumerate(zip(*(own.rows() for own in answers.values()), strict=True)):
        by_model = dict(zip(answers, versions, strict=True))
        tuned = by_model["tuned"]
        yield {key: tuned[key] for key in ("origin", "group", "prompt", "references")} | {
            "seen_in_training": bool(was_seen[place]),
            "models": {
                name: {key: row[key] for key in ("prediction", "ending", "scores")}
                for name, row in by_model.items()
            },
        }


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    flat = {key: row[key] for key in ("origin", "prompt", "seen_in_training")}
    flat["references"] = "\n".join(row["references"])
    for name, own in row["models"].items():
        flat[name] = own["prediction"]
        flat |= {f"{name} {metric}": value for metric, value in own["scores"].items()}
    return flat


def _with_intervals(answers: Mapping[str, Predictions], groups: list[str], seed: int) -> dict:
    table: dict[str, dict[str, tuple[float, ...]]] = {}
    for name, found in answers.items():
        for metric, value in found.facts["scores"].items():
            samples = resampled_scores(metric, found.statistics(metric), groups, seed)
            table.setdefault(metric, {})[name] = (value, *interval_of(samples))
    return table


def _changes(rows: list[dict], verdict: Verdict, rival: str) -> tuple[list[dict], list[dict]]:
    if verdict.metric is None:
        return [], []

    def gain(row: dict) -> float:
        ours, theirs = (row["models"][name]["scores"][verdict.metric] for name in ("tuned", rival))
        return theirs - ours if verdict.metric in LOWER_IS_BETTER else ours - theirs

    def shown(row: dict) -> dict:
        answers = {name: row["models"][name]["prediction"] for name in (rival, "tuned")}
        diffs = {name: _diff(row["references"], text) for name, text in answers.items()}
        return row | {"diffs": diffs}

    ranked = sorted((row for row in rows if not row["seen_in_training"]), key=gain)
    return (
        [shown(row) for row in ranked[::-1][:CHANGES_SHOWN] if gain(row) > 0],
        [shown(row) for row in ranked[:CHANGES_SHOWN] if gain(row) < 0],
    )


def _diff(references: list[str], prediction: str) -> list[tuple[str, str]]:
    """The prediction against its nearest reference, as (`same`, `missing` or `extra`, text)."""

    def words(text: str) -> list[str]:
        found = re.findall(r"\s*(?:\w+|\S)", text)
        return found if len(found) <= WORDS_SHOWN else [*found[:WORDS_SHOWN], " …"]

    made = words(prediction)
    wanted = max(
        map(words, references or [prediction]),
        key=lambda own: SequenceMatcher(None, own, made).ratio(),
    )
    old, new = ([word.strip() for word in text] for text in (wanted, made))
    pieces = []
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            pieces.append(("missing", "".join(wanted[a:b])))
        pieces.append(("same" if kind == "equal" else "extra", "".join(made[c:d])))
    return [(kind, text) for kind, text in pieces if text]
