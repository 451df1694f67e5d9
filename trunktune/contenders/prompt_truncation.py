"""See from a server's token counts that it has truncated a prompt, as Ollama does in silence."""

import math

from trunktune.contenders.chat_client import TOKEN_LIMIT_KEYS, ChatClient
from trunktune.contenders.response import Request, Response
from trunktune.data.cells import as_text

TRUNCATED_PROMPT = (
    "the server truncated the prompt; give it a longer context (Ollama's num_ctx), or use fewer "
    "shots"
)
MIN_CONTEXT_TOKENS = 256
MIN_CREDIBLE_TOKENS = 32
"""A lower count for a long prompt is a placeholder, from a server that does not count."""
_TEMPLATE_TOKENS_PER_MESSAGE = 8
_PADDING = "one two three "


class TruncationCheck:
    """Ask a doubtful prompt again with a few more words. A whole prompt's count must then grow.

    Only a length between the longest whole prompt and the shortest truncated one is asked about.
    """

    def __init__(self, client: ChatClient) -> None:
        self._client = client
        self._longest_whole = 0
        self._shortest_truncated = math.inf

    def is_truncated(self, body: Request, response: Response) -> bool:
        if self._client.is_verbatim:
            return has_too_few_tokens(body, response)
        if not (response.is_from_ollama or has_too_few_tokens(body, response)):
            return False
        length = _most_tokens(body)
        if length <= max(self._longest_whole, MIN_CONTEXT_TOKENS) or not response.prompt_tokens:
            return False
        if length >= self._shortest_truncated:
            return True
        padded_tokens = self._client.send(_padded(body), 0).prompt_tokens
        if padded_tokens > response.prompt_tokens:
            self._longest_whole = max(self._longest_whole, length)
            return False
        if padded_tokens:  # A request that failed says nothing about other prompts.
            self._shortest_truncated = min(self._shortest_truncated, length)
        return True


def has_too_few_tokens(body: Request, response: Response) -> bool:
    """Return whether the server counted less than a token for each word and each message."""
    fewest = sum(len(message["content"].split()) + 1 for message in body["messages"])
    return fewest > MIN_CONTEXT_TOKENS and MIN_CREDIBLE_TOKENS <= response.prompt_tokens < fewest


def _most_tokens(body: Request) -> int:
    """No token is shorter than a byte."""
    lengths = [len(message["content"].encode()) for message in body["messages"]]
    calls = [message["tool_calls"] for message in body["messages"] if "tool_calls" in message]
    of_tools = sum(len(as_text(part).encode()) for part in (body.get("tools"), *calls))
    return sum(lengths) + of_tools + _TEMPLATE_TOKENS_PER_MESSAGE * len(lengths)


def _padded(body: Request) -> Request:
    """Lengthen the oldest message after the system text, which is the first to be dropped."""
    messages = list(body["messages"])
    index = next((i for i, message in enumerate(messages) if message["role"] != "system"), 0)
    messages[index] = messages[index] | {"content": _PADDING + messages[index]["content"]}
    return body | dict.fromkeys(TOKEN_LIMIT_KEYS, 1) | {"messages": messages}
