"""Each family trains on text, and the manual's table says what the code does with it."""

import re
from itertools import chain

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText

from bases import save_base, save_family, tuned_on
from families import FAMILIES, SHAPE
from support import ROOT
from tiny import related_examples, row_loss, tiny_config, tiny_model
from trunktune.errors import UserError
from trunktune.export.gguf import families as gguf_families
from trunktune.export.gguf.support import gguf_obstacle
from trunktune.models.adapters import add_lora, trainable_weights
from trunktune.models.loading import load_for_inference
from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.generation import Decoding, generate

# llama.cpp assumes these settings, which the published checkpoints have and the tiny ones lack.
AS_PUBLISHED = {"gemma3": {"layer_types": None, "num_hidden_layers": 6, "query_pre_attn_scalar": 8}}


def documented_families():
    """Map each model type to the table's answers: it trains, takes the tree, batches, has GGUF."""
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\|([^|]+)((?:\| (?:yes|no) ){4})\|", page, re.MULTILINE)
    return {
        model_type: [answer == "yes" for answer in re.findall("yes|no", answers)]
        for model_types, answers in rows
        for model_type in re.findall("`(.+?)`", model_types)
    }


def test_the_table_has_every_family_that_is_tested_or_exported():
    assert set(documented_families()) >= {*FAMILIES, *gguf_families.FAMILIES}


@pytest.mark.parametrize(("family", "documented"), documented_families().items())
def test_the_table_says_what_a_family_can_do(family, documented, tmp_path):
    save = save_family if family in FAMILIES else save_base
    tuned, _ = tuned_on(save(tmp_path / "base", family=family), max_steps=2, batch_size=6)
    first_loss, second_loss = tuned.manifest.history.losses

    spec = tuned.spec("float32")
    model = load_for_inference(spec.base, spec.weights)
    shapes = []
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: shapes.append(inputs[0].shape)
    ):
        generate(model, [example.ids for example in related_examples()[:3]], Decoding([-1], 2))

    config = tiny_config(family, **AS_PUBLISHED.get(family.removesuffix("_text"), {}))
    assert documented == [
        second_loss < first_loss,
        uses_tree_attention(model),
        shapes[-1] == (3, 1),
        gguf_obstacle(config) is None,
    ]


@pytest.mark.parametrize("family", [*FAMILIES, "mamba"])
def test_the_default_adapter_covers_the_text_layers_and_all_of_it_learns(family):
    model = tiny_model(family)
    decoder = model.get_decoder()
    adapted = add_lora(model, init_lora_weights=False).train()
    row_loss(adapted, related_examples()[:1]).backward()
    weights = trainable_weights(adapted)
    assert set(weights.values()) <= set(decoder.parameters())
    assert all(trainable_weights(layer) for layer in decoder.layers)
    assert not [name for name, weight in weights.items() if weight.grad is None]


def adapted_names(family, **settings):
    adapted = add_lora(tiny_model(family), **settings)
    return {name.partition(".lora_")[0] for name in trainable_weights(adapted)}


def last_parts(names, parent):
    return {name.rpartition(".")[2] for name in names if f".{parent}." in name}


def test_a_mamba_layer_is_adapted_only_where_its_fused_kernel_would_notice():
    assert last_parts(adapted_names("falcon_h1"), "mamba") == {"in_proj"}
    assert "out_proj" in last_parts(adapted_names("qwen3_5_text"), "linear_attn")
    assert last_parts(adapted_names("lfm2"), "conv") == {"in_proj", "out_proj"}
    with pytest.raises(UserError, match=r"training\.lora.*out_proj"):
        adapted_names("falcon_h1", target_modules=["q_proj", "out_proj"])


def test_a_router_that_is_a_linear_layer_gets_no_adapter():
    adapted = add_lora(tiny_model("llama4_text", intermediate_size_mlp=32, num_local_experts=2))
    assert not [name for name in trainable_weights(adapted) if "router" in name]
    assert row_loss(adapted, related_examples()[:1]).isfinite()


@pytest.mark.parametrize("family", ["falcon_h1", "mistral3"])
@pytest.mark.parametrize("excluded", [["q_proj"], r".*\.q_proj"])
def test_excluded_modules_add_to_those_that_are_left_out_anyway(family, excluded):
    expected = {name for name in adapted_names(family) if not name.endswith("q_proj")}
    assert adapted_names(family, exclude_modules=excluded) == expected


@pytest.mark.parametrize("family", ["qwen3_vl", "mistral3", "idefics3"])
@pytest.mark.parametrize("lora", [{"r": 4, "use_rslora": True}, None])
def test_a_vision_language_checkpoint_trains_on_text(family, lora, tmp_path):
    base = save_base(tmp_path / "base", family=family)
    model, prepared = tuned_on(base, lora=lora, max_steps=2, batch_size=6)
    examples = list(chain.from_iterable(prepared.tokens.split("train")))
    plain = AutoModelForImageTextToText.from_pretrained(base)
    first_loss = row_loss(plain, examples).item()
    assert model.manifest.history.losses[0] == pytest.approx(first_loss, rel=1e-4)

    if lora:
        plain = PeftModel.from_pretrained(plain, model.weights)
    else:
        plain = AutoModelForImageTextToText.from_pretrained(model.weights)
        before, after = (load_file(path / "model.safetensors") for path in (base, model.weights))
        tower = [name for name in before if "vis" in name]
        assert tower and all(torch.equal(before[name], after[name]) for name in tower)
    assert row_loss(plain, examples).item() < first_loss

    spec = model.spec("float32")
    prompt = examples[0].ids[:9]
    ids = torch.tensor(prompt.tolist())[None]
    expected = plain.generate(input_ids=ids, max_new_tokens=4, eos_token_id=2)[0, 9:].tolist()
    reloaded = load_for_inference(spec.base, spec.weights)
    assert generate(reloaded, [prompt], Decoding([2], 4)) == [expected]


def test_a_vision_language_model_that_reads_ahead_is_refused(tmp_path):
    base = save_base(tmp_path / "base")
    text = SHAPE | {"vocab_size": 400, "initializer_range": 0.2, "model_type": "llama"}
    vision = FAMILIES["idefics3"].wrapper["vision_config"]
    config = AutoConfig.for_model(
        "idefics3", text_config=text | {"is_causal": False}, vision_config=vision, pad_token_id=None
    )
    AutoModelForImageTextToText.from_config(config).save_pretrained(base)
    with pytest.raises(UserError, match=r"base_model\.id.*later tokens"):
        tuned_on(base)
