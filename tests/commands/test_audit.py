"""`audit` finds the errors that a test has planted."""

import csv
import json
import random
import re
import string
import tracemalloc

import openpyxl
import pytest
from click.testing import CliRunner

from cli.main import trunktune as command
from support import REAL_DATA, Project, config_for, needs_real_data, write_rows
from trunktune import UserError
from trunktune.commands.audit.suspects import audit_data

WORDS = re.findall(r"\w+", "shop corner parcel window garden letter bottle engine ticket winter")


def sentence(number):
    return " ".join(random.Random(number).choices(WORDS, k=8)) + f" {number}"


def suspects(source, **changes):
    config = config_for("any", source, prompt={"input": "{q}", "output": "{a}"}, **changes)
    return {row["origin"]: (row["kind"], row["suggestion"]) for row in audit_data(config).suspects}


@needs_real_data
def test_flipped_labels_of_banking77_come_first(tmp_path):
    with (REAL_DATA / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        rows = [{"q": row["text"], "a": row["category"]} for row in csv.DictReader(file)][:3000]
    rng, labels = random.Random(0), sorted({row["a"] for row in rows})
    flipped = {index: rows[index]["a"] for index in rng.sample(range(len(rows)), len(rows) // 20)}
    for index, label in flipped.items():
        rows[index]["a"] = rng.choice([other for other in labels if other != label])
    found = list(suspects(write_rows(tmp_path / "data.jsonl", rows)).items())[: len(flipped)]
    truth = {
        f"data.jsonl, row {index + 1}": ("wrong_label", label) for index, label in flipped.items()
    }
    assert sum(truth.get(origin) == finding for origin, finding in found) >= 0.8 * len(flipped)


def test_each_kind_of_error_is_found_in_free_text(tmp_path):
    rows = [{"q": sentence(n), "a": sentence(n + 1000)} for n in range(200)]
    rows[3]["a"], rows[4]["a"], rows[5]["a"] = "", "#N/A", " ".join(map(sentence, range(40)))
    rows[7]["q"] = rows[8]["q"] = rows[9]["q"].upper()
    rows[8]["a"] = rows[9]["a"]
    write_rows(tmp_path / "train.csv", rows)
    test = [
        {"q": sentence(20) + " shop", "a": sentence(1)},
        {"q": sentence(7000), "a": sentence(2)},
    ]
    write_rows(tmp_path / "test.csv", test)
    assert suspects(tmp_path, data={"validation_fraction": 0}) == {
        "train.csv, row 5": ("broken", ""),
        "train.csv, row 6": ("broken", ""),
        "train.csv, row 7": ("outlier", ""),
        "train.csv, row 9": ("conflict", rows[9]["a"]),
        "test.csv, row 2": ("near_duplicate", ""),
    }


def test_broken_and_rare_json_is_found(tmp_path):
    rows = [{"q": sentence(n), "a": json.dumps({"count": n})} for n in range(100, 200)]
    rows[0]["a"], rows[1]["a"], rows[2]["a"] = '{"count": 100', '{"cuont": 101}', '{"count": "1"}'
    source = write_rows(tmp_path / "data.jsonl", rows)
    source.write_text(source.read_text() + "{not a record\n")
    kinds = {origin.split()[-1]: kind for origin, (kind, _) in suspects(source).items()}
    assert kinds == {"101": "broken", "1": "broken", "2": "outlier", "3": "outlier"}


def test_the_command_writes_a_workbook_with_the_rows_own_columns(tmp_path):
    rows = [
        {"id": n, "q": f"=parcel {n} is {['heavy', 'light'][n % 2]}", "a": ["van", "bike"][n % 2]}
        for n in range(100)
    ]
    rows[40]["a"] = "bike"
    data = {
        "source": str(write_rows(tmp_path / "data.csv", rows)),
        "test_fraction": 0,
        "validation_fraction": 0,
    }
    prompt = {"input": "{q}", "output": "Go by {a}"}
    config = Project(tmp_path, {"base_model": {"id": "any"}, "data": data, "prompt": prompt}).config

    def run(output):
        arguments = ["audit", "--config", str(config), "--output", str(tmp_path / output)]
        CliRunner().invoke(command, arguments, catch_exceptions=False)

    run("out.xlsx")
    header, first = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows)[:2]
    added_columns = ["origin", "split", "kind", "suggestion", "reason", "source_answer", "answer"]
    assert [cell.value for cell in header] == ["id", "q", "a", *added_columns]
    record = ["40", "=parcel 40 is heavy", "bike"]
    expected = [*record, "data.csv, row 42", "train", "wrong_label", "van"]
    assert [cell.value for cell in first[:7]] == expected and first[1].data_type == "s"
    with pytest.raises(UserError, match=r"data\.csv is a file that this command reads"):
        run("data.csv")


def test_a_round_of_a_chained_table_is_named_by_its_own_row(tmp_path):
    rows = [{"id": n, "parent_id": n - 1, "q": sentence(n), "a": sentence(-n)} for n in (1, 2, 3)]
    rows[1]["a"] = "#N/A"
    found = suspects(write_rows(tmp_path / "t.csv", rows), data={"format": "chained"})
    assert found == {"t.csv, row 3": ("broken", "")}


def test_an_answer_with_reasoning_is_listed_under_inferred_labels(tmp_path):
    rows = [{"q": sentence(n), "a": "ab"[n % 2]} for n in range(20)]
    rows[0]["a"] = "<think>Hm.</think>a"
    found = suspects(write_rows(tmp_path / "t.csv", rows), answers={"type": "label"})
    assert found["t.csv, row 2"][0] == "broken"


def test_many_labels_are_audited_without_a_weight_for_each_label_and_feature(tmp_path):
    generator = random.Random(0)

    def word():
        return "".join(generator.choices(string.ascii_lowercase, k=12))

    products = [word() for _ in range(1200)]
    rows = [{"q": f"{product} {word()}", "a": product} for product in products * 3]
    rows[0]["a"] = products[1]
    source = write_rows(tmp_path / "data.jsonl", rows)
    tracemalloc.start()
    try:
        found = suspects(source, answers={"type": "label"})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 400e6  # One such table of weights would take 1.5 GB.
    assert next(iter(found.items())) == ("data.jsonl, row 1", ("wrong_label", products[0]))
