"""`inspect`: what would be trained."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from cli.starting import resolve
from cli.terminal import console, reserved_stdout, say
from trunktune.config import Config
from trunktune.config_file import ConfigFile
from trunktune.evaluation.items import Answer
from trunktune.folders import json_line
from trunktune.preparation import Prepared, prepare
from trunktune.prompts.encoding import Turn
from trunktune.prompts.objectives import turns_for
from trunktune.prompts.view import tokens_view


def show(file: ConfigFile, as_json: bool, limit: int) -> None:
    with reserved_stdout() as output:
        config, start = resolve(file)
        prepared = prepare(config, 0 if as_json else limit, start.model if start else None)
        examples = list(islice(_examples(config, prepared), limit))
        if as_json:
            facts = {key: prepared.tokens.facts[key] for key in ("splits", "lengths")}
            output.write(json_line(facts | {"examples": examples, "notes": prepared.notes}))
            return
    console.print(tokens_view(prepared.tokens))
    for number, example in enumerate(examples, 1):
        for model, text in example.get("reward_inputs", {}).items():
            say(f"\nWhat {model} reads for prompt {number}", "bold")
            say(text)
    for note in prepared.notes:
        say(note, "yellow")


def _examples(config: Config, prepared: Prepared) -> Iterator[dict[str, Any]]:
    vocabulary, objective = prepared.encoder.vocabulary, config.training.objective
    reward_inputs = _reward_inputs(config) if config.is_rlhf else None
    for conversation in prepared.prompts.conversations("train"):
        for turn in turns_for(objective, prepared.encoder, conversation):
            if not isinstance(turn, Turn):
                continue
            example = {
                "ids": turn.example.ids.tolist(),
                "trained": turn.example.trained.tolist(),
                "prompt": vocabulary.decode(turn.prompt),
                "target": vocabulary.decode_after(turn.prompt, turn.target),
            }
            if objective == "dpo":
                example["rejected"] = conversation.messages[turn.index].rejected
            if reward_inputs:
                example["reward_inputs"] = reward_inputs(Answer(conversation, turn.index))
            yield example


def _reward_inputs(config: Config) -> Callable[[Answer], dict[str, str]]:
    from trunktune.evaluation.metrics import Scored
    from trunktune.evaluation.rewards import Rewarder
    from trunktune.models.hardware import choose_device

    rewarder = Rewarder(config.rewarding, choose_device("cpu"))
    return lambda question: rewarder.inputs(question, Scored("{the sampled answer}", []))
