"""Choose the settings that follow from the data itself, and write them as a config."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import yaml

from trunktune.answers import guess_answer_type
from trunktune.answers.answer_type import AnswerType, task_questions
from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS
from trunktune.answers.json import JsonAnswers
from trunktune.answers.json_schema_inference import SchemaBuilder
from trunktune.answers.json_text import parse_json
from trunktune.answers.label import LabelAnswers
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.answers.text import TextAnswers
from trunktune.commands.init.date_column import find_date_column
from trunktune.commands.init.layout import Layout, find_layout
from trunktune.commands.init.logs import choose_log_settings
from trunktune.commands.init.max_length import (
    choose_max_length,
    context_length,
    longest_example,
    notes_at_length,
    prepare_to_measure,
)
from trunktune.commands.init.metrics import choose_metrics
from trunktune.commands.init.personal_data import choose_redaction
from trunktune.commands.init.split_fractions import choose_test_fraction, choose_validation_fraction
from trunktune.config import AnswersConfig, Config, DataConfig, SourceConfig, TemplateConfig
from trunktune.data.cells import BadRecord
from trunktune.data.logs.bodies import is_envelope
from trunktune.data.patterns import without_literal_text
from trunktune.data.personal.redactor import Redactor
from trunktune.data.prompts import Prompts, PromptsManifest, build_prompts
from trunktune.data.questions import Question, final_questions
from trunktune.data.record_loading import load_records
from trunktune.data.records import Records, Traits
from trunktune.data.sources import guess_split
from trunktune.data.time_splits import LOG_TIME_COLUMN
from trunktune.data.unused_fields import is_harmless
from trunktune.errors import UserError
from trunktune.export.gguf.support import gguf_notes
from trunktune.flow.prepare import Prepared, load_tokenizer
from trunktune.flow.resolving import pin_revisions
from trunktune.metrics import metric_named
from trunktune.metrics.tool_calls import ToolCallMatch
from trunktune.runtime.pages import render_page
from trunktune.training.tokenizing import MAX_LOST_FRACTION

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Constrained answers are short, so a larger model is affordable, and they need no chat training.
CONSTRAINED_MODEL = "HuggingFaceTB/SmolLM2-360M"
CONVERSATIONS_TO_GUESS_TYPE = 20_000
ANSWERS_TO_RECOGNISE_RESPONSES = 200
MAX_FIELDS_IN_A_NOTE = 12
MIN_RECORDS_FOR_LARGE_BATCH = 2000
ENOUGH_TRAINING_RECORDS = 200
ENOUGH_RECORDS_PER_LABEL = 15


@dataclass(frozen=True)
class TypeDefaults:
    """What `init` chooses by the answer type. A type that is not in the table gets these values."""

    comment: str = "decoding is constrained to answers of this type"
    max_examples: int = 1000
    epochs: int = 2
    large_batch_size: int | None = None
    has_tfidf_rival: bool = False
    opening_characters: str = ""
    """An answer that opens otherwise is prose, and not a typo, so the type becomes text."""


_TYPE_DEFAULTS = {
    LabelAnswers.name: TypeDefaults(
        comment="always one of the {label_count} labels",
        max_examples=20_000,
        epochs=3,
        large_batch_size=16,
        has_tfidf_rival=True,
    ),
    MultilabelAnswers.name: TypeDefaults(
        comment="any number of the {label_count} labels; an empty cell means none",
        max_examples=5000,
        epochs=3,
        has_tfidf_rival=True,
    ),
    JsonAnswers.name: TypeDefaults(
        comment="always valid under the schema",
        max_examples=5000,
        opening_characters="{[",
    ),
}


@dataclass(frozen=True)
class Draft:
    """`schema` and `instructions` are the texts of the files that the config names, if it does."""

    text: str
    notes: list[str]
    schema: str | None = None
    instructions: str | None = None


def draft_config(
    source: SourceConfig,
    path_in_config: str,
    schema_file: str,
    name: str,
    model: str | None,
    inputs: Sequence[str],
    output: str | None,
    instructions_file: str = "instructions.md",
) -> Draft:
    source = source.model_copy(update={"split": guess_split(source)})
    layout = find_layout(source, inputs, output)
    if layout.is_ambiguous:
        source = source.model_copy(update={"format": layout.format})
    unsplit = DataConfig(**dict(source), test_fraction=0, validation_fraction=0)
    records = load_records(unsplit, without_literal_text(layout.patterns))
    unsplit_prompts = build_prompts(records, layout.patterns)
    _refuse_useless_answers(records, unsplit_prompts)
    answer_type = _choose_answer_type(unsplit_prompts, layout)
    redaction = choose_redaction(unsplit_prompts)
    log = None
    if layout.is_log:
        log = choose_log_settings(unsplit_prompts, answer_type.is_constrained)
    answers = answer_type.guessed_config(_questions_to_guess_from(unsplit_prompts))

    prompt = dict(layout.patterns)
    if layout.output and answer_type.is_constrained:
        model = model or CONSTRAINED_MODEL
        # A chat template's markers would be a third of a short question, and cost training time.
        prompt |= {"template": "plain", "input": f"{layout.patterns.input}\n"}
    data_settings = dict(source) | {
        "identity": "with_system" if records.manifest.input_is_in_system_text else "prompt",
        "max_bad_fraction": 0.5,
        "redact": redaction.kinds,
    }
    if log:
        data_settings["drop"] = log.drop or None
        data_settings["time_column"] = LOG_TIME_COLUMN if log.has_times else None
    validation_fraction = choose_validation_fraction(records.manifest.records, layout.is_log)
    if answer_type.has_confidence and validation_fraction:
        data_settings["validation_fraction"] = validation_fraction

    config = Config.model_validate(
        {
            "base_model": {"id": model or DEFAULT_MODEL},
            "data": data_settings,
            "prompt": prompt,
            "answers": answers,
            "training": {"objective": "dpo" if layout.has_pairs else "sft"},
        }
    )
    config = pin_revisions(config)
    context = context_length(config, records.manifest.traits)
    is_raw_text = layout.format == "text"
    data = prepare_to_measure(config, context, is_raw_text)
    test_fraction = choose_test_fraction(data)
    if test_fraction:
        larger_test = config.data.model_copy(update={"test_fraction": test_fraction})
        data = prepare_to_measure(
            config.model_copy(update={"data": larger_test}), context, is_raw_text
        )
    longest = longest_example(data)
    max_length, data = choose_max_length(data, context)
    metrics, metrics_reason = choose_metrics(data.prompts, layout, answer_type)
    manifest = data.prompts.manifest
    schema = None
    schema_notes: list[str] = []
    if answer_type is JsonAnswers:
        schema, schema_notes = _draft_schema(data.prompts, schema_file)
    text = render_page(
        "trunktune.commands.init",
        "config.yaml",
        quoted=_quote_for_yaml,
        name=name,
        model=model or DEFAULT_MODEL,
        path=path_in_config,
        data=data_settings,
        test_fraction=test_fraction,
        layout=layout,
        date_column=find_date_column(unsplit_prompts, layout.unused),
        log=log,
        min_calibration_records=MIN_CALIBRATION_RECORDS,
        served_folder=_served_folder(source, path_in_config),
        instructions_file=instructions_file,
        prompt=prompt,
        longest=longest,
        max_length=max_length,
        answer_type=answer_type,
        separator=answers.separator,
        schema_file=schema_file if schema else None,
        defaults=_defaults_for(answer_type),
        label_count=len(manifest.form.labels) if manifest.form else 0,
        objective=data.config.training.objective,
        records=manifest.records,
        has_many_records=manifest.records["train"] >= MIN_RECORDS_FOR_LARGE_BATCH,
        metrics=metrics,
        metrics_reason=metrics_reason,
        compares_calls=ToolCallMatch.name in metrics,
        needs_source=any(metric_named(metric).needs_source for metric in metrics),
    )
    has_bad_answers = sum(manifest.records.values()) < sum(records.manifest.records.values())
    notes = [*_notes(layout, has_bad_answers), *notes_at_length(data, context), *schema_notes]
    if answer_type.has_confidence and manifest.records["validation"] < MIN_CALIBRATION_RECORDS:
        notes.append(
            f"The model will give no confidence, because that takes {MIN_CALIBRATION_RECORDS} "
            "validation records. If you need one, add data or raise data.validation_fraction."
        )
    if not is_raw_text and _has_few_labels(manifest):
        notes.append(
            "These are few labelled records. If you have unlabelled ones, `trunktune select` "
            "chooses those that are most worth labelling, and `trunktune generate --by RIVAL` has "
            "a larger model label them as a teacher."
        )
    if _template_spoils_many(data):
        notes.append(
            "A run will stop, because the model's template refuses many chats, or drops their "
            "later system messages. Choose another with --model, or set prompt.template."
        )
    notes += gguf_notes(config.base_model, data.tokenizer, max_length)
    notes += log.notes if log else []
    instructions = Redactor.of(redaction.kinds).text(log.instructions) if log else None
    return Draft(text, notes + redaction.notes, schema, instructions)


def base_model_notes(config: Config) -> list[str]:
    """Return the warnings about a config's base model, without reading its data."""
    template = config.prompt.only(TemplateConfig)
    try:
        tokenizer = load_tokenizer(
            Traits(multi_turn=False, tools=False), None, config.base_model, template
        )
    except UserError as error:
        return [str(error)]
    return gguf_notes(config.base_model, tokenizer, config.prompt.max_length)


def _refuse_useless_answers(records: Records, prompts: Prompts) -> None:
    """Refuse a log with nothing to learn from, and one of a kind that would pass for a table."""
    if not any(records.manifest.records.values()):
        raise UserError("\n".join(["No record can be trained on.", *records.manifest.notes]))
    for question in islice(_questions_to_guess_from(prompts), ANSWERS_TO_RECOGNISE_RESPONSES):
        if is_envelope(question.answer.content):
            raise UserError(
                f"{question.origin}: the answer is an API's whole response, which the model must "
                "not learn, and the log is of no kind that can be read. Name the texts inside it, "
                "as in --input request.text --output response.candidates.0.content.parts.0.text."
            )


def _served_folder(source: SourceConfig, path_in_config: str) -> str:
    """Inside the source's folder, the server's log is read by the next run without any edit."""
    is_folder = source.is_local and Path(source.source).is_dir()
    return str(Path(path_in_config, "served")) if is_folder else "served"


def _draft_schema(prompts: Prompts, schema_file: str) -> tuple[str, list[str]]:
    """Return the text of a schema with enums, and a note that asks the user to review them."""
    seen = SchemaBuilder()
    for question in task_questions(prompts, "train"):
        seen.add(parse_json(question.answer.content), question.bare_text.casefold())
    text = json.dumps(seen.schema(with_enums=True), indent=2, ensure_ascii=False) + "\n"
    enums = list(seen.describe_enums())
    if not enums:
        return text, []
    listing = ", ".join(enums[:MAX_FIELDS_IN_A_NOTE])
    more = " and others" if len(enums) > MAX_FIELDS_IN_A_NOTE else ""
    note = (
        f"Review {schema_file}. It limits these fields to the values seen in training, and an "
        f"export shows those values: {listing}{more}. Remove a field's `enum` to allow any text."
    )
    if sets := ", ".join(islice(seen.possible_sets(), MAX_FIELDS_IN_A_NOTE)):
        note += (
            f' If the order of the items has no meaning in {sets}, add `"uniqueItems": true` '
            "beside its `items`. Otherwise an answer in another order counts as wrong."
        )
    return text, [note]


def _notes(layout: Layout, has_bad_answers: bool) -> Iterator[str]:
    # The data's own notes name the other unused columns.
    if harmless := list(filter(is_harmless, layout.unused)):
        yield f"The prompt leaves out the columns {harmless[:20]}."
    if layout.is_chained:
        yield (
            "Rows are linked into chats by their id and their parent's id, so each is asked after "
            "those above it."
        )
    if has_bad_answers:
        yield "Some answers do not fit answers.type, and a run stops at them. `audit` lists them."


def _template_spoils_many(data: Prepared) -> bool:
    """`init` measures with a high `data.max_bad_fraction`, which hides this problem of a run."""
    training = data.tokens.manifest.splits["train"]
    refused = training.dropped.get("refused_by_template", 0)
    return max(refused, training.lost_system) > MAX_LOST_FRACTION * (training.turns + refused)


def _defaults_for(answer_type: type[AnswerType]) -> TypeDefaults:
    return _TYPE_DEFAULTS.get(answer_type.name, TypeDefaults())


def _questions_to_guess_from(prompts: Prompts) -> Iterator[Question]:
    conversations = islice(prompts.conversations("train"), CONVERSATIONS_TO_GUESS_TYPE)
    return chain.from_iterable(map(final_questions, conversations))


def _choose_answer_type(prompts: Prompts, layout: Layout) -> type[AnswerType]:
    if layout.has_pairs:
        return TextAnswers
    questions = list(_questions_to_guess_from(prompts))
    answer_type = guess_answer_type(questions)
    allowed = _defaults_for(answer_type).opening_characters
    openings = (question.answer.content.lstrip()[:1] for question in questions)
    if allowed and any(opening not in allowed for opening in openings):
        return TextAnswers
    if answer_type.is_constrained and not _allows_earlier_turns(answer_type, prompts):
        return TextAnswers
    return answer_type


def _allows_earlier_turns(answer_type: type[AnswerType], prompts: Prompts) -> bool:
    """Return whether the model could also give what it is trained to say before a chat's end.

    The type is guessed from the last turns, but decoding constrains every turn, even a tool call.
    """
    earlier_turns = (
        message
        for conversation in prompts.conversations("train")
        for message in conversation.messages
        if message.role == "assistant" and message.trained and not message.final
    )
    constraint = None
    for turn in earlier_turns:
        if turn.is_empty:
            continue
        constraint = constraint or answer_type.from_data(prompts, AnswersConfig())[0]
        try:
            constraint.validate(turn)
        except BadRecord:
            return False
    return True


def _has_few_labels(manifest: PromptsManifest) -> bool:
    label_count = len(manifest.form.labels) if manifest.form else 0
    enough = max(ENOUGH_TRAINING_RECORDS, ENOUGH_RECORDS_PER_LABEL * label_count)
    return manifest.needs_answers and manifest.records["train"] < enough


def _quote_for_yaml(text: str) -> str:
    """JSON's quoting would not do, because YAML refuses or folds some characters that it leaves."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
