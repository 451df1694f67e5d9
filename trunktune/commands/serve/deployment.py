"""A loaded version, with the threshold and the fallback that it was evaluated with."""

import logging
from dataclasses import dataclass

from trunktune.config import Config
from trunktune.contenders.fallback import Fallback
from trunktune.contenders.model import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployment:
    """An answer with a confidence below `threshold` is the fallback's to give, if there is one."""

    model: Model
    name: str
    version: str | None
    threshold: float | None
    fallback: Fallback | None
