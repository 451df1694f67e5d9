"""A model without the tree answers in batches, with the answers that each prompt gets alone."""

import numpy as np
import pytest
import torch

from tiny import VOCABULARY, related_examples, tiny_model
from trunktune.models.adapters import add_lora
from trunktune.tree.generation import Decoding, generate

STOPS = [7, 11, 13]
PROMPTS = [example.ids for example in related_examples(count=4)]
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1] * 4}
LONGROPE |= {"long_factor": [4] * 4, "original_max_position_embeddings": 16}


def generate_alone(model, prompt, max_new_tokens=12, **options):
    ids = torch.tensor(prompt.tolist())[None]
    options |= {"attention_mask": torch.ones_like(ids), "max_new_tokens": max_new_tokens}
    output = model.generate(input_ids=ids, do_sample=False, eos_token_id=STOPS, **options)
    return output[0, len(prompt) :].tolist()


def answers_and_shapes(model, prompts, decoding, **options):
    """Return the answers, and the rows and length of each forward pass."""
    shapes = []
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: shapes.append(tuple(inputs[0].shape))
    ):
        return generate(model, prompts, decoding, **options), shapes


@pytest.mark.parametrize("family", ["falcon_h1", "nemotron_h", "mamba", "bloom", "qwen3_vl"])
def test_prompts_of_any_length_share_a_batch(family):
    model = tiny_model(family).eval()
    progress = []
    answers, shapes = answers_and_shapes(
        model, PROMPTS, Decoding(STOPS, 12), advance=progress.append
    )
    assert answers == [generate_alone(model, prompt) for prompt in PROMPTS]
    assert (len(PROMPTS), 1) in shapes
    assert sum(progress) == pytest.approx(len(PROMPTS))


def leaking_mamba():
    """Padding is set to zero before a projection, so only a bias takes it into the state."""
    model = tiny_model("mamba", use_bias=True)
    for layer in model.backbone.layers:
        layer.mixer.in_proj.bias.data.normal_()
    return model


def mixing_rows():
    return tiny_model("rwkv", attention_hidden_size=32)


def long_rotation():
    return tiny_model(rope_parameters=LONGROPE, max_position_embeddings=64)


@pytest.mark.parametrize(
    ("build", "rows"), [(leaking_mamba, 3), (long_rotation, 3), (mixing_rows, 1)]
)
def test_a_model_that_padding_would_change_gets_the_same_answers(build, rows):
    model = build().eval()
    prompts = [*PROMPTS, PROMPTS[0][:2], PROMPTS[0][2:4], PROMPTS[0][4:6]]
    answers, shapes = answers_and_shapes(model, prompts, Decoding(STOPS, 12))
    assert answers == [generate_alone(model, prompt) for prompt in prompts]
    assert (rows, 2) in shapes


def test_no_row_runs_past_the_context():
    model = tiny_model("gpt2", n_positions=16).eval()
    prompts = [np.arange(3, 3 + length, dtype=np.int32) for length in (4, 12, 20)]
    assert [len(answer) for answer in generate(model, prompts, Decoding([-1], 8))] == [8, 4, 0]


def test_a_pass_and_the_cache_keep_to_their_limits():
    model = tiny_model("bloom").eval()
    prompts = [np.arange(3, 13, dtype=np.int32)] * 9
    _, shapes = answers_and_shapes(model, prompts, Decoding([-1], 5, pass_tokens=40))
    assert max(shapes) == (4, 10)
    _, shapes = answers_and_shapes(model, prompts, Decoding([-1], 5, cache_tokens=45))
    assert max(shapes) == (3, 10)


class EvenTokens:
    """Allows even tokens, and ends the answer by itself after `count` of them."""

    def __init__(self, count):
        self.count = count
        self.logprobs = []

    def allow(self, mask):
        mask[::2] = True

    def follow(self, token, logprob):
        self.logprobs.append(logprob)
        return [4, STOPS[0]] if len(self.logprobs) == self.count else []


def test_each_guide_follows_its_own_row():
    model = tiny_model("nemotron_h").eval()
    guides = [EvenTokens(1 + index) for index in range(len(PROMPTS))]
    answers = generate(model, PROMPTS, Decoding(STOPS, 12), guides=guides)
    odd_tokens = list(range(1, VOCABULARY, 2))
    for prompt, guide, answer in zip(PROMPTS, guides, answers, strict=True):
        chosen = generate_alone(model, prompt, guide.count, suppress_tokens=odd_tokens)
        assert answer == [*chosen, 4, STOPS[0]]
        logits = model(torch.tensor([[*prompt, *chosen[:-1]]])).logits[0, -guide.count :, ::2]
        assert guide.logprobs == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-4)


def test_finished_rows_do_not_wait_for_a_long_answer():
    model = tiny_model("falcon_h1").eval()
    guides = [EvenTokens(30), *(EvenTokens(1) for _ in PROMPTS[1:])]
    answers, shapes = answers_and_shapes(model, PROMPTS, Decoding(STOPS, 20), guides=guides)
    odd_tokens = list(range(1, VOCABULARY, 2))
    assert answers[0] == generate_alone(model, PROMPTS[0], 20, suppress_tokens=odd_tokens)
    assert shapes.count((len(PROMPTS), 1)) < 10


def test_sampling_ignores_the_checkpoints_own_settings():
    model = tiny_model("bloom").eval()
    model.generation_config.update(do_sample=True, top_k=2, repetition_penalty=5.0)
    model = add_lora(model, init_lora_weights=False).eval()
    prompts = [np.array([5, 6, 7], np.int32), np.array([9], np.int32)]
    torch.manual_seed(0)
    answers = generate(model, prompts * 2000, Decoding(STOPS, 1, temperature=0.5))
    for index, prompt in enumerate(prompts):
        seen = torch.bincount(torch.tensor(answers[index::2])[:, 0], minlength=VOCABULARY) / 2000
        expected = (model(torch.tensor(prompt.tolist())[None]).logits[0, -1] / 0.5).softmax(-1)
        assert (seen - expected).abs().max() < 0.04
