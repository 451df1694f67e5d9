"""`select` chooses varied and doubtful records, in a file that a person fills in as corrections."""

import numpy as np
import pandas
import pytest
from sklearn.preprocessing import normalize

from parcels import Depot, parcel_rows
from support import chat, config_for, write_rows
from trunktune import Model, UserError
from trunktune.commands.select.coverage import choose_covering
from trunktune.commands.select.selection import Selection
from trunktune.data.io.writers import open_table_writer
from trunktune.data.questions import final_questions
from trunktune.flow.prepare import read_prompts

TOPICS = ("lost my bank card", "parcel never arrived", "reset the password", "cancel subscription")
TABLE = {"input": "{q}", "output": "{a}"}


def questions_on(topic, count):
    return [f"{topic}, case {number}" for number in range(count)]


def test_the_choice_is_that_of_a_plain_greedy_search():
    generator = np.random.default_rng(0)
    points, labelled = (normalize(generator.normal(size=(rows, 4))) for rows in (20, 2))
    weights = generator.uniform(1, 2, 20)

    def total(chosen):
        covering = np.vstack([labelled, points[chosen]])
        return weights @ np.maximum(points @ covering.T, 0).max(axis=1)

    expected = []
    for _ in range(6):
        others = [index for index in range(20) if index not in expected]
        expected.append(max(others, key=lambda index: total([*expected, index])))
    assert choose_covering(points, weights, labelled, 6) == expected


def test_without_a_model_it_takes_one_of_each_topic_that_has_no_labels(base_model, tmp_path):
    labelled = [{"q": text, "a": "card"} for text in questions_on(TOPICS[0], 30)]
    texts = [*questions_on(TOPICS[0], 40), *questions_on(TOPICS[1], 20)]
    texts += [*questions_on(TOPICS[2], 10), *questions_on(TOPICS[3], 10), "", texts[-1].upper()]
    pool = write_rows(tmp_path / "pool.csv", [{"id": "x", "q": text} for text in texts])
    config = config_for(base_model, write_rows(tmp_path / "data.csv", labelled), prompt=TABLE)
    selection = Selection(config, pool, 3, None)
    rows = selection.rows()
    assert {row["q"].partition(",")[0] for row in rows} == set(TOPICS[1:])
    assert list(selection.shape_of(rows).types) == ["id", "q", "prediction", "confidence", "a"]
    assert sorted(selection.notes) == [
        "Skipped 1 record with an empty question.",
        "Skipped 1 record with the question of an earlier one.",
        "Skipped 30 records that the config's data has a label for.",
    ]
    with pytest.raises(UserError, match="no question to label"):
        Selection(config, tmp_path / "data.csv", 3, None)


@pytest.mark.parametrize("count", [1, 5])
def test_it_needs_no_data_yet_and_copes_with_one_record(base_model, tmp_path, count):
    config = config_for(base_model, tmp_path / "later.csv", prompt=TABLE)
    rows = Selection(config, write_rows(tmp_path / "pool.csv", [{"q": "?"}]), count, None).rows()
    assert rows == [{"q": "?", "prediction": "", "confidence": None, "a": ""}]


@pytest.mark.parametrize(
    ("record", "labelled", "prompt", "column"),
    [
        (lambda text: {"q": text}, {"q": "hi", "a": "hello"}, TABLE, "a"),
        (lambda text: {"q": text, "a": "old"}, {"q": "hi", "a": "hello"}, TABLE, "answer"),
        (lambda text: {"messages": chat(text)}, {"messages": chat("hi", "hello")}, None, "answer"),
    ],
)
def test_the_filled_in_workbook_is_a_file_of_corrections(
    base_model, tmp_path, record, labelled, prompt, column
):
    changes = {
        "prompt": prompt or {"input": None, "output": None},
        "data": {"test_fraction": 0, "validation_fraction": 0},
    }
    source = write_rows(tmp_path / "data.jsonl", [labelled])
    pool = write_rows(tmp_path / "pool.jsonl", list(map(record, TOPICS)))
    selection = Selection(config_for(base_model, source, **changes), pool, 2, None)
    rows = selection.rows()
    workbook = tmp_path / "chosen.xlsx"
    with open_table_writer(workbook, selection.shape_of(rows), (), False) as writer:
        writer.write(rows)
    table = pandas.read_excel(workbook, dtype=str)
    table.loc[0, column] = "by a person"
    table.to_excel(workbook, index=False)

    changes["data"]["corrections"] = str(workbook)
    config = config_for(base_model, source, **changes)
    chats = read_prompts(config)[1].conversations("train")
    trained = {each.text: each.reference for one in chats for each in final_questions(one)}
    first = rows[0].get("q") or rows[0]["prompt"]
    assert trained == {"hi": "hello", first: "by a person"}
    assert Selection(config, pool, 9, None).notes[-1].endswith("left: 3 records.")


@pytest.mark.parametrize("answer_type", ["label", "text"])
def test_a_model_adds_its_answers_and_its_doubt(base_model, tmp_path, answer_type):
    depot = Depot(base_model, tmp_path)
    data = depot.data(answers={"type": answer_type})
    model = Model(depot.train(data).path)
    texts = [row["q"] for row in parcel_rows(range(300, 340))] + questions_on("zebra", 4)
    pool = write_rows(tmp_path / "pool.csv", [{"q": text} for text in texts])
    rows = Selection(data.config, pool, 3, model).rows()
    assert "zebra" in rows[0]["q"]
    assert [row["prediction"] for row in rows] == model.answer([row["q"] for row in rows])
