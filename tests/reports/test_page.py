"""Test the report in a browser. TRUNKTUNE_SCREENSHOTS names a folder for the pictures."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import trunktune
from cli.run_results import _show_scores
from outcomes import means
from parcels import Depot, job_inputs, parcel_rows, tuned_predictions
from scripted_reports import KINDS, LONG, RIVAL, everyone, label_of, scripted_report
from support import write_rows
from trunktune.artifacts import MANIFEST
from trunktune.config import PromotionConfig
from trunktune.contenders.contender import BASE, CANDIDATE
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.verdict import Check
from trunktune.flow.decide import decide_and_report
from trunktune.flow.evaluate import evaluate_jobs, evaluate_model
from trunktune.flow.jobs import list_jobs
from trunktune.reports.overview import Outcome
from trunktune.reports.report import Report
from trunktune.reports.word_diff import mark_differences

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LAYOUT_FAULTS = (Path(__file__).parent / "layout_faults.js").read_text()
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


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def visited(tab):
    """Open a scripted report from its file, so that the browser has a history of it."""
    problems = []

    def on_error(error):
        problems.append(error)

    def visit(kind, width=1280, media="screen"):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(media=media)
        tab.goto((scripted_report(kind).path / "report.html").as_uri())
        return tab

    tab.on("pageerror", on_error)
    yield visit
    tab.remove_listener("pageerror", on_error)
    assert not problems


def orders_listed(page, count):
    """Return the numbers in the scripted prompts, once the search has found so many."""
    expect(page.locator("#count")).to_contain_text(re.compile(f"^{count} of 60"))
    return [int(number) for number in re.findall(r"order (\d+)", page.inner_text("#found"))]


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
    # The parcels of the test split have numbers from 200 up.
    assert "In the training data, for example, “parcel 0 is heavy” has the answer “van”" in text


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
        "which is significantly worse than the rival words (100.0%)",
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


@pytest.mark.parametrize("kind", KINDS)
def test_no_text_overflows_overlaps_or_is_chopped_on_a_phone(visited, kind):
    assert visited(kind, width=360).evaluate(LAYOUT_FAULTS) == []


def test_the_bars_keep_their_colour_in_print(visited):
    page = visited("labels", media="print")
    expect(page.locator(".ours .bar")).to_have_css("print-color-adjust", "exact")
    expect(page.locator("nav")).to_be_hidden()


def test_the_banner_links_to_a_failed_suite_and_names_the_strongest_rival(visited):
    page = visited("labels")
    banner = " ".join(page.inner_text("header").split())
    assert f"90.0%, which is significantly better than the rival {RIVAL.name} (80.0%)" in banner
    assert "base model" not in banner
    page.locator("header").get_by_role("link", name="2 of 4 golden cases are wrong").click()
    expect(page.locator(":target")).to_have_text("✗ golden")
    preview = scripted_report("labels").preview("here")
    assert "2 of 4 golden cases are wrong" in preview and "#suite" not in preview


@pytest.mark.parametrize(
    ("margin", "sentence"),
    [
        (None, "significantly worse than the rival {} (90.0%), the strongest alternative. That"),
        (-0.3, "within the allowed margin of the rival {} (90.0%), the strongest alternative."),
    ],
    ids=["only shown", "within its margin"],
)
def test_a_pass_does_not_hide_a_rival_that_is_ahead(margin, sentence):
    constant, best, second, base = everyone(label_of, ["accuracy"])
    candidate = second.with_fields(contender=CANDIDATE, history=best.manifest.history)
    rival = best.with_fields(contender=RIVAL, title=RIVAL.name)
    rule = PromotionConfig(against={RIVAL.name: margin})
    report = decide_and_report([constant, candidate, rival, base], rule, 0)
    assert report.manifest.verdict.passed
    assert f"Its accuracy is 80.0%, which is {sentence.format(RIVAL.name)}" in report.page


def test_a_metric_has_one_notation_in_the_page_the_verdict_and_the_terminal(visited, capsys):
    page = visited("labels")
    manifest = scripted_report("labels").manifest
    _show_scores(manifest)
    rows = page.locator("#scores ~ .wide").first.locator("tr").all_inner_texts()
    for table in (rows, capsys.readouterr().out.splitlines()):
        accuracy, macro_f1 = (row for row in table if re.match(r"\s*(accuracy|macro_f1)", row))
        assert "33.3%" in accuracy and not re.search(r"\b0\.\d{3}", accuracy)
        assert "0.167" in macro_f1 and "%" not in macro_f1
    assert "accuracy 90.0% against 50.0%" in manifest.verdict.checks[0].reason
    assert page.inner_text("body").count("0.900") == 1  # That is macro_f1, in its row.


@pytest.mark.parametrize("kind", ["labels", "tags", "documents"])
def test_the_confident_mistakes_are_listed_with_their_confidence(visited, kind):
    page = visited(kind)
    page.get_by_role("link", name="2 confident mistakes").click()
    assert orders_listed(page, 2) == [30, 0]
    expect(page.locator("#found")).to_be_in_viewport()
    headers = page.locator("#found .case").first.locator("th").all_inner_texts()
    assert [header for header in headers if "confidence" in header] == [headers[2]]
    assert headers[2].startswith("✗ This model") and headers[2].endswith("confidence 0.97")
    assert not any(re.search(r"\b[01]\.00\b", header) for header in headers)


def test_a_model_that_is_not_calibrated_shows_no_confidence():
    tested = everyone(label_of, ["accuracy"], answer_type="label", calibration=None)
    page = decide_and_report(tested, None, 0).page
    assert "It gives no confidence" in page and "confidence 0." not in page


@pytest.mark.parametrize("kind", ["labels", "tags"])
def test_a_confusion_lists_its_items_and_back_returns_to_it(visited, kind):
    page = visited(kind)
    wanted = page.locator("td:first-child", has_text=LONG)
    link = page.locator("#confusions tr", has=wanted).get_by_role("link", name="2 items")
    link.click()
    assert orders_listed(page, 2) == [20, 50]
    page.go_back()
    expect(link).to_be_in_viewport()


def test_after_back_the_list_is_filtered_as_the_controls_say(visited):
    page = visited("labels")
    page.select_option("#outcome", label="This model is wrong")
    page.fill("#query", "order 50")
    assert orders_listed(page, 1) == [50]
    visited("dpo").go_back()
    expect(page.locator("#outcome")).to_have_value("wrong")
    expect(page.locator("#query")).to_have_value("order 50")
    assert orders_listed(page, 1) == [50]
    page.get_by_role("button", name="Clear").click()
    assert orders_listed(page, 60)[:3] == [0, 1, 2]


def test_a_search_ignores_punctuation_and_says_why_it_found_nothing(visited):
    page = visited("labels")
    for query in ("Where’s my e-mail about order 47.", "wheres my email, order #47 (cafe)!"):
        page.fill("#query", query)
        assert orders_listed(page, 2) == [47, 45]  # The latter is on row 47.
    page.select_option("#outcome", label="This model is wrong")
    expect(page.locator("#count")).to_contain_text("The filters hide the 2 that the search finds")
    page.fill("#query", "my ordre")
    expect(page.locator("#count")).to_contain_text("0 of 60 test items. No item has “ordre”.")


def test_a_stored_report_without_the_newer_fields_is_concluded_and_previewed(tmp_path):
    """Release 9120280 also took its example from the test items, so that is not shown again."""
    folder = shutil.copytree(scripted_report("labels").path, tmp_path / "report")
    manifest = json.loads((folder / MANIFEST).read_text())
    overview = manifest["overview"]
    del manifest["suites"], overview["training"]["example"]
    overview["example"] = ["a test prompt", "its answer"]
    for bar in overview["bars"]:
        del bar["is_served"]
    (folder / MANIFEST).write_text(json.dumps(manifest))
    card = next(Report(folder).lines("worst"))
    del card["answers"][0]["right"], card["answers"][0]["note"]
    write_rows(folder / "worst.jsonl", [card])
    report = Report(folder).concluded(Outcome(**RUN, stage_today="in production"))
    assert "Today it is in production" in report.page and "a test prompt" not in report.page
    assert "accuracy 0.0%" in report.preview("here")
