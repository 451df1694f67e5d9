"""Test the report in a browser. TRUNKTUNE_SCREENSHOTS names a folder for the pictures."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import trunktune
from outcomes import means
from parcels import Depot, job_inputs, parcel_rows, tuned_predictions
from support import write_rows
from trunktune.contenders.contender import BASE
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.verdict import Check
from trunktune.flow.decide import decide_and_report
from trunktune.flow.evaluate import evaluate_jobs, evaluate_model
from trunktune.flow.jobs import list_jobs
from trunktune.reports.overview import Outcome
from trunktune.reports.word_diff import mark_differences

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
RUN = {"model": "parcels", "version": "2", "trained_on": "/home/me/parcels.csv", "stage": "staging"}


@pytest.fixture(scope="module")
def depot(base_model, tmp_path_factory):
    depot = Depot(base_model, tmp_path_factory.mktemp("reports"))
    depot.usual = depot.data()
    depot.good = depot.train(depot.usual)
    depot.weak = depot.model(training={"max_steps": 2})
    return depot


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def opened(browser, tmp_path, request):
    """Open pages, and fail on any script error, dialog or network request."""
    problems = []

    def on_dialog(dialog):
        problems.append(dialog)
        dialog.dismiss()

    def on_request(route):
        problems.append(route.request.url)
        route.abort()

    def open_page(html, **options):
        page = browser.new_page(viewport={"width": 1280, "height": 800}, **options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", on_dialog)
        page.route("**/*", on_request)
        page.set_content(html)
        folder = Path(os.environ.get("TRUNKTUNE_SCREENSHOTS", tmp_path))
        page.screenshot(
            path=folder / f"{request.node.name}.png",
            full_page=True,
            clip={"x": 0, "y": 0, "width": 1280, "height": 2400},
        )
        return page

    yield open_page
    assert not problems


def first_screen(page):
    checks = page.locator(".checks").bounding_box()
    assert checks["y"] + checks["height"] < 800
    return " ".join(page.inner_text("body").partition("On all the test items")[0].split())


def missing(phrases, text):
    return [phrase for phrase in phrases if phrase not in text]


def evaluate(candidate, data, incumbent=None, versions_met=None):
    inputs = job_inputs(data, candidate, incumbent)
    jobs = list_jobs(data.config, inputs.deployed)
    return evaluate_jobs(data.config, jobs, inputs, {}, versions_met=versions_met)


@pytest.mark.parametrize(
    ("candidate", "incumbent", "phrases"),
    [
        ("good", None, ["Version 2 of parcels was promoted to staging", "✓ passed Base model"]),
        ("good", "weak", ["was promoted to staging", "It replaced version 1", "100.0%"]),
        ("good", "good", ["not promoted", "no better than version 1", "1 stayed in staging"]),
        ("weak", None, ["was not promoted", "✗ failed Constant baseline"]),
    ],
    ids=["first", "won", "tied", "refused"],
)
def test_the_first_screen_says_what_came_of_it(depot, opened, candidate, incumbent, phrases):
    deployed = getattr(depot, incumbent) if incumbent else None
    report = evaluate(getattr(depot, candidate), depot.usual, deployed, versions_met=3)
    outcome = Outcome(**RUN, promoted=report.manifest.verdict.passed)
    text = first_screen(opened(report.concluded(outcome).page))
    always = ["base-model", "records from parcels.csv", "60 items", "met 3 versions", outcome.date]
    reasons = [check.reason for check in report.manifest.verdict.checks]
    assert not missing([*phrases, *always, *reasons], text)
    assert "conversation" not in text and "/home/me" not in text


def test_a_later_refusal_shows_in_the_page_and_the_preview(depot, opened):
    report = evaluate(depot.good, depot.usual)
    refusal = Check(name="export", passed=False, reason="It drifts.")
    final = report.concluded(Outcome(**RUN), report.manifest.verdict.with_check(refusal))
    for html in (final.page, final.preview("s3://bucket/report.html")):
        assert "not deployed It failed 1 of 3 checks. It drifts." in first_screen(opened(html))
    assert "<script" not in html and "s3://bucket/report.html" in html and "truncated" in html


def test_rivals_a_sample_and_records_that_were_held_out(depot, opened):
    rows = [
        row | {"Old": "van", "Size": row["q"].split()[-1]}
        for row in parcel_rows(range(300, 900), kinds=3)
    ]
    source = write_rows(next(depot.folders) / "train.csv", rows)
    rivals = {"router": {"column": "Old"}, "words": {"tfidf": True}}
    data = depot.data(
        data={"source": str(source), "test_fraction": 0.3},
        evaluation={"rivals": rivals, "slice_by": "Size", "max_examples": 90},
        promotion={"against": {"words": -0.02, "router": None}},
    )
    page = opened(evaluate_model(depot.good, data).page, color_scheme="dark")
    phrases = [
        "a random sample of the",
        "column 'Old'",
        "✗ failed words",
        "only shown router",
        "which is worse than the rival words (100.0%)",
        "Size is “huge”",
    ]
    assert not missing(phrases, first_screen(page))
    expect(page.locator(".case").first).to_contain_text("held out from train.csv")
    colours = page.evaluate(
        "[document.body, document.querySelector('svg text')]"
        ".map(node => getComputedStyle(node).color)"
    )
    assert colours == ["rgb(230, 233, 237)"] * 2


@pytest.mark.parametrize(
    ("changes", "convert", "phrases"),
    [
        (
            {"evaluation": {"metrics": ["json_field_f1"]}},
            lambda row: row | {"a": {"by": row["a"]}},
            ["Fields of JSON answers"],
        ),
        (
            {"training": {"objective": "dpo"}, "evaluation": {"metrics": []}},
            lambda row: row | {"rejected": "camel"},
            ["(by DPO)", "prefers the better answer", "tossing a coin"],
        ),
        (
            {
                "training": {"objective": "rlhf", "rlhf": {"max_new_tokens": 3}},
                "rewards": [{"metric": "chrf"}],
                "evaluation": {"metrics": []},
            },
            lambda row: row,
            ["(by RLHF)", "the mean reward", "KL from the starting model"],
        ),
    ],
    ids=["json", "dpo", "rlhf"],
)
def test_other_kinds_of_run(depot, opened, changes, convert, phrases):
    splits = (list(map(convert, parcel_rows(numbers))) for numbers in (range(60), range(200, 240)))
    training = {"max_steps": 6} | changes.get("training", {})
    data = depot.data(*splits, suffix="jsonl", **changes | {"training": training})
    page = opened(trunktune.evaluate(trunktune.Model(depot.train(data).path), data).report)
    assert "evaluation, which deploys nothing" in first_screen(page)
    text = " ".join(page.inner_text("body").split())
    assert not missing(phrases, text)


def test_an_answer_type_adds_its_section_and_a_link_to_it(depot, opened):
    data = depot.data(validation=parcel_rows(range(300, 360)), answers={"type": "label"})
    page = opened(evaluate_model(depot.train(data), data).page)
    expect(page.get_by_role("link", name="Confidence and labels")).to_have_attribute(
        "href", "#labels"
    )
    expect(page.locator("#labels")).to_be_visible()
    assert "#labels" not in evaluate(depot.good, depot.usual).page


def test_any_of_ten_thousand_answers_is_found_and_stays_text(depot, opened):
    hostile = "</script><img src=x onerror=alert(1)><!-- overview -->"
    tuned = tuned_predictions(depot.good, depot.usual)
    first = tuned.rows()[0]
    rows = [
        replace(
            first,
            prompt=f"Where’s parcel {number}? {hostile}",
            group=str(number),
            references=["by the red van"],
            prediction="by the red van" if number % 100 else "by a red bike",
            scores={"exact_match": float(number % 100 > 0)},
        )
        for number in range(10_000)
    ]
    statistics = {"exact_match": means([row.scores["exact_match"] for row in rows])}
    many = Predictions.write(rows, statistics, tuned.manifest)
    slices = {"Depot": ["north" if number < 2000 else hostile for number in range(10_000)]}
    everyone = [many, many.with_fields(contender=BASE)]
    report = decide_and_report(everyone, None, 0, slices).concluded(Outcome(**RUN))
    page = opened(report.page)
    page.get_by_role("link", name="Search all answers").click()
    expect(page.locator("#query")).to_be_focused()
    page.keyboard.insert_text("where's  PARCEL 7300?")
    card = page.locator("#found .case").first
    cells = card.locator("td").all_inner_texts()
    assert cells[:3] == [rows[7300].prompt, "by the red van", "by a red bike"]
    assert card.locator("mark").all_inner_texts() == ["the", "van", "a", "bike"]
    page.fill("#query", "")
    page.select_option("#outcome", label="This model is wrong")
    expect(page.locator("#count")).to_contain_text("100 of 10,000")
    page.get_by_label("Depot").select_option("north")
    expect(page.locator("#found .case")).to_have_count(20)
    assert len(report.preview("here")) < 30_000


def test_both_texts_stay_whole_under_their_marks():
    reference, answer = mark_differences(["x", "Go  to the_bank.\n"], " Go to a bank now")
    assert "".join(text for text, _ in reference) == "Go  to the_bank.\n"
    assert "".join(text for text, _ in answer) == " Go to a bank now"
    assert [text for text, is_marked in reference if is_marked] == ["the_", "."]
    assert [text for text, is_marked in answer if is_marked] == ["a", "now"]


def test_the_weeks_show_a_new_label_as_wrong_and_leave_out_a_recurring_question(depot, opened):
    def on(day, rows):
        return [row | {"day": day} for row in rows]

    training = on("2026-02-02", parcel_rows(range(180)))
    first_week = on("2026-03-08", [*parcel_rows(range(200, 230)), *parcel_rows([0])])
    by_drone = [row | {"a": "<b>drone</b>"} for row in parcel_rows(range(250, 260))]
    second_week = on("2026-03-09", [*parcel_rows(range(230, 240)), *by_drone])
    data = depot.data(
        training,
        first_week + second_week,
        data={"time_column": "day", "validation_fraction": 0},
        answers={"type": "label"},
    )
    report = evaluate(depot.good, data)
    weeks = [(week.value, week.items, week.scores["tuned"].value) for week in report.manifest.weeks]
    assert weeks == [("2026-03-02", 30, 1.0), ("2026-03-09", 20, 0.5)]
    assert report.manifest.verdict.seen_items == 1
    page = opened(report.page)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "<b>drone</b> 10 2026-03-09" in " ".join(page.inner_text("body").split())
