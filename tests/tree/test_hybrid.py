"""The tree works on recurrent layers, attention sinks, shared keys and multimodal checkpoints."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from torch.nn.attention.flex_attention import flex_attention
from transformers import AutoModelForCausalLM

from bases import save_family
from families import FAMILIES
from tiny import gradient, related_examples, relative_error, row_loss, tiny_model, with_trees
from trunktune.config import BaseModelConfig
from trunktune.models.adapters import add_lora
from trunktune.models.kernels.layers import fuse_layers
from trunktune.models.loading import load_base, load_for_inference
from trunktune.models.memory_budget import Memory
from trunktune.tree import delta_rule, flex, gated_delta
from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.logprobs import node_logits, token_logprobs
from trunktune.tree.merge import Example, TokenTree
from trunktune.tree.probe import enable_trees
from trunktune.tree.segments import SegmentLayout

STOPS = [2, 7, 11, 13, 17]
CPU = torch.device("cpu")
VARIANTS = {
    "lfm2_moe": FAMILIES["lfm2"].text
    | {"num_dense_layers": 1, "num_experts": 4, "num_experts_per_tok": 2, "conv_bias": True}
    | {"moe_intermediate_size": 16},
    "qwen3_next": FAMILIES["qwen3_5_moe_text"].text | {"rope_parameters": None},
}
RECURRENT = ["lfm2", "qwen3_5_text"]
MAIN = [*RECURRENT, "gpt_oss", "gemma4_text"]
WRAPPERS = ["qwen3_5", "qwen3_5_moe", "gemma3", "gemma4", "qwen3_vl", "mistral3", "idefics3"]


def lively_model(family):
    """Give the weights that start at 0 or 1 other values, and the delta rule a long memory."""
    model = tiny_model(family, **VARIANTS.get(family, {}))
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
        if name.endswith("A_log"):
            weight.data.uniform_(-5, -2)
    return model


def assert_equals_rows(model, plain, examples):
    model.zero_grad()
    plain.zero_grad()
    loss = -token_logprobs(model, TokenTree.merge(examples)).mean()
    expected = row_loss(plain, examples)
    loss.backward()
    expected.backward()
    assert relative_error(loss, expected) < 1e-4
    assert relative_error(gradient(model), gradient(plain)) < 1e-4
    # A small weight, such as a sink or a decay rate, would vanish in the whole gradient.
    for (name, found), weight in zip(model.named_parameters(), plain.parameters(), strict=True):
        if weight.grad is not None and weight.grad.norm() > 1e-5:
            assert relative_error(found.grad, weight.grad) < 1e-3, name


def answers_of_transformers(plain, prompts, max_new_tokens):
    answers = []
    for prompt in prompts:
        ids = torch.tensor(prompt.tolist())[None]
        options = {"max_new_tokens": max_new_tokens, "do_sample": False, "eos_token_id": STOPS}
        output = plain.generate(ids, attention_mask=torch.ones_like(ids), **options)
        answers.append(output[0, len(prompt) :].tolist())
    return answers


@pytest.mark.parametrize(
    ("family", "checkpointing"),
    [(family, False) for family in [*MAIN, *VARIANTS, *WRAPPERS]]
    + [(family, True) for family in MAIN],
)
def test_full_training_equals_plain_rows(family, checkpointing):
    plain = lively_model(family).train()
    model = with_trees(plain)
    if checkpointing:
        model.activation_checkpointing_enable()
    assert_equals_rows(model, plain, related_examples(count=6, prefix=25, longest=50))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("family", MAIN)
def test_lora_with_fused_layers_equals_peft_on_plain_rows(family, checkpointing):
    base = lively_model(family).train()
    model = add_lora(with_trees(base), r=4, lora_alpha=8)
    targets = model.peft_config["default"].target_modules
    plain = get_peft_model(base, LoraConfig(r=4, lora_alpha=8, target_modules=targets))
    for name, weight in plain.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.1)
    model.load_state_dict(plain.state_dict())
    fuse_layers(model)
    if checkpointing:
        model.activation_checkpointing_enable()
    assert_equals_rows(model, plain, related_examples(count=4, prefix=25, longest=30))


@pytest.fixture(scope="module")
def delta_models():
    plain = lively_model("qwen3_5_text")
    return with_trees(plain), plain


@settings(max_examples=15)
@given(
    rows=st.lists(st.lists(st.integers(3, 4), min_size=2, max_size=14), min_size=1, max_size=6),
    pass_tokens=st.integers(1, 12),
)
def test_branches_may_start_anywhere_in_a_level_or_a_pass(delta_models, rows, pass_tokens):
    model, plain = delta_models
    prompts = [np.array(row, np.int32) for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gated_delta, "CHUNK_DEPTH", 4)
        assert_equals_rows(model, plain, [Example.of(row[:1], row[1:]) for row in rows])
        answers = generate(model, prompts, Decoding(STOPS, 3, pass_tokens=pass_tokens))
    assert answers == answers_of_transformers(plain, prompts, 3)


def test_the_deeper_levels_of_an_accelerator_equal_plain_rows(delta_models, monkeypatch):
    monkeypatch.setattr(gated_delta, "level_depth", lambda _: gated_delta.ACCELERATOR_DEPTH)
    assert_equals_rows(*delta_models, related_examples(count=3, prefix=230, longest=60))


@pytest.mark.parametrize("family", [*RECURRENT, "gpt_oss"])
def test_bfloat16_is_about_as_close_to_float32_as_on_plain_rows(family):
    exact = lively_model(family)
    plain = copy.deepcopy(exact)
    model = with_trees(exact)
    examples = related_examples(prefix=40, longest=40)
    row_loss(exact, examples).backward()
    with torch.autocast("cpu", torch.bfloat16):
        losses = -token_logprobs(model, TokenTree.merge(examples)).mean(), row_loss(plain, examples)
    sum(losses).backward()
    ours, theirs = (relative_error(gradient(side), gradient(exact)) for side in (model, plain))
    assert ours < 2 * theirs


@pytest.mark.parametrize("family", [*MAIN, *VARIANTS])
def test_answers_equal_those_of_transformers_and_each_prefix_is_read_once(family, monkeypatch):
    monkeypatch.setattr(delta_rule, "CPU_STATE_BYTES_PER_CALL", 3000)
    plain = lively_model(family).eval()
    model = with_trees(plain)
    prompts = [example.ids for example in related_examples(count=5, prefix=30)]
    expected = answers_of_transformers(plain, prompts, 14)
    assert len({len(answer) for answer in expected}) > 1
    node_count = len(TokenTree.merge([Example.of(prompt, [0]) for prompt in prompts]).tokens)
    read = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: read.append(inputs[0].numel())
    )
    for pass_tokens in (1000, 13):
        read.clear()
        assert generate(model, prompts, Decoding(STOPS, 14, pass_tokens=pass_tokens)) == expected
        assert sum(read) == node_count + sum(len(answer) - 1 for answer in expected)
        assert max(read) <= pass_tokens


@pytest.mark.parametrize("family", [*RECURRENT, *WRAPPERS])
def test_a_saved_checkpoint_takes_the_tree_as_it_is_loaded(family, tmp_path):
    save_family(tmp_path, family)
    base = BaseModelConfig(id=str(tmp_path), precision="float32", device="cpu")
    model = load_for_inference(base, None)
    assert uses_tree_attention(model)
    prompts = [example.ids for example in related_examples(count=2)]
    decoding = Decoding(STOPS, 5, cache_tokens=Memory(model).cache_tokens())
    assert generate(model, prompts, decoding) == answers_of_transformers(
        load_base(base), prompts, 5
    )


@pytest.mark.parametrize("family", RECURRENT)
def test_a_model_on_the_tree_saves_as_a_plain_one(family, tmp_path):
    plain = lively_model(family).eval()
    with_trees(plain).save_pretrained(tmp_path)
    ids = torch.arange(3, 20)[None]
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    assert torch.allclose(reloaded(ids).logits, plain(ids).logits, atol=1e-5)


def test_a_copy_of_a_model_on_the_tree_uses_its_own_weights():
    plain = lively_model("lfm2")
    original = with_trees(plain)
    model = copy.deepcopy(original)
    original.model.layers[0].conv.conv.weight.data.zero_()
    assert_equals_rows(model, plain, related_examples())


@pytest.mark.parametrize("family", ["falcon_h1", "nemotron_h"])
def test_other_recurrent_layers_stay_on_plain_rows(family):
    assert not enable_trees(tiny_model(family))


def test_recurrent_states_count_against_the_cache():
    model = with_trees(tiny_model("qwen3_5_text", linear_value_head_dim=256).eval())
    state_bytes = 4 * 8 * 256 * 4
    rows = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: rows.append(len(inputs[0]))
    )
    cache_tokens = 5 * state_bytes // Memory(model).bytes_per_cached_token
    generate(model, [np.array([3, 4], np.int32)] * 20, Decoding([-1], 2, cache_tokens=cache_tokens))
    assert 1 < max(rows) <= 5


@pytest.mark.parametrize(
    ("family", "key_sizes"),
    [("gemma4", [16, 32, 16, 32]), ("lfm2", [16]), ("qwen3_5", [64]), ("gpt_oss", [16, 16])],
)
def test_the_cache_is_sized_by_each_attention_layers_own_heads(family, key_sizes):
    assert Memory(tiny_model(family)).bytes_per_cached_token == 2 * 4 * sum(key_sizes)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@torch.no_grad()
def test_flex_attention_gives_sinks_their_share(monkeypatch):
    # On a CPU only the uncompiled kernel returns the normaliser that a sink needs.
    monkeypatch.setattr(flex, "_compiled_kernel", lambda: flex_attention)
    model = with_trees(lively_model("gpt_oss"))
    tree = TokenTree.merge(related_examples())
    found, expected = (
        node_logits(model, tree, tree.target_nodes, layout(tree, CPU))
        for layout in (flex.FlexLayout, SegmentLayout)
    )
    assert relative_error(found, expected) < 1e-5
