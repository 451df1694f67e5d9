"""Write the Modelfile with which Ollama gives the evaluated answers, or say why there is none."""

import re
from dataclasses import dataclass

from trunktune.contenders.model import Model
from trunktune.export.gguf.go_template import ReplyFormat, go_template
from trunktune.export.gguf.writing import GgufWriter
from trunktune.export.served_template import may_reason
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.template_fixes import PROBE_QUESTION
from trunktune.runtime.pages import render_page

# Ollama gives these families to llama.cpp. Its own engine leaves out YaRN's scaling of attention.
_FAMILIES_WITH_YARN = ("llama", "mistral", "qwen2", "smollm3")

# Ollama writes every prompt of a Gemma 4 model in this form, whatever the Modelfile's template is.
_GEMMA4_PROMPT = re.compile(
    r"<bos>(<\|turn>system\n(?P<thinks><\|think\|>\n)?(?P<system>.*?)<turn\|>\n)?"
    r"<\|turn>user\n.*<turn\|>\n<\|turn>model\n(?P<empty_thought><\|channel>thought\n<channel\|>)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class OllamaSetup:
    """`modelfile` is empty if Ollama would not give the evaluated answers. `note` then says why.

    Without `uses_our_template`, a caller must write the prompt format, as `note` explains.
    """

    modelfile: str = ""
    note: str = ""
    uses_our_template: bool = True


def ollama_setup(writer: GgufWriter, model: Model) -> OllamaSetup:
    config = writer.architecture.config
    has_yarn = config.rope_parameters.get("rope_type") == "yarn"
    if has_yarn and config.model_type not in _FAMILIES_WITH_YARN:
        return _refusal("Ollama computes this family's YaRN scaling differently")
    if config.model_type.startswith("gemma4"):
        return _gemma4_setup(writer, model)
    reply = _reply_format(writer, model)
    keeps_tokens = _prefix_keeps_its_tokens_in_a_prompt(model.prompter.encoder)
    if not keeps_tokens and reply.markers is None:
        return _refusal(
            "Ollama would read the empty reasoning before each answer as other tokens than were "
            "trained, which `prompt.template_kwargs: {enable_thinking: false}` avoids"
        )
    template = go_template(writer.renderer, writer.rules, reply)
    note = "In Ollama, leave thinking on: without it, the prompt is not the evaluated one."
    modelfile = _modelfile(writer, [f'TEMPLATE """{template}"""'])
    return OllamaSetup(modelfile, "" if keeps_tokens else note)


def _prefix_keeps_its_tokens_in_a_prompt(encoder: Encoder) -> bool:
    """A prompt's last line break and an answer prefix's first may become one token, for example."""
    vocabulary = encoder.vocabulary
    prompt = encoder.renderer.prompt([PROBE_QUESTION])
    trained = [*vocabulary.encode(prompt), *vocabulary.encode_continuation(encoder.answer_prefix)]
    return list(vocabulary.encode(prompt + encoder.answer_prefix)) == trained


def _reply_format(writer: GgufWriter, model: Model) -> ReplyFormat:
    encoder = model.prompter.encoder
    markers = encoder.markers
    # Ollama can take reasoning out of a reply, but no marker that opens the answer itself. It also
    # applies a schema only from a reply's first token, or after reasoning that is not empty.
    if markers.answer_start or _has_schema(model) or not may_reason(encoder, writer.rules):
        return ReplyFormat(encoder.answer_prefix)
    return ReplyFormat(encoder.answer_prefix, markers)


def _gemma4_setup(writer: GgufWriter, model: Model) -> OllamaSetup:
    """Choose the one of Ollama's built-in prompts for Gemma 4 that is the trained prompt."""
    prompt = _GEMMA4_PROMPT.fullmatch(writer.renderer.prompt([PROBE_QUESTION]))
    if prompt is None or '"""' in (prompt["system"] or ""):
        return _refusal("Ollama has its own prompt for Gemma 4, which is not the trained one")
    # Ollama's parser of reasoning also switches thinking on, and then applies a schema too late.
    if _has_schema(model) if prompt["thinks"] else writer.rules.data_reasons:
        return _refusal("Ollama cannot separate this Gemma 4 model's reasoning from its answer")
    lines = [
        f"RENDERER {'gemma4-large' if prompt['empty_thought'] else 'gemma4-small'}",
        f"PARSER {'gemma4' if prompt['thinks'] else 'passthrough'}",
    ]
    if prompt["system"]:
        lines.append(f'SYSTEM """{prompt["system"]}\n"""')  # Ollama trims the line break again.
    duties = []
    if writer.rules.around_cell:
        duties.append("write each message in the prompt format, as the card's request does")
    if writer.rules.ignores_system:
        duties.append("send no system message")
    note = f"Ollama takes no template for Gemma 4, so with Ollama, {', and '.join(duties)}."
    return OllamaSetup(_modelfile(writer, lines), note if duties else "", uses_our_template=False)


def _has_schema(model: Model) -> bool:
    form = model.spec.format.form
    return form is not None and form.json_schema is not None


def _modelfile(writer: GgufWriter, prompt_lines: list[str]) -> str:
    return render_page("trunktune.export", "Modelfile", writer=writer, prompt_lines=prompt_lines)


def _refusal(reason: str) -> OllamaSetup:
    return OllamaSetup(note=f"There is no Modelfile, because {reason}. Serve it with llama-server.")
