"""Reading, guessing, decoding, scoring and auditing sets of labels."""

import json
import random

import numpy as np
import pyarrow
import pytest
from llguidance import LLMatcher, LLTokenizer
from llguidance.gbnf_to_lark import gbnf_to_lark
from pyarrow import parquet
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import trunktune
from support import merged
from trunktune.answers import answer_type_for
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.answers.multilabel_guessing import guess_separator
from trunktune.answers.normalizing import normalize_cases
from trunktune.commands.audit.suspects import audit_data
from trunktune.commands.generate.teacher import Teacher
from trunktune.contenders.column import ColumnCompleter
from trunktune.contenders.tfidf import MultilabelTfidfCompleter
from trunktune.contenders.training_examples import TrainingExamples
from trunktune.data.answer_form import AnswerForm
from trunktune.data.io.frames import as_cell
from trunktune.data.io.writers import TableShape, table_writer
from trunktune.data.questions import final_questions
from trunktune.errors import UserError
from trunktune.evaluation.items import load_items
from trunktune.flow.prepare import read_prompts
from trunktune.flow.suite_cases import load_suites
from trunktune.metrics import METRICS
from trunktune.metrics.file_scoring import score_files
from trunktune.metrics.metric import Attempt, has_weight

WORDS = {"bill": "invoice", "late": "delayed", "lost": "missing", "rude": "impolite"}
TAGS = MultilabelAnswers(AnswerForm(labels=["late", "bill", "a, b", "1"], label_separator=","))


def random_sets(count, seed=0):
    rng = random.Random(seed)
    return [rng.sample(list(WORDS), rng.choice([0, 1, 1, 2, 3])) for _ in range(count)]


def tickets(sets):
    return [
        {"q": " ".join([f"ticket {number}", *map(WORDS.get, tags)]), "a": tags}
        for number, tags in enumerate(sets)
    ]


def config_for(path, rows, base_model="unused/model", **changes):
    with path.open("wb") as file:
        if path.suffix == ".parquet":  # Our own writer would store a list as text.
            parquet.write_table(pyarrow.Table.from_pylist(rows), file)
        else:
            shape = TableShape({})
            for row in rows:
                shape.add(row)
            with table_writer(file, path, shape) as writer:
                writer.write(rows)
    parameters = {
        "base_model": {"id": str(base_model)},
        "data": {"source": str(path), "test_fraction": 0, "validation_fraction": 0},
        "prompt": {"input": "{q}", "output": "{a}"},
        "answers": {"type": "multilabel"},
    }
    return trunktune.load_config(merged(parameters, changes))


def training_questions(prompts):
    return [each for chat in prompts.conversations("train") for each in final_questions(chat)]


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        (" BILL,late , bill,", ["late", "bill"]),
        ('["bill", "Late"]', ["late", "bill"]),
        ("['bill' 'late']", ["late", "bill"]),
        ("[bill, late]", ["late", "bill"]),
        ('[1.0, "A, b", null]', ["a, b", "1"]),
        ("zoo, new, bill, NEW", ["bill", "new", "zoo"]),
        (" ", []),
        ("{'bill', 'a, b'}", ["bill", "a, b"]),
        ("('late',)", ["late"]),
        ('{bill,"a, b"}', ["bill", "a, b"]),
        ("set()", []),
        ("{}", []),
        ("Bill, a,B, late", ["late", "bill", "a, b"]),
    ],
)
def test_a_set_is_read_however_it_is_written(cell, labels):
    assert TAGS.normalize(cell) == json.dumps(labels)


def test_a_python_set_in_a_dataframe_is_a_sorted_list():
    assert as_cell({"late", "bill"}) == ["bill", "late"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv", "xlsx"])
def test_every_kind_of_file_gives_the_same_sets_with_the_empty_ones(tmp_path, suffix):
    sets = random_sets(30)
    rows = tickets(sets)
    if suffix in ("csv", "xlsx"):
        rows = [row | {"a": ", ".join(row["a"])} for row in rows]
    _, prompts = read_prompts(config_for(tmp_path / f"tags.{suffix}", rows))
    questions = training_questions(prompts)
    order = prompts.manifest.form.labels.index
    assert [json.loads(each.reference) for each in questions] == [
        sorted(tags, key=order) for tags in sets
    ]
    assert not any(question.answer.is_empty for question in questions)
    assert f"{sets.count([])} of 30 answers" in " ".join(prompts.manifest.form_notes)


def test_mistakes_in_the_data_or_the_config_are_named(tmp_path):
    def read(*cells, **changes):
        rows = [{"q": f"ticket {number}", "a": cell} for number, cell in enumerate(cells)]
        return read_prompts(config_for(tmp_path / "tags.csv", rows, **changes))[1]

    with pytest.raises(UserError, match=r"row 3.*Check its quotes"):
        read("bill", '["late", "bill]')
    with pytest.raises(UserError, match=r"row 2.*'bil' is not among answers\.labels"):
        read("late, bil", answers={"labels": ["bill", "late"]})
    with pytest.raises(UserError, match="is an object"):
        read("bill", "{'bill': True, 'late': False}")
    with pytest.raises(UserError, match="no answer has a label"):
        read("", "[]")
    with pytest.raises(UserError, match="'Tags:'"):
        read("bill", prompt={"output": "Tags: {a}"})
    assert 'answers.separator: ";"' in read("bill;late", "bill").manifest.form_notes[-1]
    assert "'NaN' is read as a label" in read("bill", "NaN").manifest.form_notes[-1]
    cell = "bill, late (days, weeks)"
    assert "'late (days', look like a part" in read(cell).manifest.form_notes[-1]
    whole = read(cell, answers={"labels": ["bill", "late (days, weeks)"]})
    assert training_questions(whole)[0].reference == '["bill", "late (days, weeks)"]'


def test_a_rejected_set_is_written_like_the_chosen_one(tmp_path):
    rejected = ["Late, bill", "", "bill", "No, sorry."]
    rows = [{"q": f"ticket {n}", "a": "bill", "rejected": text} for n, text in enumerate(rejected)]
    rows.append({"q": "last", "a": "late", "rejected": "bill"})
    _, prompts = read_prompts(config_for(tmp_path / "pairs.jsonl", rows))
    written = [chat.messages[-1].content for chat in prompts.conversations("train")]
    assert written == ['["bill", "late"]', "[]", "bill", "No, sorry.", '["bill"]']


def test_an_empty_cell_of_a_suite_is_the_empty_set(tmp_path):
    config = config_for(tmp_path / "cases.csv", [{"q": "one", "a": "bill"}, {"q": "two", "a": ""}])
    suite = {"source": config.data.source, "floor": 0.5}
    config = config_for(
        tmp_path / "tags.csv", tickets([["bill"]]), evaluation={"suites": {"s": suite}}
    )
    cases = normalize_cases(load_suites(config)["s"], TAGS)
    assert [item.first.reference for item in load_items(cases, "test", None, 0)] == [
        '["bill"]',
        "[]",
    ]


def test_the_earlier_turns_of_chats_with_sets(tmp_path):
    rows = []
    for number in range(6):
        texts = [f"invoice delayed {number}", "bill, late", f"missing {number}", "lost"]
        turns = zip(["user", "assistant"] * 2, texts, strict=True)
        rows.append(
            {"messages": [{"role": role, "content": text} for role, text in turns], "old": "lost"}
        )
    changes = {"prompt": {"input": None, "output": None}, "answers": {"labels": list(WORDS)}}
    _, prompts = read_prompts(config_for(tmp_path / "chats.jsonl", rows, **changes))
    assert "In 6 training chats" in prompts.manifest.form_notes[-1]

    items = load_items(prompts, "train", None, 0, "all")[:2]
    column = ColumnCompleter("old", "old", blank_is_an_answer=True).complete(items, None)
    assert [reply.ending for reply in column] == ["unanswerable", "stop"]
    tfidf = MultilabelTfidfCompleter("words", TrainingExamples(prompts, prompts, "all"))
    assert [reply.text for reply in tfidf.complete(items, None)] == ['["bill", "late"]', '["lost"]']


@pytest.mark.parametrize(
    ("write", "separator"),
    [
        (json.dumps, ","),
        (", ".join, ","),
        (lambda tags: str(tuple(tags)), ","),
        (lambda tags: "None" if tags == ["bill"] else str(tags), ","),
        (lambda tags: json.dumps(dict.fromkeys(tags, 1)), None),
        ("|".join, "|"),
        (lambda tags: tags[0], None),
        (lambda tags: "bill, refund" if "bill" in tags else tags[0], None),
        (lambda tags: json.dumps(tags + tags), None),
        (lambda tags: f"inform({', '.join(tags)})", None),
        (lambda tags: f"Sorry, {', '.join(tags)}.", None),
        (lambda tags: f"{len(tags[0] + tags[-1]) * 300 * len(tags) // 7:,}", None),
    ],
)
def test_only_sets_are_guessed_to_be_sets(write, separator):
    assert guess_separator([write(tags) for tags in random_sets(200) if tags]) == separator


def test_the_metrics_are_scikit_learns(tmp_path):
    wanted = random_sets(200)
    noise = random_sets(200, seed=1)
    given = [tags if n % 3 else [*noise[n], "new"][: n % 4] for n, tags in enumerate(wanted)]
    pairs = list(zip(given, wanted, strict=True))
    attempts = [Attempt(json.dumps(tags), [json.dumps(truth)]) for tags, truth in pairs]
    binarize = MultiLabelBinarizer().fit(wanted + given).transform
    expected = {
        "micro_f1": f1_score(binarize(wanted), binarize(given), average="micro"),
        "macro_f1": f1_score(binarize(wanted), binarize(given), average="macro"),
    }
    for name, score in expected.items():
        assert METRICS[name].score(attempts) == pytest.approx(score)
        assert has_weight(METRICS[name].statistics(attempts)).all()

    # The last item has no labels in either file.
    (tmp_path / "given").write_text("".join(f"{';'.join(tags)}\n" for tags in [*given, []]))
    (tmp_path / "wanted").write_text("".join(f"{tags[::-1]}\n" for tags in wanted) + "\n")
    expected["exact_match"] = (1 + sum(set(tags) == set(truth) for tags, truth in pairs)) / 201
    for name, score in expected.items():
        found = score_files(METRICS[name], tmp_path / "given", [tmp_path / "wanted"], None, ";")
        assert found == pytest.approx(score)


def test_decoding_and_the_exported_grammar_allow_the_same_lists(base_model, tmp_path):
    odd = 'é "x"\\'
    rows = [{"q": "one", "a": ["bill", odd]}, {"q": "two", "a": ["bill"]}]
    data = trunktune.prepare(config_for(tmp_path / "tags.jsonl", rows, base_model))
    answer_type = answer_type_for(data.prompts.manifest.form)
    decoder = answer_type.decoder(data.encoder)
    grammar = gbnf_to_lark(answer_type.served_request_fields()["grammar"])

    def decoded(text):
        (guide,) = decoder.guides(1)
        ids = data.encoder.vocabulary.encode_continuation(text).tolist()
        for token in ids:
            mask = np.zeros(data.encoder.vocabulary.size, bool)
            guide.allow(mask)
            if not mask[token]:
                return None
            guide.follow(token, -1.0)
        reply = decoder.reply(np.zeros(1, np.int32), ids, guide)
        assert reply.logprob == -len(ids)
        return json.loads(reply.text)

    for listed, labels in [
        ([], []),
        ([odd, "bill"], ["bill", odd]),
        (["bill"] * 4, ["bill"]),
        (["bill"] * 5, None),
        (["late"], None),
    ]:
        text = json.dumps(listed, ensure_ascii=False)
        assert decoded(text) == labels
        matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
        is_allowed = matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
        assert is_allowed == (labels is not None)
    assert decoded('["bill", "bi') == ["bill"]


def test_audit_finds_a_missing_and_a_stray_label_without_being_told_the_type(tmp_path):
    sets = random_sets(120)
    rows = [row | {"a": ";".join(row["a"])} for row in tickets(sets)]
    rows[sets.index(["late"])]["a"] = ""
    rows[sets.index(["bill"])]["a"] = "bill;rude"
    audit = audit_data(config_for(tmp_path / "tags.csv", rows, answers={"type": "text"}))
    assert {(row["a"], row["suggestion"], row["reason"]) for row in audit.suspects} == {
        ("", '["late"]', "Similar records also have the label 'late'."),
        ("bill;rude", '["bill"]', "Similar records do not have the label 'rude'."),
    }


def test_a_teacher_writes_lists_and_leaves_an_empty_list_alone(tmp_path):
    sets = random_sets(60)
    rivals = {"rivals": {"words": {"tfidf": True}}}
    config = config_for(tmp_path / "tags.jsonl", tickets(sets), evaluation=rivals)
    teacher = Teacher("words", config, str(tmp_path))
    questions = training_questions(read_prompts(config)[1])
    assert all(map(teacher.is_answered, questions))
    assert [set(answer.cells["a"]) for answer in teacher.answer(questions)] == list(map(set, sets))
