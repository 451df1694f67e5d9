"""List the chat templates that TRL ships, and rulm's four, and make encoders for them."""

import re
from importlib.util import find_spec
from pathlib import Path

from support import REAL_DATA, conversation_of, encoder_for
from tiny_tokenizers import tiny_tokenizer
from trunktune.prompts.turns import Turn

TRL_TEMPLATES = sorted((Path(find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
_IMAGE_TEMPLATE = re.compile("idefics|smolvlm|llava")
IMAGE_TEMPLATES = [path for path in TRL_TEMPLATES if _IMAGE_TEMPLATE.match(path.name)]
TEMPLATES = [path for path in TRL_TEMPLATES if path not in IMAGE_TEMPLATES]
TEMPLATES += sorted((REAL_DATA / "rulm_templates").glob("*.json"))
_CONTROL_TOKEN = re.compile(
    r"<\|[\w-]+\|?>|<\w+\|>|<｜[^｜]+｜>|<(?:start|end)_of_turn>|\[/?[A-Z_]{4,}\]|\[gMASK\]|<sop>"
)
WEATHER = {
    "name": "get_weather",
    "description": "The forecast.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "Where."}},
        "required": ["city"],
    },
}


def prepared(path, family, **settings):
    """Return an encoder and a tiny tokenizer that has the template's control tokens."""
    control = sorted(set(_CONTROL_TOKEN.findall(path.read_text(encoding="utf-8"))))
    return encoder_for(tiny_tokenizer(family, control=control), template=str(path), **settings)


def turns_of(encoder, messages, tools=None):
    """Encode a chat, and check that no turn is dropped."""
    turns = list(encoder.turns(conversation_of(messages, tools)))
    assert all(isinstance(turn, Turn) for turn in turns), turns
    return turns
