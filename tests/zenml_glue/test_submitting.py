"""What is submitted to a remote orchestrator, and what is read from a remote artifact store."""

import sys

import boto3
import pytest

from one_process import commands_in
from servers import free_port, running
from support import (
    ROOT,
    Project,
    colour_parameters,
    colour_rows,
    project_scored_by_loss,
    write_rows,
)

ORCHESTRATORS = """
from pathlib import Path
from zenml.orchestrators import (
    BaseOrchestratorConfig, ContainerizedOrchestrator, LocalOrchestratorFlavor
)

JOBS = Path(__file__).with_name("jobs")

class Schedulable(BaseOrchestratorConfig):
    is_schedulable = property(lambda self: True)

class Cloud(ContainerizedOrchestrator):
    '''It builds and runs nothing. A schedule is a file, which it cannot delete.'''

    def get_docker_builds(self, snapshot):
        return []

    def get_orchestrator_run_id(self):
        return "run"

    def submit_pipeline(self, snapshot, *arguments, **options):
        if snapshot.schedule:
            (JOBS / str(snapshot.schedule.id)).write_text(snapshot.schedule.cron_expression)

class Cluster(Cloud):
    def submit_pipeline(self, snapshot, *arguments, **options):
        if snapshot.schedule and snapshot.schedule.cron_expression == "13 * * * *":
            raise RuntimeError("The cluster is down.")
        super().submit_pipeline(snapshot)

    def delete_schedule(self, schedule):
        (JOBS / str(schedule.id)).unlink(missing_ok=True)

class CloudFlavor(LocalOrchestratorFlavor):
    name = "cloud"
    config_class = Schedulable
    implementation_class = Cloud

class ClusterFlavor(CloudFlavor):
    name = "cluster"
    implementation_class = Cluster
"""


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    (folder / "jobs").mkdir()
    (folder / "orchestrators.py").write_text(ORCHESTRATORS)
    project = Project(folder, {})
    project.environment["PYTHONPATH"] = str(folder)
    with commands_in(project) as commands:
        commands.python("""
            for name in ("cloud", "cluster"):
                client.create_flavor(f"orchestrators.{name.title()}Flavor", "orchestrator")
                client.create_stack_component(name, name, "orchestrator", {})
                client.create_stack(name, dict(orchestrator=name, artifact_store="default"))
        """)
        yield commands


@pytest.fixture
def configure(remote, base_model):
    def configure(stack, source=ROOT / "samples" / "tickets.csv", cron="0 2 * * *", **changes):
        remote.python(f"client.activate_stack('{stack}')")
        parameters = colour_parameters(base_model, source, **changes)
        remote.project.write(parameters, model={"name": stack}, schedule={"cron_expression": cron})

    return configure


def jobs_of(remote):
    return [job.read_text() for job in (remote.project.folder / "jobs").iterdir()]


@pytest.mark.parametrize("command", [[], ["schedule"]], ids=str)
@pytest.mark.parametrize("destination", ["served", "file:///served"])
def test_a_remote_run_cannot_export_to_this_machine(remote, configure, command, destination):
    configure("cluster", promotion={"export_to": destination})
    assert "promotion.export_to" in remote.run(*command, status=2)


def test_a_schedule_on_local_data_is_refused(remote, configure):
    configure("cluster", write_rows(remote.project.folder / "data.csv", colour_rows()))
    refusal = remote.run("schedule", status=2)
    assert "data.csv" in refusal and "s3://" in refusal


def test_a_schedule_stays_until_its_successor_exists(remote, configure):
    def registered():
        return remote.python("""
            schedules = client.list_schedules(is_archived=False).items
            result = [(schedule.name, schedule.cron_expression) for schedule in schedules]
        """)

    configure("cluster", cron="1 * * * *")
    remote.run("schedule")
    configure("cluster", cron="13 * * * *")
    assert "The cluster is down" in remote.run("schedule", status=1)
    assert jobs_of(remote) == ["1 * * * *"] and registered() == [("cluster", "1 * * * *")]
    configure("cluster", cron="2 * * * *")
    remote.run("schedule")
    assert jobs_of(remote) == ["2 * * * *"] and registered() == [("cluster", "2 * * * *")]
    assert "Removed" in remote.run("schedule", "--remove")
    assert jobs_of(remote) == registered() == []


def test_a_schedule_that_still_runs_is_not_called_removed(remote, configure):
    configure("cloud")
    remote.run("schedule")
    remote.python("client.activate_stack('cluster')")
    assert "cloud orchestrator" in remote.run("schedule", status=2)
    printed = remote.run("schedule", "--remove")
    assert "Removed" not in printed and "cloud orchestrator" in printed
    (job,) = (remote.project.folder / "jobs").iterdir()
    job.unlink()


def test_only_the_files_that_are_read_are_uploaded(remote, configure):
    data = remote.project.folder / "data"
    write_rows(data / "2024" / "rows.csv", colour_rows())
    (data / ".git").mkdir()
    for name in (".env", "id_rsa", ".git/config.json"):
        (data / name).write_text("a secret")
    configure("cluster", data)
    uploaded = remote.python("""
        from pathlib import Path
        from trunktune import load_config
        from zenml_glue.uploads import download_uploads, upload_local_files
        folder = Path(download_uploads(upload_local_files(load_config("config.yaml")).data).source)
        result = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
    """)
    assert uploaded == ["2024/rows.csv"]


def test_redacted_records_are_uploaded_in_the_place_of_the_files(remote, configure, tmp_path):
    rows = colour_rows()
    for number, row in enumerate(rows):
        row["question"] = f"I am person{number}@example.com and {row['question']}"
    fixes = write_rows(tmp_path / "fixes.csv", [rows[0] | {"answer": "person@example.com"}])
    cases = write_rows(tmp_path / "cases.csv", rows[:3])
    configure(
        "cluster",
        write_rows(tmp_path / "rows.csv", rows),
        data={"redact": ["email"], "corrections": str(fixes), "mix": [{"source": str(cases)}]},
        evaluation={"suites": {"cases": {"source": str(cases), "floor": 1}}},
    )
    found = remote.python("""
        from pathlib import Path
        from steps.preparation import load_data, load_suite
        from trunktune.config import SourceConfig
        from trunktune.flow.config_file import read_config
        from trunktune.flow.derived import table_columns
        from zenml_glue.redacted_uploads import is_upload_of
        from zenml_glue.stack import upload_if_remote

        file = read_config(Path("config.yaml"))
        config = file.parameters
        uploaded = upload_if_remote(file, config)
        columns = table_columns(config)
        records = [
            load_data.entrypoint(each.data, columns, "", False, True)[0]
            for each in (config, uploaded)
        ]
        suite = uploaded.evaluation.suites["cases"].only(SourceConfig)
        cases = load_suite.entrypoint("cases", suite, "exact_match", columns, None, "")
        result = {
            "test_splits": [list(each.lines("test")) for each in records],
            "case": next(cases.conversations("test")).messages[0].content,
            "is_repeatable": upload_if_remote(file, config) == uploaded,
            "is_recognised": is_upload_of(uploaded.data.source, config.data),
        }
    """)
    local, on_cluster = found["test_splits"]
    assert local and local == on_cluster and found["case"] == "I am [EMAIL] and item 0 is red"
    assert found["is_repeatable"] and found["is_recognised"]
    stored = [path.read_bytes() for path in remote.project.folder.rglob("*") if path.is_file()]
    assert any(b"I am [EMAIL]" in content for content in stored)
    assert not any(b"@example.com" in content for content in stored)


@pytest.mark.parametrize("key", ["data", "suite"])
def test_records_that_would_stay_behind_are_refused_at_submission(remote, configure, tmp_path, key):
    write_rows(tmp_path / "train.csv", colour_rows())
    write_rows(tmp_path / "march.csv", colour_rows(start=160))
    if key == "data":
        configure("cluster", tmp_path)
    else:
        suite = {"source": str(tmp_path), "floor": 1}
        configure("cluster", evaluation={"suites": {"cases": suite}})
    refusal = remote.run(status=2)
    assert "march.csv" in refusal and "data.split" in refusal


def test_a_file_that_is_not_uploaded_is_named(remote, configure, tmp_path):
    write_rows(tmp_path / "train.csv", colour_rows())
    write_rows(tmp_path / "codes.csv", [{"code": "1", "meaning": "red"}])
    configure("cluster", tmp_path)
    assert "codes.csv" in remote.run()


def test_of_a_checkout_only_the_code_is_uploaded(remote, configure, tmp_path):
    code = ["run.py", "steps/training.py", "trunktune/export/templates/card.md"]
    for name in [*code, ".env", "data/.env", "data/unread.csv", "trunktune/.env", ".venv/a.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    configure("cluster")
    remote.run()
    uploaded = remote.python(f"""
        from zenml.utils.code_utils import CodeArchive
        result = list(CodeArchive("{tmp_path}").get_files())
    """)
    assert uploaded == code


def test_only_the_step_that_evaluates_the_weights_downloads_them(base_model, tmp_path):
    project = project_scored_by_loss(tmp_path, base_model, promotion={})
    project.environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    log = tmp_path / "moto.log"
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with running(moto, log, port), commands_in(project) as commands:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        s3 = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        s3.create_bucket(Bucket="store")
        settings = {"path": "s3://store/zenml", "key": "test", "secret": "test"}
        settings["client_kwargs"] = {"endpoint_url": endpoint}
        commands.python(f"""
            client.create_stack_component("s3", "s3", "artifact_store", {settings})
            client.create_stack("s3", dict(orchestrator="default", artifact_store="s3"))
            client.activate_stack("s3")
        """)
        assert "now in staging" in commands.run("--summary", "summary.json")
        commands.run("promote", "--version", 1, "--stage", "production")
        protected = commands.python(f"""
            from zenml_glue.export_safety import overlapping_base_models
            result = [path.location for path in overlapping_base_models("{base_model}")]
        """)

        def stored():
            objects = s3.list_objects_v2(Bucket="store")["Contents"]
            return {entry["Key"]: entry["Size"] for entry in objects}

        cache_key = commands.python("""
            from zenml import log_metadata
            version = client.get_model_version("colours", 1)
            version.set_stage("archived")
            log_metadata(metadata={"rolled_back": True}, model_version_id=version.id)
            result = version.get_artifact("adapter").step.cache_key
        """)
        checkpoint = f"zenml/checkpoints/{cache_key}/checkpoint-5/optimizer.pt"
        s3.put_object(Bucket="store", Key=checkpoint, Body=bytes(5000))
        before = stored()
        printed = commands.run("prune", "--keep", 0)
        after = stored()
        assert f"Freed {(sum(before.values()) - sum(after.values())) / 1000:.1f} kB" in printed
        assert checkpoint not in after and not any(".safetensors" in key for key in after)
        assert "Read data.csv" in commands.run("versions")
    assert protected == [str(base_model)]
    # A listing names the file too, but in its query.
    downloads = [line for line in log.read_text().splitlines() if "GET /store/zenml/" in line]
    assert sum("adapter_model.safetensors" in line for line in downloads) == 1
