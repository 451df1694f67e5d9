"""The familiar region, against scikit-learn and on states whose origin is known."""

import numpy as np
import pytest
from scipy.stats import zscore
from sklearn.covariance import ShrunkCovariance

from parcels import Depot
from support import chat
from trunktune.answers.calibration_questions import calibration_questions, familiar_questions
from trunktune.answers.confidence import advised_thresholds
from trunktune.data.leakage import TrainedPrompts
from trunktune.errors import UserError
from trunktune.models.novelty import SHRINKAGE, FamiliarRegion


@pytest.fixture
def draw():
    """Return a function that draws states near a subspace of 4 of their 32 dimensions."""
    generator = np.random.default_rng(0)
    basis = generator.normal(size=(4, 32))
    centre = 5 * generator.normal(size=32)

    def states(count, noise=0.1):
        on_subspace = centre + generator.normal(size=(count, 4)) @ basis
        return on_subspace + noise * generator.normal(size=(count, 32))

    return states


def test_the_states_beyond_the_cut_are_those_that_scikit_learn_finds_furthest(draw):
    training, validation = draw(300), draw(500)
    region = FamiliarRegion.fit(training, validation)
    oracle = ShrunkCovariance(shrinkage=SHRINKAGE / (1 + SHRINKAGE)).fit(zscore(training, axis=1))
    furthest = np.argsort(oracle.mahalanobis(zscore(validation, axis=1)))[-7:]
    assert set(np.flatnonzero(region.familiarity(validation) < 1)) == set(furthest)


def test_new_states_of_the_same_kind_keep_their_confidence_and_others_lose_it(draw, tmp_path):
    FamiliarRegion.fit(draw(300), draw(500)).store(tmp_path / "region")
    region = FamiliarRegion.open(tmp_path / "region")
    assert (region.familiarity(draw(2000)) == 1).mean() == pytest.approx(0.985, abs=0.015)
    assert region.familiarity(draw(200, noise=0.5)).max() < 0.3


def test_rounding_makes_no_state_unfamiliar_where_all_were_equal(draw):
    states = np.repeat(draw(1), 100, axis=0)
    region = FamiliarRegion.fit(states[:1], states)
    assert region.familiarity(states * (1 + 1e-6 * draw(100))).min() > 0.99


def test_a_model_that_was_always_right_is_not_advised_to_pass_everything():
    (threshold,) = advised_thresholds(np.full(200, 0.99), np.ones(200, bool))
    assert threshold.least > 0 and threshold.aim == 0.99


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "familiar.safetensors").write_bytes(b"\0\0")
    with pytest.raises(UserError, match=r"familiar\.safetensors.*missing or damaged"):
        FamiliarRegion.open(tmp_path / "familiar.safetensors")


def test_every_turn_that_has_a_label_is_familiar_and_calibrated(base_model, tmp_path):
    def chats(numbers):
        turns = ["Which one?", "It is heavy.", "VAN", "The next is light.", "bike"]
        return [{"messages": chat(f"I have parcel {number}.", *turns)} for number in numbers]

    data = Depot(base_model, tmp_path).data(
        *map(chats, (range(3), range(10, 11), range(20, 22))),
        suffix="jsonl",
        prompt={"input": None, "output": None},
        answers={"type": "label", "labels": ["van", "bike"]},
    )
    familiar = familiar_questions(data.tokens)
    assert sorted(question.reference for question in familiar) == ["VAN"] * 3 + ["bike"] * 3
    asked, _ = calibration_questions(data.tokens, TrainedPrompts(set(), []))
    assert [question.reference for question in asked] == ["VAN", "bike"] * 2
