"""Whole runs on a GPU: each objective and precision, resuming, memory, the export and `plan`."""

import gc
import json
from itertools import chain

import jsonschema
import pytest
import torch
from peft import PeftModel
from torch.nn.utils import parameters_to_vector
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from bases import change_json, save_base
from recorded_graphs import ordinary_decoding
from support import COLOURS, colour_parameters, colour_rows, write_rows
from tiny import relative_error, row_loss
from trainings import (
    LINEAGE,
    InterruptingWatcher,
    dpo_config,
    pairs,
    reward_function,
    rlhf_config,
    short_run,
    trained,
    weights_of,
)
from trunktune import Config, Model, UserError, evaluate
from trunktune.commands.plan.estimate import estimate_run
from trunktune.export.folder import export
from trunktune.models import memory_budget
from trunktune.objectives.sft import CrossEntropy
from trunktune.tree import kv_cache

pytestmark = pytest.mark.usefixtures("graphs", "no_fallback")

FREE_BYTES = 2 * 2**30


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "data.csv", colour_rows(6))


@pytest.fixture(params=["float32", "bfloat16", "float16"])
def precision(request):
    if request.param == "float16":
        request.getfixturevalue("cuda")
    return request.param


def training_examples(data):
    return list(chain.from_iterable(data.tokens.split("train")))


def assert_follows_plain_sgd(model, base_model, loss_of):
    """The oracle trains every weight on a CPU. Equal updates mean equal gradients."""
    plain = AutoModelForCausalLM.from_pretrained(base_model)
    before = parameters_to_vector(plain.parameters())
    optimiser = torch.optim.SGD(plain.parameters(), 0.05)
    for found in model.manifest.history.losses:
        loss = loss_of(plain)
        assert found == pytest.approx(loss.item(), rel=1e-3)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    stored = AutoModelForCausalLM.from_pretrained(model.weights)
    found, expected = (parameters_to_vector(end.parameters()) - before for end in (stored, plain))
    assert relative_error(found, expected) < 1e-3


@pytest.mark.parametrize("settings", [{}, {"token_budget": 40, "activation_checkpointing": True}])
def test_supervised_training_follows_plain_sgd(base_model, source, device, settings, caplog):
    caplog.set_level("INFO", "trunktune")
    model, data = trained(short_run(base_model, source, lora=None, batch_size=6, **settings))
    assert f"on {device.type} in float32" in caplog.text
    examples = training_examples(data)
    assert_follows_plain_sgd(model, base_model, lambda plain: row_loss(plain, examples))


def test_dpo_follows_plain_sgd(base_model, tmp_path):
    source = write_rows(tmp_path / "data.csv", pairs(6))
    settings = {"max_steps": 3, "batch_size": 6, "lora": None, "dpo": {"beta": 0.3}}
    model, data = trained(dpo_config(base_model, source, **settings))
    examples = training_examples(data)

    def margins(plain):
        logprobs = [-row_loss(plain, [example]) * example.target_count for example in examples]
        return torch.stack(logprobs[::2]) - torch.stack(logprobs[1::2])

    reference = margins(AutoModelForCausalLM.from_pretrained(base_model)).detach()

    def loss_of(plain):
        return -torch.nn.functional.logsigmoid(0.3 * (margins(plain) - reference)).mean()

    assert_follows_plain_sgd(model, base_model, loss_of)


def test_lora_learns_and_its_exports_pass_their_check(base_model, tmp_path, precision, graphs):
    source = write_rows(tmp_path / "data.csv", colour_rows())
    settings = {"base_model": {"precision": precision}, "training": {"max_steps": 80}}
    stored, data = trained(Config(**colour_parameters(base_model, source, **settings)))
    assert stored.manifest.history.precision == precision
    found = evaluate(Model(stored.path, precision=precision), data)
    assert found.better and found.scores["exact_match"] > 0.9 and graphs.replays

    plain = AutoModelForCausalLM.from_pretrained(base_model)
    plain = PeftModel.from_pretrained(plain, stored.weights, torch_device="cpu")
    first_loss = stored.manifest.history.losses[0]
    assert row_loss(plain, training_examples(data)[:16]) < 0.8 * first_loss
    for adapter_only in (False, True):
        folder = tmp_path / f"export-{adapter_only}"
        check = export(stored, data.prompts, LINEAGE, folder, adapter_only=adapter_only)
        assert check.agrees and check.precision == precision, check.sentence()


@pytest.mark.parametrize("quantization", ["4bit", "8bit"])
def test_qlora_trains_the_model_that_plain_bitsandbytes_loads(
    base_model, source, tmp_path, device, quantization
):
    base = {"quantization": quantization, "precision": "bfloat16"}
    training = {"batch_size": 6, "max_steps": 8, "learning_rate": 0.01, "arguments": {}}
    model, data = trained(short_run(base_model, source, base, **training))
    settings = BitsAndBytesConfig(
        **{f"load_in_{quantization}": True},
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype="bfloat16",
    )
    plain = AutoModelForCausalLM.from_pretrained(
        base_model, quantization_config=settings, dtype="bfloat16", device_map={"": device}
    )
    examples = training_examples(data)
    first_loss = model.manifest.history.losses[0]
    assert first_loss == pytest.approx(row_loss(plain, examples).item(), rel=0.01)
    assert row_loss(PeftModel.from_pretrained(plain, model.weights), examples) < 0.9 * first_loss
    check = export(model, data.prompts, LINEAGE, tmp_path / "export")
    assert check.agrees, check.sentence()


def test_rl_raises_the_reward_of_the_answers_that_it_samples(
    base_model, tmp_path, precision, device, graphs
):
    """A graph that kept the starting weights would sample the same rewards to the end."""
    source = write_rows(tmp_path / "data.csv", [{"prompt": f"item {n} is"} for n in range(64)])
    rewards = [reward_function(tmp_path, "len(prediction)")]
    # So short a run would not compile its step. Forced, both kinds of graph meet in one run.
    static_step = device.type == "cuda" and precision == "bfloat16"
    training = {"max_steps": 25, "learning_rate": 1e-2, "static_step": static_step}
    config = rlhf_config(base_model, source, rewards, **training)
    base = config.base_model.model_copy(update={"precision": precision})
    history = trained(config.model_copy(update={"base_model": base}))[0].manifest.history
    measures = history.measures
    assert history.precision == precision
    assert sum(measures["reward"][-3:]) > 1.3 * sum(measures["reward"][:3])
    assert abs(measures["kl"][0]) < 0.05 < measures["kl"][-1]
    assert 1 <= graphs.captures <= 3 and graphs.replays >= 25


@pytest.mark.parametrize("answer_type", ["label", "json"])
def test_constrained_answers_are_those_of_a_cpu(base_model, tmp_path, answer_type, graphs):
    """The labels begin alike, so that choosing one takes several steps."""
    rows = colour_rows(400)
    for row in rows:
        colour = row["answer"]
        row["answer"] = f"it is {colour}" if answer_type == "label" else json.dumps({"is": colour})
    schema = {"type": "object", "properties": {"is": {"enum": list(COLOURS)}}, "required": ["is"]}
    schema["additionalProperties"] = False
    answers = {"type": answer_type} | ({"schema": schema} if answer_type == "json" else {})
    settings = {"answers": answers, "training": {"max_steps": 20}}
    settings["data"] = {"validation_fraction": 0.4}
    source = write_rows(tmp_path / "data.csv", rows)
    stored, _ = trained(Config(**colour_parameters(base_model, source, **settings)))

    records = colour_rows(12, start=990)
    graphs.replays = 0
    found = Model(stored.path, precision="float32").predict(records)
    with ordinary_decoding():
        expected = Model(stored.path, precision="float32", device="cpu").predict(records)
    assert graphs.replays > 1
    for answer, expected_answer in zip(found, expected, strict=True):
        assert answer["prediction"] == expected_answer["prediction"]
        if answer_type == "label":
            assert answer["confidence"] == pytest.approx(expected_answer["confidence"], abs=1e-3)
        else:
            jsonschema.validate(json.loads(answer["prediction"]), schema)


@pytest.mark.parametrize("objective", ["sft", "dpo", "rlhf"])
def test_a_resumed_run_equals_an_uninterrupted_one(base_model, source, tmp_path, objective):
    training = {"max_steps": 6, "checkpoint_steps": 3, "batch_size": 3, "learning_rate": 1e-2}
    training |= {"arguments": {}, "lora": {"dropout": 0.1 if objective == "sft" else 0}}
    if objective == "sft":
        config = short_run(base_model, source, **training)
    elif objective == "dpo":
        config = dpo_config(base_model, write_rows(source, pairs(5)), **training)
    else:
        rewards = [reward_function(tmp_path, "len(prediction)")]
        config = rlhf_config(base_model, write_rows(source, pairs(5)), rewards, **training)
    uninterrupted, _ = trained(config)
    watcher = InterruptingWatcher(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trained(config, watcher)
    resumed, _ = trained(config, watcher)
    assert resumed.manifest.history.resumed_from_step == 3
    # A GPU adds in no fixed order, so the two runs round differently.
    expected_losses = uninterrupted.manifest.history.losses
    assert resumed.manifest.history.losses == pytest.approx(expected_losses, rel=1e-3, abs=1e-3)
    assert relative_error(weights_of(resumed), weights_of(uninterrupted)) < 5e-3


@pytest.fixture
def little_memory(device, monkeypatch):
    """Fill the GPU until `FREE_BYTES` are left. A CPU only pretends."""
    if device.type == "cpu":
        monkeypatch.setattr(memory_budget, "free_memory", lambda: FREE_BYTES)
        yield
        return
    gc.collect()
    torch.cuda.empty_cache()
    size = max(torch.cuda.mem_get_info(device)[0] - FREE_BYTES, 0)
    ballast = torch.empty(size, dtype=torch.uint8, device=device)
    yield
    del ballast
    torch.cuda.empty_cache()


def test_a_batch_whose_logits_exceed_the_memory_still_trains(tmp_path, little_memory):
    vocabulary = 100_000
    base = save_base(tmp_path / "base", vocab_size=vocabulary, head_dim=16)
    rows = [row | {"answer": f"{row['question']} " * 45} for row in colour_rows(16)]
    source = write_rows(tmp_path / "data.csv", rows)
    model, data = trained(short_run(base, source, batch_size=16, max_steps=1))
    examples = training_examples(data)
    assert 4 * vocabulary * sum(example.target_count for example in examples) > FREE_BYTES / 2
    with torch.no_grad():
        expected = row_loss(AutoModelForCausalLM.from_pretrained(base), examples).item()
    assert model.manifest.history.losses == pytest.approx([expected], rel=1e-3)


def test_running_out_of_memory_gives_advice_and_leaves_the_gpu_usable(
    base_model, tmp_path, ask_for_too_much, monkeypatch, caplog
):
    source = write_rows(tmp_path / "data.csv", colour_rows())
    config = Config(**colour_parameters(base_model, source))
    with monkeypatch.context() as patch:
        patch.setattr(CrossEntropy, "sums", ask_for_too_much)
        with pytest.raises(UserError, match=r"out of memory.*training\.token_budget"):
            trained(config)
    caplog.clear()  # A fast path may have said that it gives up.
    model = Model(trained(config)[0].path, precision="float32")
    with monkeypatch.context() as patch:
        patch.setattr(kv_cache, "node_logits", ask_for_too_much)
        with pytest.raises(UserError, match="out of memory"):
            model.predict(colour_rows(3))
    assert [answer["prediction"] for answer in model.predict(colour_rows(3))] == list(COLOURS)


def test_plan_times_every_stage_on_the_device(base_model, tmp_path, device, graphs):
    source = write_rows(tmp_path / "data.csv", colour_rows())
    plan = estimate_run(Config(**colour_parameters(base_model, source)), None, [], zenml_steps=4)
    assert (plan.device, plan.steps) == (device.type, 60) and graphs.replays
    assert {"Training", "The base model's answers", "The tuned model's answers"} < set(plan.stages)
    assert min(plan.stages.values()) > 0 and plan.peak_gb > 0


def test_plan_refuses_weights_that_do_not_fit(source, tmp_path):
    base = save_base(tmp_path / "base")
    change_json(base / "config.json", intermediate_size=2**34)
    with pytest.raises(UserError, match="will not fit"):
        estimate_run(short_run(base, source), None, [], zenml_steps=4)
