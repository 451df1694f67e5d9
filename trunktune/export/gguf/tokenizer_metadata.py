"""Describe a `tokenizer.json` in llama.cpp's terms, or refuse the tokenizer."""

import json
import re
from typing import Any

import gguf
from transformers import TokenizersBackend

from trunktune.export.gguf.architecture import UnsupportedModelError

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORDS = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_SYMBOLS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_CASED_WORDS_WITH_CONTRACTIONS = _CASED_WORDS.replace("|", _CONTRACTION + "?|") + _CONTRACTION + "?"
_SYMBOLS_WITH_SLASHES = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES
_WORDS_WITH_MARKS = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+"
_GPT2_WORDS = "GPT-2's words"
_SINGLE_DIGITS = "single digits"

# A GGUF file cannot describe a pre-tokenizer, and only names one that llama.cpp has built in.
# Each key lists the rules by which that one splits text.
_PRE_TOKENIZER_NAMES: dict[tuple[str, ...], str] = {
    (_GPT2_WORDS,): "gpt-2",
    (_SINGLE_DIGITS, _GPT2_WORDS): "smollm",
    (_WORDS + r"|\p{N}{1,3}" + _SYMBOLS,): "llama-bpe",
    (_WORDS + r"|\p{N}" + _SYMBOLS,): "qwen2",
    (_WORDS_WITH_MARKS + r"|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _SPACES,): "qwen35",
    (_CASED_WORDS + r"|\p{N}" + _SYMBOLS_WITH_SLASHES,): "tekken",
    (_CASED_WORDS_WITH_CONTRACTIONS + r"|\p{N}{1,3}" + _SYMBOLS_WITH_SLASHES,): "gpt-4o",
}
_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
_SPACE_MARK = "▁"
# llama-server drops control tokens from a reply, except for a few that it knows as markers. The one
# that quotes a string in Gemma 4's tool calls is not among them, and no call parses without it.
_GEMMA_4_QUOTE = '<|"|>'
# If a file's name for the model matches, llama.cpp drops the whitespace after each added token
# but three, as Phi-3's tokenizer does. It cannot load such a file without those and "</s>".
_PHI_3_NAME = re.compile("(phi)-?3", re.IGNORECASE)
_PHI_3_KEEPS_SPACE_AFTER = {"<unk>", "<s>", "<|endoftext|>"}


class TokenizerMetadata:
    """A BPE tokenizer, as llama.cpp needs to know it.

    `sample_prompt` is any prompt that the model's template writes.
    """

    def __init__(self, tokenizer: TokenizersBackend, sample_prompt: str) -> None:
        self.tokenizer = tokenizer
        self.sample_prompt = sample_prompt

        settings = json.loads(tokenizer.backend_tokenizer.to_str())
        model = settings["model"]
        if model["type"] != "BPE":
            raise UnsupportedModelError(f"its tokenizer is {model['type']}, not BPE")
        self.merges = model["merges"]
        self.added_tokens = {token["id"]: token for token in settings["added_tokens"]}
        self.is_sentencepiece = bool(model["byte_fallback"])
        self.pre_tokenizer = "default" if self.is_sentencepiece else _pre_tokenizer_name(settings)
        stripping = {token["content"] for token in self.added_tokens.values() if token["rstrip"]}
        self.strips_like_phi_3 = any(token in sample_prompt for token in stripping) and all(
            tokenizer.backend_tokenizer.token_to_id(token) is not None
            for token in (*_PHI_3_KEEPS_SPACE_AFTER, "</s>")
        )
        self._check_stripping()

    def name_in_file(self, name: str) -> str:
        """Return the model's name in a form from which llama.cpp infers the right stripping."""
        return f"{name} (Phi-3)" if self.strips_like_phi_3 else _PHI_3_NAME.sub(r"\1_3", name)

    def add_metadata(self, writer: gguf.GGUFWriter, vocab_size: int, stop_ids: list[int]) -> None:
        """`vocab_size` is the number of embeddings, which may differ from the number of tokens."""
        token_by_id = {token_id: token for token, token_id in self.tokenizer.get_vocab().items()}
        ids = range(vocab_size)
        tokens = [token_by_id.get(token_id, f"[PAD{token_id}]") for token_id in ids]
        types = [self._token_type(token_id, token_by_id.get(token_id)) for token_id in ids]
        writer.add_tokenizer_model("llama" if self.is_sentencepiece else "gpt2")
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        # llama.cpp reads a SentencePiece model's scores, but Ollama reads Gemma 4's merges.
        writer.add_token_merges([" ".join(pair) for pair in self.merges])
        if self.is_sentencepiece:
            writer.add_token_scores(self._merge_scores(tokens))
            writer.add_add_space_prefix(self._adds_leading_space())

        # A file has room for three stop tokens.
        stop_setters = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for set_stop, stop_id in zip(stop_setters, stop_ids, strict=False):
            set_stop(stop_id)
        bos_id = self.tokenizer.bos_token_id
        writer.add_bos_token_id(stop_ids[0] if bos_id is None else bos_id)
        # The template writes any BOS or EOS that the prompt needs.
        writer.add_add_bos_token(False)
        writer.add_add_eos_token(False)

    def _check_stripping(self) -> None:
        """Refuse a template with whitespace that only one of the two tokenizers would drop."""
        for token in self.added_tokens.values():
            text = token["content"]
            if text not in self.sample_prompt:
                continue
            server_strips = self.strips_like_phi_3 and text not in _PHI_3_KEEPS_SPACE_AFTER
            pattern = re.escape(text)
            differs_before = token["lstrip"] and re.search(rf"\s{pattern}", self.sample_prompt)
            has_space_after = re.search(rf"{pattern}\s", self.sample_prompt)
            if differs_before or (has_space_after and token["rstrip"] != server_strips):
                raise UnsupportedModelError(
                    f"its tokenizer and llama.cpp's differ on the whitespace around {text}"
                )

    def _token_type(self, token_id: int, token: str | None) -> gguf.TokenType:
        if token is None:
            return gguf.TokenType.UNUSED
        if self.is_sentencepiece and _BYTE_TOKEN.fullmatch(token):
            return gguf.TokenType.BYTE
        if token_id not in self.added_tokens:
            return gguf.TokenType.NORMAL
        if self.added_tokens[token_id]["special"] and token != _GEMMA_4_QUOTE:
            return gguf.TokenType.CONTROL
        # Gemma 3 adds runs of whitespace as tokens. llama.cpp would print an added token's marks,
        # and Ollama would cut two line breaks at the added token for one. Merges give the runs too.
        if self.is_sentencepiece and (_SPACE_MARK in token or token.isspace()):
            return gguf.TokenType.NORMAL
        return gguf.TokenType.USER_DEFINED

    def _merge_scores(self, tokens: list[str]) -> list[float]:
        """Score each token by its earliest merge, since llama.cpp merges the top score first."""
        ranks: dict[str, int] = {}
        for rank, pair in enumerate(self.merges):
            ranks.setdefault("".join(pair), rank)
        return [-float(ranks.get(token, len(self.merges))) for token in tokens]

    def _adds_leading_space(self) -> bool:
        """Return whether the sample prompt's tokens have more spaces than its text does."""
        prompt = self.sample_prompt
        spaces_in_tokens = "".join(self.tokenizer.tokenize(prompt)).count(_SPACE_MARK)
        return spaces_in_tokens > prompt.count(" ") + prompt.count(_SPACE_MARK)


def _pre_tokenizer_name(settings: dict[str, Any]) -> str:
    pre_tokenizer = settings["pre_tokenizer"]
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer]) if pre_tokenizer else []
    rules = tuple(filter(None, map(_split_rule, steps)))
    if rules not in _PRE_TOKENIZER_NAMES:
        raise UnsupportedModelError(
            f"its tokenizer splits text in a way that trunktune does not know, {rules}"
        )
    name = _PRE_TOKENIZER_NAMES[rules]
    # Both split alike, but Llama 3's takes a word that is a token without merging its way there.
    return "dbrx" if name == "llama-bpe" and not settings["model"]["ignore_merges"] else name


def _split_rule(step: dict[str, Any]) -> str | None:
    """Return how one step of a pre-tokenizer splits text, or None if it does not split."""
    if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
        return _GPT2_WORDS if step["use_regex"] else None
    if step["type"] == "Digits" and step["individual_digits"]:
        return _SINGLE_DIGITS
    return str(step.get("pattern", {}).get("Regex") or step["type"])
