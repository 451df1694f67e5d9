"""Convert safetensors weights into a GGUF file's tensors, with one in memory at a time."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType

from trunktune.errors import UserError
from trunktune.export.gguf.architecture import Architecture, UnsupportedModelError
from trunktune.export.gguf.stored_weights import StoredWeight, list_weights
from trunktune.runtime.progress import progress

ROWS_PER_CHUNK = 2048
# llama.cpp convolves only in f32, and a rounded router would choose other experts.
_ALWAYS_F32 = ("shortconv.conv.weight", "ssm_conv1d.weight", "ffn_gate_inp.weight")


def write_tensors(
    writer: gguf.GGUFWriter, folder: Path, architecture: Architecture, matrix_type: TensorType
) -> None:
    """Write the whole file with the weights in `folder`. `writer` must have all its metadata."""
    # The header lists every shape, so the conversion first runs on tensors without data.
    types = []
    for _, name, tensor in _converted(folder, architecture, StoredWeight.placeholder):
        gguf_type = _choose_type(name, tensor.shape, matrix_type)
        byte_count = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, gguf_type))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), byte_count, gguf_type)
        types.append(gguf_type)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    tensors = _converted(folder, architecture, StoredWeight.read)
    with progress("Writing the GGUF file", len(types)) as advance:
        for (key, _, tensor), gguf_type in zip(tensors, types, strict=True):
            writer.write_tensor_data(_quantize(key, tensor, gguf_type))
            advance()


def _converted(
    folder: Path, architecture: Architecture, read: Callable[[StoredWeight], torch.Tensor]
) -> Iterator[tuple[str, str, torch.Tensor]]:
    """Yield each tensor of the file, after its key in transformers and its name in llama.cpp."""
    names = gguf.get_tensor_name_map(architecture.family, architecture.config.num_hidden_layers)
    for weight in list_weights(folder):
        for key, tensor in architecture.split(weight.key, read(weight)).items():
            name = names.get_name(_known_key(key, architecture), (".weight", ".bias", ".scale"))
            if not name:
                raise UnsupportedModelError(f"llama.cpp does not know its tensor {key}")
            yield key, name, architecture.convert(key, tensor)
    for kind, divisors in architecture.rope_divisors().items():
        yield "rope_parameters", f"{gguf.TENSOR_NAMES[kind]}.weight", divisors


def _known_key(key: str, architecture: Architecture) -> str:
    for ending, known_ending in architecture.key_endings.items():
        if key.endswith(ending):
            return key.removesuffix(ending) + known_ending
    return key


def _choose_type(name: str, shape: torch.Size, matrix_type: TensorType) -> TensorType:
    """Keep vectors in f32, and use f16 for a matrix whose rows do not divide into whole blocks."""
    if len(shape) == 1 or name.endswith(_ALWAYS_F32):
        return TensorType.F32
    block_length, _ = gguf.GGML_QUANT_SIZES[matrix_type]
    return matrix_type if shape[-1] % block_length == 0 else TensorType.F16


def _quantize(key: str, tensor: torch.Tensor, gguf_type: TensorType) -> np.ndarray:
    if gguf_type == TensorType.F16:
        largest = max(tensor.max(), -tensor.min())
        if largest > torch.finfo(torch.float16).max:
            raise UserError(f"The weights {key} are too large for f16. Add --quantize bf16.")
    rows = tensor.reshape(-1, tensor.shape[-1])
    result = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, gguf_type), np.uint8)
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        chunk = rows[start : start + ROWS_PER_CHUNK].float().contiguous().numpy()
        result[start : start + ROWS_PER_CHUNK] = gguf.quantize(chunk, gguf_type).view(np.uint8)
    return result
