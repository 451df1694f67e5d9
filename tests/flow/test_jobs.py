"""A config and the deployed versions decide which jobs an evaluation has, and their order."""

import pytest

from trunktune.config import Config
from trunktune.contenders.contender import DEPLOYED, Role
from trunktune.flow.jobs import list_jobs

RIVALS = {"words": {"tfidf": True}, "router": {"column": "old team"}}
SUITES = {
    "golden": {"source": "golden.csv", "floor": 1},
    "general": {"source": "general.csv", "metric": "loss", "max_drop": 0.1},
}


def jobs_for(deployed=(), **changes):
    parameters = {"base_model": {"id": "some/model"}, "data": {"source": "parcels.csv"}}
    return list_jobs(Config.model_validate(parameters | changes), deployed)


def steps_and_contenders(jobs):
    return [(job.step, job.contender.name) for job in jobs]


def test_a_plain_config_has_the_base_model_the_candidate_and_the_constant_baseline():
    assert steps_and_contenders(jobs_for()) == [
        ("evaluate_base", "base"),
        ("evaluate_tuned", "tuned"),
        ("evaluate_tuned", "constant"),
    ]


def test_rivals_come_first_and_only_a_suite_with_a_max_drop_has_opponents():
    # Any iterable will do, even one that can be read only once.
    jobs = jobs_for(iter(DEPLOYED), evaluation={"rivals": RIVALS, "suites": SUITES})
    assert steps_and_contenders(jobs) == [
        ("rival_words", "words"),
        ("rival_router", "router"),
        ("evaluate_base", "base"),
        ("evaluate_tuned", "tuned"),
        ("evaluate_tuned", "constant"),
        ("evaluate_incumbent", "incumbent"),
        ("evaluate_incumbent", "production"),
        ("suite_golden", "tuned"),
        ("suite_general", "tuned"),
        ("suite_general", "base"),
        ("suite_general", "incumbent"),
        ("suite_general", "production"),
    ]
    assert all(bool(job.rival) == (job.contender.role is Role.RIVAL) for job in jobs)


def test_a_suite_without_a_metric_takes_the_promotions():
    jobs = jobs_for(evaluation={"suites": SUITES}, promotion={"metric": "chrf"})
    metrics = {job.suite.name: job.suite.rule.metric for job in jobs if job.suite}
    assert metrics == {"golden": "chrf", "general": "loss"}


@pytest.mark.parametrize("change", [{"min_gain": 0.05}, {"against": {"words": -0.02}}])
def test_a_changed_margin_changes_no_job_and_so_leaves_their_steps_cached(change):
    evaluation = {"rivals": RIVALS, "suites": SUITES}
    before = jobs_for(DEPLOYED, evaluation=evaluation, promotion={"against": {"words": 0}})
    assert jobs_for(DEPLOYED, evaluation=evaluation, promotion=change) == before


def test_a_fallback_adds_two_jobs_that_no_price_or_max_loss_changes():
    def jobs_with(price=None, **serving):
        endpoint = {"url": "http://localhost:1/v1", "model": "big", "price": price}
        evaluation = {"rivals": {"big": {"endpoint": endpoint}}}
        return jobs_for(evaluation=evaluation, serving={"fallback": "big"} | serving)

    jobs = jobs_with()
    assert [(job.step, job.split) for job in jobs if job.contender.name in ("big", "tuned")] == [
        ("rival_big", "test"),
        ("validate_fallback", "validation"),
        ("evaluate_tuned", "test"),
        ("validate_tuned", "validation"),
    ]
    assert jobs_with({"input": 1, "output": 2}, max_loss=0.05, log="served") == jobs
    assert jobs_with(min_confidence=0.9) == [job for job in jobs if job.split == "test"]
