"""`plan` times every stage of a run, under the names that are keys of `plan --json`."""

from bases import save_base
from support import config_for, write_rows
from trunktune.commands.plan.estimate import SECONDS_PER_ZENML_STEP, estimate_run
from trunktune.contenders.contender import INCUMBENT


def test_every_stage_has_its_name_and_a_time(base_model, tmp_path):
    rows = [{"q": f"item {n}", "a": ["red", "blue"][n % 2]} for n in range(100)]
    config = config_for(
        base_model,
        write_rows(tmp_path / "data.csv", rows),
        prompt={"input": "{q}", "output": "{a}"},
        answers={"type": "label"},
        training={"max_steps": 3},
        evaluation={"rivals": {"shown": {"shots": 2}, "words": {"tfidf": True}}},
    )
    plan = estimate_run(config, None, [INCUMBENT], zenml_steps=4)
    assert list(plan.stages) == [
        "Preparing the data",
        "The base model's answers",
        "The rival shown",
        "The rival words",
        "Calibrating",
        "The tuned model's answers",
        "The versions in service",
        "Training",
        "The pipeline itself",
    ]
    assert min(plan.stages.values()) > 0 and plan.peak_gb > 0
    assert plan.stages["The pipeline itself"] == 4 * SECONDS_PER_ZENML_STEP
    assert (plan.steps, plan.requests, plan.notes) == (3, {}, [])


def test_a_model_without_the_tree_is_planned_with_a_warning_about_gguf(tmp_path):
    base = save_base(tmp_path / "base", family="mamba")
    rows = [{"q": f"item {n}", "a": f"number {n}"} for n in range(100)]
    source = write_rows(tmp_path / "data.csv", rows)
    prompt = {"input": "{q}", "output": "{a}"}
    config = config_for(base, source, prompt=prompt, training={"max_steps": 3})
    plan = estimate_run(config, None, [], zenml_steps=4)
    assert min(plan.stages.values()) > 0
    (note,) = plan.notes
    assert "GGUF" in note and "mamba" in note
