"""What a schema lets the model learn and write, with pydantic and llguidance as the oracles."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import UUID4, AnyUrl, BaseModel, Field, IPvAnyAddress, create_model

import trunktune
from support import chat, config_for, conversation_of, write_rows
from trunktune.answers import answer_type_for
from trunktune.answers.json_decoder import JsonDecoder
from trunktune.answers.served_schema import served_schema
from trunktune.data.questions import Question

UUID = "0e9b3c52-7f1d-4a6e-9c2b-5d8f1a3e7b40"


class Size(BaseModel):
    width: int
    height: int


class TurnedSize(BaseModel):
    height: int
    width: int


class Box(BaseModel):
    size: Size
    kind: Literal["box"] = "box"


class Tube(BaseModel):
    kind: Literal["tube"] = "tube"
    size: TurnedSize


class Crate(BaseModel):
    kind: Literal["crate"] = "crate"
    holds: list[Annotated["Crate | Box", Field(discriminator="kind")]]


class Care(StrEnum):
    UPRIGHT = "upright"
    COLD = "cold"
    DRY = "dry"


class Shelf(BaseModel):
    parts: list["Shelf"] = []
    tags: set[str]


Packaging = Annotated[Box | Tube, Field(discriminator="kind")]


def number(**limits):
    return Annotated[float, Field(**limits)]


@pytest.fixture
def prepare(base_model, tmp_path):
    def run(answers, schema=None):
        rows = [{"q": f"parcel {n}", "a": answer} for n, answer in enumerate(answers)]
        config = config_for(
            base_model,
            write_rows(tmp_path / "data.jsonl", rows),
            data={"test_fraction": 0, "validation_fraction": 0},
            prompt={"input": "{q}", "output": "{a}"},
            answers={"type": "json", "schema": schema},
        )
        return trunktune.prepare(config)

    return run


@pytest.fixture
def prepare_field(prepare):
    """Prepare answers whose one field, `load`, has a pydantic type and one of the JSON values."""

    def run(annotation, values):
        model = create_model("Parcel", load=(annotation, ...))
        answers = [f'{{"load": {value}}}' for value in values]
        return model, answers, prepare(answers, model.model_json_schema())

    return run


def trained_answers(data):
    return [chat.messages[-1].content for chat in data.prompts.conversations("train")]


def can_write(data, answer):
    decoder = answer_type_for(data.prompts.manifest.form).decoder(data.encoder)
    return decoder.can_write(Question(conversation_of(chat("Which?", answer)), 1))


@pytest.mark.parametrize(
    ("seen", "new"),
    [
        (lambda n: f"2026-05-0{n % 9 + 1}", "2027-01-31"),
        (lambda n: f"{['ada', 'bob'][n % 2]}@example.com", "eve@example.com"),
        (lambda n: n, 2.5),
        (lambda n: None, {"any": ["value"]}),
        (lambda n: [], [1]),
        (lambda n: {}, {"gift": True}),
        (lambda n: {f"{['ada', 'bob'][n % 2]}@example.com": 1}, {"eve@example.com": 1}),
        (lambda n: {f"2026-05-0{n % 9 + 1}": 1}, {"2027-01-31": 1}),
    ],
)
def test_an_inferred_schema_allows_new_values_and_holds_none_of_the_data(prepare, seen, new):
    data = prepare([json.dumps({"load": seen(n)}) for n in range(100)])
    assert can_write(data, json.dumps({"load": new}))
    assert not can_write(data, json.dumps({"lode": new}))
    schema = json.dumps(data.prompts.manifest.form.json_schema)
    assert "2026" not in schema and "example.com" not in schema


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (number(multiple_of=0.01), ["19.99", "0.07", "1.1", "19.990", "1e2"]),
        (number(multiple_of=0.25), ["0.5", "1.0", "2"]),
        (number(ge=0, le=0.5), ["0.00002", "2e-05", "0.50", "-0.0"]),
        (number(gt=0), ["1e+20", "1.5E-7"]),
        (list[int], ["[1.0, 2, 3e2]"]),
        (Literal[1.5, 2], ["1.50", "2.0"]),
        (Decimal, ['"19.90"', "19.90", '"-.5"']),
        (Annotated[Decimal, Field(max_digits=5, decimal_places=2)], ['"199.99"', '"3"']),
        (Annotated[Decimal, Field(max_digits=5)], ['"1.2345"']),
        (UUID4 | None, [f'"{UUID}"', "null"]),
        (tuple[Path, bytes, date], ['["a/b.txt", "abc", "2024-02-29"]']),
        (Crate, ['{"holds": [{"kind": "crate", "holds": [{"holds": [], "kind": "crate"}]}]}']),
        (
            list[Packaging],
            [
                '[{"size": {"width": 1, "height": 2}, "kind": "box"}]',
                '[{"kind": "tube", "size": {"height": 3, "width": 4}}]',
                '[{"kind": "tube", "size": {"height": 3, "width": 4}}]',
                '[{"size": {"width": 4, "height": 3}, "kind": "tube"}]',
            ],
        ),
    ],
)
def test_what_pydantic_accepts_is_trained_in_a_form_that_can_be_decoded(
    prepare_field, annotation, values
):
    model, answers, data = prepare_field(annotation, values)
    for given, trained in zip(answers, trained_answers(data), strict=True):
        assert model.model_validate_json(trained) == model.model_validate_json(given)
        assert can_write(data, trained)
    assert not can_write(data, '{"load": "."}')


def test_only_a_number_that_decoding_forbids_is_written_differently(prepare_field):
    _, _, data = prepare_field(tuple[float, number(ge=0), number(ge=0)], ["[2e-05, 2e-05, 1.50]"])
    assert trained_answers(data) == ['{"load": [2e-05, 0.00002, 1.50]}']


def test_the_keys_of_joined_objects_are_trained_in_the_order_of_decoding(prepare):
    parts = [{"type": "object", "properties": dict.fromkeys(keys, True)} for keys in ("a", "bc")]
    data = prepare(['{"c": 1, "b": 2, "a": 3}'], {"allOf": parts})
    assert can_write(data, *trained_answers(data))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (number(multiple_of=0.01), "19.999"),
        (datetime, '"2026-05-01T10:00:00"'),
        (date, '"2026-02-29"'),
        (timedelta, '"three days"'),
        (AnyUrl, '"not a link"'),
        (UUID4, f'"{UUID.replace("-4a6e", "-1a6e")}"'),
        (Packaging, '{"size": {"width": 1, "height": 2}}'),
        (Annotated[str, Field(pattern=r"^\d+$")], '"12\\n"'),
    ],
)
@pytest.mark.parametrize("has_optional_packages", [True, False])
def test_an_answer_that_cannot_be_decoded_is_a_bad_record_in_every_install(
    prepare_field, monkeypatch, annotation, value, has_optional_packages
):
    if not has_optional_packages:
        monkeypatch.setattr(jsonschema.Draft202012Validator.FORMAT_CHECKER, "checkers", {})
    with pytest.raises(trunktune.UserError, match=r"row 1: .*\$\.load"):
        prepare_field(annotation, [value])


@pytest.mark.parametrize(
    ("annotation", "named"),
    [
        (set[str], "load.*uniqueItems"),
        (set[Literal[0.5, 1.5]], "load.*uniqueItems.*texts or integers"),
        (Annotated[set[Literal["a", "b"]], Field(min_length=3)], "load.*uniqueItems.*minItems"),
        (set[Literal["a", "b"]] | list[int], r"set at \$\.load .*union"),
        (list[Shelf] | None, "Shelf.tags.*uniqueItems"),
        (dict[Literal["a", "b"], int], "load.*propertyNames"),
        (IPvAnyAddress, "load.*ipvanyaddress"),
        (Annotated[str, Field(pattern=r"\bvan")], "load.*lookaround"),
    ],
)
def test_a_rule_that_decoding_cannot_keep_is_refused_with_its_field(
    prepare_field, annotation, named
):
    with pytest.raises(trunktune.UserError, match=f"answers.schema.*{named}"):
        prepare_field(annotation, ["null"])


@pytest.mark.parametrize(
    "annotation", [set[Care], frozenset[Literal["upright", "cold", "dry"]] | None]
)
def test_a_set_is_trained_in_one_order_and_scored_in_any(prepare_field, annotation):
    values = ['["upright", "cold"]', '["cold", "upright", "cold"]', "[]"]
    model, answers, data = prepare_field(annotation, values)
    in_order = '{"load": ["cold", "upright"]}'
    assert trained_answers(data) == [in_order, in_order, '{"load": []}']
    assert model.model_validate_json(in_order) == model.model_validate_json(answers[1])
    assert can_write(data, answers[0]) and not can_write(data, answers[1])
    answer_type = answer_type_for(data.prompts.manifest.form)
    assert answer_type.is_right(answers[0], in_order)
    assert not answer_type.is_right('{"load": ["cold"]}', in_order)
    # Servers refuse the rule, so requests go without it, and the export names it.
    assert "uniqueItems" not in str(
        [answer_type.request_fields(), answer_type.served_request_fields()]
    )
    assert served_schema(answer_type.schema).unenforced == ["load (uniqueItems)"]
    assert "uniqueItems" in answer_type.constraint_in_card


def test_a_fault_in_a_tagged_union_is_named_in_the_branch_of_its_tag(prepare_field):
    with pytest.raises(trunktune.UserError, match=r"\$\.load\.holds: 7"):
        prepare_field(
            Annotated[Box | Crate, Field(discriminator="kind")],
            ['{"kind": "crate", "holds": 7, "size": {"width": "wide", "height": 1}}'],
        )


def test_answers_whose_tokens_decoding_forbids_stop_the_run(prepare, monkeypatch):
    monkeypatch.setattr(JsonDecoder, "can_write", lambda self, question: False)
    with pytest.raises(trunktune.UserError, match=r"row 1.*answers\.type"):
        prepare(['{"load": 1}'])
