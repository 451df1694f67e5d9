"""Write `model.gguf` from a Hugging Face folder with merged weights."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import gguf
from transformers import AutoConfig, TokenizersBackend

from trunktune.errors import UserError
from trunktune.export.gguf.families import architecture_of
from trunktune.export.gguf.names import BUILT_IN_TYPES
from trunktune.export.gguf.tensors import write_tensors
from trunktune.export.gguf.tokenizer_metadata import TokenizerMetadata
from trunktune.export.serving_rules import ServingRules
from trunktune.models.stored import ModelSpec, is_adapter
from trunktune.prompts.rendering import Renderer
from trunktune.prompts.template_fixes import PROBE_QUESTION

GGUF_FILE = "model.gguf"
MIN_CONTEXT = 4096


class GgufWriter:
    """Writes one model as GGUF, in a number type such as `q8_0`.

    The constructor refuses a model that cannot be written, so that shows before any weights load.
    """

    def __init__(
        self,
        spec: ModelSpec,
        gguf_type: str,
        answer_tokens: int,
        template: str,
        rules: ServingRules,
    ) -> None:
        if gguf_type not in BUILT_IN_TYPES and not shutil.which("llama-quantize"):
            raise UserError(
                f"--quantize {gguf_type} needs llama.cpp's llama-quantize on the path. Install "
                "llama.cpp, or choose q8_0."
            )
        self.gguf_type = gguf_type
        self.answer_tokens = answer_tokens

        assert spec.weights
        config = AutoConfig.from_pretrained(
            spec.base.id if is_adapter(spec.weights) else spec.weights,
            revision=spec.base.revision,
            trust_remote_code=spec.base.trust_remote_code,
        )
        max_length = spec.format.encoding.max_length
        self.architecture = architecture_of(config, max_length)
        wanted_context = max(max_length + answer_tokens, MIN_CONTEXT)
        self.context = min(wanted_context, self.architecture.context_length)

        tokenizer = TokenizersBackend.from_pretrained(spec.format.tokenizer.path)
        self.template = template
        self.rules = rules
        self.renderer = Renderer(self.template, {})
        self.stop_ids = spec.format.stop_ids
        self.stops = tokenizer.convert_ids_to_tokens(self.stop_ids)
        prompt = self.renderer.prompt([PROBE_QUESTION])
        self.tokenizer_metadata = TokenizerMetadata(tokenizer, prompt)

    def write(self, merged: Path, folder: Path, name: str) -> None:
        """Convert the weights in `merged`, and write the file into `folder`."""
        if self.gguf_type in BUILT_IN_TYPES:
            self._write_file(merged, folder / GGUF_FILE, name, self.gguf_type)
        else:
            unquantized = merged / GGUF_FILE
            self._write_file(merged, unquantized, name, "f16")
            _run_llama_quantize(unquantized, folder / GGUF_FILE, self.gguf_type)

    def _write_file(self, merged: Path, path: Path, name: str, gguf_type: str) -> None:
        family = gguf.MODEL_ARCH_NAMES[self.architecture.family]
        with closing(gguf.GGUFWriter(path, family)) as writer:
            writer.add_name(self.tokenizer_metadata.name_in_file(name))
            writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{gguf_type.upper()}"])
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            writer.add_sampling_temp(0.0)
            writer.add_sampling_penalty_repeat(1.0)
            writer.add_chat_template(self.template)
            self.architecture.add_metadata(writer)
            vocab_size = self.architecture.config.vocab_size
            self.tokenizer_metadata.add_metadata(writer, vocab_size, self.stop_ids)
            matrix_type = gguf.GGMLQuantizationType[gguf_type.upper()]
            write_tensors(writer, merged, self.architecture, matrix_type)


def _run_llama_quantize(source: Path, target: Path, gguf_type: str) -> None:
    command = ["llama-quantize", str(source), str(target), gguf_type]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        cause = " ".join(result.stderr.splitlines()[-2:])
        raise UserError(f"llama-quantize could not write {gguf_type}: {cause:.300} Choose q8_0.")
