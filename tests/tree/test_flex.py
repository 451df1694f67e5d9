"""Flex attention gives what segments give. On a CPU, it has only a forward pass."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from tiny import gradient, related_examples, relative_error, row_loss, tiny_model, with_trees
from trunktune.tree import flex
from trunktune.tree.flex import FlexLayout, FlexWithFallbackLayout
from trunktune.tree.logprobs import node_logits
from trunktune.tree.merge import TokenTree
from trunktune.tree.segments import SegmentLayout

CPU = torch.device("cpu")


@pytest.mark.parametrize(("family", "window"), [("llama", None), ("gemma2", 150)])
@torch.no_grad()
@pytest.mark.slow
def test_the_compiled_forward_pass_equals_the_segment_path(family, window):
    model = with_trees(tiny_model(family, head_dim=16, sliding_window=window))
    tree = TokenTree.merge(related_examples(count=8, prefix=280, longest=150))
    found, expected = (
        node_logits(model, tree, tree.target_nodes, layout(tree, CPU))
        for layout in (FlexLayout, SegmentLayout)
    )
    assert relative_error(found, expected) < 1e-5


@settings(max_examples=15)
@given(seed=st.integers(0, 999), prefix=st.integers(2, 400), window=st.sampled_from([None, 3, 300]))
def test_the_block_lists_agree_with_torchs_own(seed, prefix, window):
    tree = TokenTree.merge(related_examples(seed, prefix=prefix, longest=200))
    ours = FlexLayout(tree, CPU)._block_mask(window)
    theirs = create_block_mask(ours.mask_mod, None, None, *ours.seq_lengths, device="cpu")
    assert (ours.to_dense() >= theirs.to_dense()).all()
    assert window or torch.equal(ours.to_dense(), theirs.to_dense())
    for row, count in enumerate(ours.full_kv_num_blocks[0, 0]):
        whole = theirs.full_kv_indices[0, 0, row, : theirs.full_kv_num_blocks[0, 0, row]]
        assert set(ours.full_kv_indices[0, 0, row, :count].tolist()) <= set(whole.tolist())
    key_lists = ours.kv_num_blocks, ours.kv_indices, ours.full_kv_num_blocks, ours.full_kv_indices
    transposed = BlockMask.from_kv_blocks(*key_lists)
    for name in ("q_num_blocks", "q_indices", "full_q_num_blocks", "full_q_indices"):
        assert torch.equal(getattr(ours, name), getattr(transposed, name))


def test_the_block_lists_have_the_strides_of_contiguous_tensors():
    """The CUDA kernel is compiled with their strides, and numpy gives a new axis a stride of 0."""
    mask = FlexLayout(TokenTree.merge(related_examples(prefix=300)), CPU)._block_mask(None)
    for tensor in (mask.kv_num_blocks, mask.kv_indices, mask.q_num_blocks, mask.full_q_indices):
        assert tensor.stride() == torch.empty(tensor.shape).stride()


def test_segments_serve_where_flex_attention_cannot(caplog):
    plain = tiny_model().train()
    model = with_trees(plain)
    examples = related_examples()
    model.activation_checkpointing_enable({"use_reentrant": False})
    tree = TokenTree.merge(examples)
    logits = node_logits(model, tree, tree.target_nodes, FlexWithFallbackLayout(tree, CPU))
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(tree.target_tokens)).backward()
    row_loss(plain, examples).backward()
    assert relative_error(gradient(model), gradient(plain)) < 1e-4
    assert "in segments" in caplog.text


def test_segments_take_over_when_a_later_shape_cannot_be_compiled(monkeypatch, caplog):
    def refusing(graph, inputs):
        raise RuntimeError("out of resource: shared memory")

    torch.compiler.reset()
    monkeypatch.setattr(flex, "flex_works", lambda *_: True)
    monkeypatch.setattr(
        flex, "_compiled_kernel", lambda: torch.compile(flex.flex_attention, backend=refusing)
    )
    monkeypatch.setattr(FlexWithFallbackLayout, "compilation_failed", False)
    model = with_trees(tiny_model())
    tree = TokenTree.merge(related_examples())
    with torch.no_grad():
        found, expected = (
            node_logits(model, tree, tree.target_nodes, layout(tree, CPU))
            for layout in (FlexWithFallbackLayout, SegmentLayout)
        )
    assert torch.equal(found, expected)
    assert caplog.text.count("in segments") == 1
