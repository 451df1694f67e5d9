"""Have the LLM judge compare the candidate's answers with those of each other contender."""

from collections.abc import Sequence

from trunktune.config import EvaluationSettings, JudgeConfig
from trunktune.contenders.contender import CANDIDATE
from trunktune.contenders.endpoint import Endpoint
from trunktune.contenders.response_cache import ResponseCache
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.evaluation.items import load_items
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.judge.llm_judge import ask_for_picks, ask_judge, format_question
from trunktune.evaluation.predictions import Predictions, on_split

TITLE = "the judge"


def check_judge(judge: JudgeConfig) -> None:
    """Have the judge make one easy comparison, so that it fails before the training if at all."""
    comparison = ("What is two and two?", "Four.", "Five.")
    (pick,) = ask_for_picks(Endpoint(TITLE, judge.endpoint, None), judge.criteria, [comparison])
    if pick.choice is None:
        raise UserError(
            f"As {TITLE}, {judge.endpoint.model} could not compare two answers to a trial "
            f"question. Check evaluation.judge.endpoint. Its reply: {pick.reply[-300:]}"
        )


def judge_answers(
    judge: JudgeConfig,
    predictions: Sequence[Predictions],
    prompts: Prompts,
    system: str | None,
    settings: EvaluationSettings,
    cache_folder: str,
) -> Judgements:
    items = load_items(prompts, "test", settings.max_examples, settings.seed, settings.turns)
    opponents = on_split(predictions, "test")
    candidate = opponents.pop(CANDIDATE)
    return ask_judge(
        Endpoint(TITLE, judge.endpoint, ResponseCache(cache_folder, judge.endpoint)),
        judge.criteria,
        [format_question(item.first, system) for item in items],
        candidate.rows(),
        {
            contender.name: answers.rows()
            for contender, answers in opponents.items()
            if answers.manifest.items
        },
    )
