"""Checkpoints that are published in FP8 or MXFP4 load as the numbers that they stand for."""

import pytest
import torch

from bases import change_json, change_tensors, run_on, save_base
from tiny import relative_error
from trunktune import UserError, prepare
from trunktune.config import BaseModelConfig
from trunktune.models.loading import load_base

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8_by_tensor(name, weight):
    """Return the stored tensors and the numbers that they stand for, as in Ministral 3."""
    scale = (weight.abs().max() / 400).bfloat16()
    packed = (weight / scale).to(torch.float8_e4m3fn)
    stored = {name: packed, f"{name}_scale_inv": scale}
    stored[name.replace("weight", "activation_scale")] = torch.tensor(0.5)
    return stored, packed.float() * scale


def fp8_by_block(name, weight):
    """Qwen's FP8 checkpoints have a scale for each block."""
    scales = 0.002 + 0.002 * torch.rand(weight.shape[0] // 16, weight.shape[1] // 16)
    each_scale = torch.kron(scales, torch.ones(16, 16))
    packed = (weight / each_scale).clamp(-400, 400).to(torch.float8_e4m3fn)
    return {name: packed, f"{name}_scale_inv": scales}, packed.float() * each_scale


def mxfp4(name, weight):
    """gpt-oss has two numbers in a byte, and a power of two for each 32 of them."""
    experts, inputs, outputs = weight.shape
    codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
    exponents = torch.randint(-5, -2, codes.shape[:-1])
    blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
    stored = {f"{name}_blocks": blocks, f"{name}_scales": (exponents + 127).byte()}
    return stored, (FP4_VALUES[codes] * 2.0 ** exponents[..., None]).flatten(2).mT.contiguous()


FP8 = {"quant_method": "fp8"}
CHECKPOINTS = {
    "mistral3": (fp8_by_tensor, FP8 | {"activation_scheme": "static", "weight_block_size": None}),
    "qwen3_5": (fp8_by_block, FP8 | {"weight_block_size": [16, 16]}),
    "gpt_oss": (mxfp4, {"quant_method": "mxfp4"}),
}


def save_packed_and_plain(folder, family):
    pack, settings = CHECKPOINTS[family]
    plain = save_base(folder / "plain", family=family, intermediate_size=64)
    packed = save_base(folder / "packed", family=family, intermediate_size=64)
    stored = {}

    def unpacked(tensors):
        for name, weight in tensors.items():
            if ".mlp." in name and name.endswith(("_proj", "_proj.weight")):
                parts, tensors[name] = pack(name, weight)
                stored.update(parts)
            else:
                stored[name] = weight
        return tensors

    change_tensors(plain / "model.safetensors", unpacked)
    change_tensors(packed / "model.safetensors", lambda _: stored)
    change_json(packed / "config.json", quantization_config=settings)
    return packed, plain


def load(folder):
    return load_base(BaseModelConfig(id=str(folder), precision="float32"))


@pytest.mark.parametrize("family", CHECKPOINTS)
def test_packed_weights_load_and_are_saved_as_plain_ones(family, tmp_path):
    packed, plain = save_packed_and_plain(tmp_path, family)
    ids = torch.arange(3, 12)[None]
    model = load(packed)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    model.save_pretrained(tmp_path / "saved")
    assert "quantization_config" not in (tmp_path / "saved" / "config.json").read_text()
    expected = load(plain)(input_ids=ids).logits
    for found in (model, load(tmp_path / "saved")):
        assert relative_error(found(input_ids=ids).logits, expected) < 1e-5


def test_packed_weights_cannot_be_quantised_again(tmp_path):
    packed, _ = save_packed_and_plain(tmp_path, "gpt_oss")
    with pytest.raises(UserError, match=r"base_model\.quantization.*mxfp4"):
        prepare(run_on(packed, {"quantization": "4bit"}))
