"""`data.time_column`: how dates are read, and which records it holds out."""

from datetime import UTC, date, datetime, timedelta

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from reading import TABLE, lines, load
from trunktune.answers.normalizing import normalize_answers
from trunktune.config import SPLITS, AnswersConfig
from trunktune.data.cells import BadRecord
from trunktune.data.dates import read_time
from trunktune.errors import UserError
from trunktune.evaluation.label_drift import label_drift

BY_TIME = {"time_column": "day", "test_fraction": 0.2, "validation_fraction": 0.1}
MARCH_4 = datetime(2026, 3, 4, tzinfo=UTC)


def day(number):
    return date(2026, 1, 1) + timedelta(days=number)


def ticket(number, **changes):
    return {"question": f"q{number}", "answer": "a", "day": str(day(number))} | changes


def split_questions(source, **data):
    _, prompts = load(source, TABLE, **BY_TIME | data)
    return {
        split: [chat.messages[0].content for chat in prompts.conversations(split)]
        for split in SPLITS
    }


def names(*numbers):
    return [f"q{number}" for number in range(*numbers)]


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("2026-03-04", 0),
        ("2026/3/4 2:30 PM", 14.5),
        ("2026-03-04T15:30:00+01:00", 14.5),
        ("2026-03-04T14:30:00.000000000Z", 14.5),
        ("4 March 2026", 0),
        ("4-Mar-26", 0),
        ("March 4th, 2026 at 2:30 pm", 14.5),
        ("Wed Mar 04 2026 15:30:00 GMT+0100 (Central European Standard Time)", 14.5),
        ("20260304", 0),
        ("46085", 0),
        ("46085,5", 12),
        ("1772582400", 0),
        ("1772582400.0", 0),
        ("1772586000000", 1),
    ],
)
def test_a_spelling_with_one_meaning(text, hours):
    readings = read_time(text)
    expected = (MARCH_4 + timedelta(hours=hours)).timestamp()
    assert readings.day_first == readings.month_first == expected


@pytest.mark.parametrize(
    "text", ["soon", "14:30", "4 March", "17", "31/31/2026", "1.77E+12", "3.4"]
)
def test_what_is_no_date_is_refused(text):
    with pytest.raises(BadRecord, match="is not a date"):
        read_time(text)


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y 09:15", "%m-%d-%y", "%d %B %Y"]
)
def test_the_whole_column_decides_the_order_of_day_and_month(tmp_path, spelling):
    rows = [ticket(number, day=day(number).strftime(spelling)) for number in range(40)]
    splits = split_questions(lines(tmp_path, *reversed(rows)))
    assert splits["test"][::-1] == names(32, 40)
    assert splits["validation"][::-1] == names(28, 32)
    assert splits["train"][::-1] == names(28)


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["3/4/2026", "5/4/2026"], r"ambiguous in '3/4/2026' \(t.jsonl, row 1\).*year first"),
        (["13/4/2026", "4/13/2026"], r"contradict.*row 1.*row 2.*year first"),
        (["2026-03-04", "later"], "t.jsonl, row 2: 'later' is not a date"),
        (["2026-03-04", "2026-03-04"], "the same time"),
        (["", None], "the column is empty"),
    ],
)
def test_a_column_that_gives_no_order_is_an_error(tmp_path, days, message):
    rows = [ticket(number, day=text) for number, text in enumerate(days)]
    with pytest.raises(UserError, match=message):
        split_questions(lines(tmp_path, *rows))


def test_a_mistyped_column_is_named(tmp_path):
    with pytest.raises(UserError, match=r"time_column: there is no column 'dey'.*day"):
        split_questions(lines(tmp_path, ticket(1), ticket(2)), time_column="dey")


def test_date_cells_and_parquet_timestamps(tmp_path):
    rows = [ticket(number, day=MARCH_4 + timedelta(hours=number)) for number in range(10)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "t.parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(list(rows[0]))
    for row in rows:
        workbook.active.append([row["question"], "a", row["day"].replace(tzinfo=None)])
    workbook.save(tmp_path / "t.xlsx")
    for name in ("t.parquet", "t.xlsx"):
        assert split_questions(tmp_path / name)["test"] == names(8, 10)


def test_a_day_stays_whole_unless_it_is_most_of_the_data(tmp_path):
    rows = [ticket(number, day=str(day(number // 6))) for number in range(36)]
    splits = split_questions(lines(tmp_path, *rows))
    assert (splits["validation"], splits["test"]) == (names(18, 24), names(24, 36))

    rows = [ticket(number, day=str(day(number > 5))) for number in range(40)]
    splits = split_questions(lines(tmp_path, *rows))
    assert [len(splits[split]) for split in SPLITS] == [28, 4, 8]
    assert set(names(6)) <= set(splits["train"])


def test_no_record_that_was_trained_on_is_held_out_a_week_later(tmp_path):
    rows = [ticket(number, customer=number // 3 if number % 7 else 0) for number in range(90)]
    for data in ({}, {"group_by": "customer"}):
        before = split_questions(lines(tmp_path, *rows[:50]), **data)
        after = split_questions(lines(tmp_path, *rows), **data)
        assert set(before["train"] + before["test"]) <= set(after["train"])
        assert len(after["test"]) >= 18
    assert "q84" in after["train"]  # It belongs to the oldest customer.


def test_a_recurring_question_stays_in_training_and_a_record_without_time_only_trains(tmp_path):
    rows = [ticket(number) for number in range(20)]
    rows[19]["question"] = "Q0?"
    rows[15]["question"] = "q18"
    rows += [ticket(50, day=""), ticket(17, day="")]
    splits = split_questions(lines(tmp_path, *rows))
    assert splits == {
        "train": [*names(14), "q18", "q50"],
        "validation": ["q14"],
        "test": ["q16", "q17", "q18", "Q0?"],
    }
    notes = "\n".join(load(tmp_path / "t.jsonl", TABLE, **BY_TIME)[0].manifest.notes)
    assert "repeat an older question: 2." in notes
    assert "unused fields" not in notes


def test_mixed_in_data_only_trains_and_a_given_test_split_is_kept(tmp_path):
    mix = lines(tmp_path, *(ticket(number) for number in range(19, 60)), name="mix.jsonl")
    splits = split_questions(lines(tmp_path, *map(ticket, range(20))), mix=[{"source": str(mix)}])
    assert splits["train"] == [*names(14), *names(20, 60)]
    assert splits["test"] == names(16, 20)

    (tmp_path / "data").mkdir()
    lines(tmp_path, *map(ticket, range(5, 25)), name="data/train.jsonl")
    lines(tmp_path, *map(ticket, range(5)), name="data/test.jsonl")
    splits = split_questions(tmp_path / "data")
    assert (splits["validation"], splits["test"]) == (names(23, 25), names(5))


def test_a_chat_in_a_chained_table_has_the_time_of_its_first_round(tmp_path):
    rows = [ticket(number, id=number, parent_id=None) for number in range(10)]
    rows.append(ticket(99, id=99, parent_id=0))
    splits = split_questions(lines(tmp_path, *rows), format="chained")
    assert (splits["train"], splits["test"]) == (names(7), names(8, 10))


@pytest.mark.parametrize("answer_type", ["label", "multilabel"])
@pytest.mark.parametrize("labels", [None, ["kept", "fax", "rare"]])
def test_a_new_label_is_drift_and_does_not_stop_the_run(tmp_path, answer_type, labels):
    answers = ["rare", *["kept", "fax"] * 34, "kept", *["kept"] * 27, "Crypto", "crypto", "kept"]
    rows = [ticket(number, answer=answer) for number, answer in enumerate(answers)]
    _, prompts = load(lines(tmp_path, *rows), TABLE, **BY_TIME)
    prompts = normalize_answers(prompts, AnswersConfig(type=answer_type, labels=labels))
    assert prompts.manifest.records["test"] == 20
    assert label_drift(prompts, prompts).model_dump() == {
        "new": [{"label": "Crypto", "records": 2, "day": str(day(97))}],
        "vanished": [{"label": "fax", "records": 34, "day": str(day(68))}],
    }
