"""The models, the tokens and the sides of the race on a GPU."""

from dataclasses import dataclass

import numpy as np

OURS = ("trunktune", "trunktune-ordinary")
SIDES = (*OURS, "transformers", "liger", "compiled-layers", "compiled-graphs", "unsloth")

_SHAPE_KEYS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "vocab_size", "tie_word_embeddings"),
)
_SHAPE_VALUES = {
    "tiny": (32, 64, 2, 2, 1, 1000, True),
    "135M": (576, 1536, 30, 9, 3, 49_152, True),  # SmolLM2
    "1B": (2048, 8192, 16, 32, 8, 128_256, True),  # Llama 3.2
    "8B": (4096, 14_336, 32, 32, 8, 128_256, False),  # Llama 3.1
}
SHAPES = {size: dict(zip(_SHAPE_KEYS, row, strict=True)) for size, row in _SHAPE_VALUES.items()}
PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
LORA = {"r": 16, "lora_alpha": 32, "target_modules": PROJECTIONS}

BATCH_SIZE = 16
DRAWN_IDS = 1000
ANSWERS = "answers"
PROMPT_COUNT = 256
NEW_TOKENS = 64


@dataclass(frozen=True)
class Work:
    """The mean lengths of a record's parts, and by how much an answer's may differ from that."""

    shared: int
    prompt: int
    answer: int
    answer_spread: int

    def prompts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        own = rng.integers(DRAWN_IDS, size=(count, self.prompt))
        own[:, 0] = rng.choice(DRAWN_IDS, count, replace=False)  # Nothing is shared by chance.
        return np.hstack([np.tile(np.arange(self.shared), (count, 1)), own])

    def even_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Return a batch for a peer. All rows have the mean length, so it pays for no padding."""
        answers = rng.integers(DRAWN_IDS, size=(BATCH_SIZE, self.answer))
        return np.hstack([self.prompts(rng, BATCH_SIZE), answers])

    def uneven_rows(self, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return prompts and answers for trunktune. Its batches differ in size, like real ones."""
        lengths = self.answer + rng.integers(
            -self.answer_spread, self.answer_spread + 1, BATCH_SIZE
        )
        answers = [rng.integers(DRAWN_IDS, size=length) for length in lengths]
        return list(zip(self.prompts(rng, BATCH_SIZE), answers, strict=True))


TRAINING = {"viggo": Work(162, 35, 45, 30), "unshared": Work(0, 128, 128, 30)}
