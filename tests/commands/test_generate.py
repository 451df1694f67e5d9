"""`generate` keeps the input's columns and order, in the kind of file that the user names."""

import csv
import json
import re

import numpy
import openpyxl
import pandas
import pytest

from bases import tuned_on
from cli.generate import generate
from endpoints import last_text, scripted_endpoint
from journals import write_released_journal
from support import chat, config_for, write_rows
from trainings import NO_HELD_OUT, trained
from trunktune import UserError, prepare
from trunktune.answers.decoding import Reply
from trunktune.commands.generate.answerer import Answer, Answerer, with_cells
from trunktune.commands.generate.file_answers import RECORDS_PER_BATCH, FileAnswers
from trunktune.commands.generate.model_answerer import ModelAnswerer
from trunktune.commands.generate.output_file import write_answers
from trunktune.commands.generate.teacher import Teacher
from trunktune.config import SourceConfig
from trunktune.contenders.model import Model
from trunktune.contenders.response_cache import hash_json

GEMINI = {"role": "user", "parts": [{"text": "hi"}]}
READERS = {
    "csv": lambda path: pandas.read_csv(path, dtype=str, keep_default_na=False),
    "xlsx": lambda path: pandas.read_excel(path, dtype=str, keep_default_na=False),
    "parquet": pandas.read_parquet,
    "jsonl": lambda path: pandas.read_json(path, lines=True, dtype=False),
}


class Shouting(Answerer):
    """An answerer that repeats each question in capitals."""

    pattern = "{Text}"
    identity = "1"

    def __init__(self, stops_after=None):
        self.asked = 0
        self.stops_after = stops_after

    def blank_cells(self, question):
        return {"prediction": ""}

    def answer(self, questions):
        if self.asked == self.stops_after:
            raise KeyboardInterrupt
        self.asked += len(questions)
        return [Answer({"prediction": question.text.upper()}) for question in questions]

    def output_row(self, question, cells):
        return with_cells(question.record, cells)


def answers_to(path, answerer, **reading):
    return FileAnswers(SourceConfig(source=str(path), **reading), answerer)


@pytest.mark.parametrize("suffix", READERS)
def test_an_interrupted_command_resumes(tmp_path, suffix):
    rows = [{"Zip": f"{n:05}", "Text": f"größe, {n}\n;x", "Sum": "-5"} for n in range(600, 0, -1)]
    source, output = write_rows(tmp_path / "in.csv", rows), tmp_path / f"out.{suffix}"
    expected = [row | {"prediction": row["Text"].upper()} for row in rows]
    with pytest.raises(KeyboardInterrupt):
        write_answers(answers_to(source, Shouting(RECORDS_PER_BATCH)), output, False)
    assert not output.exists()
    again = Shouting()
    write_answers(answers_to(source, again), output, False)
    table = READERS[suffix](output)
    assert table.to_dict("records") == expected and list(table) == list(expected[0])
    assert again.asked == 600 - RECORDS_PER_BATCH and len(list(tmp_path.iterdir())) == 2
    with pytest.raises(UserError, match="exists"):
        write_answers(answers_to(source, Shouting()), output, False)


def test_a_journal_keeps_its_stored_form_and_survives_half_a_line(tmp_path):
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}] * (RECORDS_PER_BATCH + 1))
    output = tmp_path / "out.csv"
    with pytest.raises(KeyboardInterrupt):
        write_answers(answers_to(source, Shouting(RECORDS_PER_BATCH)), output, False)
    journal = tmp_path / "out.csv.partial"
    header, first, *_ = map(json.loads, journal.read_text().splitlines())
    assert header["identity"] == Shouting.identity
    assert first == [0, {"cells": {"prediction": "HI"}, "fault": "", "is_final": True}]
    journal.write_bytes(journal.read_bytes()[:-10])
    assert (
        write_answers(answers_to(source, Shouting()), output, False).resumed
        == RECORDS_PER_BATCH - 1
    )


def test_no_cell_becomes_a_formula(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [{"Text": "=a1", "@x": "+1+\x07", "n": 3}])
    write_answers(answers_to(source, Shouting()), tmp_path / "out.xlsx", False)
    _, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in cells] == [
        ("=a1", "s"),
        ("+1+_x0007_", "s"),
        (3, "n"),
        ("=A1", "s"),
    ]
    answers = answers_to(source, Shouting())
    written = write_answers(answers, tmp_path / "out.csv", False)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["Text", "'@x", "n", "prediction"],
            ["'=a1", "'+1+\x07", "3", "'=A1"],
        ]
    assert "4 cells begin like a formula" in written.notes[0]


def test_an_empty_question_is_named(base_model, tmp_path):
    rows = [{"Id": n, "Text": text} for n, text in enumerate(["hi", " ", ""])]
    path = tuned_on(base_model)[0].path
    answerer = ModelAnswerer(Model(path, precision="float32", device="cpu", max_new_tokens=2))
    answerer.pattern = "Ticket: {Text}"
    answers = answers_to(write_rows(tmp_path / "in.csv", rows), answerer)
    answering = answers.answering()
    (answered,) = answering.batches()
    assert [row["prediction"] for row in answered[1:]] == ["", ""]
    assert any(re.search(r"^2 .*empty question.*row 3", note) for note in answering.notes)


def test_a_chained_table_keeps_its_order(tmp_path):
    links = [("3", "1"), ("2", ""), ("1", ""), ("4", "2")]
    rows = [{"id": child, "parent_id": parent, "Text": child} for child, parent in links]
    answers = answers_to(write_rows(tmp_path / "in.csv", rows), Shouting(), format="chained")
    (batch,) = answers.answering().batches()
    assert [row["prediction"] for row in batch] == ["3", "2", "1", "4"]


@pytest.mark.parametrize(
    ("row", "prompt", "labelled"),
    [
        (
            {"q": "hi", "A": "", "n": 1},
            {"input": "{q}", "output": "Say {a}."},
            {"q": "hi", "A": "HI", "n": 1},
        ),
        (
            {"a": "old", "q": "hi"},
            {"input": "{q}", "output": "{a}"},
            {"a": "HI", "q": "hi", "earlier_a": "old"},
        ),
        ({"instruction": "hi"}, {}, {"instruction": "hi", "output": "HI"}),
        ({"prompt": "hi"}, {}, {"prompt": "hi", "completion": "HI"}),
        (
            {"prompt": "Shout.", "input": "hi"},
            {},
            {"prompt": "Shout.", "input": "hi", "output": "SHOUT.\n\nHI"},
        ),
        (
            {"contents": [GEMINI]},
            {},
            {"contents": [GEMINI, {"role": "model", "parts": [{"text": "HI"}]}]},
        ),
        ({"messages": chat("hi")}, {}, {"messages": chat("hi", "HI")}),
    ],
)
def test_a_teachers_labels_train_as_they_are(base_model, tmp_path, row, prompt, labelled):
    source, output = write_rows(tmp_path / "in.jsonl", [row]), tmp_path / "out.jsonl"
    with scripted_endpoint(lambda request: last_text(request).upper()) as server:
        config = config_for(
            base_model,
            output,
            prompt=prompt,
            data={"test_fraction": 0, "validation_fraction": 0},
            evaluation={"rivals": {"big": {"endpoint": server.config}}},
        )
        write_answers(answers_to(source, Teacher("big", config, str(tmp_path))), output, False)
    assert list(json.loads(output.read_text()).items()) == list(labelled.items())
    assert prepare(config).counts["train"]["examples"] == 1


def test_a_name_that_promises_compression_is_refused(tmp_path):
    answers = answers_to(write_rows(tmp_path / "in.csv", [{"Text": "hi"}]), Shouting())
    with pytest.raises(UserError, match=r"Write out\.csv"):
        write_answers(answers, tmp_path / "out.csv.gz", False)


def test_a_truncated_answer_is_marked_in_its_row(base_model, tmp_path, monkeypatch):
    model = Model(tuned_on(base_model)[0].path)
    replies = [Reply("whole"), Reply("hal", "token_limit")]
    monkeypatch.setattr(model, "reply", lambda questions, limit: replies)
    answerer = ModelAnswerer(model)
    answerer.pattern = "{Text}"
    source = write_rows(tmp_path / "in.csv", [{"Text": "a"}, {"Text": "b"}])
    write_answers(answers_to(source, answerer), tmp_path / "out.csv", False)
    assert READERS["csv"](tmp_path / "out.csv")["truncated"].tolist() == ["", "true"]

    # The mark of an earlier answer must not pass for that of the new one.
    replies.reverse()
    write_answers(answers_to(tmp_path / "out.csv", answerer), tmp_path / "again.csv", False)
    table = READERS["csv"](tmp_path / "again.csv")
    assert table["truncated"].tolist() == ["true", ""]
    assert table["earlier_truncated"].tolist() == ["", "true"]


def test_no_file_that_is_read_is_replaced(base_model, tmp_path):
    stored = tuned_on(base_model)[0]
    answerer = ModelAnswerer(Model(stored.path, max_new_tokens=1))
    answerer.pattern = "{Text}"
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}])
    (tmp_path / "link.csv").symlink_to(source)
    model_files = [stored.weights / "adapter_config.json", base_model / "config.json"]
    for output in (source, tmp_path / "link.csv", *model_files):
        before = output.read_bytes()
        with pytest.raises(UserError, match="reads"):
            write_answers(answers_to(source, answerer), output, True)
        assert output.read_bytes() == before


def test_a_command_that_fails_at_its_start_leaves_no_file(tmp_path):
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}])
    with pytest.raises(KeyboardInterrupt):
        write_answers(answers_to(source, Shouting(0)), tmp_path / "new" / "out.csv", False)
    assert list(tmp_path.iterdir()) == [source]


def test_a_users_file_with_the_journals_name_is_kept(tmp_path):
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}])
    (tmp_path / "out.csv.partial").write_text("mine")
    with pytest.raises(UserError, match=r"out\.csv\.partial"):
        write_answers(answers_to(source, Shouting()), tmp_path / "out.csv", True)
    assert (tmp_path / "out.csv.partial").read_text() == "mine"


def test_a_journal_gives_no_right_to_a_file_that_was_made_since(tmp_path):
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}] * (RECORDS_PER_BATCH + 1))
    output = tmp_path / "out.csv"
    with pytest.raises(KeyboardInterrupt):
        write_answers(answers_to(source, Shouting(RECORDS_PER_BATCH)), output, False)
    output.write_text("mine")
    with pytest.raises(UserError, match="exists"):
        write_answers(answers_to(source, Shouting()), output, False)


def test_edits_during_the_command_are_kept_and_so_are_its_answers(tmp_path):
    source = write_rows(tmp_path / "in.csv", [{"Text": "hi"}])
    output = tmp_path / "out.csv"
    output.write_text("earlier")
    answerer = Shouting()
    answerer.expect = lambda questions: output.write_text("edited")
    with pytest.raises(UserError, match="changed"):
        write_answers(answers_to(source, answerer), output, True)
    assert output.read_text() == "edited"

    answers = answers_to(source, Shouting(0))
    write_rows(source, [{"Text": "other"}, {"Text": "hi"}])
    assert write_answers(answers, output, True).resumed == 1
    assert READERS["csv"](output).to_dict("records") == [{"Text": "hi", "prediction": "HI"}]


def test_a_model_resumes_from_the_half_output_of_an_earlier_release(base_model, tmp_path):
    """That release wrote in place, and under a limit that may have been lower than today's."""
    model = Model(tuned_on(base_model)[0].path, max_new_tokens=3)
    manifest = model.stored.manifest
    column = model.columns[0]
    source = write_rows(tmp_path / "in.csv", [{column: text} for text in "abc"])
    output = write_rows(tmp_path / "out.csv", [{column: "a", "prediction": "edited"}])
    identity = hash_json([manifest.weights_digest, manifest.patterns.input, "auto", 2, []])
    answers = [({"prediction": "first"}, ""), ({"prediction": "hal"}, "were cut at 2 new tokens")]
    write_released_journal(source, output, identity, answers)
    assert write_answers(answers_to(source, ModelAnswerer(model, 2)), output, False).resumed == 1
    first, second, _ = READERS["csv"](output)["prediction"]
    assert first == "first" and second != "hal"
    assert "edited" in (tmp_path / "out.csv.bak").read_text()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_awkward_text_is_read_back_as_it_was(tmp_path, suffix):
    texts = ["@Support my parcel", "'=1", "'tis", "-5", "a\uffffb\ufffe\x07", "_x0007_ _x0041_"]
    source = write_rows(tmp_path / "in.jsonl", [{"Text": text} for text in texts])
    output = tmp_path / f"out.{suffix}"
    write_answers(answers_to(source, Shouting()), output, False)
    (rows,) = answers_to(output, Shouting()).answering().batches()
    assert [row["Text"] for row in rows] == texts


def test_the_nameless_index_column_of_pandas_is_kept(tmp_path):
    pandas.DataFrame({"Text": ["a", "b"]}, index=[7, 3]).to_csv(tmp_path / "in.csv")
    write_answers(answers_to(tmp_path / "in.csv", Shouting()), tmp_path / "out.csv", False)
    table = pandas.read_csv(tmp_path / "out.csv", index_col=0)
    assert table["prediction"].to_dict() == {7: "A", 3: "B"}


def test_a_mapped_part_of_the_prompt_must_be_in_the_input(tmp_path):
    answerer = Shouting()
    answerer.pattern = None
    columns = {"input": "Kontext", "output": "Antwort"}
    rows = [{"instruction": "a", "Context": "b"}] * 30
    with pytest.raises(UserError, match=r"data\.columns.*'Kontext'.*in\.jsonl"):
        answers_to(write_rows(tmp_path / "in.jsonl", rows), answerer, columns=columns)
    # One record is enough, no answer is needed, and a chat has no such part.
    for accepted in ([*rows, {"instruction": "a", "Kontext": "b"}], [{"messages": chat("hi")}]):
        answers = answers_to(write_rows(tmp_path / "in.jsonl", accepted), answerer, columns=columns)
        assert answers.shape.rows == len(accepted)


def test_a_linked_input_is_answered_to_a_file_or_to_standard_output(tmp_path, monkeypatch, capfd):
    """Caches and DVC name a link's target by a hash, without a suffix."""
    write_rows(tmp_path / "3f9a", [{"Text": "hi"}])
    (tmp_path / "in.csv").symlink_to(tmp_path / "3f9a")
    (tmp_path / "c.yaml").write_text("parameters: {base_model: {id: a/b}, data: {source: in.csv}}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cli.generate._load_answerer", lambda file, version: Shouting())
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    arguments = ["--config", "c.yaml", "--input", "in.csv", "--output", "out.csv"]
    generate(arguments, standalone_mode=False)
    assert READERS["csv"](tmp_path / "out.csv")["prediction"].tolist() == ["HI"]
    capfd.readouterr()
    generate([*arguments[:-1], "/dev/stdout"], standalone_mode=False)
    assert json.loads(capfd.readouterr().out) == {"Text": "hi", "prediction": "HI"}


def test_a_model_reads_the_cells_of_pandas_as_it_reads_a_file(base_model, monkeypatch):
    model = Model(tuned_on(base_model)[0].path)
    monkeypatch.setattr(model, "reply", lambda questions, limit: [Reply(q.text) for q in questions])
    cells = [pandas.NA, pandas.NaT, numpy.int64(3), numpy.float32(0.1), pandas.Timestamp(0)]
    records = [{"question": cell, 0: "unnamed"} for cell in cells]
    records.append({"messages": numpy.array(chat("hi", system="Be brief."))})
    assert model.answer(records) == ["", "", "3", "0.1", "1970-01-01 00:00:00", "hi"]


def test_a_model_reads_the_columns_that_it_was_trained_on(base_model, tmp_path, monkeypatch):
    row = {"instruction": "Translate.", "Satz": "Hallo"}
    source = write_rows(tmp_path / "data.csv", [row | {"output": "Hello"}])
    data = NO_HELD_OUT | {"columns": {"input": "Satz"}}
    stored, _ = trained(config_for(base_model, source, data=data, training={"max_steps": 1}))
    model = Model(stored.path)
    monkeypatch.setattr(model, "reply", lambda questions, limit: [Reply(q.text) for q in questions])
    usual_names = {"instruction": "Translate.", "input": "Hallo"}
    assert model.answer([row, usual_names]) == ["Translate.\n\nHallo"] * 2
