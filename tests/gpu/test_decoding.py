"""With real CUDA graphs, the static decoder follows the weights, and survives what goes wrong."""

import pytest
import torch

from recorded_graphs import ordinary_decoding
from tiny import related_examples, tiny_model, with_trees
from trunktune.models.adapters import add_lora, trainable_weights
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.static_cache import CacheMemory, StaticStep

PROMPTS = [example.ids for example in related_examples()]
DECODING = Decoding([2, 7], 20)


@pytest.fixture
def model(device):
    return with_trees(tiny_model(head_dim=16).to(device).eval())


def ordinary(model, decoding=DECODING):
    with ordinary_decoding():
        return generate(model, PROMPTS, decoding)


def test_the_answers_follow_an_adapter_that_changes(model, graphs, no_fallback):
    model = add_lora(model, init_lora_weights=False).eval()
    seen = []

    def check(captures):
        answers = generate(model, PROMPTS, DECODING)
        assert answers == ordinary(model) and answers not in seen
        assert graphs.captures == captures
        seen.append(answers)

    check(captures=1)
    with model.disable_adapter():
        check(captures=2)
    for weight in trainable_weights(model).values():
        weight.data.normal_(std=0.2)
    generate(model, PROMPTS, DECODING)
    for weight in trainable_weights(model).values():
        weight.data.normal_(std=0.2)
    check(captures=3)


def test_sampling_draws_the_ordinary_tokens(model, graphs, no_fallback):
    """No row ends early, so both paths ask for the same random numbers."""
    decoding = Decoding([-1], 10, temperature=1.0)
    answers = []
    for _ in range(2):
        torch.manual_seed(0)
        answers.append(generate(model, PROMPTS, decoding))
    torch.manual_seed(0)
    assert answers[0] == answers[1] == ordinary(model, decoding)
    assert answers[0] != generate(model, PROMPTS, decoding) and graphs.captures == 1


def test_a_step_that_cannot_be_captured_is_reported(cuda, model, monkeypatch, caplog):
    run = StaticStep.run
    monkeypatch.setattr(StaticStep, "run", lambda *arguments: run(*arguments).cpu().to(cuda))
    for _ in range(2):
        assert generate(model, PROMPTS, DECODING) == ordinary(model)
    assert caplog.text.count("CUDA graph") == 1
    assert all(generate(model, PROMPTS, Decoding([-1], 4, temperature=1.0)))


def test_a_cache_that_does_not_fit_costs_only_speed(
    model, graphs, monkeypatch, ask_for_too_much, no_fallback
):
    with monkeypatch.context() as patch:
        patch.setattr(CacheMemory, "_room_for", ask_for_too_much)
        answers = generate(model, PROMPTS, DECODING)
    assert graphs.captures == 0
    assert answers == ordinary(model) == generate(model, PROMPTS, DECODING)
    assert graphs.captures == 1
