"""On a GPU, each family has the loss, gradients and answers of plain transformers on a CPU."""

import copy

import pytest
import torch

from families import FAMILIES
from tiny import (
    ROW_MODELS,
    TREE_MODELS,
    gradient,
    related_examples,
    relative_error,
    row_loss,
    tiny_model,
)
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import TokenTree
from trunktune.tree.probe import enable_trees

pytestmark = pytest.mark.usefixtures("no_fallback")

ALL_FAMILIES = list(TREE_MODELS | FAMILIES | ROW_MODELS)
WITHOUT_TREES = {*ROW_MODELS, "falcon_h1", "nemotron_h"}
WITHOUT_GRAPHS = {*WITHOUT_TREES, "qwen3_moe", "gpt_oss", "lfm2"}
WITHOUT_GRAPHS |= {family for family in FAMILIES if family.startswith("qwen3_5")}
# Each case compiles attention anew, so there is one family for each kind of layer.
IN_16_BITS = [
    *((family, "bfloat16") for family in ("llama", "gemma3_text", "qwen3_5_text", "lfm2")),
    *((family, "float16") for family in ("llama", "qwen3_5_text")),
]
EXAMPLES = related_examples(count=4, prefix=140)  # The tree has two of flex attention's blocks.
PROMPTS = [example.ids for example in EXAMPLES]
DECODING = Decoding([2, 7], 12)


def plain_model(family, **settings):
    """On a GPU, flex attention takes no head size below 16."""
    if family in ROW_MODELS or family.startswith("qwen3_5"):
        return tiny_model(family, **settings).eval()
    wider = {"n_embd": 64} if family == "gpt2" else {"head_dim": 16}
    return tiny_model(family, **wider, **settings).eval()


def moved(plain, device, dtype=torch.float32):
    """Return a copy. As after `from_pretrained`, the rotary frequencies stay in float32."""
    model = copy.deepcopy(plain).to(device)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def loss_and_gradient(model, loss):
    loss.backward()
    return loss.item(), gradient(model).float().cpu()


def on_rows(model):
    return loss_and_gradient(model, row_loss(model, EXAMPLES))


def on_a_tree(model):
    return loss_and_gradient(model, -token_logprobs(model, TokenTree.merge(EXAMPLES)).mean())


@torch.no_grad()
def worst_shortfall(plain, prompts, answers):
    """Return how far a chosen token's logit is below the best, at most. A tie may go either way."""
    shortfalls = []
    for prompt, answer in zip(prompts, answers, strict=True):
        assert len(answer) == DECODING.max_new_tokens or answer[-1] in DECODING.stop_ids
        assert not set(answer[:-1]) & set(DECODING.stop_ids)
        ids = torch.tensor([[*prompt.tolist(), *answer[:-1]]])
        logits = plain(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :]
        shortfalls.append(logits.max(1).values - logits[range(len(answer)), answer])
    return torch.cat(shortfalls).max().item()


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    """By default, cuDNN rounds the inputs of a float32 convolution to ten bits."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_loss_and_gradients_in_float32(family, device):
    plain = plain_model(family)
    model = moved(plain, device)
    assert enable_trees(model) == (family not in WITHOUT_TREES)
    loss, found = on_a_tree(model)
    expected_loss, expected = on_rows(plain)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert relative_error(found, expected) < 1e-3


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_answers_in_float32(family, device, graphs):
    plain = plain_model(family)
    model = moved(plain, device)
    enable_trees(model)
    for prompts in (PROMPTS[:-1], PROMPTS[1:-1]):  # The second batch reuses the first one's graph.
        assert worst_shortfall(plain, prompts, generate(model, prompts, DECODING)) < 1e-3
    assert graphs.captures == (family not in WITHOUT_GRAPHS)


@pytest.mark.parametrize(("family", "precision"), IN_16_BITS)
def test_16_bits_round_no_worse_than_in_plain_transformers(family, precision, device, graphs):
    dtype = getattr(torch, precision)
    plain = plain_model(family, initializer_range=0.05)  # Larger weights make rounding chaotic.
    rounded = moved(plain, device, dtype)
    model = moved(plain, device, dtype)
    assert enable_trees(model)
    exact_loss, exact = on_rows(plain)
    loss, found = on_a_tree(model)
    assert loss == pytest.approx(exact_loss, rel=0.02)
    assert relative_error(found, exact) < 3 * relative_error(on_rows(rounded)[1], exact)

    with torch.no_grad():
        ids = torch.tensor([PROMPTS[0].tolist()])
        errors = rounded(input_ids=ids.to(device)).logits.cpu() - plain(input_ids=ids).logits
    answers = generate(model, PROMPTS, DECODING)
    assert worst_shortfall(plain, PROMPTS, answers) < 2 * errors.abs().max()
    assert graphs.captures == (family not in WITHOUT_GRAPHS)
