"""The static decoder, on recorded stand-ins for CUDA graphs, gives the ordinary answers."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fake_gpu import CUDA, fake_gpu, fake_like
from recorded_graphs import RecordedGraphs, ordinary_decoding
from tiny import TREE_MODELS, VOCABULARY, related_examples, tiny_model, with_trees
from trunktune.config import BaseModelConfig
from trunktune.contenders import local_model
from trunktune.contenders.local_model import LocalModel
from trunktune.models import loading
from trunktune.models.adapters import add_lora, trainable_weights
from trunktune.tree import static_decoder
from trunktune.tree.cache_size import bytes_per_cached_token
from trunktune.tree.decoding import choose_tokens
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.static_cache import CacheMemory, StaticStep

STOPS = [2, 7, 11]
DECODING = Decoding(STOPS, 12)
PROMPTS = [example.ids for example in related_examples(count=4)][:-1]
STATIC_FAMILIES = [
    *TREE_MODELS,
    *("gemma3", "gemma4_text", "gemma4", "gemma4_unified", "granite", "granitemoehybrid"),
    *("qwen3_vl", "mistral3", "idefics3"),
]


@pytest.fixture
def graphs(monkeypatch):
    return RecordedGraphs(monkeypatch)


@pytest.fixture
def model():
    return model_of("llama")


def model_of(family):
    model = with_trees(tiny_model(family).eval())
    if family == "gemma3":  # As in the published models, this token is within the vocabulary.
        model.config.image_token_id = 0
    return model


def ordinary(model, prompts=PROMPTS, decoding=DECODING, **options):
    with ordinary_decoding():
        return generate(model, prompts, decoding, **options)


@pytest.mark.parametrize("family", [*STATIC_FAMILIES, "gpt_oss"])
def test_each_family_gives_the_ordinary_answers(family, graphs, monkeypatch, caplog):
    if family == "gpt_oss":  # Only it has sinks. Its experts cannot be recorded, but can be run.
        monkeypatch.setattr(static_decoder, "_has_experts_or_convolutions", lambda _: False)
        monkeypatch.setattr(graphs, "capture", lambda _pool, function: function)
    model = model_of(family)
    # The second batch has the first one's shape, with fewer rows and no common prefix.
    for prompts in (PROMPTS, [*PROMPTS[:4], PROMPTS[0][5:9]]):
        assert generate(model, prompts, DECODING) == ordinary(model, prompts)
    assert graphs.captures == 1 and graphs.replays > 2 and not caplog.text


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "lfm2", "qwen3_5_text"])
def test_experts_and_recurrent_layers_take_the_ordinary_path(family, graphs, caplog):
    assert all(generate(model_of(family), PROMPTS, Decoding(STOPS, 2)))
    assert graphs.captures == 0 and not caplog.text


def test_a_cpu_takes_the_ordinary_path(model):
    assert not static_decoder.decodes_statically(model)


def test_a_loaded_model_is_captured_with_its_check_of_token_ids(
    base_model, graphs, monkeypatch, caplog
):
    monkeypatch.setattr(loading, "is_capturing", graphs.is_capturing)
    monkeypatch.setattr(loading, "fuse_layers", lambda *_, **__: 0)  # A GPU has no fused layers.
    model = loading.load_for_inference(
        BaseModelConfig(id=str(base_model), precision="float32"), None
    )
    assert generate(model, PROMPTS, DECODING) == ordinary(model)
    assert graphs.replays > 2 and not caplog.text


@pytest.mark.parametrize(("cache_tokens", "is_static"), [(400, True), (1500, True), (20, False)])
def test_batches_stay_within_the_cache(model, graphs, monkeypatch, cache_tokens, is_static):
    memories = weakref.WeakSet()
    held_bytes = []
    allocate = CacheMemory.allocate

    def allocate_and_measure(self, *arguments):
        allocate(self, *arguments)
        memories.add(self)
        rooms = [room for memory in memories for pair in memory.layers.values() for room in pair]
        held_bytes.append(sum(room.nbytes for room in rooms))

    monkeypatch.setattr(CacheMemory, "allocate", allocate_and_measure)
    prompts = [example.ids for example in related_examples(count=12)]
    decoding = Decoding(STOPS, 20, cache_tokens=cache_tokens, pass_tokens=30)
    progress = []
    answers = generate(model, prompts, decoding, progress.append)
    assert answers == ordinary(model, prompts, decoding)
    assert len({len(answer) for answer in answers}) > 3
    assert sum(progress) == pytest.approx(len(prompts))
    assert bool(graphs.captures) == is_static
    assert max(held_bytes, default=0) <= cache_tokens * bytes_per_cached_token(model)
    assert not memories  # A cache that took much of the allowance is not kept.


def test_no_row_passes_the_context(graphs, caplog):
    """GPT-2 has no embedding for a later position, and a finished row stays in the batch."""
    model = with_trees(tiny_model("gpt2", n_positions=16).eval())
    prompts = [np.arange(3, 3 + length, dtype=np.int32) for length in (4, 12, 15, 20)]
    answers = generate(model, prompts, Decoding([-1], 8))
    assert [len(answer) for answer in answers] == [8, 4, 1, 0]
    assert answers == ordinary(model, prompts, Decoding([-1], 8))
    assert graphs.replays == 8 and not caplog.text


def test_what_an_earlier_batch_left_in_the_cache_is_harmless(model, graphs):
    expected = generate(model, PROMPTS, DECODING)
    for keys, values in static_decoder._decoders[model].memory.layers.values():
        keys.fill_(torch.nan)
        values.fill_(torch.nan)
    assert generate(model, PROMPTS, DECODING) == expected


def test_sampling_draws_the_ordinary_tokens_whether_or_not_it_captures(model, graphs):
    """No row ends early, so both paths ask for the same random numbers."""
    answers = []
    for decode in (ordinary, generate, generate):
        torch.manual_seed(0)
        answers.append(decode(model, [PROMPTS[0]] * 5, Decoding([-1], 10, temperature=0.7)))
    assert answers[0] == answers[1] == answers[2]
    assert len(set(map(tuple, answers[0]))) == 5 and graphs.captures == 1


class OddTokens:
    """Allows odd tokens until the answer has `length` of them, and then dictates an ending."""

    def __init__(self, length):
        self.length = length
        self.logprobs = []

    def allow(self, mask):
        mask[13::2] = True

    def follow(self, token, logprob):
        self.logprobs.append(logprob)
        return [4, STOPS[0]] if len(self.logprobs) == self.length else []


def test_guides_see_the_ordinary_choices(model, graphs):
    found, expected = ([OddTokens(length) for length in (1, 20, 3, 9, 5, 2)] for _ in range(2))
    assert generate(model, PROMPTS, DECODING, guides=found) == ordinary(model, guides=expected)
    for guide, expected_guide in zip(found, expected, strict=True):
        assert guide.logprobs == pytest.approx(expected_guide.logprobs, abs=1e-4)
    assert graphs.replays == 12


def test_the_ending_that_a_guide_dictates_is_not_read(model, graphs):
    """A tokenizer's last token may have no embedding, which a graph could not survive."""

    class EndsBeyondTheEmbeddings(OddTokens):
        def follow(self, token, logprob):
            return [VOCABULARY] if super().follow(token, logprob) else []

    decoding = Decoding([VOCABULARY], 12)
    found, expected = ([EndsBeyondTheEmbeddings(n) for n in range(1, 7)] for _ in range(2))
    answers = generate(model, PROMPTS, decoding, guides=found)
    assert answers == ordinary(model, PROMPTS, decoding, guides=expected) and graphs.replays > 2


def test_the_answers_follow_an_adapter_that_changes(model, graphs):
    model = add_lora(model, init_lora_weights=False).eval()
    weights = trainable_weights(model).values()
    seen = []

    def check(captures):
        answers = generate(model, PROMPTS, DECODING)
        assert answers == ordinary(model) and answers not in seen
        assert graphs.captures == captures
        seen.append(answers)

    check(captures=1)
    for weight in weights:
        weight.data.normal_(std=0.2)
    check(captures=1)
    for weight in weights:
        weight.data = torch.randn_like(weight) * 0.2
    check(captures=2)
    with model.disable_adapter():
        check(captures=3)
    assert generate(model, PROMPTS, DECODING) == seen[2]


@pytest.mark.parametrize("fault", ["waits", "is wrong", "is NaN"])
def test_a_step_that_fails_is_reported_once_and_changes_no_answer(
    model, graphs, monkeypatch, caplog, fault
):
    run = StaticStep.run

    def faulty_run(self, model):
        logits = run(self, model)
        if fault == "waits":
            return logits + 0 * logits.max().item()
        for keys, _ in self.memory.layers.values():
            keys.zero_()
        return logits * torch.nan if fault == "is NaN" else logits

    monkeypatch.setattr(StaticStep, "run", faulty_run)
    decoding = Decoding(STOPS, 12, cache_tokens=200)
    for _ in range(2):
        assert generate(model, PROMPTS, decoding) == ordinary(model)
    assert caplog.text.count("CUDA graph") == 1


def test_a_shift_of_all_logits_is_no_failure(model, graphs, monkeypatch, caplog):
    """In bfloat16, much of a real model's rounding error is of this kind."""
    run = StaticStep.run
    monkeypatch.setattr(StaticStep, "run", lambda *arguments: run(*arguments) + 1)
    assert generate(model, PROMPTS, DECODING) == ordinary(model)
    assert graphs.replays > 2 and not caplog.text


@pytest.mark.parametrize("work", ["answers", "loads"])
def test_no_other_thread_uses_the_device_during_a_capture(model, graphs, monkeypatch, work):
    """On a GPU it would get an error at its first wait for the device."""
    monkeypatch.setattr(local_model, "load_for_inference", lambda *_: model)
    unloaded = LocalModel.__new__(LocalModel)
    unloaded.spec = SimpleNamespace(base=BaseModelConfig(id="base", device="cpu"), weights=None)
    other_work = {
        "answers": lambda: generate(model, PROMPTS[:1], Decoding(STOPS, 1)),
        "loads": lambda: unloaded.network,
    }[work]
    capture = graphs.capture
    others = []

    def capture_beside_a_thread(*arguments):
        others.append(threads.submit(other_work))
        assert not wait(others, timeout=0.5).done
        return capture(*arguments)

    monkeypatch.setattr(graphs, "capture", capture_beside_a_thread)
    with ThreadPoolExecutor(1) as threads:
        generate(model, PROMPTS, DECODING)
    assert others[0].result() and graphs.replays > 2


def test_the_cache_is_no_larger_than_its_largest_shape(model, graphs):
    for prompts in (PROMPTS, PROMPTS[:2], PROMPTS):
        generate(model, prompts, DECODING)
    decoder = static_decoder._decoders[model]
    assert decoder.memory.tokens == max(shape.tokens for shape in decoder.steps)
    assert graphs.captures == 2


def test_running_out_of_memory_costs_one_batch_its_graph(model, graphs, monkeypatch, caplog):
    def refuse(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(CacheMemory, "allocate", refuse)
        expected = generate(model, PROMPTS, DECODING)
    assert generate(model, PROMPTS, DECODING) == expected == ordinary(model)
    assert graphs.captures == 1 and not caplog.text


def test_the_cache_is_freed_with_the_model(monkeypatch):
    monkeypatch.setattr(static_decoder, "DEVICE_TYPES", {"cpu"})
    model = add_lora(with_trees(tiny_model())).eval()
    generate(model, PROMPTS, DECODING)
    memory = weakref.ref(static_decoder._decoders[model].memory)
    assert memory().layers
    del model
    gc.collect()
    assert memory() is None


def test_the_host_reads_the_tokens_only_every_few_steps(model, graphs, monkeypatch):
    generate(model, PROMPTS, Decoding([-1], 20))
    replays_at_start = graphs.replays
    replays_at_reads = []
    to_list = torch.Tensor.tolist

    def watched_to_list(tensor):
        replays_at_reads.append(graphs.replays - replays_at_start)
        return to_list(tensor)

    monkeypatch.setattr(torch.Tensor, "tolist", watched_to_list)
    generate(model, PROMPTS, Decoding([-1], 20))
    assert replays_at_reads == [7, 15, 19]


@pytest.mark.parametrize("family", STATIC_FAMILIES)
@torch.no_grad()
def test_a_step_on_fake_cuda_tensors_never_needs_their_values(family, graphs):
    model = add_lora(model_of(family)).eval()
    generate(model, PROMPTS, Decoding(STOPS, 2))
    ((shape, captured),) = static_decoder._decoders[model].steps.items()
    with fake_gpu():
        memory = CacheMemory(shape.tokens)
        for module, (keys, values) in captured.step.memory.layers.items():
            memory.layers[module] = (fake_like(keys), fake_like(values))
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    tensors[name] = None if tensor is None else fake_like(tensor)
        step = StaticStep(memory, shape, CUDA)
        logits = step.run(model)
        for temperature in (0, 1):
            step.set_inputs(choose_tokens(logits, temperature), 5)
    assert logits.shape == (shape.rows, VOCABULARY) and logits.device == CUDA
