"""Keep the libraries' chatter off the terminal. Their own environment variables overrule this."""

import logging
import os
import warnings

_QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def quiet_libraries() -> None:
    """Call this before importing them."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if "PYTHONWARNINGS" not in os.environ:
        warnings.filterwarnings("ignore", module=r"torch|peft|transformers|accelerate|bitsandbytes")
    logging.getLogger("trunktune").setLevel(logging.INFO)
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
