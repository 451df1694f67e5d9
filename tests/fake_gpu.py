"""Run code on CUDA tensors that have shapes but no values, in any build of torch."""

from contextlib import contextmanager

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)


@contextmanager
def fake_gpu():
    """Reading a value is an error here, and so is making a shape from one."""
    with FakeTensorMode(allow_non_fake_inputs=True), _WithoutDeviceGuards():
        yield


def fake_like(tensor, device=CUDA):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


class _WithoutDeviceGuards(TorchFunctionMode):
    """A build for CPUs refuses a few methods, such as indexing. They get fake CPU tensors."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        try:
            return function(*args, **kwargs or {})
        except RuntimeError as error:
            if "not linked with support for cuda" not in str(error):
                raise
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_cuda for tensor in tensors), f"{function} copies from the host."
        on_cpu = tree_map_only(torch.Tensor, lambda tensor: fake_like(tensor, "cpu"), args)
        return tree_map_only(torch.Tensor, fake_like, function(*on_cpu, **kwargs or {}))
