"""`inspect` shows the examples that a run would train on."""

from collections.abc import Iterator
from typing import Any

from trunktune.data.questions import Question
from trunktune.flow.derived import objective_of
from trunktune.flow.prepare import Prepared
from trunktune.flow.suite_cases import suite_hashes
from trunktune.metrics.metric import Attempt
from trunktune.prompts.turns import Turn
from trunktune.training.tokenizing import training_turns


def training_examples(prepared: Prepared) -> Iterator[dict[str, Any]]:
    """Yield each example as `inspect --json` prints it."""
    config = prepared.config
    vocabulary = prepared.encoder.vocabulary
    objective = objective_of(config)
    rewarder = None
    if objective.needs_rewards:  # These two modules import torch.
        from trunktune.metrics.rewarder import Rewarder  # noqa: PLC0415
        from trunktune.models.hardware import choose_device  # noqa: PLC0415

        rewarder = Rewarder(config.reward_settings, choose_device("cpu"))
    prompts = prepared.prompts
    kept_out = suite_hashes(prepared.suites.values(), prompts)
    for conversation in prompts.conversations("train"):
        for turn in training_turns(conversation, prompts, prepared.encoder, objective, kept_out):
            if not isinstance(turn, Turn):
                continue
            example = {
                "ids": turn.example.ids.tolist(),
                "trained": turn.example.trained.tolist(),
                "prompt": vocabulary.decode(turn.prompt),
                "target": vocabulary.decode_after(turn.prompt, turn.target),
            }
            question = Question(conversation, turn.index)
            example |= objective.inspection_fields(question)
            if rewarder is not None:
                placeholder = Attempt("{the sampled answer}", [])
                example["reward_inputs"] = rewarder.inputs(question, placeholder)
            yield example
