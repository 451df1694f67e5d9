"""`plan`, `sweep`, and two versions side by side."""

import json
import re
from pathlib import Path

from support import config_for, project_in, ran, write_rows
from trunktune.commands.plan.estimate import estimate_run

VALIDATING = {"data": {"validation_fraction": 0.2}, "promotion": {"metric": "exact_match"}}
TRAINING_STARTS = r"Training.* 60 steps"
RUNS = """
    from zenml.client import Client
    runs = Client().list_pipeline_runs(size=99).items
    print(*sorted(run.pipeline.name for run in runs), len(Client().list_model_versions().items))
"""


def test_a_plan_counts_steps_and_requests_and_makes_no_run(base_model, tmp_path):
    endpoint = {"endpoint": {"url": "http://127.0.0.1:1/v1", "model": "never-asked"}}
    evaluation = {"rivals": {"big": endpoint, "shown": {"shots": 2}}, "max_examples": 40}
    project = project_in(tmp_path, base_model, evaluation=evaluation)
    short, long = (
        json.loads(project.run("plan", "--json", "--set", f"training.max_steps={steps}").stdout)
        for steps in (700, 70_000)
    )
    assert (short["steps"], long["steps"], short["requests"]) == (700, 70_000, {"big": 40})
    # A hundred times the steps take about a hundred times as long, on a machine that may be busy.
    assert 20 < long["stages"]["Training"] / short["stages"]["Training"] < 500
    assert 0.001 < long["stages"]["Training"] / long["steps"] < 2
    assert long["stages"]["Training"] < long["seconds"] < 1.5 * long["stages"]["Training"]
    assert "The rival shown" in short["stages"] and 0.1 < short["peak_gb"] < 4
    assert project.python(RUNS) == "0"
    typo = project.run("plan", "--set", "training.arguments.weigth_decay=0.1", status=2)
    assert "weight_decay" in typo.stderr

    config = json.loads((base_model / "config.json").read_text()) | {"intermediate_size": 2**31}
    (tmp_path / "huge").mkdir()
    for file in base_model.iterdir():
        (tmp_path / "huge" / file.name).write_bytes(file.read_bytes())
    (tmp_path / "huge" / "config.json").write_text(json.dumps(config))
    refusal = project.run("plan", "--set", f"base_model.id={tmp_path / 'huge'}", status=2).stderr
    assert "GB" in refusal and "quantization" in refusal


def test_a_sweep_makes_a_version_of_its_best_alone_and_two_versions_meet(base_model, tmp_path):
    """Adam's first step divides nothing by nothing where its epsilon is 0."""
    project = project_in(tmp_path, base_model, **VALIDATING)
    tried = ["sweep", "--try", "training.learning_rate=1e-9,1e-2"]
    tried += ["--try", "training.arguments.adam_epsilon=0,1e-8"]
    summary = project.summary(*tried)
    trials = summary["trials"]
    assert trials[3]["changes"] == {
        "training.learning_rate": 0.01,
        "training.arguments.adam_epsilon": 1e-8,
    }
    assert [trial["chosen"] for trial in trials] == [False, False, False, True]
    assert [bool(trial["failure"]) for trial in trials] == [True, False, True, False]
    assert trials[1]["validation"] < 0.1 and trials[3]["validation"] > 0.9
    assert summary["verdict"]["promoted"] and "finetune" not in ran(summary)
    during_trials, page, _ = summary["printed"].partition("colours-sweep.html")
    assert page and "test items" not in during_trials
    assert set(project.python(RUNS).split()) == {"training", "trial", "1"}

    project.run("--set", "training.max_steps=2")
    listed = project.run("versions").stdout
    assert max(map(len, listed.splitlines())) <= 80
    assert "training.max_steps: 2" in listed and " records" in listed and "batch_size" not in listed
    met = project.summary("evaluate", "--version", 1, "--against", 2)
    assert met["verdict"]["against"] == "version 2" and met["verdict"]["difference"] > 0.5
    assert "training.max_steps" in met["printed"]
    assert ">training.max_steps</td>" in Path(met["report"]).read_text()
    assert "itself" in project.run("evaluate", "--against", "staging", status=2).stderr


def test_a_sweep_over_the_data_draws_a_curve_and_goes_on_from_the_cache(base_model, tmp_path):
    project = project_in(
        tmp_path, base_model, **VALIDATING | {"data": {"validation_fraction": 0.3}}
    )
    first, again = (project.summary("sweep", "--try", "data.sample_rate=0.03,1") for _ in range(2))
    assert first["trials"] == again["trials"] and not re.search(TRAINING_STARTS, again["printed"])
    assert len(re.findall(TRAINING_STARTS, first["printed"])) == 2
    page = (tmp_path / "reports" / "colours-sweep.html").read_text()
    assert "<svg" in page and re.search(
        "more data (is likely to|will probably|should) help", page, re.I
    )

    # The best trial's weights are the version's, so only the other trial leaves the cache.
    assert re.search("sweep trials +weights, prompts, tokens", project.run("prune").stdout)
    expired = project.python("""
        from zenml.client import Client
        print(*sorted(step.name for step in Client().list_run_steps(cache_expired=True).items))
    """)
    assert expired == "finetune generate_prompts tokenize_prompts"


def test_a_sweep_ranks_raw_text_by_its_loss(base_model, tmp_path):
    source = write_rows(tmp_path / "texts.jsonl", [{"text": f"item {n} is red"} for n in range(60)])
    changes = {"data": {"source": str(source)}, "prompt": {"input": None, "output": None}}
    changes |= {"training": {"max_steps": 5}, "evaluation": {"metrics": []}, "promotion": None}
    project = project_in(tmp_path, base_model, **changes)
    idle, able = project.summary("sweep", "--try", "training.learning_rate=1e-9,1e-2")["trials"]
    assert able["chosen"] and 0 < able["validation"] < idle["validation"]


def test_raw_text_can_be_planned(base_model, tmp_path):
    source = write_rows(tmp_path / "t.jsonl", [{"text": f"hello there {n}"} for n in range(60)])
    prompt = {"template": "plain", "add_bos": False}  # So that a prompt has no token at all.
    config = config_for(base_model, source, prompt=prompt, training={"max_steps": 3})
    found = estimate_run(config, None, [], 9)
    assert found.steps == 3 and found.stages["The base model's answers"] > 0
