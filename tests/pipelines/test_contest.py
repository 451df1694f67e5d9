"""Rivals, suites, slices, a judge and a teacher, through the commands and the real ZenML."""

import csv
import re

from endpoints import judged_texts, last_text, scripted_endpoint
from run_graphs import steps_before
from support import check_named, check_results, colour_rows, project_in, ran, write_rows

KEY = "sk-not-a-real-key"
PERSONAL = ["jane@example.com", "4111 1111 1111 1111", "+44 20 7946 0958", "NL91ABNA0417164300"]
REDACT = ["email", "card", "phone", "iban"]


def with_personal_data(rows):
    """Put a value into an unused column of each row, and into the prompt of every tenth."""
    for number, row in enumerate(rows):
        row["contact"] = PERSONAL[number % 4]
        if number % 10 == 9:
            row["question"] = f"{PERSONAL[number // 10 % 4]}: {row['question']}"
    return rows


def values_in(content):
    text = content.decode(errors="replace") if isinstance(content, bytes) else str(content)
    return [value for value in PERSONAL if value in text]


def test_every_kind_of_contender_in_one_run(base_model, tmp_path):
    broken = {"item 3 is red", "item 4 is green", "item 5 is blue"}

    def script(request):
        if parts := judged_texts(request):
            right = [answer == parts[0].split()[-1] for answer in parts[1:]]
            return "tie" if right[0] == right[1] else "AB"[right[1]]
        return 500 if last_text(request) in broken else last_text(request).split()[-1]

    with scripted_endpoint(script, KEY) as server:
        endpoint = server.config | {"api_key_env": "BIG_KEY", "retries": 0}
        evaluation = {
            "slice_by": ["Channel"],
            "rivals": {
                "old router": {"column": "Old"},
                "prompted": {"shots": 2},
                "words": {"tfidf": True},
                "big": {"endpoint": endpoint},
            },
            "suites": {"golden": {"source": "golden.csv", "floor": 1, "max_drop": 0}},
            "judge": {"endpoint": endpoint},
        }
        promotion = {"against": {"old router": 0, "big": -0.2, "words": None}}
        project = project_in(
            tmp_path,
            base_model,
            evaluation=evaluation,
            promotion=promotion,
            data={"source": "data", "redact": REDACT, "corrections": "fixes.csv"},
        )
        rows = [row | {"Old": "red", "Channel": "ab"[n % 2]} for n, row in enumerate(colour_rows())]
        rows = with_personal_data(rows)
        write_rows(tmp_path / "fixes.csv", [rows[59]])
        write_rows(tmp_path / "data" / "train.csv", rows[50:])
        write_rows(tmp_path / "data" / "test.csv", rows[:50])
        write_rows(tmp_path / "golden.csv", with_personal_data(colour_rows(3, 170)))

        project.environment["BIG_KEY"] = "sk-the-wrong-key"
        refused = project.run(status=2)
        assert "BIG_KEY" in refused.stderr and "<|im_end|>" not in refused.stdout
        project.environment["BIG_KEY"] = KEY
        first = project.summary()
        assert check_results(first) == dict.fromkeys(
            ["base", "constant", "old router", "prompted", "big", "golden"], True
        )
        before = steps_before(project, first)
        assert {"rival_big", "check_judge", "evaluate_base"} <= before["finetune"]
        assert {"tokenize_prompts", "cases_golden", "check_judge"} <= before["rival_big"]
        assert "tokenize_prompts" in before["rival_prompted"]
        scores = first["metrics"]
        assert (scores["big"]["exact_match"], scores["old router"]["exact_match"]) == (1, 0.34)
        assert scores["words"]["exact_match"] == 1 and "loss" in scores["prompted"]
        assert scores["tuned"]["judge"] > 0.9 and first["judge"]["old router"]["wins"] > 28
        assert [part["items"] for part in first["slices"]] == [25, 25]
        assert first["costs"]["big"]["prompt_tokens"] == 11 and first["costs"]["tuned"]["seconds"]
        # It names the requests, the failed items, a rival as teacher, and one that is only shown.
        for pattern in (r"50 requests.*big", r"\b3 (test )?items", "agreement", r"shown +words"):
            assert re.search(pattern, first["printed"]), pattern
        assert "[CARD]" in str(server.requests) and not values_in([server.requests, first])

        server.requests.clear()
        failed, broken = broken, set()
        second = project.summary("--set", "promotion.metric=judge")
        asked = {last_text(sent) for sent in server.requests if not judged_texts(sent)}
        assert failed < asked and len(asked) == len(failed) + 1, "One cached prompt is asked again."
        assert {"rival_big"} == {step for step in ran(second) if step.startswith("rival_")}
        assert check_results(second)["old router"] and not check_results(second)["incumbent"]

        server.requests.clear()
        project.run("evaluate", "--gate")
        project.run("evaluate", "--gate", "--set", "promotion.against.words=0", status=3)
        assert len(server.requests) == 4, "Each run asks the rival and the judge one prompt again."
        write_rows(tmp_path / "new.csv", rows[:40])
        assert (
            project.summary("evaluate", "--data", "new.csv")["metrics"]["words"]["exact_match"] == 1
        )
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    with_values = {path.name for path in files if values_in(path.read_bytes())}
    assert with_values == {"train.csv", "test.csv", "golden.csv", "fixes.csv", "new.csv"}
    assert sum(b"[CARD]" in path.read_bytes() for path in files) > 10


def test_a_teacher_labels_with_a_key_from_a_secret_and_the_student_trains(base_model, tmp_path):
    with scripted_endpoint(lambda request: last_text(request).split()[-1], KEY) as server:
        project = project_in(
            tmp_path,
            base_model,
            data={"source": "labelled.xlsx", "redact": REDACT},
            evaluation={
                "rivals": {"big": {"endpoint": server.config | {"api_key_env": "BIG_KEY"}}}
            },
            promotion={"against": {"big": -0.02}},
        )
        project.config.write_text(project.config.read_text() + "secrets: [big]\n")
        secret = {"BIG_KEY": KEY}
        project.python(f"from zenml.client import Client; Client().create_secret('big', {secret})")
        questions = [row["question"] for row in with_personal_data(colour_rows())]
        write_rows(tmp_path / "raw.csv", [{"question": question} for question in questions])
        done = project.run(
            "generate", "--by", "big", "--input", "raw.csv", "--output", "labelled.xlsx"
        )
        assert re.search("160 requests.*big", done.stderr)
        summary = project.summary()
        assert len(server.requests) == 161 and not values_in(server.requests)
    check = check_named(summary, "big")
    assert not check["passed"] and "agreement" in check["reason"]
    assert re.search(r"about [\d,]+", check["reason"]), "It says how many test items would decide."
    project.run("generate", "--version", 1, "--input", "raw.csv", "--output", "answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        answers = list(csv.DictReader(file))
    assert answers[0] == {"question": "item 0 is red", "prediction": "red"}
    # A cell that begins with a plus sign is marked as text.
    assert [row["question"].lstrip("'") for row in answers] == questions
