"""Build the template that is stored: the chosen one, with the config's defaults and its gaps fixed.

All of it is Jinja, so that whoever serves the export gets the prompts that were trained.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import TemplateSyntaxError

from trunktune.errors import UserError
from trunktune.prompts.rendering import Chat, Renderer, Tools
from trunktune.prompts.template_sources import jinja_literal
from trunktune.prompts.turns import ChatRefusedError

_DEFAULT_SYSTEM = """\
{%- if messages[0].role != 'system' %}
    {%- set messages = [{'role': 'system', 'content': SYSTEM}] + messages %}
{%- endif %}
"""

_SYSTEM_INTO_USER = """\
{%- if messages[0].role == 'system' %}
    {%- set opening = messages[0].content %}
    {%- if messages | length > 1 and messages[1].role == 'user' %}
        {%- set opening = opening ~ '\\n\\n' ~ messages[1].content %}
        {%- set messages = messages[1:] %}
    {%- endif %}
    {%- set messages = [{'role': 'user', 'content': opening}] + messages[1:] %}
{%- endif %}
"""

# Templates that were made for images expect each message's content to be a list of parts.
_TEXT_AS_PARTS = """\
{%- set parts = namespace(messages=[]) %}
{%- for message in messages %}
    {%- set content = [{'type': 'text', 'text': message.content or ''}] %}
    {%- set parts.messages = parts.messages + [{'role': message.role, 'content': content}] %}
{%- endfor %}
{%- set messages = parts.messages %}
"""

HERMES_TOOLS = """\
{%- if tools or messages | selectattr('tool_calls') | first is defined
        or messages | selectattr('role', 'eq', 'tool') | first is defined %}
    {%- set hermes = namespace(messages=[], text='') %}
    {%- if tools %}
        {%- set listed %}{% for tool in tools %}{{ tool | tojson ~ '\\n' }}{% endfor %}{% endset %}
        {%- set hermes.text = 'You may call these functions:\\n<tools>\\n'
            ~ listed ~ '</tools>\\nTo call one, write:\\n'
            ~ '<tool_call>\\n{"name": <its name>, "arguments": <a JSON object>}\\n</tool_call>' %}
        {%- if messages[0].role == 'system' %}
            {%- set hermes.text = messages[0].content ~ '\\n\\n' ~ hermes.text %}
            {%- set messages = messages[1:] %}
        {%- endif %}
        {%- set hermes.messages = [{'role': 'system', 'content': hermes.text}] %}
    {%- endif %}
    {%- for message in messages %}
        {%- set hermes.text = message.content or '' %}
        {%- for call in message.tool_calls or [] %}
            {%- set given = call.function.arguments %}
            {%- set hermes.text = hermes.text ~ ('\\n' if hermes.text else '')
                ~ '<tool_call>\\n{"name": ' ~ call.function.name | tojson ~ ', "arguments": '
                ~ (given if given is string else given | tojson) ~ '}\\n</tool_call>' %}
        {%- endfor %}
        {%- if message.role == 'tool' %}
            {%- set hermes.text = '<tool_response>\\n' ~ hermes.text ~ '\\n</tool_response>' %}
            {%- if not loop.first and loop.previtem.role == 'tool' %}
                {%- set hermes.text = hermes.messages[-1].content ~ '\\n' ~ hermes.text %}
                {%- set hermes.messages = hermes.messages[:-1] %}
            {%- endif %}
        {%- endif %}
        {%- set plain = {'role': message.role | replace('tool', 'user'), 'content': hermes.text} %}
        {%- if message.reasoning_content %}
            {%- set plain = {'role': plain.role, 'content': plain.content,
                'reasoning_content': message.reasoning_content} %}
        {%- endif %}
        {%- set hermes.messages = hermes.messages + [plain] %}
    {%- endfor %}
    {%- set messages = hermes.messages %}
    {%- set tools = none %}
{%- endif %}
"""
_ANY_HERMES_TOOLS = re.compile(
    r"\{%- if tools or messages \| selectattr\('tool_calls'\).*?"
    r"\{%- set messages = hermes.messages %}.*?\{%- endif %}\n",
    re.DOTALL,
)

# Between these lines, an export's template rewrites its caller's messages.
SERVING_PART_START = "{#- trunktune: this part rewrites the messages of a caller as trained. #}\n"
SERVING_PART_END = "{%- set messages = served.messages %}\n"

# These messages are rendered to find out what a template does with them.
PROBE_QUESTION = {"role": "user", "content": "probe-question"}
PROBE_ANSWER = {"role": "assistant", "content": "probe-answer"}
_PROBE_SYSTEM = {"role": "system", "content": "probe-system"}
_PROBE_ARGUMENT = {"type": "string", "description": "A word."}
_PROBE_TOOL = {
    "name": "probe_tool",
    "description": "probe-definition",
    "parameters": {"type": "object", "properties": {"word": _PROBE_ARGUMENT}, "required": ["word"]},
}
_PROBE_CALL = {"name": "probe_tool", "arguments": {"word": "probe-argument"}}
PROBE_TOOLS = [{"type": "function", "function": _PROBE_TOOL}]
PROBE_TOOL_CALL: dict[str, Any] = {"type": "function", "id": "call00001", "function": _PROBE_CALL}
_PROBE_TOOL_CHAT: Chat = [
    PROBE_QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [PROBE_TOOL_CALL]},
    {"role": "tool", "content": "probe-result", "tool_call_id": "call00001", "name": "probe_tool"},
]


@dataclass(frozen=True)
class FixedTemplate:
    """A template's new source, and which fixes it needed.

    `hermes_tools` says that tools are written into the text, and `system_in_user` that the system
    text opens the first user message.
    """

    source: str
    hermes_tools: bool
    system_in_user: bool


def fix_template(
    source: str,
    special_tokens: Mapping[str, Any],
    system: str,
    defaults: Mapping[str, Any],
    add_bos: bool | None,
) -> FixedTemplate:
    """Find out what the template does by trying it, and add what it lacks.

    `system` is the default system text, and `defaults` has values for the template's variables.
    An `add_bos` of None leaves the template's BOS as it is.
    """
    variables = ""
    for name, value in defaults.items():
        variables += (
            f"{{%- set {name} = {name} if {name} is defined else {jinja_literal(value)} %}}\n"
        )
    bos_token = special_tokens.get("bos_token")
    if "bos_token" in source and not bos_token:
        variables += "{%- set bos_token = '' %}\n"
    source = variables + _freeze_date(source.removesuffix("\n"))
    if problem := _plain_chat_problem(source, special_tokens):
        source = _TEXT_AS_PARTS + source
        if _plain_chat_problem(source, special_tokens):
            raise UserError(f"prompt.template {problem}. Fix the template, or choose another.")
    renderer = Renderer(source, special_tokens)

    system_in_user = not _renders(renderer, [_PROBE_SYSTEM, PROBE_QUESTION], [], ["probe-system"])
    tool_texts = ["probe-definition", "probe-argument", "probe-result"]
    hermes_tools = not _renders(renderer, _PROBE_TOOL_CHAT, PROBE_TOOLS, tool_texts)

    output = "rendered"  # This Jinja expression is extended by each change to the rendered text.
    if bos_token and add_bos is not None:
        opening = jinja_literal(bos_token if add_bos else "")
        output = f"{opening} ~ {_rendered_without(jinja_literal(bos_token))}"
    # A space at the end of a prompt belongs to the answer's first token.
    if renderer.prompt([PROBE_QUESTION | {"content": "probe "}]).endswith(" "):
        output = f"({output}).rstrip(' ' if add_generation_prompt else '')"
    if output != "rendered":
        source = f"{{%- set rendered %}}{source}{{% endset %}}{{{{ {output} }}}}"

    preamble = ""
    if system:
        preamble += _DEFAULT_SYSTEM.replace("SYSTEM", jinja_literal(system))
    if hermes_tools:
        preamble += HERMES_TOOLS
    if system_in_user:
        preamble += _SYSTEM_INTO_USER
    return FixedTemplate(preamble + source + "\n", hermes_tools, system_in_user)


def without_serving_part(source: str) -> str:
    """Return the template that an export was trained with. Any other template is unchanged."""
    return (
        source.partition(SERVING_PART_END)[2] if source.startswith(SERVING_PART_START) else source
    )


def without_default_system(source: str) -> str:
    """Take away the default system text that an earlier training put into the template."""
    before, after = map(re.escape, _DEFAULT_SYSTEM.split("SYSTEM"))
    return re.sub(f"{before}.*{after}", "", source)


def make_portable(source: str) -> str:
    """Replace the methods and filters that release 6b4ada5 stored, which other servers lack."""
    if "| map('tojson')" in source:
        source = _ANY_HERMES_TOOLS.sub(lambda _: HERMES_TOOLS, source, count=1)
    removeprefix_call = r'rendered\.removeprefix\(("(?:[^"\\]|\\.)*")\)'
    source = re.sub(removeprefix_call, lambda call: _rendered_without(call[1]), source)
    return source.replace(
        "message.content.join(frames[message.role])", "frames[message.role] | join(message.content)"
    )


def _plain_chat_problem(source: str, special_tokens: Mapping[str, Any]) -> str | None:
    """Return why the template cannot write a plain question and answer, or None if it can."""
    try:
        renderer = Renderer(source, special_tokens)
        prompt = renderer.prompt([PROBE_QUESTION])
        finished = renderer.finished([PROBE_QUESTION, PROBE_ANSWER])
    except (TemplateSyntaxError, ChatRefusedError) as error:
        return f"fails on a plain chat: {error}"
    if PROBE_QUESTION["content"] not in prompt or PROBE_ANSWER["content"] not in finished:
        return "does not write the text of a chat's messages"
    return None


def _renders(renderer: Renderer, chat: Chat, tools: Tools, expected: list[str]) -> bool:
    """Return whether the template accepts the chat, and writes all the expected texts."""
    try:
        prompt = renderer.prompt(chat, tools)
    except ChatRefusedError:
        return False
    return all(text in prompt for text in expected)


def _rendered_without(prefix: str) -> str:
    """Return a Jinja expression for `rendered` without a prefix, which is given as a literal."""
    return f"(rendered[{prefix} | length:] if rendered.startswith({prefix}) else rendered)"


def _freeze_date(source: str) -> str:
    """Write today's date into the template, or the export's prompt would change every day."""
    call = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
    return re.sub(call, lambda match: jinja_literal(datetime.now().strftime(match[2])), source)
