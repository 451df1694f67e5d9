"""A teacher writes the config's own data, and a repeated command fills only the empty rows."""

import json

import openpyxl
import pandas
import pytest

from endpoints import completion, scripted_endpoint
from journals import write_released_journal
from parcels import VEHICLES, parcel_rows
from support import chat, config_for, write_rows
from trunktune import UserError
from trunktune.commands.generate.file_answers import FileAnswers
from trunktune.commands.generate.output_file import write_answers
from trunktune.commands.generate.teacher import Teacher
from trunktune.config import PatternConfig, SourceConfig
from trunktune.data.questions import final_questions
from trunktune.data.reader import Reader

QUESTIONS = [row["q"] for row in parcel_rows(range(6))]
LABELS = [row["a"] for row in parcel_rows(range(6))]
LABEL_ANSWERS = {"type": "label", "labels": ["van", "bike"]}


class Labelling:
    """A teacher that labels `raw.csv` into the config's data. `replies` overrules it by number."""

    def __init__(self, base_model, folder):
        self.base_model = base_model
        self.folder = folder
        self.source = write_rows(folder / "raw.csv", [{"q": text} for text in QUESTIONS])
        self.output = folder / "data" / "train.csv"
        self.replies = {}
        self.asked = set()
        self.meanwhile = lambda: None

    def reply(self, request):
        question = [turn["content"] for turn in request["messages"] if "parcel" in turn["content"]]
        _, number, _, word = question[-1].split()[:4]
        self.asked.add(int(number))
        self.meanwhile()
        return self.replies.get(int(number), VEHICLES[word])

    def teacher(self, data=None, shots=None, **changes):
        changes.setdefault("prompt", {"input": "{q}", "output": "{a}"})
        rivals = {"big": {"endpoint": self.server.config | {"retries": 0}, "shots": shots}}
        source = data or self.output
        config = config_for(self.base_model, source, evaluation={"rivals": rivals}, **changes)
        return Teacher("big", config, str(self.folder / "responses"))

    def run(self, overwrite=False, **changes):
        self.asked.clear()
        answers = FileAnswers(SourceConfig(source=str(self.source)), self.teacher(**changes))
        return write_answers(answers, self.output, overwrite, inputs=[self.output])

    def table(self):
        read = pandas.read_excel if self.output.suffix == ".xlsx" else pandas.read_csv
        return read(self.output, dtype=str, keep_default_na=False)


@pytest.fixture
def labelling(base_model, tmp_path):
    labelling = Labelling(base_model, tmp_path)
    with scripted_endpoint(labelling.reply) as labelling.server:
        yield labelling


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_repeat_fills_only_the_empty_rows_and_keeps_every_edit(labelling, overwrite):
    labelling.replies = {2: 500, 4: 500}
    assert not labelling.run(overwrite).is_complete
    table = labelling.table()
    assert table["a"].tolist() == ["van", "bike", "", "bike", "", "bike"]
    table.loc[0, "a"] = "corrected"
    table.loc[4, "a"] = "by hand"
    table.loc[6] = ["parcel 6 is heavy", "added"]
    table = table.drop(1).assign(note="mine").iloc[::-1]
    table.to_csv(labelling.output, index=False)

    labelling.replies = {}
    assert labelling.run(overwrite).is_complete
    table.loc[2, "a"] = "van"
    assert labelling.table().to_dict("records") == table.to_dict("records")
    assert 2 in labelling.asked and 4 not in labelling.asked
    assert list(labelling.output.parent.iterdir()) == [labelling.output]
    with pytest.raises(UserError, match="reads"):
        labelling.run(overwrite)


def test_a_repeat_that_fails_leaves_the_file_as_it_was(labelling):
    labelling.replies = {2: 500}
    labelling.run()
    before = labelling.output.read_bytes()
    labelling.replies = {2: 401}
    with pytest.raises(UserError):
        labelling.run()
    assert labelling.output.read_bytes() == before


def test_an_edit_during_the_repeat_is_kept(labelling):
    labelling.replies = {2: 500}
    labelling.run()

    def edit():
        labelling.meanwhile = lambda: None
        labelling.output.write_bytes(labelling.output.read_bytes().replace(b"bike", b"foot"))

    labelling.replies = {}
    labelling.meanwhile = edit
    labelling.run()
    assert labelling.table()["a"].tolist() == ["van", "foot"] * 3


def test_another_input_does_not_replace_the_labelled_file(labelling):
    labelling.replies = {2: 500}
    labelling.run()
    write_rows(labelling.source, [{"q": "parcel 9 is heavy"}])
    with pytest.raises(UserError, match="another input"):
        labelling.run()


def test_a_workbook_that_was_edited_is_kept_with_its_other_sheets(labelling):
    labelling.output = labelling.output.with_suffix(".xlsx")
    labelling.replies = {2: 500}
    labelling.run()
    book = openpyxl.load_workbook(labelling.output)
    book.create_sheet("notes").append(["mine"])
    book.save(labelling.output)
    edited = labelling.output.read_bytes()
    labelling.replies = {}
    assert "train.xlsx.bak" in " ".join(labelling.run().notes)
    assert labelling.table()["a"].tolist() == LABELS
    assert labelling.output.with_name("train.xlsx.bak").read_bytes() == edited


def test_a_repeat_gives_a_chat_one_answer(labelling):
    rows = [{"messages": chat(text)} for text in QUESTIONS]
    labelling.source = write_rows(labelling.folder / "raw.jsonl", rows)
    labelling.output = labelling.output.with_suffix(".jsonl")
    labelling.replies = {2: 500}
    labelling.run(prompt={})
    labelling.replies = {}
    labelling.run(prompt={})
    chats = [json.loads(line)["messages"] for line in labelling.output.read_text().splitlines()]
    assert chats == list(map(chat, QUESTIONS, LABELS))


@pytest.mark.parametrize(
    ("format", "row"),
    [
        ("messages", {"messages": chat(QUESTIONS[0])}),
        ("messages", {"conversations": [{"from": "human", "value": QUESTIONS[0]}]}),
        ("gemini", {"contents": [{"role": "user", "parts": [{"text": QUESTIONS[0]}]}]}),
    ],
)
def test_a_teachers_tool_calls_are_read_back_as_calls(labelling, format, row):
    rows = [row | {"tools": [{"name": "send"}]}]
    labelling.source = write_rows(labelling.folder / "raw.jsonl", rows)
    labelling.output = labelling.output.with_suffix(".jsonl")
    call = {"function": {"name": "send", "arguments": '{"by": "van"}'}}
    labelling.replies = {0: completion("At once.", "tool_calls", tool_calls=[call])}
    labelling.run(prompt={})
    labelled = Reader(format, {}, PatternConfig()).read([json.loads(labelling.output.read_text())])
    (question,) = final_questions(labelled)
    assert question.reference == "At once."
    assert question.calls == [{"name": "send", "arguments": {"by": "van"}}]


def test_the_half_output_of_an_earlier_release_is_finished_with_its_edits(labelling):
    write_rows(labelling.output, [{"q": QUESTIONS[0], "a": "edited"}, {"q": QUESTIONS[1], "a": ""}])
    identity = labelling.teacher().identity
    write_released_journal(labelling.source, labelling.output, identity, [({"a": "van"}, "")])
    labelling.run()
    assert labelling.table()["a"].tolist() == ["edited", *LABELS[1:]]


def test_an_unreadable_half_output_is_finished_from_its_journal(labelling):
    labelling.output = labelling.output.with_suffix(".xlsx")
    labelling.output.parent.mkdir()
    labelling.output.touch()  # A workbook is written only at the end.
    settings = {"answers": LABEL_ANSWERS}
    identity = labelling.teacher(**settings).identity
    write_released_journal(labelling.source, labelling.output, identity, [({"a": "jet"}, "")])
    labelling.run(**settings)
    assert labelling.table()["a"].tolist() == ["jet", *LABELS[1:]]


def test_a_repeat_uses_the_labels_of_the_partly_labelled_file(labelling):
    """They come from every split, as the few rows of one split may lack some."""
    labelling.replies = {2: 500, 3: 500}
    labelling.run(answers=LABEL_ANSWERS)
    write_rows(labelling.output.with_name("test.csv"), [{"q": "parcel 9 is huge", "a": "truck"}])
    labelling.replies = {2: "The label is van.", 3: "TRUCK"}
    labelling.run(data=labelling.output.parent, answers={"type": "label"})
    assert labelling.table()["a"].tolist() == ["van", "bike", "", "truck", "van", "bike"]


def test_data_that_cannot_be_read_does_not_free_the_teacher_from_its_labels(labelling):
    data = write_rows(labelling.folder / "other.csv", [{"q": "hi", "renamed": "van"}])
    with pytest.raises(UserError, match=r"answers\.labels"):
        labelling.run(data=data, answers={"type": "label"})
    assert not labelling.asked


@pytest.mark.parametrize(("kind", "key"), [("label", "labels"), ("json", "schema")])
def test_a_teacher_is_not_asked_until_its_labels_or_schema_are_known(labelling, kind, key):
    labelling.replies = {2: "The label is van."}
    with pytest.raises(UserError, match=rf"answers\.{key}"):
        labelling.run(answers={"type": kind})
    assert not labelling.asked and not labelling.output.parent.exists()


def test_edits_are_kept_aside_when_another_job_overwrites_an_unfinished_file(labelling):
    labelling.replies = {2: 500}
    labelling.run()
    edited = labelling.output.read_bytes().replace(b"bike", b"foot")
    labelling.output.write_bytes(edited)
    labelling.replies = {}
    teacher = labelling.teacher(labelling.folder / "other.csv", answers=LABEL_ANSWERS)
    answers = FileAnswers(SourceConfig(source=str(labelling.source)), teacher)
    assert "train.csv.bak" in " ".join(write_answers(answers, labelling.output, True).notes)
    assert labelling.table()["a"].tolist() == LABELS
    assert labelling.output.with_name("train.csv.bak").read_bytes() == edited


def test_a_remark_above_the_header_is_not_lost(labelling):
    labelling.replies = {2: 500}
    labelling.run()
    labelling.output.write_text("Checked up to row 2\n" + labelling.table().to_csv(index=False))
    labelling.replies = {}
    labelling.run()
    assert labelling.table()["a"].tolist() == LABELS
    assert "Checked" in labelling.output.with_name("train.csv.bak").read_text()


def test_shots_are_all_of_the_few_labels_but_those_of_the_test_split(labelling):
    folder = labelling.output.parent
    write_rows(folder / "test.csv", parcel_rows(range(20, 24)))

    def examples():
        teacher = labelling.teacher(data=folder, answers=LABEL_ANSWERS, shots=8)
        questions = list(
            FileAnswers(SourceConfig(source=str(labelling.source)), teacher).questions()
        )
        teacher.answer(questions[:1])
        return {message["content"] for message in labelling.server.requests[-1]["messages"]}

    with pytest.raises(UserError, match="outside the test split"):
        examples()
    write_rows(folder / "validation.csv", parcel_rows(range(10, 13)))
    shown = examples()
    assert shown >= {row["q"] for row in parcel_rows(range(10, 13))}
    assert shown.isdisjoint(row["q"] for row in parcel_rows(range(20, 24)))
