"""Build tiny random models. Plain transformers is the oracle for what a tree computes."""

import copy

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from families import FAMILIES, MIXED_LAYERS, SHAPE
from trunktune.tree.merge import Example
from trunktune.tree.probe import enable_trees

VOCABULARY = 61
TREE_MODELS = {
    "llama": SHAPE,
    "mistral": SHAPE | {"sliding_window": 5},
    "qwen2": SHAPE | MIXED_LAYERS | {"use_sliding_window": True},
    "qwen3": SHAPE,
    "gemma2": SHAPE | MIXED_LAYERS | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4},
    "gemma3_text": SHAPE | MIXED_LAYERS,
    "phi3": SHAPE,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4}
    | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}
ROW_MODELS = {
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}


def tiny_config(family="llama", **overrides):
    """Return the config for a model type. The overrides go to its language model."""
    known = FAMILIES.get(family)
    settings = {"vocab_size": VOCABULARY, "initializer_range": 0.2}
    settings |= {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    settings |= known.text if known else (TREE_MODELS | ROW_MODELS).get(family, SHAPE)
    settings |= overrides
    if "hidden_size_per_layer_input" in settings:
        settings.setdefault("vocab_size_per_layer_input", settings["vocab_size"])
        settings["pad_token_id"] = settings["pad_token_id"] or 0
    if known and known.wrapper:
        settings = {"text_config": settings, "pad_token_id": None} | known.wrapper
    return AutoConfig.for_model(family, **copy.deepcopy(settings))


def tiny_model(family="llama", seed=0, **overrides):
    torch.manual_seed(seed)
    config = tiny_config(family, **overrides)
    has_towers = config.get_text_config() is not config
    auto_class = AutoModelForImageTextToText if has_towers else AutoModelForCausalLM
    return auto_class.from_config(config, attn_implementation="eager")


def with_trees(plain):
    """Return a copy of the model that uses tree attention."""
    model = copy.deepcopy(plain)
    assert enable_trees(model)
    return model


def related_examples(seed=0, count=6, prefix=9, longest=14):
    """Draw rows with a common prefix and many branches, a repeat, and one that another extends."""
    rng = np.random.default_rng(seed)
    rows = [rng.integers(3, VOCABULARY, prefix + longest)]
    for _ in range(count - 1):
        parent = rows[rng.integers(len(rows))]
        tail = rng.integers(3, VOCABULARY, rng.integers(2, longest))
        rows.append(np.concatenate([parent[: rng.integers(prefix, len(parent))], tail]))
    rows += [rows[1], rows[0][:-3], rng.integers(3, VOCABULARY, 7)]
    examples = []
    for row in rows:
        trained = rng.random(len(row)) < 0.5
        trained[0] = False
        trained[-2] = True
        examples.append(Example(row.astype(np.int32), trained))
    return examples


def row_loss(model, examples):
    """Return the mean over all targets of transformers' own loss, taken one row at a time."""
    total = 0
    for example in examples:
        ids = torch.tensor(example.ids.tolist(), device=model.device)[None]
        labels = ids.masked_fill(~torch.tensor(example.trained, device=model.device), -100)
        total = total + model(input_ids=ids, labels=labels).loss * example.trained.sum()
    return total / sum(example.trained.sum() for example in examples)


def gradient(model):
    grads = [parameter.grad for parameter in model.parameters()]
    return torch.cat([grad.flatten() for grad in grads if grad is not None])


def relative_error(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())
