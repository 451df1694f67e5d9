"""Find the labels or the schema that a teacher must keep to, in the config or in its data."""

from itertools import chain

from trunktune.answers import ANSWER_TYPES, answer_type_for
from trunktune.answers.answer_type import AnswerType, task_questions
from trunktune.answers.normalizing import normalize_answers
from trunktune.answers.text import FREE_TEXT
from trunktune.config import SPLITS, Config, PatternConfig
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.record_loading import load_records
from trunktune.data.source_files import has_data
from trunktune.errors import UserError
from trunktune.flow.derived import table_columns
from trunktune.runtime.local_files import scratch_folder, write_json_lines


def teacher_answer_type(config: Config) -> AnswerType:
    kind = ANSWER_TYPES[config.answers.type]
    if not kind.is_constrained:
        return FREE_TEXT
    if given := kind.from_config(config.answers, config.prompt.output):
        return given
    key = "answers.schema" if config.answers.type == "json" else "answers.labels"
    try:
        if has_data(config.data):
            prompts = _as_one_split(config)
            if any(task_questions(prompts, "train")):
                normalized = normalize_answers(prompts, config.answers, max_bad_fraction=1)
                return answer_type_for(normalized.manifest.form)
    except UserError as error:
        raise UserError(
            f"--by keeps the teacher to the answers of data.source, which cannot be read: {error}\n"
            f"Fix that, or set {key}."
        ) from None
    raise UserError(
        f"answers.type is {config.answers.type}, but data.source has no answers yet to check the "
        f"teacher's against. Set {key}."
    )


def _as_one_split(config: Config) -> Prompts:
    """Return all of the main source as training data, as one split may lack some of the labels."""
    records = load_records(config.data, table_columns(config), test_only=True, needs_answers=False)
    prompts = build_prompts(records, config.prompt.only(PatternConfig))
    folder = scratch_folder()
    for split in SPLITS:
        lines = chain.from_iterable(map(prompts.lines, SPLITS)) if split == "train" else ()
        write_json_lines(folder / f"{split}.jsonl", lines)
    counts = dict.fromkeys(SPLITS, 0) | {"train": sum(prompts.manifest.records.values())}
    return Prompts.seal(folder, prompts.manifest.model_copy(update={"records": counts}))
