"""Build the Go template with which Ollama writes the prompts of an export's Jinja template."""

import json
import re
from dataclasses import dataclass

from trunktune.export.serving_rules import ServingRules
from trunktune.prompts.markers import Markers
from trunktune.prompts.rendering import Renderer
from trunktune.prompts.template_fixes import PROBE_QUESTION

# Characters from Unicode's private use area mark where a template puts each text.
_SYSTEM_MARKER = "\ue000"
_CONTENT_MARKER = "\ue001"
_TURN_MARKERS = "\ue002\ue003\ue004\ue005\ue006"

# This white space stands on both sides of a marker, and is missing where a template trims a text.
_PADDING = "\v"

_GO_VARIABLES = {_SYSTEM_MARKER: "$.System", _CONTENT_MARKER: "$text"}
_GO_IS_LAST_MESSAGE = "eq (len (slice $.Messages $i)) 1"

# Go templates have no function that trims a text, and cannot subtract, except by slicing.
_GO_IS_SPACE = 'and . (eq (slice . BOUNDS) " " "\\n" "\\t" "\\r" "\\v" "\\f")'
_GO_STARTS_WITH_SPACE = _GO_IS_SPACE.replace("BOUNDS", "0 1")
_GO_ENDS_WITH_SPACE = _GO_IS_SPACE.replace("BOUNDS", "(len (slice . 1))")
# Each has its condition for dropping a byte, the bounds of what is left, and its last action.
_GO_TRIMMERS = {
    "trim_start": (_GO_STARTS_WITH_SPACE, "1", "{{ . }}"),
    "trim_end": (_GO_ENDS_WITH_SPACE, "0 (len (slice . 1))", "{{ . }}"),
    "trim": (_GO_STARTS_WITH_SPACE, "1", '{{ template "trim_end" . }}'),
}


@dataclass(frozen=True)
class ReplyFormat:
    """`answer_prefix` is what a model writes before an answer without reasoning.

    With `markers`, the model writes it, and Ollama takes the reasoning out of the reply. Without
    them, the prompt ends with the prefix, so that the reply begins with the answer.
    """

    answer_prefix: str = ""
    markers: Markers | None = None


def go_template(renderer: Renderer, rules: ServingRules, reply: ReplyFormat) -> str:
    """Return a Go template that writes the same prompts as the renderer's Jinja template.

    Jinja source cannot be translated in general, so this renders sample chats and copies the text
    around their messages.
    """
    with_system = _go_chat(renderer, rules, has_system=True)
    without_system = _go_chat(renderer, rules, has_system=False)
    chat = _go_if(".System", with_system, without_system)
    trimmers = _go_trimmers() if '{{ template "trim' in chat else ""
    return trimmers + chat + _go_reply_start(reply, renderer.prompt([PROBE_QUESTION]))


def _go_trimmers() -> str:
    return "".join(
        f'{{{{ define "{name}" }}}}'
        + _go_if(condition, f'{{{{ template "{name}" (slice . {bounds}) }}}}', last_action)
        + "{{ end }}"
        for name, (condition, bounds, last_action) in _GO_TRIMMERS.items()
    )


def _go_reply_start(reply: ReplyFormat, prompt: str) -> str:
    """Return the actions that follow the generation prompt."""
    prefix = _go_text(reply.answer_prefix)
    if reply.markers is None:
        return prefix
    start, end = reply.markers.reasoning_start, reply.markers.reasoning_end
    # Ollama learns the markers from the plain text around `.Thinking` in a loop over `.Messages`.
    declaration = _go_if("false", start.strip() + "{{ .Thinking }}" + end.strip(), "")
    # To apply a caller's schema, Ollama asks again, with the reasoning as a last, empty message.
    opening = "" if reply.markers.opens_reasoning(prompt) else _go_text(start)
    resumed = _go_if(
        f"and ({_GO_IS_LAST_MESSAGE}) $message.Thinking (not .Content)",
        opening + "{{ $message.Thinking }}" + _go_text(end.lstrip()),
        "",
    )
    loop = "{{ range $i, $message := .Messages }}" + declaration + resumed + "{{ end }}"
    # If a caller switches thinking off, Ollama leaves the reply as it is.
    return loop + _go_if("and .IsThinkSet (not .Think)", prefix, "")


@dataclass(frozen=True)
class _SamplePrompt:
    """A rendered sample chat, as pieces of a Go template.

    Each of `messages` writes one message and the text before it. `ending` follows the last one.
    """

    messages: list[str]
    ending: str


def _render_sample(renderer: Renderer, has_system: bool, turn_count: int) -> _SamplePrompt:
    markers = _TURN_MARKERS[:turn_count]
    chat = [{"role": "system", "content": _padded(_SYSTEM_MARKER)}] if has_system else []
    for index, marker in enumerate(markers):
        role = "user" if index % 2 == 0 else "assistant"
        chat.append({"role": role, "content": _padded(marker)})

    remainder = renderer.prompt(chat)
    messages = []
    for marker in markers:
        end = remainder.rfind(marker) + 1
        end += remainder.startswith(_PADDING, end)
        messages.append(_go_text(remainder[:end].replace(marker, _CONTENT_MARKER)))
        remainder = remainder[end:]
    return _SamplePrompt(messages, _go_text(remainder))


def _padded(marker: str) -> str:
    return _PADDING + marker + _PADDING


def _go_chat(renderer: Renderer, rules: ServingRules, has_system: bool) -> str:
    """Return the Go template for chats with a system message, or for those without one."""
    # A template may treat the first and the last user message differently from the others.
    single_turn = _render_sample(renderer, has_system, 1)
    multi_turn = _render_sample(renderer, has_system, len(_TURN_MARKERS))
    (only_user,) = single_turn.messages
    first_user, assistant, middle_user, _, last_user = multi_turn.messages

    # `$users` has a character for each user message so far, since Go templates cannot add.
    user = _go_if(
        "eq (len $users) 1",
        _go_if(_GO_IS_LAST_MESSAGE, only_user, first_user),
        _go_if(_GO_IS_LAST_MESSAGE, last_user, middle_user),
    )
    return (
        '{{ $users := "" }}{{ range $i, $_ := .Messages }}{{ $text := .Content }}'
        + '{{ if eq .Role "user" }}{{ $users = print $users "u" }}'
        + _go_take_cell(rules)
        + user
        + '{{ else if and (eq .Role "assistant") .Content }}'
        + assistant
        + "{{ end }}{{ end }}"
        + _go_if("eq (len $users) 1", single_turn.ending, multi_turn.ending)
    )


def _go_take_cell(rules: ServingRules) -> str:
    """Return actions that leave only the cell in `$text`, if the caller added `prompt.input`."""
    if len(rules.around_cell) != 2:  # Go templates cannot search for the text between two cells.
        return ""
    actions = ""
    for start, end in reversed(rules.added_texts):
        start_bytes = len(start.encode())
        end_bytes = len(end.encode())
        cell_end = f"(len (slice $text {end_bytes}))"
        condition = (
            f"and (ge (len $text) {start_bytes + end_bytes})"
            f" (eq (slice $text 0 {start_bytes}) {_go_quoted(start)})"
            f" (eq (slice $text {cell_end}) {_go_quoted(end)})"
        )
        actions = _go_if(
            condition, f"{{{{ $text = slice $text {start_bytes} {cell_end} }}}}", actions
        )
    return actions


def _go_if(condition: str, then: str, otherwise: str) -> str:
    if then == otherwise:
        return then
    return "{{ if " + condition + " }}" + then + "{{ else }}" + otherwise + "{{ end }}"


def _go_text(text: str) -> str:
    """Return Go actions that write the text, with a variable in the place of each marker."""
    pieces = re.split(f"({_PADDING}?[{_SYSTEM_MARKER}{_CONTENT_MARKER}]{_PADDING}?)", text)
    return "".join(map(_go_piece, filter(None, pieces)))


def _go_piece(piece: str) -> str:
    """Return the action for a text, or for a marker with what is left of its padding."""
    variable = _GO_VARIABLES.get(piece.strip(_PADDING))
    keeps_start, keeps_end = piece.startswith(_PADDING), piece.endswith(_PADDING)
    if variable is None or (keeps_start and keeps_end):
        return f"{{{{ {variable or _go_quoted(piece)} }}}}"
    trimmer = "trim_end" if keeps_start else "trim_start" if keeps_end else "trim"
    return f'{{{{ template "{trimmer}" {variable} }}}}'


def _go_quoted(text: str) -> str:
    # Quoted, and with no quotation mark inside, a text can end neither its action nor the
    # Modelfile's template.
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace('\\"', "\\u0022")
    return f'"{escaped}"'
