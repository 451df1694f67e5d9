"""A loaded version, with the threshold and the fallback that it was evaluated with."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from trunktune.config import Config, ServingConfig
from trunktune.contenders.fallback import Fallback
from trunktune.contenders.model import Model
from trunktune.data.personal.redactor import Redactor
from trunktune.errors import UserError
from trunktune.models.cascade import Cascade, CascadeManifest

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Deployment:
    """An answer with a confidence below `threshold` is the fallback's to give, if there is one."""

    model: Model
    name: str
    version: str | None
    threshold: float | None
    fallback: Fallback | None
    redactor: Redactor = field(default_factory=Redactor)
    """For the log and the fallback. The config may name more kinds than the model redacts."""

    async def redacting(self, work: Callable[[], ResultT]) -> ResultT:
        """Do work that redacts. A large request may take seconds, which others must not wait."""
        return await asyncio.to_thread(work) if self.redactor else work()

    def sentence(self) -> str:
        served = f"version {self.version} of {self.name}" if self.version else self.name
        if self.threshold is None:
            return f"Serving {served}, which answers every request."
        below = f"go to {self.fallback.name}" if self.fallback else "are marked, with no fallback"
        return f"Serving {served}. Answers with a confidence under {self.threshold:g} {below}."


def deploy(
    model: Model,
    name: str,
    version: str | None,
    cascade: Cascade | None,
    serving: ServingConfig,
    config: Config | None,
    is_rollback: bool = False,
) -> Deployment:
    """Load all that a request needs, so that the first one neither waits nor fails.

    The config may have changed since an older version was evaluated. That never stops a rollback,
    as the version that was rolled back would go on answering.
    """
    threshold = serving.min_confidence
    if threshold is None and cascade:
        threshold = cascade.threshold
    try:
        fallback = _fallback_for(model, threshold, cascade, serving, config)
    except UserError as error:
        if not is_rollback:
            raise
        logger.warning(f"Version {version} is served without a fallback after a rollback. {error}")
        fallback = None
        threshold = threshold if model.spec.calibration else None
    model.stored.check_files()
    (question,) = model.questions_of([dict.fromkeys(model.columns, "Hello") or "Hello"])
    assert question
    model.generate_ids([model.prompt_for(question)], 2, None, model.decoder.guides(1))
    for note in model.notes:
        logger.warning(note)
    redactor = Redactor.of(model.redactor.kinds, config.data.redact if config else ())
    return Deployment(model, name, version, threshold, fallback, redactor)


def _fallback_for(
    model: Model,
    threshold: float | None,
    cascade: Cascade | None,
    serving: ServingConfig,
    config: Config | None,
) -> Fallback | None:
    """With a config, there is a fallback only if the config names one."""
    if threshold is not None and model.spec.calibration is None:
        raise UserError(
            "This model has no calibrated confidence, so a threshold cannot be used. Remove "
            "serving.min_confidence and serving.fallback, or serve another version."
        )
    if config and serving.fallback and threshold is not None and not cascade:
        cascade = _unevaluated_cascade(model, threshold, serving.fallback, config)
    if cascade and (config is None or serving.fallback):
        return Fallback(cascade, config)
    if serving.fallback:
        logger.warning(
            f"This model was not evaluated with the fallback {serving.fallback}, so it answers "
            "every request itself. Run the config and serve that version or its export, or set "
            "serving.min_confidence."
        )
    return None


def _unevaluated_cascade(model: Model, threshold: float, name: str, config: Config) -> Cascade:
    """Pair a model that has no cascade of its own with the config's fallback and threshold."""
    rival = config.evaluation.rivals.get(name)
    if rival is None or rival.endpoint is None or rival.shots:
        raise UserError(
            f"serving.fallback: this model was not evaluated with {name}, so that must be a rival "
            "with an endpoint and without shots. Or run the config, and serve that version."
        )
    logger.warning(f"This model was not evaluated together with the fallback {name}.")
    stored = model.stored.manifest
    assert stored.form
    manifest = CascadeManifest(
        threshold=threshold,
        fallback=name,
        rival=rival,
        default_system=config.prompt.system,
        form=stored.form,
        output_pattern=stored.patterns.output,
        token_limit=model.token_limit,
    )
    return Cascade.write(manifest)
