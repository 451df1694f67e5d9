"""These tests cover what goes wrong on GPUs, as far as a CPU with mocks can show it."""

import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, PreTrainedModel

from bases import change_json, save_base, save_multimodal, tuned_on
from forked_workers import fork_workers
from support import ROOT
from tiny import tiny_model
from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer
from trainings import LINEAGE, assert_same_run
from trunktune.config import BaseModelConfig
from trunktune.errors import UserError
from trunktune.export.folder import export
from trunktune.models import placement
from trunktune.models.loading import load_base
from trunktune.models.memory_budget import Memory
from trunktune.models.strict_loading import load_complete
from trunktune.tree.cuda_graph import GraphPool
from trunktune.tree.probe import enable_trees


@pytest.fixture
def two_old_gpus(monkeypatch):
    """Mock two GPUs without bfloat16, and return their free bytes as a list to be changed."""
    free = [10**9, 10**9]
    answers = {"is_available": True, "device_count": 2, "is_bf16_supported": False}
    answers["memory_reserved"] = 0
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free[gpu], 10**9))
    return free


def test_memory_that_a_graph_works_in_is_not_free(monkeypatch):
    """Between replays a graph's activations are no tensors, so torch reports them as unused."""
    gpu = torch.device("cuda", 0)
    segments = [
        {"device": 0, "segment_pool_id": (0, 0), "total_size": 3000, "allocated_size": 2000},
        {"device": 0, "segment_pool_id": (1, 0), "total_size": 9000, "allocated_size": 1000},
    ]
    answers = {"mem_get_info": (1000, 13_000), "memory_snapshot": segments}
    answers |= {"memory_reserved": 12_000, "memory_allocated": 3000}
    answers |= {"Stream": mock.Mock(), "current_stream": mock.Mock()}
    answers |= {"device": nullcontext(), "stream": nullcontext()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(GraphPool, "_record", lambda *_: (mock.Mock(pool=lambda: (1, 0)), None))
    memory = Memory(mock.Mock(device=gpu))

    replay = GraphPool(gpu).capture(lambda: None)
    assert memory._free_bytes() == 2000
    del replay
    assert memory._free_bytes() == 10_000


def test_no_kernels_are_fetched(base_model, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, use, *__: asked.append(use))
    load_base(BaseModelConfig(id=str(base_model)))
    assert asked == [False]


@pytest.mark.slow
def test_bitsandbytes_fetches_no_kernel_as_peft_imports_it(base_model):
    """bitsandbytes tries to fetch one on a CPU with bfloat16, so such a CPU is mocked."""
    program = f"""
import ctypes, kernels, sys
ctypes.CDLL.has_avx512bf16_cpu = lambda _: True
asked = []
kernels.get_kernel = lambda name, **_: asked.append(name)
from trunktune.config import BaseModelConfig
from trunktune.models.adapters import add_lora
from trunktune.models.loading import load_base
add_lora(load_base(BaseModelConfig(id={str(base_model)!r})))
print(asked, "bitsandbytes" in sys.modules, sys.modules["kernels"] is kernels)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert run.stdout.strip() == "[] True True", run.stderr
    assert "gemm_4bit" not in run.stderr


def test_gemma_does_not_get_float16(base_model, tmp_path, two_old_gpus):
    tiny_model("gemma2").save_pretrained(tmp_path)
    assert placement.dtype_for(BaseModelConfig(id=str(base_model))) == torch.float16
    assert placement.dtype_for(BaseModelConfig(id=str(tmp_path))) == torch.float32
    with pytest.raises(UserError, match=r"float16.*base_model\.precision"):
        placement.dtype_for(BaseModelConfig(id=str(tmp_path), precision="float16"))


def test_a_model_that_does_not_fit_one_gpu_is_spread(base_model, two_old_gpus):
    base = BaseModelConfig(id=str(base_model))
    size = (base_model / "model.safetensors").stat().st_size
    first_gpu = torch.device("cuda", 0)
    assert placement.choose_placement(base, torch.float32)["device_map"] == {"": first_gpu}
    two_old_gpus[:] = size, size
    assert placement.choose_placement(base, torch.float32)["device_map"] == "balanced"
    two_old_gpus[:] = size // 3, size // 3
    with pytest.raises(UserError, match="more GPUs"):
        placement.choose_placement(base, torch.float32)


def test_a_probe_that_gives_nan_does_not_pass():
    model = tiny_model()
    model.lm_head.weight.data[0] = torch.nan
    assert not enable_trees(model)


def test_a_vision_tower_gets_no_adapter(tmp_path):
    model, _ = tuned_on(save_multimodal(tmp_path / "base"), max_steps=1)
    assert all(
        "language_model" in key for key in load_file(model.weights / "adapter_model.safetensors")
    )


def test_two_processes_do_not_wait_for_a_vision_tower(tmp_path, monkeypatch):
    fork_workers(monkeypatch)
    base = save_multimodal(tmp_path / "base")
    training = {"lora": None, "arguments": {"optim": "sgd"}}
    one, two = (tuned_on(base, processes=count, **training)[0] for count in (1, 2))
    assert_same_run(two, one)


def test_fused_experts_are_adapted_or_named(tmp_path, caplog):
    tokenizer = tiny_tokenizer(template=CHATML, control=CHATML_TOKENS)
    shape = {"vocab_size": len(tokenizer), "num_local_experts": 4}
    tiny_model("gpt_oss", **shape).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    tuned_on(tmp_path / "base", max_steps=1)
    assert "training.lora.target_parameters" in caplog.text
    assert "[down_proj, gate_up_proj]" in caplog.text
    lora = {"target_parameters": ["down_proj", "gate_up_proj"]}
    model, _ = tuned_on(tmp_path / "base", max_steps=1, lora=lora)
    assert any("experts" in key for key in load_file(model.weights / "adapter_model.safetensors"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="This machine has a GPU.")
def test_a_step_without_a_gpu_can_export_for_a_cuda_config(tmp_path):
    model, prepared = tuned_on(save_base(tmp_path / "base"), max_steps=1)
    assert export(model, prepared.prompts, LINEAGE, tmp_path / "out", "cuda").agrees
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out").num_parameters()


@pytest.mark.parametrize("method", ["mxfp4", "fp8"])
def test_packed_weights_are_unpacked_at_load(method, tmp_path):
    tiny_model().save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", quantization_config={"quant_method": method})

    class ReturnsItsQuantization:
        @staticmethod
        def from_pretrained(model_id, quantization_config, **_):
            return quantization_config, {"missing_keys": [], "mismatched_keys": []}

    assert load_complete(ReturnsItsQuantization, "base_model.id", str(tmp_path)).dequantize


def test_experts_that_bitsandbytes_skips_are_counted_whole(tmp_path):
    model = tiny_model("mixtral")
    model.save_pretrained(tmp_path)
    experts = sum(weight.nbytes for name, weight in model.named_parameters() if "experts" in name)
    base = BaseModelConfig(id=str(tmp_path), quantization="4bit")
    assert experts < placement.weight_bytes(base, torch.float32) < model.get_memory_footprint()


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_the_engine():
    blocked = "pydantic", "trunktune.models.identity"  # The second needs a newer Hub client.
    blocked += "zenml", "datasets"
    modules = "benchmarks.gpu, benchmarks.gpu_operations, trunktune.training.static.step"
    modules += ", trunktune.models.adapters, trunktune.tree.generation, trunktune.tree.probe"
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import {modules}"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_the_cache_is_sized_by_the_heads_own_width():
    model = tiny_model(head_dim=64)
    layers = model(torch.tensor([[1]]), use_cache=True).past_key_values.layers
    cached_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)
    assert Memory(model).bytes_per_cached_token == cached_bytes
