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
UNGENERATED = ("loss", "preference_accuracy")  # From log-probabilities of given answers.
METRICS = (*TEXT_METRICS, *UNGENERATED, "reward")
DEFAULT_METRICS = {
    "sft": ["rougeL", "exact_match", "loss"],
    "dpo": ["preference_accuracy", "loss"],
    "rlhf": ["reward"],
}
LOWER_IS_BETTER = {"loss"}
FEWEST_CONVERSATIONS = 30  # Below this, a percentile interval promotes equal models too often.


def is_function(name: str) -> bool:
    return ".py:" in name


def label(name: str) -> str:
    """A user's `file.py:function` is shown under the function's name."""
    return name.rpartition(":")[2]
