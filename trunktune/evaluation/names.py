"""The metrics' names, apart from their code so that a config is checked without loading it."""

TEXT_METRICS = (
    "exact_match",
    "rouge1",
    "rouge2",
    "rougeL",
    "bleu",
    "chrf",
    "gleu",
    "json_valid",
    "json_match",
    "json_field_f1",
)
METRICS = (*TEXT_METRICS, "loss")
LOWER_IS_BETTER = {"loss"}


def is_function(name: str) -> bool:
    return ".py:" in name


def label(name: str) -> str:
    """A user's `file.py:function` is shown under the function's name."""
    return name.rpartition(":")[2]
