"""Choose the settings that only an API log needs."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from trunktune.config import SPLITS, LogPart
from trunktune.data.conversation import Conversation
from trunktune.data.prompts import Prompts

MIN_SHARE_WITH_INSTRUCTIONS = 0.5
"""Not every request needs them, because the records that `/predict` logs have none."""
MIN_SHARE_WITH_TIME = 0.9
_URL_BY_MODEL_PREFIX = {
    ("gpt", "chatgpt", "ft:", "o1", "o3", "o4"): ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("claude",): ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
}
_UNKNOWN_API = ("http://localhost:4000/v1", "API_KEY")

_Turns = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class LogSettings:
    """`instructions` is the text of what is dropped, for a rival that still needs it."""

    drop: list[LogPart]
    instructions: str
    has_times: bool
    model: str
    notes: list[str]

    @property
    def api(self) -> tuple[str, str]:
        """A guess at the logged model's address, and at the variable that has its key."""
        known = (api for start, api in _URL_BY_MODEL_PREFIX.items() if self.model.startswith(start))
        return next(known, _UNKNOWN_API)


def choose_log_settings(prompts: Prompts, is_constrained: bool) -> LogSettings:
    """Instructions are dropped only from labels and JSON.

    Free text keeps them, as the base model is told its task in no other way, and must be beaten.
    """
    systems: Counter[str] = Counter()
    histories: Counter[_Turns] = Counter()
    models: Counter[str] = Counter()
    times: Counter[str] = Counter()
    has_tools = False
    for chat in chain.from_iterable(map(prompts.conversations, SPLITS)):
        systems["\n\n".join(each.content for each in chat.messages if each.role == "system")] += 1
        histories[_history(chat)] += 1
        models[chat.rows[0].get("logged_model") or ""] += 1
        times[chat.rows[0].get("timestamp") or ""] += 1
        has_tools |= bool(chat.tools) or chat.has_tool_calls

    drop: list[LogPart] = []
    texts = []
    notes = []
    if is_constrained and _is_fixed(systems, ""):
        drop.append("system")
        texts.append(max(systems, key=len))
    elif is_constrained and (versions := len(systems.keys() - {""})) > 1:
        notes.append(
            f"The requests have {versions:,} different system prompts, so these are kept. If they "
            "all set one task, write `drop: [system]` under data, which makes the model quicker."
        )
    if is_constrained and not has_tools and _is_fixed(histories, ()):
        drop.append("history")
        turns = (f"{role.title()}: {text}" for role, text in max(histories, key=len))
        texts.append("\n".join(["Examples:", *turns]))
    timed = times.total() - times.pop("", 0)
    return LogSettings(
        drop,
        instructions="\n\n".join(texts),
        has_times=len(times) > 1 and timed >= MIN_SHARE_WITH_TIME * systems.total(),
        model=max(models, key=lambda model: models[model] if model else 0) or "MODEL",
        notes=notes,
    )


def _history(chat: Conversation) -> _Turns:
    earlier = chat.messages[:-2]
    return tuple((message.role, message.content) for message in earlier if message.role != "system")


def _is_fixed(counts: Counter[str] | Counter[_Turns], absent: object) -> bool:
    """Return whether most requests have one value, and the others none."""
    filled = [count for value, count in counts.items() if value != absent]
    return len(filled) == 1 and filled[0] >= MIN_SHARE_WITH_INSTRUCTIONS * counts.total()
