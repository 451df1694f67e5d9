"""`inspect`: what would be trained."""

from itertools import islice
from typing import Any

from cli.terminal import console, reserved_stdout, say
from trunktune.config import Config
from trunktune.folders import json_line
from trunktune.models.identity import pin_revision
from trunktune.preparation import Prepared, prepare
from trunktune.prompts.encoding import Turn
from trunktune.prompts.view import tokens_view


def show(config: Config, as_json: bool, limit: int) -> None:
    config = config.model_copy(update={"base_model": pin_revision(config.base_model)})
    if as_json:
        with reserved_stdout() as output:
            output.write(json_line(_as_json(prepare(config, samples=0), limit)))
        return
    prepared = prepare(config, limit)
    console.print(tokens_view(prepared.tokens))
    for note in prepared.notes:
        say(note, "yellow")


def _as_json(prepared: Prepared, limit: int) -> dict[str, Any]:
    vocabulary = prepared.encoder.vocabulary
    turns = (
        turn
        for conversation in prepared.prompts.conversations("train")
        for turn in prepared.encoder.turns(conversation)
        if isinstance(turn, Turn)
    )
    examples = [
        {
            "ids": turn.example.ids.tolist(),
            "trained": turn.example.trained.tolist(),
            "prompt": vocabulary.decode(turn.prompt),
            "target": vocabulary.decode_after(turn.prompt, turn.target),
        }
        for turn in islice(turns, limit)
    ]
    facts = prepared.tokens.facts
    return {
        "splits": facts["splits"],
        "examples": examples,
        "lengths": facts["lengths"],
        "notes": prepared.notes,
    }
