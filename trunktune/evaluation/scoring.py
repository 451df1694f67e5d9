"""Have one model answer the test items, and score it."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trunktune.config import EvaluationConfig
from trunktune.data.cells import BadRecord, as_text, cell
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.evaluation.answering import Answerer, Reply, room_for
from trunktune.evaluation.items import Item, gather_items
from trunktune.evaluation.metrics import Scored, item_score, score, statistics
from trunktune.evaluation.names import label
from trunktune.evaluation.predictions import Predictions
from trunktune.models.stored import Contender
from trunktune.progress import progress

logger = logging.getLogger(__name__)


def evaluate(
    contender: Contender, prompts: Prompts, config: EvaluationConfig, seed: int, title: str
) -> Predictions:
    items = gather_items(prompts.conversations("test"), config.max_examples, seed)
    if not items:
        return Predictions.none()
    sources = [_source(item, config.source_column) for item in items]
    logger.info(f"Evaluating {title} on {len(items):,} test items.")
    answerer = Answerer(contender)
    examples = [[e for r in item.references for e in answerer.examples(r)] for item in items]

    # Raw text has no prompt to answer, so it counts towards the loss alone.
    asked = [place for place, item in enumerate(items) if item.first.message.role != "text"]
    text_metrics = [name for name in config.metrics if name != "loss"] if asked else []
    replies = dict.fromkeys(range(len(items)), Reply("", "not_asked"))
    if text_metrics:
        limit = config.max_new_tokens or room_for([e for place in asked for e in examples[place]])
        with progress(f"Answers of {title}", len(asked)) as advance:
            answers = answerer.reply([items[place].first for place in asked], limit, advance)
        replies.update(zip(asked, answers, strict=True))
    scored = [
        Scored(
            replies[place].text,
            [answerer.reference(reference) for reference in item.references],
            sources[place],
            item.first.record,
            item.first.conversation.origin,
        )
        for place, item in enumerate(items)
    ]

    found = {}
    for name in config.metrics if asked else ["loss"]:
        if name == "loss":
            with progress(f"Loss of {title}", sum(map(len, examples))) as advance:
                found[name] = answerer.losses(examples, advance)
        else:
            rows = statistics(name, [scored[place] for place in asked])
            found[label(name)] = np.zeros((len(items), *rows.shape[1:]), rows.dtype)
            found[label(name)][asked] = rows
    return _stored(items, scored, list(replies.values()), found)


def _source(item: Item, column: str | None) -> str:
    try:
        return as_text(cell(item.first.record, column)) if column else ""
    except BadRecord as error:
        origin = item.first.conversation.origin
        raise UserError(f"evaluation.source_column: {origin}: {error}") from None


def _stored(
    items: Sequence[Item],
    scored: Sequence[Scored],
    replies: Sequence[Reply],
    found: dict[str, np.ndarray],
) -> Predictions:
    rows = [
        {
            "origin": answer.origin,
            "prompt": item.first.question,
            "prediction": answer.prediction,
            "references": answer.references,
            "ending": reply.ending,
            "scores": {name: item_score(name, rows[place]) for name, rows in found.items()},
            "group": item.first.conversation.group,
            "prompt_hash": item.prompt_hash,
        }
        for place, (item, answer, reply) in enumerate(zip(items, scored, replies, strict=True))
    ]
    scores = {name: score(name, rows.sum(axis=0)) for name, rows in found.items()}
    if broken := [name for name, value in scores.items() if not np.isfinite(value)]:
        raise UserError(f"The model's {broken[0]} is not finite. Lower training.learning_rate.")
    return Predictions.write(rows, found, scores=scores, endings=Counter(r.ending for r in replies))
