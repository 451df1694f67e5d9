"""Have one model answer the test items, and score it."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trunktune.config import Scoring
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.evaluation.answering import Answerer, Reply, room_for
from trunktune.evaluation.items import Answer, Item, gather_items
from trunktune.evaluation.metrics import Scored, item_score, score, statistics
from trunktune.evaluation.names import UNGENERATED, is_function, label
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.prompter import source_of
from trunktune.evaluation.rewards import Rewarder
from trunktune.evaluation.structured import fields_of
from trunktune.models.hardware import choose_device
from trunktune.models.stored import Contender
from trunktune.progress import progress
from trunktune.prompts.objectives import fault_of_pair

logger = logging.getLogger(__name__)


def evaluate(
    contender: Contender, prompts: Prompts, config: Scoring, seed: int, title: str
) -> Predictions:
    needs_answers = prompts.facts["needs_answers"]
    items = gather_items(prompts.conversations("test"), config.max_examples, seed, needs_answers)
    if not items:
        return Predictions.none()
    # Raw text has no prompt to answer, so it counts towards the loss alone.
    asked = [place for place, item in enumerate(items) if item.first.message.role != "text"]
    places = {name: _applies_to(name, items) for name in (config.metrics if asked else ["loss"])}
    source_of(items[0].first, config.source_column)
    rewarder = config.rewarding and Rewarder(config.rewarding, choose_device(contender.base.device))
    if rewarder:
        rewarder.check_references(_asking(items[place]) for place in asked)

    logger.info(f"Evaluating {title} on {len(items):,} test items.")
    answerer = Answerer(contender)
    examples = [[e for r in item.answered for e in answerer.examples(r)] for item in items]
    replies = dict.fromkeys(range(len(items)), Reply("", "not_asked"))
    if places.keys() - UNGENERATED:
        limit = config.max_new_tokens or room_for([e for place in asked for e in examples[place]])
        with progress(f"Answers of {title}", len(asked)) as advance:
            answers = answerer.reply([items[place].first for place in asked], limit, advance)
        replies.update(zip(asked, answers, strict=True))
    scored = [
        answerer.scored(replies[place].text, item.references, config.source_column)
        for place, item in enumerate(items)
    ]

    if places.keys() & {"json_match", "json_field_f1"}:
        _check_json([reference for own in scored for reference in own.references])

    found = {}
    for name, own in places.items():
        if name == "loss":
            with progress(f"Loss of {title}", sum(map(len, examples))) as advance:
                rows = answerer.losses([examples[place] for place in own], advance)
        elif name == "preference_accuracy":
            rows = _preferences(answerer, [items[place] for place in own], title)
        elif name == "reward" and rewarder:
            rewards = rewarder.rewards([items[p].first for p in own], [scored[p] for p in own])
            rows = np.stack([rewards, np.ones(len(own))], axis=1)
        else:
            rows = statistics(name, [scored[place] for place in own])
        found[label(name)] = np.zeros((len(items), *rows.shape[1:]), rows.dtype)
        found[label(name)][own] = rows
    return _stored(answerer, items, scored, list(replies.values()), found)


def _check_json(references: Sequence[str]) -> None:
    if not any(map(fields_of, references)):
        raise UserError(
            "json_match and json_field_f1 need references that are JSON, or tool calls in Hermes "
            f"form, and the first is {references[0]!r:.120}. Use exact_match or chrf instead."
        )


def _asking(item: Item) -> Answer:
    return (item.answered or item.references)[0]


def _pairs(item: Item) -> list[Answer]:
    return [own for own in item.references if not fault_of_pair(own.conversation, own.index)]


def _applies_to(metric: str, items: Sequence[Item]) -> list[int]:
    def applies(item: Item) -> bool:
        if metric == "preference_accuracy":
            return bool(_pairs(item))
        if metric != "loss" and item.first.message.role == "text":
            return False
        return metric in ("reward", "json_valid") or is_function(metric) or bool(item.answered)

    if places := [place for place, item in enumerate(items) if applies(item)]:
        return places
    needed = "rejected" if metric == "preference_accuracy" else "reference"
    raise UserError(
        f"The metric {metric} needs {needed} answers, and the test data has none. "
        "Add them, or remove the metric."
    )


def _preferences(answerer: Answerer, items: Sequence[Item], title: str) -> np.ndarray:
    """For each item, its pairs whose chosen answer has the higher mean log-probability, and all."""
    sides = [[e for answer in _pairs(item) for e in answerer.pair(answer)] for item in items]
    with progress(f"Preferences of {title}", sum(map(len, sides))) as advance:
        sums = answerer.losses([[example] for own in sides for example in own], advance)
    losses = sums[:, 0] / sums[:, 1]
    ends = np.cumsum([len(own) // 2 for own in sides])
    wins = np.split(losses[::2] < losses[1::2], ends[:-1])
    return np.array([[own.sum(), len(own)] for own in wins], float)


def _stored(
    answerer: Answerer,
    items: Sequence[Item],
    scored: Sequence[Scored],
    replies: Sequence[Reply],
    found: dict[str, np.ndarray],
) -> Predictions:
    # As this model would have met each prompt in training: it may read other columns than today's.
    chats = {id(item.first.conversation): item.first.conversation for item in items}
    hashes = {key: answerer.reworded(chat).prompt_hashes() for key, chat in chats.items()}
    rows = [
        {
            "origin": answer.origin,
            "prompt": item.first.question,
            "prediction": answer.prediction,
            "references": answer.references,
            "ending": reply.ending,
            "scores": {name: item_score(name, rows[place]) for name, rows in found.items()},
            "group": item.first.conversation.group,
            "prompt_hash": hashes[id(item.first.conversation)][item.first.index],
        }
        for place, (item, answer, reply) in enumerate(zip(items, scored, replies, strict=True))
    ]
    scores = {name: score(name, rows.sum(axis=0)) for name, rows in found.items()}
    if broken := [name for name, value in scores.items() if not np.isfinite(value)]:
        raise UserError(f"The model's {broken[0]} is not finite. Lower training.learning_rate.")
    lengths = [reply.tokens for reply in replies if reply.tokens]
    return Predictions.write(
        rows,
        found,
        scores=scores,
        endings=Counter(reply.ending for reply in replies),
        vocabulary=answerer.encoder.vocabulary.digest(),
        answer_tokens=float(np.mean(lengths)) if lengths else None,
    )
