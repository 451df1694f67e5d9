"""Can the model read the tokens? Its shape tells, before any weights load."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from trunktune.errors import UserError
from trunktune.objectives import OBJECTIVES
from trunktune.objectives.objective import Objective
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens


def check_readable(tokens: Tokens, tokenizer: ChatTokenizer, objective: str) -> None:
    """Some tokenizers have more tokens than their model has rows, which is harmless if unused."""
    shape = tokenizer.manifest
    highest = max([*shape.new_token_ids, *map(_highest_id, tokens.path.glob("*.ids"))], default=0)
    if shape.embeddings and highest >= shape.embeddings:
        token = Tokenizer.from_file(str(tokenizer.path / "tokenizer.json")).id_to_token(highest)
        raise UserError(
            f"The template or the data holds the token {token!r}, with the id {highest}, and the "
            f"embeddings of base_model.id end at {shape.embeddings - 1}. Do without that token, "
            "or save the model again after resize_token_embeddings."
        )
    if shape.context:
        lengths = (np.diff(tokens.split(own).example_starts) for own in ("train", "validation"))
        longest = max(int(own.max(initial=0)) for own in lengths)
        check_length(longest, shape.context, OBJECTIVES[objective])


def check_length(longest: int, context: int, objective: Objective) -> None:
    needed = longest if objective.needs_answers else longest + 1  # Room to write one.
    if needed > context:
        raise UserError(
            f"An example has {needed} tokens, and the model reads at most {context}. "
            f"Set prompt.max_length to {context}."
        )


def _highest_id(file: Path) -> int:
    return int(np.memmap(file, "<i4", "r").max()) if file.stat().st_size else 0
