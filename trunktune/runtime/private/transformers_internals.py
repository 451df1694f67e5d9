"""Wrap the private parts of transformers that trunktune relies on."""

from pathlib import Path
from typing import Any

from jinja2 import Template


def compile_template(source: str) -> Template:
    """Compile a chat template in the same Jinja environment that `apply_chat_template` uses."""
    # A cached run imports this module, and must not wait for transformers.
    from transformers.utils.chat_template_utils import _compile_jinja_template  # noqa: PLC0415

    template = _compile_jinja_template(source)
    # Jinja copies the globals twice for each rendering, which is slow from its `ChainMap`.
    template.globals = dict(template.globals)
    return template


def attention_implementation(config: Any) -> str:
    """Return what `set_attn_implementation` has set, for which there is no public getter."""
    return config._attn_implementation


class NoRandomStateMixin:
    """Stops a `Trainer` from pickling the random generators' state into its checkpoints."""

    def _save_rng_state(self, output_dir: str) -> None: ...


class CustomCheckpointMixin:
    """Lets a `Trainer` save and load its weights, optimiser and scheduler together, by itself."""

    def save_state_in(self, checkpoint: Path) -> None:
        raise NotImplementedError

    def load_state_from(self, checkpoint: Path) -> None:
        raise NotImplementedError

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None: ...

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        self.save_state_in(Path(output_dir))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint:
            self.load_state_from(Path(checkpoint))
