"""ZenML's own dashboard, in a browser. TRUNKTUNE_SCREENSHOTS names a folder for the pictures."""

import html
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from endpoints import scripted_endpoint
from materializers.datasets import PromptsMaterializer
from reading import load
from servers import zenml_server
from support import chat, colour_rows, project_in, write_rows
from zenml_glue.dashboard import CurveLog

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MILLISECONDS = 120_000  # On a busy machine, the graph's layout alone takes half a minute.


def run_with_two_rivals(folder, base_model):
    with scripted_endpoint(lambda request: "blue") as server:
        evaluation = {
            "slice_by": ["Old"],
            "rivals": {"old": {"column": "Old"}, "big": {"endpoint": server.config}},
            "suites": {"golden": {"source": "golden.csv", "floor": 1}},
        }
        promotion = {"metric": "exact_match"}
        project = project_in(folder, base_model, evaluation=evaluation, promotion=promotion)
        write_rows(folder / "data.csv", [row | {"Old": "red"} for row in colour_rows()])
        write_rows(folder / "golden.csv", colour_rows(3, 170))
        return project, project.summary()


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed.")
def test_a_run_shows_its_graph_figures_and_previews(base_model, tmp_path):
    project, summary = run_with_two_rivals(tmp_path, base_model)
    assert "Step 10:" not in summary["printed"] and summary["printed"].count("passed  base") == 1
    pictures = Path(os.environ.get("TRUNKTUNE_SCREENSHOTS", tmp_path))
    flags = ["--disable-gpu", "--disable-software-rasterizer"]
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with zenml_server(project.environment, tmp_path) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = browser.new_page(viewport={"width": 1500, "height": 1100})
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.route(re.compile(f"^(?!{re.escape(address)})"), lambda route: route.abort())
        surveyed = {"email_opted_in": False, "user_metadata": {"finished_onboarding_survey": True}}
        assert page.request.put(f"{address}/api/v1/current-user", data=surveyed).ok
        run = f"{address}/projects/default/runs/{summary['run_id']}"

        def api(path):
            return page.request.get(f"{address}/api/v1/{path}").json()

        stored = api(f"runs/{summary['run_id']}")
        assert {tag["name"] for tag in stored["resources"]["tags"]} == {"promoted", "version:1"}
        assert stored["metadata"]["run_metadata"]["learning_rate"] == 1e-2
        graph = api(f"runs/{summary['run_id']}/dag")
        steps = {node["node_id"]: node["name"] for node in graph["nodes"] if node["type"] == "step"}
        ends = [(steps.get(edge["source"]), steps.get(edge["target"])) for edge in graph["edges"]]
        assert set(filter(all, ends)) == {
            ("tokenize_prompts", "rival_big"),
            ("rival_big", "evaluate_base"),
            ("evaluate_base", "finetune"),
        }

        page.goto(run)
        expect(page.get_by_role("heading").get_by_text("colours-training-")).to_be_visible()
        expect(page.get_by_text("Version 1 of colours was promoted to staging")).to_be_visible()
        for step in summary["steps"]:
            expect(page.locator(".react-flow__node").get_by_text(step, exact=True)).to_be_attached()
        page.screenshot(path=pictures / "graph.png")
        for tab, sections, words in [
            ("Configuration", ["config", "training"], "learning_rate"),
            ("Metadata", ["metrics", "tuned"], "exact_match"),
        ]:
            page.get_by_role("tab", name=tab).click()
            for section in sections:
                page.get_by_role("button", name=section, exact=True).last.click()
            expect(page.get_by_text(words).first).to_be_attached()
            page.screenshot(path=pictures / f"{tab.lower()}.png")

        def open_tab(node, tab):
            page.keyboard.press("Escape")
            expect(page.get_by_role("dialog")).to_have_count(0)
            nodes = page.locator(".react-flow__node")
            nodes.get_by_text(node, exact=True).first.dispatch_event("click")
            page.get_by_role("dialog").get_by_role("tab", name=tab).click()

        last_loss = summary["training"]["losses"][-1]
        for step, line in [
            ("finetune", f"Step 60: loss {last_loss:.4g}"),
            ("promote", "passed  golden"),
        ]:
            open_tab(step, "Logs")
            expect(page.get_by_role("dialog").get_by_text(line)).to_be_attached()
            page.screenshot(path=pictures / f"{step}.png")

        def preview(artifact):
            open_tab(artifact, "Visualization")
            page.get_by_role("button", name="Load Preview").click()
            frame = page.frame_locator("iframe").first
            expect(frame.locator("body")).not_to_be_empty()
            page.screenshot(path=pictures / f"{artifact}.png")
            return frame

        trained = preview("tokens").locator("span[style*='background-color: #b9f0cd']")
        expect(trained.nth(1)).to_have_text("red")
        adapter = preview("adapter")
        assert adapter.locator("svg").bounding_box()["height"] > 200
        expect(adapter.locator("h1")).to_contain_text(f"model tuned from {base_model.name}")
        expect(adapter.locator("p")).to_contain_text("learning rate of 0.01")
        answers = preview("tuned_predictions")
        expect(answers.locator("h1")).to_have_text("Answers of the tuned model")
        cells = answers.locator("tr").nth(1).locator("td").all_inner_texts()
        assert cells[0].split()[-1] == cells[1] == cells[2]
        verdict = preview("report").locator(".verdict")
        expect(verdict).to_contain_text(re.compile("significantly better", re.IGNORECASE))

        def page_of(step, name):
            (found,) = api(f"steps?name={step}&hydrate=true")["items"]
            (artifact,) = found["resources"]["outputs"][name]
            return (Path(artifact["body"]["uri"]) / "preview.html").read_text()

        for step, name, heading in [
            ("rival_old", "rival_predictions", "Answers of the rival old"),
            ("rival_big", "rival_predictions", "Answers of the rival big"),
            ("evaluate_base", "base_predictions", "Answers of the base model"),
            ("suite_golden", "suite_predictions", "tuned model in the suite golden"),
            ("evaluate_incumbent", "incumbent_predictions", "No version to replace"),
        ]:
            assert heading in page_of(step, name)


def preview_rows(folder, record):
    source = write_rows(folder / "train.jsonl", [record])
    _, prompts = load(source)
    rows = re.findall("<tr>(.*?)</tr>", PromptsMaterializer.preview(None, prompts), re.DOTALL)
    cells = [re.findall("<td.*?>(.*?)</td>", row, re.DOTALL) for row in rows[1:]]
    return [(role, html.unescape(text)) for _, role, text in cells]


def test_the_prompts_preview_shows_tool_calls(tmp_path):
    call = {"function": {"name": "track", "arguments": {"city": "<Köln>"}}}
    messages = [*chat("Where is it?"), {"role": "assistant", "tool_calls": [call]}]
    rows = preview_rows(tmp_path, {"messages": messages, "tools": [{"name": "track"}]})
    assert rows == [
        ("tools offered", "track"),
        ("user", "Where is it?"),
        ("assistant", 'Calls track({"city": "<Köln>"})'),
    ]


def test_the_prompts_preview_marks_the_chosen_answer_of_a_long_chat(tmp_path):
    record = {"prompt": chat(*"abcdefghijk"), "chosen": "good", "rejected": "bad"}
    rows = preview_rows(tmp_path, record)
    assert rows[-2:] == [("assistant (chosen)", "good"), ("assistant (rejected)", "bad")]
    assert rows[1] == ("assistant", "b") and "leaves out 5 messages" in rows[4][1]


def test_the_log_has_the_first_and_last_loss_and_each_validation(caplog):
    caplog.set_level("INFO", "step_log")
    curve = CurveLog()
    for step in range(1, 24):
        curve.add(step, {"loss": 1 / step, "seconds": 3})
        if step == 16:
            curve.add(step, {"eval_loss": 0.25})
    curve.flush()
    assert caplog.messages == [
        "Step 1: loss 1",
        "Step 10: loss 0.1",
        "Step 16: loss 0.0625",
        "Step 16: validation loss 0.25",
        "Step 20: loss 0.05",
        "Step 23: loss 0.04348",
    ]
