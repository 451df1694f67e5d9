"""Turn a conversation into token ids. Training, evaluation and `inspect` all come through here.

Each assistant turn is encoded after exactly the ids that generation would start from. Its target
ends with a stop token, and nothing is masked by token id.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from trunktune.data.conversation import Conversation, Message
from trunktune.prompts.answer_text import AnswerWriter
from trunktune.prompts.call_notation import find_call_notation
from trunktune.prompts.markers import TYPED_MARKERS, find_markers
from trunktune.prompts.prompt_format import PromptFormat
from trunktune.prompts.rendering import Renderer
from trunktune.prompts.reply_parser import ReplyParser
from trunktune.prompts.template_fixes import HERMES_TOOLS, PROBE_ANSWER, PROBE_QUESTION
from trunktune.prompts.truncation import encode_first_that_fits, round_starts, truncate_history
from trunktune.prompts.turns import ChatRefusedError, Dropped, Turn
from trunktune.prompts.vocabulary import ESCAPE_MARK, Vocabulary
from trunktune.tree.merge import Example, Ids, shared_length

MAX_CONTROL_TOKEN_LENGTH = 200


class Encoder:
    """An encoder turns conversations into token ids in one prompt format."""

    def __init__(self, format: PromptFormat) -> None:
        # A cached run imports this module, and must not wait for transformers.
        from transformers import TokenizersBackend  # noqa: PLC0415

        # The model's own tokenizer class may rebuild the tokenizer or need remote code.
        tokenizer = TokenizersBackend.from_pretrained(format.tokenizer.path)
        self.format = format
        self.config = format.encoding
        self.vocabulary = Vocabulary(tokenizer, format.escapes)
        self.renderer = Renderer(
            tokenizer.chat_template, tokenizer.special_tokens_map, tools_only=HERMES_TOOLS
        )
        self.stop_ids = format.stop_ids
        self.eos_id: int = tokenizer.eos_token_id
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._bos_ids = [tokenizer.bos_token_id] if adds_bos else []
        self._final_control_token = re.compile(f"(?:{self.vocabulary.control_pattern})$")
        self._stop_tokens = tuple(filter(None, map(tokenizer.convert_ids_to_tokens, self.stop_ids)))
        self._text_after_stop = self._find_text_after_stop()
        self.markers = find_markers(self.renderer, self._stop_tokens)
        # A stored version is scored and constrained in the very tokens that it was trained on.
        if format.tokenizer.manifest.trains_markers:
            self.writer = AnswerWriter(self.renderer, self.markers, closes_reasoning=True)
        else:
            self.writer = AnswerWriter(self.renderer, TYPED_MARKERS, closes_reasoning=False)

    def __reduce__(self) -> tuple[type["Encoder"], tuple[PromptFormat]]:
        """Let a worker process build its own encoder, as compiled templates cannot be sent."""
        return Encoder, (self.format,)

    @cached_property
    def answer_prefix(self) -> str:
        """The text that is trained between a prompt and an answer that has no reasoning."""
        prompt = self.renderer.prompt([PROBE_QUESTION])
        text = self.writer.text([PROBE_QUESTION], PROBE_ANSWER, (), prompt)
        return text.rpartition(PROBE_ANSWER["content"])[0]

    @cached_property
    def parser(self) -> ReplyParser:
        markers = self.markers
        is_open = markers.opens_reasoning(self.renderer.prompt([PROBE_QUESTION]))
        stays_open = is_open and markers.reasoning_end.strip() not in self.answer_prefix
        notation = find_call_notation(self.renderer, markers, self._stop_tokens)
        return ReplyParser(markers, notation, answers_inside_reasoning=stays_open)

    def chat(self, conversation: Conversation) -> "EncodedChat":
        return EncodedChat(self, conversation)

    def turns(self, conversation: Conversation) -> Iterator[Turn | Dropped]:
        """Yield every turn that the config trains, in order, or why it cannot be trained."""
        chat = self.chat(conversation)
        max_length = self.config.max_length
        # Where each encoded turn's history starts. No later turn can start earlier.
        history_starts: dict[int, int] = {}
        # These turns' prompts are too long and may not be truncated, so no later turn fits either.
        overflowing: set[int] = set()
        for index in conversation.answers():
            message = conversation.messages[index]
            if not message.trained or (self.config.train_on == "last" and not message.final):
                continue
            if message.is_empty:
                yield Dropped("empty_answer")
                continue
            if message.role == "text":
                yield from self.text_windows(message, index)
                continue
            history = conversation.history(index)
            if not history:  # A greeting that opens the chat is context for the later turns.
                yield Dropped("empty_prompt")
                continue
            if overflowing and not overflowing.isdisjoint(history):
                yield Dropped("too_long")
                continue
            encoded_before = (earlier for earlier in reversed(history) if earlier in history_starts)
            follows = next(encoded_before, None)
            earliest = history_starts[follows] if follows else 0
            try:
                turn, start = chat.fit(index, history, follows, earliest)
            except ChatRefusedError as error:
                yield Dropped("refused_by_template", str(error))
                continue
            if turn.length > max_length:
                if self.config.truncate == "right" and len(turn.prompt) >= max_length:
                    overflowing.add(index)
                yield Dropped("too_long", length=turn.length)
            elif len(turn.prompt) == 0:
                yield Dropped("empty_prompt")
            else:
                history_starts[index] = start
                yield turn

    def text_windows(self, message: Message, index: int) -> Iterator[Turn]:
        """Split raw text into windows that overlap by a token, as a window's first is untrained."""
        text_ids = self.vocabulary.encode(self.vocabulary.escape(message.content))
        # Text that is already formatted has its own BOS and EOS, perhaps with white space after it.
        bos_ids = [] if text_ids[:1].tolist() == self._bos_ids else self._bos_ids
        eos_positions = np.flatnonzero(text_ids == self.eos_id)
        if len(eos_positions) > 0:
            last_eos = eos_positions[-1]
            if not self.vocabulary.decode(text_ids[last_eos + 1 :]).strip():
                text_ids = text_ids[:last_eos]
        ids = np.concatenate([bos_ids, text_ids, [self.eos_id]]).astype(np.int32)
        for start in range(0, len(ids) - 1, self.config.max_length - 1):
            window = ids[start : start + self.config.max_length]
            yield Turn(index, window[:1], window[1:], first_trained=1)

    def encode_target(self, text: str, ends_chat: bool) -> Ids:
        """Encode an answer up to its closing stop token, and append EOS if it has none."""
        trimmed = text.removesuffix(self._text_after_stop)
        if trimmed.endswith(self._stop_tokens):
            text = trimmed
        stop_end = self._find_end_of_stop_token(text)
        ids = self.vocabulary.encode_continuation(text[:stop_end])
        wants_eos = ends_chat and self.config.add_eos and self.eos_id not in ids[-1:]
        if stop_end is None or wants_eos:
            return np.append(ids, np.int32(self.eos_id))
        return ids

    def _find_end_of_stop_token(self, text: str) -> int | None:
        """Find the first stop token in the control tokens and white space that end the text."""
        stop_end = None
        end = len(text)
        while end > 0:
            end = len(text[:end].rstrip())
            search_from = max(end - MAX_CONTROL_TOKEN_LENGTH, 0)
            token = self._final_control_token.search(text, search_from, end)
            if token is None:
                break
            if token[0] in self._stop_tokens:
                stop_end = end
            end = token.start()
        return stop_end

    def _find_text_after_stop(self) -> str:
        """Return what the template writes after a turn's stop token. Some open the next turn."""
        chat = self.renderer.finished([PROBE_QUESTION, PROBE_ANSWER])
        after_answer = chat.rpartition(PROBE_ANSWER["content"])[2]
        any_stop_token = "|".join(map(re.escape, self._stop_tokens))
        pieces = re.split(any_stop_token, after_answer, maxsplit=1)
        return pieces[1] if len(pieces) > 1 else ""


class EncodedChat:
    """One conversation in the form that templates take, with its text escaped.

    A history is a list of indices into the conversation's messages.
    """

    def __init__(self, encoder: Encoder, conversation: Conversation) -> None:
        self.encoder = encoder
        self.conversation = conversation
        self.tools = encoder.vocabulary.escape_nested(conversation.tools)
        self.messages = [self._escape_message(message) for message in conversation.messages]

    def fit(
        self, index: int, history: list[int], follows: int | None = None, earliest: int = 0
    ) -> tuple[Turn, int]:
        """Encode a turn with as many rounds as fit, and return the index at which they start.

        The history starts no sooner than `earliest`. The turn may still be too long.
        """
        config = self.encoder.config
        messages = self.conversation.messages

        def encode_from(start: int) -> Turn:
            remaining = truncate_history(messages, history, start) if start else history
            prompt, target = self._encode_turn(index, remaining)
            first_trained = len(prompt)
            if config.train_on == "all":
                first_trained = max(self._count_already_trained(remaining, follows, prompt), 1)
            return Turn(
                index,
                prompt,
                target,
                first_trained,
                follows,
                truncated=start > 0,
                loses_system=self.loses_system(remaining),
            )

        starts = round_starts(messages, history, earliest) if config.truncate == "left" else [0]
        return encode_first_that_fits(
            starts, encode_from, lambda turn: turn.length <= config.max_length
        )

    def fit_pair(self, chosen: int) -> tuple[Turn, Turn]:
        """Encode this answer and the rejected one, after the history that fits with the longer."""
        history = self.conversation.history(chosen)
        rejected = self.conversation.rejected_sibling(chosen)
        assert rejected is not None
        chosen_turn, chosen_start = self.fit(chosen, history)
        rejected_turn, rejected_start = self.fit(rejected, history, earliest=chosen_start)
        if rejected_start > chosen_start:
            chosen_turn, _ = self.fit(chosen, history, earliest=rejected_start)
        return chosen_turn, rejected_turn

    def fit_prompt(self, index: int) -> tuple[Ids, int]:
        """Return the ids that generation starts from, and where their truncated history starts."""
        messages = self.conversation.messages
        history = self.conversation.history(index)
        max_length = self.encoder.config.max_length

        def encode_from(start: int) -> Ids:
            text = self._render_prompt(truncate_history(messages, history, start))
            return self.encoder.vocabulary.encode(text)

        starts = round_starts(messages, history, 0)
        return encode_first_that_fits(starts, encode_from, lambda ids: len(ids) < max_length)

    def loses_system(self, history: list[int]) -> bool:
        """Return whether a system message is lost, as some templates write only the first."""
        later_messages = (self.messages[index] for index in history[1:])
        contents = [message["content"] for message in later_messages if message["role"] == "system"]
        if not contents:
            return False
        text = self._render_prompt(history)
        return any(content.strip() not in text for content in contents)

    def is_verbatim(self, history: list[int], prompt: Ids) -> bool:
        """Return whether the prompt holds all of this history, with no control token escaped."""
        text = self._render_prompt(history)
        return ESCAPE_MARK not in text and len(self.encoder.vocabulary.encode(text)) == len(prompt)

    def _select(self, history: list[int]) -> list[dict[str, Any]]:
        return [self.messages[index] for index in history]

    def _render_prompt(self, history: list[int]) -> str:
        return self.encoder.renderer.prompt(self._select(history), self.tools)

    def _encode_turn(self, index: int, history: list[int]) -> tuple[Ids, Ids]:
        """Return the ids of the prompt and of the target."""
        if not history:
            raise ChatRefusedError("the chat begins with an answer, which has no prompt")
        renderer = self.encoder.renderer
        before = self._select(history)
        prompt = renderer.prompt(before, self.tools)
        answer = self.encoder.writer.text(before, self.messages[index], self.tools, prompt)
        message = self.conversation.messages[index]
        if len(message.tool_calls) > 1:
            notation = self.encoder.parser.notation
            if notation and not notation.is_parallel:
                raise ChatRefusedError("it writes only one of a turn's tool calls")
        target = self.encoder.encode_target(answer, ends_chat=message.final or message.rejected)
        return self.encoder.vocabulary.encode(prompt), target

    def _count_already_trained(self, history: list[int], follows: int | None, prompt: Ids) -> int:
        """Count the prompt's tokens that an earlier turn has trained, under `train_on: all`."""
        if follows not in history:
            return 0
        position = history.index(follows)
        earlier_ids = np.concatenate(self._encode_turn(history[position], history[:position]))
        shared = shared_length(earlier_ids, prompt)
        if shared == len(earlier_ids):
            return shared
        # The template rewrote that turn. It ends where a prompt for another question would differ.
        other_chat = [*self._select(history[: position + 1]), {"role": "user", "content": ""}]
        other_prompt = self.encoder.renderer.prompt(other_chat, self.tools)
        return shared_length(self.encoder.vocabulary.encode(other_prompt), prompt)

    def _escape_message(self, message: Message) -> dict[str, Any]:
        vocabulary = self.encoder.vocabulary
        content = vocabulary.escape(message.content, message.trusted)
        escaped = {"role": message.role, "content": content}
        optional_fields = {
            "tool_calls": message.tool_calls,
            "tool_call_id": message.tool_call_id,
            "name": message.name,
            "reasoning_content": message.reasoning,
            "thinking": message.reasoning,
        }
        for key, value in optional_fields.items():
            if value:
                escaped[key] = vocabulary.escape_nested(value)
        return escaped


def join_turns(turns: Iterator[Turn]) -> list[Example]:
    """Join turns that extend one another into one example. Each turn is trained in only one."""
    examples: list[Example] = []
    example_ending_with: dict[int | None, int] = {}  # Each turn's place in `examples`.
    for turn in turns:
        example = turn.example
        position = example_ending_with.get(turn.follows)
        if position is not None and _starts_with(turn.prompt, examples[position].ids):
            earlier = examples[position]
            example.trained[: len(earlier.ids)] = earlier.trained
            examples[position] = example
            del example_ending_with[turn.follows]
        else:
            position = len(examples)
            examples.append(example)
        example_ending_with[turn.index] = position
    return examples


def _starts_with(ids: Ids, prefix: Ids) -> bool:
    return np.array_equal(ids[: len(prefix)], prefix)
