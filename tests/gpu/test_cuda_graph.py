"""A replayed graph does what its function does, and a failed capture leaves the GPU usable."""

import gc

import pytest
import torch

from trunktune.tree.cuda_graph import GraphPool, idle_graph_bytes


def test_replays_read_the_inputs_anew(device):
    inputs = torch.zeros(8, 8, device=device)
    pool = GraphPool(device)
    square = pool.capture(lambda: inputs @ inputs)
    double = pool.capture(lambda: inputs * 2)
    for _ in range(2):
        inputs.normal_()
        torch.testing.assert_close(square(), inputs @ inputs)
        torch.testing.assert_close(double(), inputs * 2)


def test_a_replay_casts_a_changed_weight_again(cuda):
    layer = torch.nn.Linear(8, 8, bias=False, device=cuda)
    inputs = torch.ones(1, 8, device=cuda)
    with torch.no_grad(), torch.autocast("cuda", torch.float16):
        replay = GraphPool(cuda).capture(lambda: layer(inputs))
        layer.weight.fill_(2)
        assert replay().tolist() == [[16] * 8]


def test_a_graph_outlives_another_pool(cuda):
    inputs = torch.randn(64, 8192, device=cuda, dtype=torch.float16)
    kept = GraphPool(cuda).capture(lambda: inputs @ inputs.T)
    for _ in range(40):  # torch hands out the same 32 streams again and again.
        GraphPool(cuda).capture(lambda: inputs @ inputs.T)
    torch.cuda.empty_cache()
    torch.testing.assert_close(kept(), inputs @ inputs.T)


def test_a_graphs_working_memory_counts_as_idle_until_it_is_freed(cuda):
    gc.collect()
    before = idle_graph_bytes(cuda)
    replay = GraphPool(cuda).capture(lambda: torch.ones(2**26, device=cuda).sum())
    assert idle_graph_bytes(cuda) - before >= 4 * 2**26
    del replay
    assert idle_graph_bytes(cuda) == before


def test_a_function_that_waits_is_refused_and_the_gpu_goes_on_working(cuda):
    inputs = torch.ones(8, device=cuda)
    stream = torch.cuda.current_stream()
    with pytest.raises(RuntimeError, match="synchroniz"):
        GraphPool(cuda).capture(lambda: inputs.sum().item())
    assert torch.cuda.current_stream() == stream
    assert torch.rand(8, device=cuda).sum().item() > 0
    assert GraphPool(cuda).capture(inputs.sum)().item() == 8
