"""`data.corrections`: what a person's answers overrule, and what they add."""

import json

import openpyxl
import pytest
from click.testing import CliRunner

from api_logs import at, openai_entry, served_entry, write_log
from cli.audit import audit
from reading import TABLE, lines, load, read, saved
from trunktune.answers import answer_type_for
from trunktune.answers.normalizing import normalize_answers
from trunktune.config import SPLITS, AnswersConfig, DataConfig, PatternConfig
from trunktune.data.prompts import build_prompts
from trunktune.data.record_loading import load_records
from trunktune.errors import UserError
from trunktune.flow.config_file import read_config
from trunktune.flow.input_files import input_files
from trunktune.flow.prepare import read_prompts

SPLIT = {"test_fraction": 0.3, "validation_fraction": 0.2}
LABELS = PatternConfig(input="Route: {text}", output="Team: {label}")


def chat(*texts, system=None):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


def answers_by_split(prompts):
    return {
        split: [
            (each.first_user_message.content, each.messages[-1].content)
            for each in prompts.conversations(split)
        ]
        for split in SPLITS
    }


def config_file(folder, source, prompt=None, **data):
    data = {"source": source, "test_fraction": 0, "validation_fraction": 0} | data
    parameters = {"base_model": {"id": "a/b"}, "data": data, "prompt": prompt or {}}
    return saved(folder, "config.yaml", json.dumps({"parameters": parameters}))


def test_every_repeat_is_overruled_in_its_split_and_new_prompts_only_train(tmp_path):
    source = lines(tmp_path, *({"text": f"q {n % 30}", "label": "old"} for n in range(60)))
    rows = "".join(f"Q{number},new\n" for number in range(50))
    fixes = str(saved(tmp_path, "fixes.csv", f"prompt,answer\n{rows}q50,\n"))
    before = answers_by_split(load(source, LABELS, **SPLIT)[1])
    records, prompts = load(source, LABELS, corrections=fixes, **SPLIT)
    expected = {split: [(text, "Team: new") for text, _ in before[split]] for split in SPLITS}
    expected["train"] += [(f"Route: Q{number}", "Team: new") for number in range(30, 50)]
    assert all(before.values())
    assert answers_by_split(prompts) == expected
    notes = "\n".join(records.manifest.notes)
    assert "60 answers overruled, 0 confirmed, and 20 new prompts" in notes
    assert "skipped 1 row that" in notes
    # A rival's `column` reads the row, which still has the answer that was given.
    assert {each.rows[0]["label"] for each in prompts.conversations("test")} == {"old"}

    tested = load_records(DataConfig(source=str(source), corrections=fixes), LABELS, test_only=True)
    evaluated = answers_by_split(build_prompts(tested, LABELS))
    assert [answer for _, answer in evaluated["test"]] == ["Team: new"] * 60
    assert not evaluated["train"]


@pytest.mark.parametrize(
    "content",
    [
        "subject,body,label\nHi,there,new\nNew,one,added\n",
        "subject,body,label,prediction,confidence,answer\n"
        "Hi,there,,x,0.1,new\nNew,one,,x,0.2,added\nNot,yet,y,x,0.3,\n",
        "prompt,answer\nS: Hi B: there,new\nS: New B: one,added\n",
    ],
)
def test_a_table_is_corrected_by_its_columns_or_by_its_whole_prompt(tmp_path, content):
    saved(tmp_path, "t.csv", "subject,body,label\nHi,there,old\n")
    saved(tmp_path, "fixes.csv", content)
    prompt = {"input": "S: {subject} B: {body}", "output": "{label}"}
    file = read_config(config_file(tmp_path, "t.csv", prompt, corrections="fixes.csv"))
    found = answers_by_split(read_prompts(file.parameters)[1])["train"]
    assert found == [("S: Hi B: there", "new"), ("S: New B: one", "added")]
    assert tmp_path / "fixes.csv" in set(input_files(file))


def test_chats_are_matched_by_their_whole_history(tmp_path):
    chats = [chat("a", "1", system="S"), chat("b", "2", "yes", "3", system="S")]
    source = lines(tmp_path, *chats, chat("c", "4", "yes", "5", system="S"))
    longer = json.dumps(chat("b", "2", "yes")["messages"])
    rows = [{"prompt": longer, "answer": "30"}, {"prompt": "yes", "answer": "6"}, chat("A", "10")]
    fixes = str(lines(tmp_path, *rows, name="fixes.jsonl"))
    texts = [[text for _, text in each] for each in read(source, corrections=fixes)]
    assert texts == [
        ["S", "a", "10"],
        ["S", "b", "2", "yes", "30"],
        ["S", "c", "4", "yes", "5"],
        ["S", "yes", "6"],
    ]
    assert "only the last message" in "".join(load(source, corrections=fixes)[0].manifest.notes)


def test_a_later_round_of_a_chained_table_is_found_by_its_id(tmp_path):
    header = "id,parent_id,instruction,output\n"
    source = saved(tmp_path, "t.csv", f"{header}1,,a,1\n2,1,more,2\n3,,b,3\n4,3,more,4\n")
    fixes = str(saved(tmp_path, "fixes.csv", f"{header}4,3,more,40\n"))
    assert [each[-1][1] for each in read(source, corrections=fixes)] == ["2", "40"]


def test_corrections_that_disagree_name_both_rows(tmp_path):
    source = saved(tmp_path, "t.csv", "question,answer\nq,old\n")
    (tmp_path / "fixes").mkdir()
    folder = str(tmp_path / "fixes")
    assert read(source, TABLE, corrections=folder)[0][-1][1] == "old"
    saved(tmp_path, "fixes/1.csv", 'question,answer\nq,"a, b"\nQ,"B,a"\n')
    assert read(source, TABLE, corrections=folder)[0][-1][1] == "a, b"
    saved(tmp_path, "fixes/2.csv", "prompt,answer\nother,c\n q ,c\n")
    with pytest.raises(UserError, match=r"1.csv, row 2 and 2.csv, row 3 give different answers"):
        read(source, TABLE, corrections=folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "fixes.csv",
            "question,prediction\nq,a\n",
            "fixes.csv, row 2: it lacks a question or its answer",
        ),
        ("fixes.csv", "prompt,answer\n,a\n", "fixes.csv, row 2: the prompt is empty"),
        ("fixes.ods", "", "fixes.ods is of a file type that cannot be read"),
        ("fixes.csv", "prompt,answer\nq,typo\n", "fixes.csv, row 2: 'typo' is not among"),
        ("fixes.csv", "prompt,answer\nnew,typo\n", "fixes.csv, row 2: 'typo' is not among"),
    ],
)
def test_a_bad_correction_is_named(tmp_path, name, content, message):
    source = saved(tmp_path, "t.csv", "question,answer\nq,a\n")
    with pytest.raises(UserError, match=message):
        _, prompts = load(source, TABLE, corrections=str(saved(tmp_path, name, content)))
        normalize_answers(prompts, AnswersConfig(type="label", labels=["a"]))


def test_an_accent_matches_however_it_is_encoded(tmp_path):
    source = saved(tmp_path, "t.csv", "question,answer\ncaf\u00e9,old\n")
    fixes = str(saved(tmp_path, "fixes.csv", "prompt,answer\ncafe\u0301,new\n"))
    assert [each[-1][1] for each in read(source, TABLE, corrections=fixes)] == ["new"]


def test_mixed_in_data_does_not_keep_an_answer_that_was_corrected(tmp_path):
    mix = [{"source": str(lines(tmp_path, chat("q", "old"), name="mix.jsonl"))}]
    fixes = str(saved(tmp_path, "fixes.csv", "prompt,answer\nq,new\n"))
    found = read(lines(tmp_path, chat("q", "old")), mix=mix, corrections=fixes)
    assert [each[-1][1] for each in found] == ["new", "new"]


@pytest.mark.parametrize(
    ("answer_type", "old", "typed", "trained"),
    [
        ("multilabel", "fax, kept", "[]", []),
        ("json", '{"a": 1, "b": 2}', '{"b":4,"a":3}', {"a": 3, "b": 4}),
    ],
)
def test_a_typed_answer_is_read_as_the_answer_type(tmp_path, answer_type, old, typed, trained):
    source = lines(tmp_path, *({"question": f"q{n}", "answer": old} for n in range(4)))
    fixes = lines(tmp_path, {"prompt": "q3", "answer": typed}, name="fixes.jsonl")
    _, prompts = load(source, TABLE, corrections=str(fixes))
    prompts = normalize_answers(prompts, AnswersConfig(type=answer_type))
    text = answers_by_split(prompts)["train"][-1][1]
    value = answer_type_for(prompts.manifest.form).output_value(text)
    assert (json.loads(text) if answer_type == "json" else value) == trained


def test_a_new_prompt_of_a_held_out_group_is_left_out(tmp_path):
    rows = [{"question": f"q{n}", "answer": "a", "customer": n} for n in range(10)]
    new_rows = [row | {"question": f"new {row['customer']}"} for row in rows]
    fixes = str(lines(tmp_path, *new_rows, name="fixes.jsonl"))
    _, prompts = load(
        lines(tmp_path, *rows), TABLE, corrections=fixes, group_by="customer", **SPLIT
    )
    trained = [text for text, _ in answers_by_split(prompts)["train"]]
    customers = [text.removeprefix("q") for text in trained if text.startswith("q")]
    assert 0 < len(customers) < 10
    assert trained[len(customers) :] == [f"new {customer}" for customer in customers]


def test_corrections_in_the_source_folder_are_not_read_as_data(tmp_path):
    saved(tmp_path, "week1.csv", "question,answer\nq,old\n")
    fixes = str(saved(tmp_path, "fixes.csv", "question,answer\nq,new\n"))
    assert read(tmp_path, TABLE, corrections=fixes) == [[("user", "q"), ("assistant", "new")]]


@pytest.mark.parametrize("patterns", [None, LABELS])
@pytest.mark.parametrize("time_column", [None, "timestamp"])
def test_a_served_request_that_only_a_correction_answers_is_only_trained_on(
    tmp_path, patterns, time_column
):
    entries = [openai_entry(f"old {n}", "a", at(days=n)) for n in range(20)]
    entries += [served_entry(f"own {n}", "a", sampled=True, time=at(days=30)) for n in range(20)]
    rows = "".join(f"own {n},b\n" for n in range(19))
    fixes = str(saved(tmp_path, "fixes.csv", f"prompt,answer\n{rows}old 19,b\nnew,b\n"))
    data = SPLIT | {"time_column": time_column, "format": "api_log", "corrections": fixes}
    found = answers_by_split(load(write_log(tmp_path / "log.jsonl", entries), patterns, **data)[1])
    answers = {
        split: {
            text.removeprefix("Route: "): answer.removeprefix("Team: ") for text, answer in pairs
        }
        for split, pairs in found.items()
    }
    trained = {text: answer for text, answer in answers["train"].items() if "old" not in text}
    assert trained == dict.fromkeys([*(f"own {n}" for n in range(19)), "new"], "b")
    held_out = answers["validation"] | answers["test"]
    assert held_out
    assert all(text.startswith("old") for text in held_out)
    assert (answers["train"] | held_out)["old 19"] == "b"
    if time_column:
        assert list(answers["test"]) == [f"old {n}" for n in range(14, 20)]


def table_of(output):
    return {"input": "{text}", "output": f"{{{output}}}"}


@pytest.mark.parametrize(
    ("record", "prompt", "edited_column"),
    [
        (lambda q, a: {"text": q, "label": a}, table_of("label"), "label"),
        (lambda q, a: {"text": q, "label": a, "answer": "unused"}, table_of("label"), "answer"),
        (lambda q, a: {"text": q, "answer": a}, table_of("answer"), "answer"),
        (lambda q, a: {"text": q, "kind": a}, table_of("kind"), "earlier_kind"),
        (lambda q, a: {"prompt": q, "completion": a}, {}, "answer"),
        (chat, {}, "answer"),
        (openai_entry, {}, "answer"),
        (openai_entry, table_of("label"), "answer"),
    ],
)
def test_an_audit_corrects_only_what_a_person_changed(tmp_path, record, prompt, edited_column):
    pairs = [("first", "yes"), ("first", "no"), ("second", "yes"), ("second", "no")]
    pairs += [(f"filler {number}", "yes") for number in range(12)]
    rows = [record(*pair) for pair in pairs]
    if record is openai_entry:  # At one time, a repeated request would be a retry.
        rows = [openai_entry(*pair, at(days=day)) for day, pair in enumerate(pairs)]
    lines(tmp_path, *rows)
    (tmp_path / "fixes").mkdir()
    config = config_file(tmp_path, "t.jsonl", prompt, corrections="fixes")
    output = tmp_path / "fixes" / "audit.xlsx"
    result = CliRunner().invoke(audit, ["--config", str(config), "--output", str(output)])
    assert result.exit_code == 0, result.exception

    def trained():
        return answers_by_split(read_prompts(read_config(config).parameters)[1])["train"]

    assert trained() == pairs
    workbook = openpyxl.load_workbook(output)
    header, *rows = workbook.active.rows
    cells = [dict(zip((cell.value for cell in header), row, strict=True)) for row in rows]
    assert len(cells) >= 4
    edited = next(row for row in cells if row["origin"].value == "t.jsonl, row 2")
    edited[edited_column].value = "yes"
    workbook.save(output)
    assert trained() == [("first", "yes"), ("first", "yes"), *pairs[2:]]
