"""The static step gives plain transformers' loss and gradients, or else steps aside.

A CPU has no CUDA graphs. Here a capture records operations, and a replay repeats them without
running the model's Python, so it sees nothing new but the contents of tensors.
"""

from functools import partial

import pytest
import torch
from torch.nn.attention import flex_attention

from recorded_graphs import Recording
from static_steps import LORA, assert_step_equals_rows, model_pair, run_passes, static_step
from support import colour_rows, write_rows
from tiny import TREE_MODELS, related_examples, tiny_model, with_trees
from trainings import (
    SGD,
    assert_same_run,
    dpo_config,
    pairs,
    reward_function,
    rlhf_config,
    short_run,
    trained,
)
from trunktune.models.adapters import add_lora
from trunktune.training import worker
from trunktune.training.static import padded_tree
from trunktune.training.static.captured_pass import CapturedPass
from trunktune.training.static.compiled_model import compile_for_fixed_shapes
from trunktune.training.static.sizes import Size
from trunktune.training.static.support import unsupported_by_model
from trunktune.tree.budget import Budget
from trunktune.tree.cuda_graph import GraphPool
from trunktune.tree.flex import attend_in_blocks
from trunktune.tree.merge import Example

SMALL = related_examples(seed=1, count=3)
MEDIUM = related_examples(seed=2, count=5)
LARGE = related_examples(seed=3, count=3, prefix=130)


@pytest.fixture
def recorded(monkeypatch):
    def capture(_pool, function, warmups):
        with Recording() as recording:
            result = function()

        def replay():
            recording.replay()
            return result

        return replay

    monkeypatch.setattr(GraphPool, "capture", capture)


def uncompiled(function):
    return function


@pytest.mark.parametrize(
    ("family", "lora"),
    [*((family, LORA) for family in TREE_MODELS), ("llama", None), ("gemma2", None)],
    ids=lambda value: "lora" if value is LORA else value or "full",
)
def test_padded_trees_give_the_loss_and_gradients_of_rows(family, lora, recorded):
    model, plain = model_pair(family, lora)
    step = static_step(model, compiler=uncompiled)
    # The second step's trees are smaller, so they find the first one's leftovers in the buffers.
    assert_step_equals_rows(step, plain, [MEDIUM])
    assert_step_equals_rows(step, plain, [SMALL, SMALL[:2]])
    assert list(step.passes) == [Size(128, 128)]


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["v_proj", "up_proj"], "rank_pattern": {"v_proj": 2}},
        {"use_rslora": True, "alpha_pattern": {"k_proj": 20}},
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_adapters_give_the_gradients_of_rows(settings, recorded):
    model, plain = model_pair(lora=LORA | settings)
    step = static_step(model, compiler=uncompiled)
    for examples in (MEDIUM, SMALL):
        assert_step_equals_rows(step, plain, [examples])
    assert step.passes


def test_one_step_adds_up_ordinary_passes_and_those_of_new_sizes(recorded):
    model, plain = model_pair()
    step = static_step(model, compiler=uncompiled)
    step.budget = Budget(tokens=4096, targets=sum(example.target_count for example in LARGE))
    too_many_targets = LARGE + SMALL
    assert_step_equals_rows(step, plain, [too_many_targets, SMALL, LARGE, too_many_targets, MEDIUM])
    assert len(step.passes) == 2


def test_layers_with_flex_attention_inside_compile_once_for_all_trees(monkeypatch):
    """torch traces flex attention's backward pass on a CPU, though it has no kernel for it."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def attend(query, key, value, mask, layer):
        return attend_in_blocks(flex_attention.flex_attention, (query, key, value), mask, layer)

    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)
    monkeypatch.setattr(padded_tree, "_attend_densely", attend)
    torch.compiler.reset()
    model, plain = model_pair(num_hidden_layers=3)
    step = static_step(model, compiler=partial(compile_for_fixed_shapes, backend=backend))
    for examples in (MEDIUM, SMALL):
        assert_step_equals_rows(step, plain, [examples])
    assert ["flex_attention" in code for code in dict.fromkeys(graphs)] == [True, False]
    # The `kernels` package changes a global in the first compiled call, which costs one more trace.
    assert len(graphs) <= 3


def refusing_compiler(function):
    def backend(graph, inputs):
        raise RuntimeError("out of resource: shared memory")

    return compile_for_fixed_shapes(lambda *_, **__: torch.ones(1) + 1, backend=backend)


def refusing_capture(*_, **__):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "reason"),
    [
        (None, "compiler", refusing_compiler, "compiling or capturing it failed (BackendCompiler"),
        (GraphPool, "capture", refusing_capture, "when stream is capturing"),
        (padded_tree.PaddedTree, "load", lambda *_: None, "results differ"),
        (CapturedPass, "backward", lambda *_: None, "differ from an ordinary step's by 100.0%"),
    ],
    ids=["compiling", "capture", "stale buffers", "no gradients"],
)
def test_a_failure_is_reported_once_and_changes_no_gradient(
    owner, name, replacement, reason, monkeypatch, caplog
):
    model, plain = model_pair()
    step = static_step(model, compiler=uncompiled)
    monkeypatch.setattr(owner or step, name, replacement)
    assert_step_equals_rows(step, plain, [SMALL, MEDIUM])
    assert caplog.text.count("The static step is switched off") == 1 and reason in caplog.text
    assert not step.holds_memory


def test_a_batch_that_is_learnt_perfectly_passes_the_check(recorded):
    """Its own gradient is nothing but rounding, of which no relative error can be taken."""
    model, plain = model_pair(lora=None)
    prompt = [5, 6, 7]
    with torch.no_grad():
        model.lm_head.weight *= 10_000
        answer = plain(torch.tensor([prompt])).logits[0, -1].argmax().item()
    step = static_step(model, compiler=uncompiled)
    assert run_passes(step, [[Example.of(prompt, [answer])]]) == 0
    assert step.passes


def test_a_failure_in_the_middle_of_a_step_keeps_the_earlier_passes(recorded, monkeypatch):
    model, plain = model_pair()
    step = static_step(model, compiler=uncompiled)
    assert_step_equals_rows(step, plain, [SMALL])
    monkeypatch.setattr(GraphPool, "capture", refusing_capture)
    assert_step_equals_rows(step, plain, [SMALL, LARGE])
    assert step.has_given_up


def test_a_graph_is_not_replayed_after_a_weight_has_moved(recorded, caplog):
    model, plain = model_pair(lora=None)
    step = static_step(model, compiler=uncompiled)
    assert_step_equals_rows(step, plain, [SMALL])
    for network in (model, plain):
        network.lm_head.weight.data = 2 * network.lm_head.weight.data
    assert_step_equals_rows(step, plain, [SMALL])
    assert "the weights have moved" in caplog.text


@pytest.mark.parametrize(
    ("family", "settings", "lora", "reason"),
    [
        ("llama", {}, {"lora_dropout": 0.1}, "dropout"),
        ("llama", {}, {"trainable_token_indices": [3]}, "single tokens"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, {}, "rotary"),
        ("lfm2", {}, {}, "recurrent"),
        ("mixtral", {}, {}, "experts"),
    ],
)
def test_models_that_cannot_be_captured_are_left_alone(family, settings, lora, reason):
    model = with_trees(tiny_model(family, **settings))
    model = add_lora(model, target_modules=["q_proj"], **lora)
    assert reason in unsupported_by_model(model)


@pytest.fixture
def trained_statically(recorded, monkeypatch):
    """Return a function like `trained`, whose run takes the static step although it is on a CPU."""

    def train(config):
        steps = []

        def choose(model, *_):
            assert unsupported_by_model(model) is None
            steps.append(static_step(model, compiler=uncompiled))
            return steps[0]

        with monkeypatch.context() as patch:
            patch.setattr(worker, "choose_static_step", choose)
            patch.setattr("trunktune.training.trainable.fuse_layers", lambda _: 0)
            return trained(config)[0], steps[0]

    return train


@pytest.mark.parametrize("objective", ["sft", "dpo", "rlhf"])
def test_a_run_equals_an_ordinary_one(objective, base_model, tmp_path, trained_statically):
    rows = pairs(6) if objective == "dpo" else colour_rows(6)
    source = write_rows(tmp_path / "data.jsonl", rows)
    training = {"max_steps": 3, "batch_size": 3, "learning_rate": 0.05, "arguments": SGD}
    if objective == "rlhf":
        rewards = [reward_function(tmp_path, "len(prediction)")]
        config = rlhf_config(base_model, source, rewards, **training)
    else:
        config = (dpo_config if objective == "dpo" else short_run)(base_model, source, **training)
    model, step = trained_statically(config)
    assert step.passes
    assert_same_run(model, trained(config)[0])


def test_a_step_that_runs_out_of_memory_is_taken_again_without_graphs(
    base_model, tmp_path, trained_statically, monkeypatch, caplog
):
    def forward(captured, tree):
        trees.append(tree)
        if len(trees) == 3:  # The check and one pass are done, so there are gradients to discard.
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real_forward(captured, tree)

    trees = []
    real_forward = CapturedPass.forward
    monkeypatch.setattr(CapturedPass, "forward", forward)
    source = write_rows(tmp_path / "data.csv", colour_rows(6))
    config = short_run(base_model, source, max_steps=2, token_budget=10)
    model, _ = trained_statically(config)
    assert "too little memory" in caplog.text
    assert_same_run(model, trained(config)[0])
