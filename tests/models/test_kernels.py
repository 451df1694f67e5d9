"""The fused layers give the losses, gradients and answers of transformers and peft."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tiny import gradient, related_examples, relative_error, row_loss, tiny_model, with_trees
from trunktune.models.kernels import layers
from trunktune.models.kernels.layers import fuse_layers
from trunktune.tree import segments
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import TokenTree

FUSED = ("llama", "mistral", "qwen2", "qwen3")
TRAINED = {
    "every weight": None,
    "all linear": {"target_modules": "all-linear"},
    "some, of other ranks": {
        "target_modules": ["k_proj", "v_proj", "up_proj"],
        "rank_pattern": {"v_proj": 2},
    },
    "dora": {"target_modules": "all-linear", "use_dora": True},
    "biases and norms": {
        "target_modules": ["q_proj"],
        "bias": "all",
        "modules_to_save": ["q_norm"],
    },
}


def plain_and_fused(family, lora):
    """Return a plain model and a copy to fuse. Norms and biases are moved off one and zero."""
    base = tiny_model(family)
    for weight in base.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * (weight.dim() == 1)
    plain = copy.deepcopy(base)
    fused = with_trees(base)
    if lora:
        settings = {"r": 4, "lora_alpha": 6, "init_lora_weights": False} | lora
        plain = get_peft_model(plain, LoraConfig(**settings))
        fused = get_peft_model(fused, LoraConfig(**settings))
        fused.load_state_dict(plain.state_dict())
    return plain, fused


def errors(plain, fused, examples):
    """Return the relative errors of the fused model's loss and of its gradient."""
    found = -token_logprobs(fused, TokenTree.merge(examples)).mean()
    found.backward()
    expected = row_loss(plain, examples)
    expected.backward()
    return relative_error(found, expected), relative_error(gradient(fused).float(), gradient(plain))


@pytest.mark.parametrize("trained", TRAINED)
@pytest.mark.parametrize("family", FUSED)
@pytest.mark.parametrize("prepack", [False, True])
def test_loss_and_gradient(family, trained, prepack, monkeypatch):
    monkeypatch.setattr(layers, "gains_from_prepacking", lambda *_: prepack)
    plain, fused = plain_and_fused(family, TRAINED[trained])
    assert fuse_layers(fused) == 2
    for module in fused.modules():
        if type(module).__name__.endswith(("Attention", "MLP")):
            module.forward = None  # No layer may fall back to transformers' own.
    assert max(errors(plain, fused, related_examples())) < 1e-4


@pytest.mark.parametrize("max_cached_keys", [0, 512])
def test_a_tree_of_many_segments_under_checkpointing(max_cached_keys, monkeypatch):
    monkeypatch.setattr(segments, "MAX_KEYS_TO_SAVE_WEIGHTS", max_cached_keys)
    monkeypatch.setattr(segments, "MAX_SCORES_PER_BATCH", 2**14)
    plain, fused = plain_and_fused("llama", TRAINED["all linear"])
    fuse_layers(fused)
    fused.train().activation_checkpointing_enable({"use_reentrant": False})
    assert max(errors(plain, fused, related_examples(count=12, prefix=40, longest=60))) < 1e-4


@pytest.mark.parametrize("trained", ["every weight", "all linear"])
def test_bfloat16_is_as_near_to_float32_as_transformers_own(trained):
    plain, fused = plain_and_fused("llama", TRAINED[trained])
    unfused = copy.deepcopy(fused)
    found = []
    for model in (fused, unfused):
        for weight in model.parameters():
            if not weight.requires_grad:
                weight.data = weight.data.bfloat16()
        model.forward = torch.autocast("cpu")(model.forward)
        if model is fused:
            fuse_layers(model)
        found.append(errors(copy.deepcopy(plain), model, related_examples())[1])
    assert found[0] < 1.5 * found[1] < 0.3


def test_a_switched_off_adapter_gives_the_base_model():
    _, fused = plain_and_fused("llama", TRAINED["all linear"])
    fuse_layers(fused)
    examples = related_examples()
    with fused.disable_adapter():
        found = -token_logprobs(fused, TokenTree.merge(examples)).mean()
    assert relative_error(found, row_loss(plain_and_fused("llama", None)[0], examples)) < 1e-5


@pytest.mark.parametrize("family", FUSED)
def test_greedy_answers(family, monkeypatch):
    monkeypatch.setattr(layers, "MLP_CHUNK_ROWS", 16)
    plain, fused = plain_and_fused(family, None)
    assert fuse_layers(fused.eval().requires_grad_(False)) == 2
    prompts = [example.ids for example in related_examples(count=4)]
    for prompt, answer in zip(prompts, generate(fused, prompts, Decoding([2], 20)), strict=True):
        ids = torch.tensor([prompt.tolist()])
        expected = plain.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20)
        assert answer == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("family", "changes"), [("gemma2", {}), ("phi3", {}), ("llama", {"hidden_act": "gelu"})]
)
def test_any_other_architecture_takes_the_plain_path(family, changes):
    assert fuse_layers(with_trees(tiny_model(family, **changes))) == 0
