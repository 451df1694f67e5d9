"""Ids that are cached word by word are those that the tokenizer gives for the whole text."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers

from tiny_tokenizers import CHATML_TOKENS, tiny_tokenizer
from trunktune.prompts import word_cache
from trunktune.prompts.word_cache import WordCache, splits_at_spaces

PIECES = ["the", "answer", " ", " ", "  ", "\n", "'s", ".", "12", "é", "\u00a0", "мир", "x" * 70]
TEXTS = st.lists(st.sampled_from([*PIECES, *CHATML_TOKENS, "<think>"]), max_size=20).map("".join)


def backend(family="byte_level"):
    return Tokenizer.from_str(
        tiny_tokenizer(family, None, CHATML_TOKENS).backend_tokenizer.to_str()
    )


@cache
def tokenizer_and_cache():
    assert splits_at_spaces(backend())
    return backend(), WordCache(backend())


@given(TEXTS, st.sampled_from([1, 4, 100]))
def test_the_ids_are_the_tokenizers(text, passage_length):
    tokenizer, words = tokenizer_and_cache()
    expected = tokenizer.encode(text, add_special_tokens=False).ids
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(word_cache, "MAX_CACHED_WORDS", 8)
        patch.setattr(word_cache, "PASSAGE_LENGTH", passage_length)
        for _ in range(2):
            assert np.frombuffer(words.encode(text), np.int32).tolist() == expected


def test_a_tokenizer_that_joins_words_gets_no_word_cache():
    stripping = backend()
    stripping.add_special_tokens([AddedToken("<|user|>", rstrip=True)])
    joining = backend()
    joining.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"\. | ?[^ .]+"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    assert not any(map(splits_at_spaces, [stripping, joining, backend("sentencepiece")]))
