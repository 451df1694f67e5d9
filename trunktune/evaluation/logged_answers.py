"""Say whose answers the test items have, if they come from a log, and what those answers cost."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Self

from trunktune.artifacts import Stored
from trunktune.config import Price
from trunktune.data.formats.api_log import is_logged
from trunktune.data.logs.entry import as_count
from trunktune.data.questions import Item, Question
from trunktune.errors import abbreviated_list

_SNAPSHOT_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})$")
_UNNAMED = "the logged model"


class LoggedAnswers(Stored):
    """`models` counts the items that have each model's answer, and `corrected` a person's.

    The tokens are the mean of the requests for which `billed_model` logged any.
    """

    items: int
    models: dict[str, int]
    corrected: int
    billed_model: str | None = None
    prompt_tokens: float = 0
    answer_tokens: float = 0
    bill: float | None = None
    """What a million such requests cost."""

    def priced(self, prices: Mapping[str, Price]) -> Self:
        """`prices` are by the names of rivals and of their models. A reply names a dated one."""
        name = self.billed_model or ""
        price = prices.get(name) or prices.get(_SNAPSHOT_DATE.sub("", name))
        if price is None:
            return self
        bill = price.input * self.prompt_tokens + price.output * self.answer_tokens
        return self.model_copy(update={"bill": bill})

    def agreement_sentence(self) -> str:
        if not self.models:
            return "Every test item has a person's correction in the place of the logged answer."
        names = abbreviated_list(list(self.models))
        logged = sum(self.models.values())
        share = "The test answers" if logged == self.items else f"{logged:,} of the test answers"
        sentence = (
            f"{share} are logged replies, so the score is agreement with {names}, which may itself "
            "be wrong."
        )
        if self.corrected:
            verb = "is a person's correction" if self.corrected == 1 else "are people's corrections"
            sentence += f" {self.corrected:,} of the {self.items:,} {verb}."
        return sentence

    def bill_sentence(self) -> str:
        if self.billed_model is None:
            return ""
        tokens = (
            f"By the logged usage, a request to {self.billed_model} took {self.prompt_tokens:,.0f} "
            f"prompt tokens and {self.answer_tokens:,.0f} answer tokens on average"
        )
        if self.bill is None:
            return f"{tokens}."
        return f"{tokens}, so a million cost {self.bill:,.2f}."


def logged_answers(items: Sequence[Item]) -> LoggedAnswers | None:
    """Return None if no item is from a log."""
    models: Counter[str] = Counter()
    corrected = 0
    requests: list[Question] = []
    for item in items:
        logged = [question for question in item.questions if is_logged(question.record)]
        requests += logged
        if any(question.answer.corrected_by for question in item.questions):
            corrected += 1
        elif logged:
            models[_model_of(logged[0])] += 1
    if not requests:
        return None
    answers = LoggedAnswers(
        items=len(items), models=dict(models.most_common()), corrected=corrected
    )

    # Models count tokens differently, and have their own prices, so only the commonest is billed.
    counted = [question for question in requests if _tokens(question, "prompt")]
    if not counted:
        return answers
    ((model, _),) = Counter(map(_model_of, counted)).most_common(1)
    billed = [question for question in counted if _model_of(question) == model]
    usage = {
        f"{side}_tokens": fmean(_tokens(question, side) for question in billed)
        for side in ("prompt", "answer")
    }
    return answers.model_copy(update={"billed_model": model, **usage})


def _model_of(question: Question) -> str:
    return str(question.record["logged_model"] or _UNNAMED)


def _tokens(question: Question, side: str) -> int:
    return as_count(question.record.get(f"logged_{side}_tokens")) or 0
