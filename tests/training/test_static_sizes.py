"""A run compiles few sizes, and only those that save more time than they cost."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from static_steps import BUDGET, model_pair
from trunktune.training.static import sizes
from trunktune.training.static.arithmetic import Arithmetic
from trunktune.training.static.sizes import COMPILE_SECONDS, MAX_SIZES, AtAnyCost, Size, WhenItPays
from trunktune.training.static.support import choose_static_step, unsupported_by_run
from trunktune.training.trainer import training_arguments


def drawn_sizes(count, spread):
    tokens = np.random.default_rng(0).lognormal(np.log(1400), spread, count).astype(int)
    return [Size(int(number), int(number) // 2) for number in tokens]


def simulated_seconds(monkeypatch, trees, seconds_per_token, overhead):
    """Run a step for each tree on a simulated clock. Return its time and that of ordinary steps."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(sizes, "time", clock)
    chooser = WhenItPays(lambda size: size.tokens * seconds_per_token, wait=lambda: None)
    compiled = set()
    for step, needed in enumerate(trees):
        with chooser.step(len(trees) - step):
            size = chooser.choose(needed, compiled)
            if size is None:
                clock.now += needed.tokens * seconds_per_token + overhead
                continue
            assert size.holds(needed)
            clock.now += size.tokens * seconds_per_token + COMPILE_SECONDS * (size not in compiled)
            compiled.add(size)
    return clock.now, sum(needed.tokens * seconds_per_token + overhead for needed in trees)


@pytest.mark.parametrize("spread", [0.05, 0.5])
@pytest.mark.parametrize("seconds_per_token", [3e-6, 1e-4], ids=["small model", "large model"])
@pytest.mark.parametrize("steps", [50, 800, 1200, 3000])
def test_no_run_loses_by_compiling(steps, seconds_per_token, spread, monkeypatch):
    trees = drawn_sizes(steps, spread)
    seconds, ordinary = simulated_seconds(monkeypatch, trees, seconds_per_token, overhead=0.1)
    assert seconds <= ordinary * 1.01


@pytest.mark.parametrize("spread", [0.05, 0.5])
def test_a_long_run_that_python_holds_up_compiles_once(spread, monkeypatch):
    trees = drawn_sizes(3000, spread)
    seconds, ordinary = simulated_seconds(monkeypatch, trees, 3e-6, overhead=0.1)
    assert seconds < 2 * COMPILE_SECONDS < ordinary


def test_a_run_that_must_compile_takes_few_sizes():
    compiled = set()
    for needed in sorted(drawn_sizes(200, spread=1)):
        if size := AtAnyCost().choose(needed, compiled):
            assert size.holds(needed) and size.tokens % 128 == 0
            compiled.add(size)
    assert len(compiled) == MAX_SIZES


def test_the_arithmetic_of_a_pass_is_what_torch_counts():
    model, _ = model_pair(lora=None)
    arithmetic = Arithmetic(model, torch.float32)
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 10, dtype=torch.long)).logits.sum().backward()
    expected = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    found = 10 * (arithmetic.operations_per_token + arithmetic.operations_per_target)
    assert found == pytest.approx(expected, rel=0.02)


def test_a_setting_without_effect_is_explained(tmp_path, caplog):
    model, _ = model_pair()
    args = training_arguments(model.device, torch.float32, output_dir=tmp_path)
    assert choose_static_step(model, args, torch.float32, BUDGET, None) is None
    assert not caplog.text
    assert choose_static_step(model, args, torch.float32, BUDGET, True) is None
    assert "not on a CUDA device" in caplog.text
    assert unsupported_by_run(args) is None
    args.neftune_noise_alpha = 5
    assert "neftune_noise_alpha" in unsupported_by_run(args)
