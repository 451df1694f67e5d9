"""Build the one chat template of both exports, which gives any caller the trained prompt.

It is the stored template, behind a part that rewrites the caller's messages as training would have
written them. `without_serving_part` takes that part away again, for training on from an export.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from transformers import TokenizersBackend

from trunktune.data.patterns import literal_text
from trunktune.export.serving_rules import ServingRules
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompt_format import PromptFormat
from trunktune.prompts.template_fixes import (
    PROBE_QUESTION,
    SERVING_PART_END,
    SERVING_PART_START,
    make_portable,
)
from trunktune.prompts.template_sources import jinja_literal

MARKER_BREAK = "\u200b"
"""This zero-width space goes after the first character of a control token that a caller types."""

SERVER_VARIABLES = ("date_string", "datetime", "enable_thinking")
"""llama-server sets these itself. Once they are undefined again, the trained values apply."""

MAX_MAPPING_KEYS = 64

# llama.cpp's Jinja has no `dict`, so a mapping can be built only as a literal of a fixed size.
# The last entry fills its spare places.
_MAPPING_LITERAL = ", ".join(f"e[{place}][0]: e[{place}][1]" for place in range(MAX_MAPPING_KEYS))

# A macro can return only text, so these leave their result in `served.result`.
_MACROS = """\
{%- set served = namespace(messages=serving.system, result=none, breaks=0) %}
{%- macro build_mapping(entries) %}
    {%- if entries | length > serving.max_keys %}
        {{- raise_exception('An object is too large to have its control tokens broken.') }}
    {%- endif %}
    {%- set padded = namespace(entries=entries) %}
    {%- for _ in range(serving.max_keys - (entries | length)) %}
        {%- set padded.entries = padded.entries + [entries[-1]] %}
    {%- endfor %}
    {%- set e = padded.entries %}
    {%- set served.result = {MAPPING_LITERAL} %}
{%- endmacro %}
{%- macro break_markers(value, role) %}
    {%- set copy = namespace(value=value, parts=[], breaks_before=served.breaks) %}
    {%- if value is string %}
        {%- for group in serving.markers if (group[0] ~ group[1]) in value %}
            {%- for rest in group[2].split(serving.marker_break)
                    if (group[0] ~ rest) in value and (role ~ rest) not in serving.trusted %}
                {%- set broken = group[0] ~ serving.marker_break ~ rest %}
                {%- set copy.value = copy.value.replace(group[0] ~ rest, broken) %}
                {%- set served.breaks = served.breaks + 1 %}
            {%- endfor %}
        {%- endfor %}
    {%- elif value is mapping %}
        {%- for key in value %}
            {{- break_markers([key, value[key]], role) }}
            {%- set copy.parts = copy.parts + [served.result] %}
        {%- endfor %}
        {%- if served.breaks > copy.breaks_before %}
            {{- build_mapping(copy.parts) }}
            {%- set copy.value = served.result %}
        {%- endif %}
    {%- elif value is not none and value is iterable %}
        {%- for item in value %}
            {{- break_markers(item, role) }}
            {%- set copy.parts = copy.parts + [served.result] %}
        {%- endfor %}
        {%- set copy.value = copy.parts %}
    {%- endif %}
    {%- set served.result = copy.value %}
{%- endmacro %}
""".replace("MAPPING_LITERAL", _MAPPING_LITERAL)

# The system text is read even where it is ignored. Otherwise llama-server would conclude that the
# template has no system role, and would put that text into the user's message.
# llama-server learns the markers of reasoning from a chat that ends with some. So where the stored
# template writes none, such a message gets the markers that training gave it.
_REWRITE_REQUEST = """\
{%- if tools %}
    {{- break_markers(tools, 'tools') }}
    {%- set tools = served.result %}
{%- endif %}
{%- for message in messages %}
    {%- set sent = namespace(content=message.content, is_bare=true) %}
    {%- if sent.content and sent.content is not string and sent.content is not mapping
            and sent.content | rejectattr('type', 'eq', 'text') | list | length == 0 %}
        {%- set sent.content = sent.content | map(attribute='text') | join('') %}
    {%- endif %}
    {%- set is_cell = sent.content is string and message.role == 'user'
        and serving.around_cell | length > 0 %}
    {%- for added in serving.added if is_cell %}
        {%- set start = added[0] | length %}
        {%- set end = (sent.content | length) - (added[1] | length) %}
        {%- if sent.is_bare and start <= end and sent.content.startswith(added[0])
                and sent.content.endswith(added[1])
                and (not serving.between or serving.between in sent.content) %}
            {%- set sent.content = sent.content[start:end] %}
            {%- if serving.between %}
                {%- set sent.content = sent.content.split(serving.between)[0] %}
            {%- endif %}
            {%- set sent.is_bare = false %}
        {%- endif %}
    {%- endfor %}
    {{- break_markers(sent.content, message.role) }}
    {%- set content = (serving.around_cell | join(served.result)) if is_cell else served.result %}
    {%- if serving.ignores_system and message.role in ['system', 'developer'] %}
    {%- elif serving.reasoning and loop.last and message.reasoning_content
            and content is string and not message.tool_calls %}
        {{- break_markers(message.reasoning_content, message.role) }}
        {%- set text = serving.reasoning[0] ~ served.result ~ serving.reasoning[1] ~ content %}
        {%- set served.messages = served.messages + [{'role': message.role, 'content': text}] %}
    {%- elif message | length == 2 and message.role in ['system', 'user', 'assistant']
            and content is string %}
        {%- set served.messages = served.messages + [{'role': message.role, 'content': content}] %}
    {%- else %}
        {{- break_markers(message, message.role) }}
        {%- if message.content and content != message.content %}
            {{- build_mapping((served.result | items | list) + [['content', content]]) }}
        {%- endif %}
        {%- set served.messages = served.messages + [served.result] %}
    {%- endif %}
{%- endfor %}
"""


def may_reason(encoder: Encoder, rules: ServingRules) -> bool:
    """Return whether the model's replies may hold reasoning, if only an empty block of it."""
    markers = encoder.markers
    if rules.data_reasons or markers.reasoning_end.strip() in encoder.answer_prefix:
        return True
    prompt = encoder.renderer.prompt([PROBE_QUESTION])
    rules_it_out = prompt.rstrip().endswith(markers.reasoning_end.strip())
    return markers.has_own_reasoning and encoder.format.form is None and not rules_it_out


def served_template(format: PromptFormat, rules: ServingRules) -> str:
    tokenizer = TokenizersBackend.from_pretrained(format.tokenizer.path)
    stored = make_portable(tokenizer.chat_template)
    control_tokens = [
        token.content
        for token in tokenizer.added_tokens_decoder.values()
        if token.special and format.escapes and len(token.content) > 1
    ]
    system = rules.data_system or ""
    for token in control_tokens:
        system = system.replace(token, token[0] + MARKER_BREAK + token[1:])
    settings = {
        "around_cell": list(rules.around_cell),
        "between": rules.around_cell[1] if len(rules.around_cell) > 2 else "",
        "added": list(map(list, rules.added_texts)),
        "ignores_system": rules.ignores_system,
        "system": [] if rules.data_system is None else [{"role": "system", "content": system}],
        "marker_break": MARKER_BREAK,
        # Tokens are grouped by their first two characters, so that most texts skip the search.
        # None is written whole, because servers guess a model's family from its template's tokens.
        "markers": [
            [*opening, MARKER_BREAK.join(token[1:] for token in tokens)]
            for opening, tokens in groupby(sorted(control_tokens), key=lambda token: token[:2])
        ],
        "trusted": [
            role + token[1:]
            for token in control_tokens
            for role in _roles_trusted_with(token, format, rules)
        ],
        "max_keys": MAX_MAPPING_KEYS,
        "reasoning": _missing_reasoning_markers(format) if rules.data_reasons else [],
    }
    return (
        SERVING_PART_START
        + special_token_definitions(stored, tokenizer.special_tokens_map)
        + f"{{%- set serving = {jinja_literal(settings)} %}}\n"
        + "".join(
            f"{{%- set {name} = serving.undefined %}}\n"
            for name in SERVER_VARIABLES
            if name in stored
        )
        + _MACROS
        + _REWRITE_REQUEST
        + SERVING_PART_END
        + stored
    )


def special_token_definitions(template: str, tokens: Mapping[str, Any]) -> str:
    """Define the special tokens that a template uses, such as `bos_token`.

    llama.cpp would fill in `bos_token` and `eos_token` with its own, and knows no other names.
    """
    return "".join(
        f"{{%- set {name} = {jinja_literal(token)} %}}\n"
        for name, token in tokens.items()
        if isinstance(token, str) and name in template
    )


def _roles_trusted_with(token: str, format: PromptFormat, rules: ServingRules) -> list[str]:
    """Return the roles in whose messages the caller must write this token, as the config did."""
    config_texts = {
        "system": format.tokenizer.manifest.settings.system or "",
        "user": "" if rules.around_cell else literal_text(rules.pattern),
        "assistant": literal_text(format.patterns.output),
    }
    return [role for role, text in config_texts.items() if token in text]


def _missing_reasoning_markers(format: PromptFormat) -> list[str]:
    markers = Encoder(format).markers
    return [] if markers.has_own_reasoning else [markers.reasoning_start, markers.reasoning_end]
