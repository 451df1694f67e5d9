"""Cache the token ids of each word, since most words of a data set come again and again.

On tables of short texts, this saves over a quarter of the time from file to tokens.
"""

import re
from array import array
from functools import lru_cache
from itertools import pairwise, product

from tokenizers import Tokenizer

MAX_CACHED_WORDS = 100_000
MAX_CACHED_WORD_LENGTH = 64
PASSAGE_LENGTH = 100
"""Texts are cut into passages of at least this many characters, which are cached too."""
_SPACE_BETWEEN_WORDS = re.compile(r" (?<=[!-~] )(?=[!-~])")
_VISIBLE_ASCII = [chr(code) for code in range(ord("!"), ord("~") + 1)]


def splits_at_spaces(tokenizer: Tokenizer) -> bool:
    """Return whether the tokenizer starts afresh at every lone space between ASCII characters."""
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.lstrip or token.rstrip or token.single_word or " " in token.content.strip():
            return False

    text = "".join(f"{before} {after}" for before, after in product(_VISIBLE_ASCII, repeat=2))
    encoding = tokenizer.encode(text, add_special_tokens=False)
    word_starts = set()
    neighbours = pairwise(encoding.word_ids)
    for (previous_word, word), (start, _) in zip(neighbours, encoding.offsets[1:], strict=True):
        if word != previous_word:
            word_starts.add(start)
    # Some tokenizers leave the space out of a word's offsets.
    spaces = range(1, len(text), 3)
    if not all(space in word_starts or space + 1 in word_starts for space in spaces):
        return False
    return WordCache(tokenizer).encode(text) == array("i", encoding.ids).tobytes()


class WordCache:
    """Encodes text word by word, which is right only if the tokenizer `splits_at_spaces`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # A word has other ids after a space than at the start of a text.
        self._first_words: dict[str, bytes] = {}
        self._later_words: dict[str, bytes] = {}
        self._encode_passage_cached = lru_cache(maxsize=1024)(self._encode_passage)

    def encode(self, text: str) -> bytes:
        """Return the text's ids, as the bytes of an int32 array."""
        # Texts that open alike, as with a system prompt, are cut into the same first passages.
        ids = []
        start = 0
        while space := _SPACE_BETWEEN_WORDS.search(text, start + PASSAGE_LENGTH):
            passage = text[start : space.start()]
            is_short = len(passage) < 2 * PASSAGE_LENGTH
            encode = self._encode_passage_cached if is_short else self._encode_passage
            ids.append(encode(passage, start > 0))
            start = space.end()
        ids.append(self._encode_passage(text[start:], start > 0))
        return b"".join(ids)

    def _encode_passage(self, passage: str, follows_space: bool) -> bytes:
        words = _SPACE_BETWEEN_WORDS.split(passage)
        if follows_space:
            return self._encode_words(words, self._later_words, prefix=" ")
        first_ids = self._encode_words(words[:1], self._first_words, prefix="")
        return first_ids + self._encode_words(words[1:], self._later_words, prefix=" ")

    def _encode_words(self, words: list[str], cache: dict[str, bytes], prefix: str) -> bytes:
        try:
            return b"".join([cache[word] for word in words])
        except KeyError:
            pass  # Some words are new.
        if len(cache) > MAX_CACHED_WORDS:
            cache.clear()
        new_words = list(set(words).difference(cache))
        texts = [prefix + word for word in new_words]
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        for word, encoding in zip(new_words, encodings, strict=True):
            cache[word] = array("i", encoding.ids).tobytes()
        ids = b"".join([cache[word] for word in words])
        for word in new_words:
            if len(word) > MAX_CACHED_WORD_LENGTH:
                del cache[word]
        return ids
