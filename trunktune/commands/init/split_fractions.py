"""Enlarge the held-out splits of small data, so that they allow a confidence and a verdict."""

from itertools import chain

import numpy as np

from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS
from trunktune.config import SPLITS
from trunktune.data.splits import MIN_TEST_CONVERSATIONS, stable_fraction
from trunktune.flow.prepare import Prepared, read_prompts

# The first of each is the config's default.
VALIDATION_FRACTIONS = (0.05, 0.1, 0.15)
# The logged model is to be the fallback, which is of no use without a confidence.
VALIDATION_FRACTIONS_OF_A_LOG = (*VALIDATION_FRACTIONS, 0.2, 0.25)
TEST_FRACTIONS = (0.1, 0.15, 0.2, 0.25, 0.3)


def choose_validation_fraction(records: dict[str, int], is_log: bool) -> float | None:
    """Return a larger fraction, if calibrating the confidence needs one and the data allows it."""
    if records["validation"]:
        return None
    for fraction in VALIDATION_FRACTIONS_OF_A_LOG if is_log else VALIDATION_FRACTIONS:
        if fraction * records["train"] >= 1.3 * MIN_CALIBRATION_RECORDS:
            return None if fraction == VALIDATION_FRACTIONS[0] else fraction
    return None


def choose_test_fraction(data: Prepared) -> float | None:
    """Return a larger fraction if that allows a verdict. A source's own test split is kept."""
    if data.config.data.time_column:
        return _choose_test_fraction_by_time(data)
    groups = {
        split: {conversation.group for conversation in data.prompts.conversations(split)}
        for split in SPLITS
    }
    if len(groups["test"]) >= MIN_TEST_CONVERSATIONS or not data.prompts.manifest.test_is_held_out:
        return None
    seed = data.config.data.split_seed
    hashes = np.array([stable_fraction(seed, group) for group in set(chain(*groups.values()))])
    for fraction in TEST_FRACTIONS:
        if (hashes < fraction).sum() >= MIN_TEST_CONVERSATIONS:
            return None if fraction == TEST_FRACTIONS[0] else fraction
    return None


def _choose_test_fraction_by_time(data: Prepared) -> float | None:
    """Only the questions that are new in the test period count, so each fraction must be tried."""
    prompts = data.prompts
    if not prompts.manifest.test_is_held_out:
        return None
    for fraction in TEST_FRACTIONS:
        is_default = fraction == TEST_FRACTIONS[0]
        if not is_default:
            larger = data.config.data.model_copy(update={"test_fraction": fraction})
            _, prompts = read_prompts(data.config.model_copy(update={"data": larger}))
        trained = {conversation.group for conversation in prompts.conversations("train")}
        tested = {conversation.group for conversation in prompts.conversations("test")}
        if len(tested - trained) >= MIN_TEST_CONVERSATIONS:
            return None if is_default else fraction
    return None
