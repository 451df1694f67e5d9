"""`init` writes a config that suits the data."""

import json
import shutil

import openpyxl
import pytest
import yaml
from click.testing import CliRunner

import trunktune
from bases import save_base
from cli.main import trunktune as command
from reading import picky_template
from support import chat, write_rows
from trainings import pairs
from trunktune.commands.init import draft, max_length
from trunktune.export.overlap import overlaps
from trunktune.flow.derived import main_metric

SENTENCE = "the shop on the corner sells item {} and is open on every day of the week"


@pytest.fixture
def init(base_model, tmp_path, monkeypatch):
    def run(*arguments):
        arguments = ["init", "--model", str(base_model), *map(str, arguments)]
        printed = CliRunner().invoke(command, arguments, catch_exceptions=False).output
        return trunktune.load_config("finetune.yaml"), printed

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("row", "metric"),
    [
        (lambda n: {"Text": f"item {n}", "Label": "yes", "id": n}, "exact_match"),
        (lambda n: {"Text": f"item {n}", "Label": n % 2}, "accuracy"),
        (lambda n: {"Text": f"item {n}", "Label": n}, "exact_match"),
        (lambda n: {"input": SENTENCE.format(n), "target": SENTENCE.format(n) + "."}, "gleu"),
        (lambda n: {"question": f"item {n}", "answer": json.dumps({"id": n})}, "json_field_f1"),
        (lambda n: {"messages": chat(f"item {n}", SENTENCE.format(n))}, "rougeL"),
        (lambda n: {"instruction": f"item {n}", "output": SENTENCE.format(n) * 5}, "loss"),
        (lambda n: pairs(1, n)[0], "preference_accuracy"),
        (lambda n: {"text": SENTENCE.format(n)}, "loss"),
    ],
)
def test_init_chooses_a_length_a_metric_and_a_test_split(init, tmp_path, row, metric):
    config, _ = init("--data", write_rows(tmp_path / "data.jsonl", list(map(row, range(160)))))
    assert config.promotion.metric == config.evaluation.metrics[0] == metric
    data = trunktune.prepare(config)
    assert not any(sum(split["dropped"].values()) for split in data.counts.values())
    assert data.counts["test"]["records"] >= 30
    assert config.prompt.max_length < 1.1 * data.tokens.manifest.lengths[-1]["to"] + 80


@pytest.mark.parametrize(("answer", "chosen"), [("team {1}", "CONSTRAINED"), (SENTENCE, "DEFAULT")])
def test_init_chooses_the_model_by_the_answers(base_model, tmp_path, monkeypatch, answer, chosen):
    monkeypatch.chdir(tmp_path)
    for name in ("CONSTRAINED", "DEFAULT"):
        (tmp_path / name).symlink_to(base_model)
        monkeypatch.setattr(draft, f"{name}_MODEL", str(tmp_path / name))
    rows = [{"text": f"item {n}", "answer": answer.format(n, n % 3)} for n in range(160)]
    arguments = ["init", "--data", str(write_rows(tmp_path / "data.csv", rows))]
    CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert f'id: "{tmp_path / chosen}"' in (tmp_path / "finetune.yaml").read_text()


def test_init_asks_where_the_columns_are_ambiguous(init, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Tickets of May"], [], ["Subject", "Body text", "Team", "Date"]]:
        book.active.append(row)
    for number in range(50):
        book.active.append([f"Case {number}", "It is broken", "Repairs", "2026-05-01"])
    book.save(tmp_path / "tickets.xlsx")
    with pytest.raises(trunktune.UserError, match=r"'Subject', 'Body text'.*--input"):
        init("--data", "tickets.xlsx")
    columns = ("--input", "subject", "--input", "body text", "--output", "team")
    config, printed = init("--data", "tickets.xlsx", *columns)
    assert config.prompt.input == "Subject: {Subject}\nBody text: {Body text}"
    assert "['Date']" in printed
    assert "too small for a verdict" in printed and "rows, and has 50" in printed
    with pytest.raises(trunktune.UserError, match="exists"):
        init("--data", "tickets.xlsx", *columns)


def test_init_without_data_copies_the_default_and_its_sample(init, tmp_path):
    config, _ = init()
    assert config.data.source == str(tmp_path / "samples" / "games")
    assert "meaning_representation" in (tmp_path / "samples" / "games" / "train.csv").read_text()


@pytest.mark.parametrize("arguments", [(), ("--data", "data.csv")])
def test_init_says_if_the_model_cannot_become_gguf(init, tmp_path, arguments):
    write_rows(tmp_path / "data.csv", [{"Text": f"item {n}", "Label": n % 2} for n in range(60)])
    _, printed = init(*arguments, "--model", save_base(tmp_path / "odd", hidden_act="gelu"))
    assert "GGUF" in printed and "hidden_act" in printed
    (tmp_path / "finetune.yaml").unlink()
    shutil.rmtree(tmp_path / "samples", ignore_errors=True)
    assert "GGUF" not in init(*arguments)[1]


def test_init_sees_that_the_input_is_in_the_system_text(init, tmp_path):
    rows = [{"messages": chat("Route it.", "van", system=f"parcel {n}")} for n in range(400)]
    config, _ = init("--data", write_rows(tmp_path / "chats.jsonl", rows))
    assert config.data.identity == "with_system"
    assert trunktune.prepare(config).counts["test"]["records"] >= 30


def test_init_types_labels_and_evaluates_every_test_item(init, tmp_path):
    header = "Ticket\x7f\x85\x01\u2028text"
    for split, numbers in {"train": range(1500), "test": range(2000, 3500)}.items():
        rows = [{header: f"item {n}", "label": n % 2} for n in numbers]
        write_rows(tmp_path / "data" / f"{split}.csv", rows)
    config, _ = init("--data", "data", "--output", "label")
    assert config.answers.type == "label" and config.prompt.input == f"{{{header}}}\n"
    assert config.evaluation.max_examples is None
    assert config.evaluation.rivals["tfidf"].tfidf and not config.promotion.against
    assert trunktune.prepare(config).counts["validation"]["records"] >= 100
    assert config.training.epochs == 3


def test_init_types_sets_of_labels_and_finds_their_separator(init, tmp_path):
    tags = ["a", "b, c", "d"]
    cells = ["; ".join(tag for bit, tag in enumerate(tags) if n >> bit & 1) for n in range(160)]
    rows = [{"text": f"item {n}", "tags": cell} for n, cell in enumerate(cells)]
    config, _ = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert (config.answers.type, config.answers.separator) == ("multilabel", ";")
    assert config.promotion.metric == "micro_f1" and config.evaluation.rivals["tfidf"].tfidf


def test_init_says_when_the_data_is_too_small_for_a_confidence(init, tmp_path):
    rows = [{"Text": f"item {n}", "Label": n % 2} for n in range(400)]
    _, printed = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert "no confidence" in printed and "data.validation_fraction" in printed


def test_an_answer_type_without_defaults_of_its_own_gets_a_config(init, tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "_TYPE_DEFAULTS", {})
    rows = [{"text": f"item {n}", "label": n % 2} for n in range(160)]
    config, _ = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert (config.answers.type, config.promotion.metric) == ("label", "accuracy")
    assert config.training.epochs == 2 and not config.evaluation.rivals


@pytest.mark.parametrize(
    ("last", "answer_type"), [('{"id": 0}', "json"), ("I cannot say.", "text")]
)
def test_init_types_json_only_if_every_answer_is(init, tmp_path, last, answer_type):
    rows = [{"question": f"item {n}", "answer": json.dumps({"id": n})} for n in range(160)]
    rows[-1]["answer"] = last
    config, _ = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert (config.answers.type, main_metric(config)) == (answer_type, "json_field_f1")


def test_one_broken_answer_does_not_hide_that_the_rest_is_json(init, tmp_path):
    rows = [{"question": f"item {n}", "answer": json.dumps({"id": n % 3})} for n in range(160)]
    rows[7]["answer"] = '{"id": 1'
    config, printed = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert config.answers.type == "json" and "row 9" in " ".join(printed.split())


def test_a_sheet_that_is_labelled_only_further_down(init, tmp_path):
    rows = [{"input": f"item {n}", "target": f"no {n}" if n > 300 else ""} for n in range(400)]
    config, _ = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert config.promotion.metric == "exact_match"


@pytest.mark.parametrize(
    ("columns", "options", "format", "rounds"),
    [
        (("Message", "Team"), ("--output", "Team"), "table", 1),
        (("Text", "Label"), (), "table", 1),
        (("question", "answer"), (), "chained", 2),
        (("instruction", "output"), (), None, 2),
    ],
)
def test_init_writes_whether_ids_link_rows_into_chats(
    init, tmp_path, columns, options, format, rounds
):
    question, answer = columns
    rows = [
        {"ID": n, "Parent ID": n - 1 if n % 2 else "", question: f"item {n}", answer: f"no {n}"}
        for n in range(40)
    ]
    config, printed = init("--data", write_rows(tmp_path / "data.csv", rows), *options)
    assert config.data.format == format
    assert (f"format: {format}" in printed) == bool(format)
    counts = trunktune.prepare(config).counts["train"]
    assert counts["turns"] == rounds * counts["records"]


@pytest.mark.parametrize(
    ("files", "test_files"),
    [
        (["tickets_2024.csv", "blood_test_results.csv"], []),
        (["flight_bookings.csv", "bus_bookings.csv", "train_bookings.csv"], []),
        (["train: may #1.csv", "june_test.csv"], ["june_test.csv"]),
    ],
)
def test_init_writes_which_file_is_which_split(init, tmp_path, files, test_files):
    for name in files:
        rows = [{"": n, "text": f"{name} {n}", "label": f"no {n}"} for n in range(40)]
        write_rows(tmp_path / "data" / name, rows)
    config, _ = init("--data", "data")
    assert config.data.split.get("test", []) == test_files
    counts = trunktune.prepare(config).counts.values()
    assert sum(split["records"] for split in counts) == 40 * len(files)


@pytest.mark.parametrize(("long_every", "is_raised"), [(1, True), (2, True), (50, False)])
def test_init_raises_the_length_where_many_examples_need_it(
    init, tmp_path, monkeypatch, long_every, is_raised
):
    monkeypatch.setattr(max_length, "USUAL_MAX_LENGTH", 128)
    rows = [
        {"input": f"item {n}", "target": SENTENCE.format(n) * (1 if n % long_every else 8)}
        for n in range(100)
    ]
    config, printed = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert (config.prompt.max_length > 128) == is_raised
    assert trunktune.prepare(config).counts["train"]["dropped"]["too_long"] <= 2
    assert "Set it to" not in printed


def test_init_keeps_the_length_within_the_models_context(init, base_model, tmp_path):
    context = json.loads((base_model / "config.json").read_text())["max_position_embeddings"]
    rows = [{"input": f"item {n}", "target": "no " * (1 if n % 2 else context)} for n in range(10)]
    config, printed = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert config.prompt.max_length == context
    assert "--model" in printed and "Set it to" not in printed


def test_a_schema_in_the_data_folder_is_not_read_as_data(init, tmp_path):
    rows = [{"question": f"item {n}", "answer": json.dumps({"id": n})} for n in range(40)]
    write_rows(tmp_path / "orders.csv", rows)
    config, _ = init("--data", ".")
    assert sum(split["records"] for split in trunktune.prepare(config).counts.values()) == 40


def test_init_writes_a_schema_with_choices_and_replaces_no_file(init, tmp_path):
    def row(n):
        answer = {
            "by": ["van", "bike"][n % 2],
            "city": ["Oslo", "Rome"][n % 2],
            "day": f"2026-05-0{n % 9 + 1}",
            "clerk": "ada@example.com",
        }
        return {"question": f"parcel {n} to {answer['city']}", "answer": json.dumps(answer)}

    (tmp_path / "finetune.schema.json").write_text("reviewed")
    config, printed = init("--data", write_rows(tmp_path / "data.csv", list(map(row, range(300)))))
    assert (tmp_path / "finetune.schema.json").read_text() == "reviewed"
    assert config.answers.schema == (tmp_path / "finetune-2.schema.json").read_text()
    assert "finetune-2.schema.json" in printed and "by (2 values)" in printed
    fields = trunktune.prepare(config).prompts.manifest.form.json_schema["properties"]
    choices = {name: field["enum"] for name, field in fields.items() if "enum" in field}
    assert choices == {"by": ["bike", "van"]}


@pytest.mark.parametrize(
    "turn",
    [
        {"tool_calls": [{"type": "function", "function": {"name": "find", "arguments": "{}"}}]},
        {"content": "Which parcel do you mean?"},
    ],
)
def test_chats_are_text_if_an_earlier_turn_is_no_label(init, tmp_path, turn):
    def row(n):
        question, closing = chat(
            f"Where is parcel {n}?", ["It is on its way.", "It is lost."][n % 2]
        )
        reply = {"role": "tool" if "tool_calls" in turn else "user", "content": f"parcel {n}"}
        return {"messages": [question, {"role": "assistant", "content": ""} | turn, reply, closing]}

    config, _ = init("--data", write_rows(tmp_path / "chats.jsonl", list(map(row, range(60)))))
    assert config.answers.type == "text" and not config.evaluation.rivals
    is_scored_by_calls = (main_metric(config), config.evaluation.turns) == (
        "tool_call_match",
        "all",
    )
    assert is_scored_by_calls == ("tool_calls" in turn)


@pytest.mark.parametrize("arguments", [(), ("--data", "data.csv")])
def test_two_folders_never_share_a_model_name(init, tmp_path, monkeypatch, arguments):
    names = set()
    for folder in (tmp_path / "a" / "project", tmp_path / "b" / "project"):
        write_rows(folder / "data.csv", [{"text": f"item {n}", "label": n % 2} for n in range(40)])
        monkeypatch.chdir(folder)
        init(*arguments)
        names.add(yaml.safe_load((folder / "finetune.yaml").read_text())["model"]["name"])
    assert len(names) == 2 and names.isdisjoint({"data", "game-talk"})


def test_init_says_that_a_run_will_stop_if_the_template_refuses_many(init, base_model, tmp_path):
    picky_template(shutil.copytree(base_model, tmp_path / "picky"))
    rows = [{"messages": chat(f"item {n}" if n % 5 else "Refuse", f"no {n}")} for n in range(40)]
    _, printed = init("--data", write_rows(tmp_path / "data.jsonl", rows), "--model", "picky")
    assert "A run will stop" in " ".join(printed.split())


def test_init_decides_about_a_further_file_beside_the_training_file(init, tmp_path):
    for name in ("train.csv", "more.csv"):
        rows = [{"text": f"{name} {n}", "label": f"no {n}"} for n in range(40)]
        write_rows(tmp_path / "data" / name, rows)
    config, printed = init("--data", "data")
    assert sum(split["records"] for split in trunktune.prepare(config).counts.values()) == 40
    assert "more.csv" in printed


def test_the_suggested_export_lies_outside_the_data_folder(init, tmp_path):
    write_rows(tmp_path / "data.csv", [{"Text": f"item {n}", "Label": n % 2} for n in range(40)])
    config, printed = init("--data", ".")
    assert not overlaps(printed.split()[-1], config.data.source)


def test_a_column_of_dates_is_pointed_out(init, tmp_path):
    rows = [
        {"text": f"item {n}", "label": n % 2, "id": 46000 + n, "Eingang": f"{n % 28 + 1}.3.2026"}
        for n in range(60)
    ]
    config, _ = init("--data", write_rows(tmp_path / "t.csv", rows))
    assert config.data.time_column is None
    assert '    # time_column: "Eingang"  #' in (tmp_path / "finetune.yaml").read_text()


def test_init_redacts_the_kinds_that_it_finds_unless_the_answers_hold_them(init, tmp_path):
    rows = [{"text": f"item {n}", "label": "ab"[n % 2], "note": ""} for n in range(40)]
    rows[7] |= {"text": "Pay with 4111 1111 1111 1111", "note": "+44 20 7946 0958"}
    rows[9] |= {"text": "Order 4155552671", "label": "jane@example.com"}
    source = write_rows(tmp_path / "data.csv", rows)
    config, printed = init("--data", source, "--input", "text", "--output", "label")
    printed = " ".join(printed.split())
    assert config.data.redact == ["card", "phone"] and "4111" not in printed
    assert "answers hold e-mail addresses (first: data.csv, row 11)" in printed
    assert "Names and postal addresses are not found" in printed


@pytest.mark.parametrize(("labels", "is_few"), [(2, False), (40, True)])
def test_with_few_records_for_each_label_it_names_select_and_the_teacher(
    init, tmp_path, labels, is_few
):
    rows = [{"Text": f"item {n}", "Label": f"team{n % labels}"} for n in range(400)]
    _, printed = init("--data", write_rows(tmp_path / "data.csv", rows))
    assert ("select" in printed and "teacher" in printed) == is_few
