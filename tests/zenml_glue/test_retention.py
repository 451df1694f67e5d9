"""Which versions `prune` keeps for their own sake."""

from types import SimpleNamespace

from zenml_glue.retention import reasons_to_keep


def version(weights, stage=None, passed=True, pruned=False, **marks):
    verdict = {"checks": [{"name": "constant", "passed": passed, "reason": "A tie."}]}
    adapter = SimpleNamespace(run_metadata={"pruned": "2026-01-05"} if pruned else {})
    return SimpleNamespace(
        stage=stage,
        model=SimpleNamespace(name="colours"),
        run_metadata={"weights": weights, "verdict": verdict, **marks},
        get_artifact=lambda name: adapter,
        pruned=pruned,
    )


def kept(*oldest_first, keep=0):
    for number, entry in enumerate(oldest_first, start=1):
        entry.id = entry.name = entry.number = number
    adapters = {
        entry.id: entry.run_metadata["weights"] for entry in oldest_first if not entry.pruned
    }
    return set(reasons_to_keep(list(reversed(oldest_first)), adapters, "staging", keep))


def test_each_stage_keeps_the_version_that_last_left_it():
    assert kept(
        version("a", superseded=True, left_production="2026-03"),
        version("b", superseded=True, left_production="2026-02"),
        version("c", superseded=True, left_staging="2026-04"),
        version("d", "production"),
        version("e", superseded=True, left_staging="2026-05"),
        version("f", passed=False),
        version("g", "staging"),
    ) == {1, 3, 4, 5, 7}


def test_a_rollback_needs_other_weights_that_were_not_rolled_back():
    assert kept(
        version("a", superseded=True),
        version("b", superseded=True),
        version("c", rolled_back=True, left_staging="2026-01"),
        version("c"),
        version("d"),
        version("d", "staging"),
    ) == {2, 6}


def test_versions_from_the_cache_count_as_one_training_and_pruned_ones_as_none():
    refused = [version(weights, passed=False) for weights in "abccc"]
    assert kept(*refused, version("d", passed=False, pruned=True), keep=2) == {2, 3, 4, 5}


def test_without_a_stage_the_default_version_stays_and_is_never_a_pruned_one():
    versions = version("a"), version("b"), version("c", pruned=True), version("d", passed=False)
    assert kept(*versions) == {2}
