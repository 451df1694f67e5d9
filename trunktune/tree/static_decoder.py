"""Decode on a GPU by replaying one CUDA graph for each token, so that Python sets no pace.

The graph ends at the logits. The token is chosen after it, on the device, so that one graph serves
every kind of decoding, and so that capturing it uses up no random numbers.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import PreTrainedModel

from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.cuda_graph import GraphPool
from trunktune.tree.decoding import Decoding, Row, append_tokens, choose_tokens, extend_answers
from trunktune.tree.kv_cache import read_next_tokens, read_prompts, tree_of_prompts
from trunktune.tree.padded_generation import rotation_depends_on_length
from trunktune.tree.static_cache import CacheMemory, CacheShape, PreallocatedCache, StaticStep

logger = logging.getLogger(__name__)

DEVICE_TYPES = {"cuda"}
MAX_GRAPHS = 16
"""Each graph holds its own logits, so with more shapes than this the decoder starts afresh."""
MAX_KEPT_SHARE = 0.25
"""A cache above this share of `cache_tokens` is freed after the call, to leave training room."""

_decoders: weakref.WeakKeyDictionary[nn.Module, "StaticDecoder"] = weakref.WeakKeyDictionary()
_failed_models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
_gpu_lock = threading.RLock()


def exclusive_use_of(device: torch.device) -> AbstractContextManager[object]:
    """Make threads take turns on GPUs. During a capture, no thread may wait for any of them."""
    return _gpu_lock if device.type in DEVICE_TYPES else nullcontext()


def decodes_statically(model: PreTrainedModel) -> bool:
    """Return whether the model is of a kind whose step can be captured, and has not failed."""
    if model.device.type not in DEVICE_TYPES or model in _failed_models:
        return False
    if model.training or not uses_tree_attention(model) or rotation_depends_on_length(model):
        return False
    if getattr(model, "is_quantized", False) or _has_experts_or_convolutions(model):
        return False
    device = model.device
    # Sharded weights are of another class, and offloaded ones are on another device.
    return all(
        type(weight) is nn.Parameter and weight.device == device for weight in model.parameters()
    )


def _has_experts_or_convolutions(model: PreTrainedModel) -> bool:
    """Routing to experts makes shapes from data, and every recurrent layer has a convolution."""
    weights = model.get_decoder().named_parameters()
    return any(weight.ndim > 2 or "experts" in name for name, weight in weights)


@contextmanager
def static_decoder_for(
    model: PreTrainedModel, decoding: Decoding
) -> Iterator["StaticDecoder | None"]:
    """Lend the model's decoder, if it can have one. Its graphs are kept for the next call."""
    if not decodes_statically(model):
        yield None
        return
    # It is put back only at the end, so that an error drops it.
    decoder = _decoders.pop(model, None)
    settings = _frozen_settings(model)
    if decoder is None or decoder.settings != settings:
        decoder = StaticDecoder(model.device, settings)
    if decoder.memory.tokens > decoding.cache_tokens:
        decoder.reset()
    yield decoder
    if decoder.memory.tokens > MAX_KEPT_SHARE * decoding.cache_tokens:
        decoder.reset()
    _decoders[model] = decoder


def _frozen_settings(model: PreTrainedModel) -> list[Any]:
    """Return what a graph cannot notice a change of. It does notice new values in a weight."""
    device_type = model.device.type
    return [
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type),
        [
            (tensor.data_ptr(), tensor.dtype)
            for tensor in chain(model.parameters(), model.buffers())
        ],
        [
            (layer.disable_adapters, layer.merged, list(layer.active_adapters), dict(layer.scaling))
            for layer in model.modules()
            if isinstance(layer, LoraLayer)
        ],
    ]


@dataclass(frozen=True)
class _CapturedStep:
    step: StaticStep
    replay: Callable[[], Tensor]

    def logits_after(self, tokens: Tensor, slot: int) -> Tensor:
        """Put a token into this slot of each row. The next call overwrites the result."""
        self.step.set_inputs(tokens, slot)
        return self.replay()[: len(tokens)]


class _UnusableGraphError(Exception):
    """The step could not be captured, or its replay gave other logits."""


class StaticDecoder:
    """Holds a model's cache, and a graph for each shape of it. It does not keep the model alive."""

    def __init__(self, device: torch.device, settings: list[Any]) -> None:
        self.device = device
        self.settings = settings
        self.reset()

    def reset(self, cache_tokens: int = 0) -> None:
        """Free the cache and its graphs. The next cache will have room for `cache_tokens`."""
        self.steps: dict[CacheShape, _CapturedStep] = {}
        self.memory = CacheMemory(cache_tokens)
        self.graphs = GraphPool(self.device)

    def try_to_decode(
        self,
        model: PreTrainedModel,
        rows: list[Row],
        decoding: Decoding,
        advance: Callable[[float], None],
    ) -> bool:
        """Write the rows' answers, or else return False and leave the rows as they were."""
        step_count = max(row.max_new_tokens for row in rows) - 1
        if step_count == 0 or model in _failed_models:
            return False
        try:
            started = self._start_batch(model, rows, step_count, decoding)
        except torch.OutOfMemoryError:
            started = None  # An ordinary cache grows only as far as the answers go, and may fit.
        except _UnusableGraphError as error:
            started = None
            _failed_models.add(model)
            logger.warning(
                f"Decoding with a CUDA graph does not work here ({error}). The model decodes "
                "without one, which gives the same answers more slowly."
            )
        if started is None:
            self.reset()
            return False
        captured, logits, first_slot = started
        write = _write_guided_answers if rows[0].guide else _write_answers
        write(captured, first_slot, rows, logits, decoding, advance)
        return True

    def _start_batch(
        self, model: PreTrainedModel, rows: list[Row], step_count: int, decoding: Decoding
    ) -> tuple[_CapturedStep, Tensor, int] | None:
        """Return the step, the logits after the prompts and the first free slot, if all fits."""
        cache = PreallocatedCache(tree_of_prompts([row.prompt for row in rows]), self.device)
        first_slot = cache.used_slots
        needed = CacheShape(cache.prefix_length, len(rows), first_slot + step_count)
        shape = needed.padded(decoding.cache_tokens)
        if shape is None:
            return None
        is_one_too_many = shape not in self.steps and len(self.steps) == MAX_GRAPHS
        if shape.tokens > self.memory.tokens or is_one_too_many:
            self.reset(shape.tokens)
        cache.place_in(self.memory, shape)
        logits = read_prompts(model, cache, decoding.pass_tokens)

        last_positions = [len(row.prompt) + row.max_new_tokens - 1 for row in rows]
        if shape in self.steps:
            self.steps[shape].step.start_batch(cache, last_positions)
        else:
            step = StaticStep(self.memory, shape, self.device)
            step.start_batch(cache, last_positions)
            self.steps[shape] = self._capture(model, step, cache, choose_tokens(logits, 0))
        return self.steps[shape], logits, first_slot

    def _capture(
        self, model: PreTrainedModel, step: StaticStep, cache: PreallocatedCache, tokens: Tensor
    ) -> _CapturedStep:
        """Capture the step, and try it against an ordinary one, in a slot that is still free."""
        slot = cache.used_slots
        expected = read_next_tokens(model, cache, tokens).float()
        # It is captured with other tokens, so that the trial shows whether a replay reads new ones.
        step.set_inputs(torch.zeros_like(tokens), slot)
        weak_model: Any = weakref.proxy(model)  # Where a replay is a call, it holds its arguments.
        try:
            replay = self.graphs.capture(partial(step.run, weak_model))
            captured = _CapturedStep(step, replay)
            found = captured.logits_after(tokens, slot).float()
            difference = _relative_difference(found, expected)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A device, or a model's code, may refuse in many ways.
            raise _UnusableGraphError(str(error).strip().partition("\n")[0]) from None
        # Padding changes which kernels run, and so how they round.
        is_float32 = all(layer.row_keys.dtype == torch.float32 for layer in cache.layers.values())
        if not difference <= (5e-3 if is_float32 else 0.1):  # NaN fails this too.
            raise _UnusableGraphError(f"its logits differ by {difference:.1%}")
        return captured


def _relative_difference(found: Tensor, expected: Tensor) -> float:
    """Return the worst row's error, apart from a shift of all its logits.

    A shift changes no probability, and in bfloat16 rounding alone makes one of up to a tenth.
    """
    errors = found - expected
    errors -= errors.mean(dim=1, keepdim=True)
    return float((errors.norm(dim=1) / expected.norm(dim=1)).max())


def _write_answers(
    captured: _CapturedStep,
    first_slot: int,
    rows: list[Row],
    logits: Tensor,
    decoding: Decoding,
    advance: Callable[[float], None],
) -> None:
    """Run a few steps ahead of the answers, and drop whatever a row wrote after its end."""
    unfinished = list(range(len(rows)))
    unread = []
    last_step = max(row.max_new_tokens for row in rows) - 1
    for step in count():
        tokens = choose_tokens(logits, decoding.temperature)
        unread.append(tokens)
        if len(unread) == decoding.tokens_per_wait or step == last_step:
            for chosen in torch.stack(unread).tolist():
                open_rows = [rows[index] for index in unfinished]
                open_tokens = [chosen[index] for index in unfinished]
                finished = append_tokens(open_rows, open_tokens, decoding, advance)
                unfinished = _without_finished(unfinished, finished)
                if not unfinished:
                    return
            unread.clear()
        logits = captured.logits_after(tokens, first_slot + step)


def _write_guided_answers(
    captured: _CapturedStep,
    first_slot: int,
    rows: list[Row],
    logits: Tensor,
    decoding: Decoding,
    advance: Callable[[float], None],
) -> None:
    """A guide must see each token before it allows the next, so every step waits for the device."""
    unfinished = list(range(len(rows)))
    for slot in count(first_slot):
        open_rows = [rows[index] for index in unfinished]
        finished = extend_answers(open_rows, logits[unfinished], decoding, advance)
        unfinished = _without_finished(unfinished, finished)
        if not unfinished:
            return
        tokens = [[0]] * len(rows)  # The ending that a guide dictates may have no embedding.
        for index in unfinished:
            tokens[index] = rows[index].answer[-1:]
        logits = captured.logits_after(torch.tensor(tokens, device=logits.device), slot)


def _without_finished(indices: list[int], finished: list[bool]) -> list[int]:
    return [index for index, has_ended in zip(indices, finished, strict=True) if not has_ended]
