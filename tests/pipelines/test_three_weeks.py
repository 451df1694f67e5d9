"""A team replaces an API from its logs, and retrains twice, with nothing but the commands."""

import json
import re
import shutil
import signal
from contextlib import contextmanager, suppress

import pandas
import pytest
import yaml
from openai import APIConnectionError, OpenAI

from api_logs import at, chat_request, failed_entry, openai_entry, write_log
from endpoints import last_text, scripted_endpoint
from parcels import VEHICLES
from schedules import retrain_by_cron
from servers import free_port, wait_until
from support import Project, check_results, merged

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="flock is not on the PATH.")

CARD = "4111 1111 1111 1111"
KINDS = ("heavy", "light", "huge")


def question(number):
    payment = f"paid by {CARD}, " if number % 20 == 0 else ""
    return f"{payment}parcel {number} is {KINDS[number % 3]}"


def right_label(text):
    return VEHICLES[text.split()[-1]]


def label_of_the_api(text):
    """The API knows no trucks, which only the staff's corrections can teach."""
    return right_label(text).replace("truck", "van")


def first_config(project, base_model, endpoint):
    """Let `init` write the config, and switch on the rival and the server that it suggests."""
    project.config.unlink()
    project.run("init", "--data", "logs", "--model", base_model)
    text = re.sub(
        r"(?m)^(  # (?=serving:)|    # (?=  ))", lambda m: m[0][:-2], project.config.read_text()
    )
    document = yaml.safe_load(text)
    parameters = document["parameters"]
    assert parameters["data"]["redact"] == ["card"] and parameters["data"]["drop"] == ["system"]
    parameters["evaluation"]["rivals"]["api"]["endpoint"] = endpoint
    del parameters["evaluation"]["rivals"]["tfidf"]
    parameters["training"] = {"max_steps": 60, "learning_rate": 1e-2, "validation_records": 0}
    changes = {
        "base_model": {"precision": "float32"},
        "data": {"test_fraction": 0.15, "validation_fraction": 0.25},
        "promotion": {"against": {"api": -0.2}},
        "serving": {"sample": 0.8},
    }
    return merged(parameters, changes), document["model"]


@contextmanager
def served(project):
    """Yield a function that sends the application's old request, and returns the whole reply."""
    port = free_port()
    server = project.start("serve", "--port", port)
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)

    def is_ready():
        with suppress(APIConnectionError):
            return client.models.list()

    try:
        wait_until(is_ready, "the server")
        yield lambda text: client.chat.completions.create(**chat_request(text))
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()


def test_three_weeks_from_a_log_to_a_pruned_store(base_model, tmp_path):
    project = Project(tmp_path, {})
    texts = list(map(question, range(440)))
    entries = [openai_entry(t, label_of_the_api(t), at(minutes=5 * n)) for n, t in enumerate(texts)]
    entries += [openai_entry("parcel 999 is light", "bi", at(), "length"), failed_entry("Hello")]
    write_log(tmp_path / "logs" / "week1.jsonl", entries)

    with scripted_endpoint(lambda sent: label_of_the_api(last_text(sent))) as api:
        parameters, model = first_config(project, base_model, api.config)
        project.write(parameters, model=model)
        first = project.summary()
        assert first["verdict"]["promoted"] and "agreement" in first["printed"]

        with served(project) as ask:

            def version_and_answer(text):
                reply = ask(text)
                return reply.trunktune["version"], reply.choices[0].message.content

            # In the second week, the staff label what `select` chooses from the server's log.
            for text in map(question, range(500, 620)):
                assert version_and_answer(text) == ("1", label_of_the_api(text))
            project.run("select", "--input", "logs", "--count", 600, "--output", "fixes/2.xlsx")
            workbook = pandas.read_excel(tmp_path / "fixes" / "2.xlsx", dtype=str)
            workbook["answer"] = [right_label(t) if "huge" in t else "" for t in workbook["prompt"]]
            workbook.to_excel(tmp_path / "fixes" / "2.xlsx", index=False)
            parameters["data"]["corrections"] = "fixes"
            project.write(parameters, model=model)
            second = project.summary()
            assert second["verdict"]["promoted"] and check_results(second)["incumbent"]
            assert second["metrics"]["incumbent"]["accuracy"] < 0.8
            wait_until(lambda: version_and_answer(question(2)) == ("2", "truck"), "version 2")

            # In the third, an equally good model on newer data takes the stage, started by cron.
            for number in range(700, 850):
                if KINDS[number % 3] != "huge":
                    ask(question(number))
            parameters["promotion"]["min_gain"] = -0.15
            project.write(parameters, model=model)
            third = retrain_by_cron(project)
            assert third.returncode == 0 and "Within the margin" in third.stdout, third.stderr
            wait_until(lambda: version_and_answer(question(2)) == ("3", "truck"), "version 3")
        assert CARD not in json.dumps(api.requests)

    copy = project.summary()
    assert not copy["verdict"]["promoted"] and not check_results(copy)["unchanged"]
    project.run("prune", "--keep", 1)
    assert "was pruned" in project.run("promote", "--version", 1, status=2).stderr
    project.run("promote", "--version", 2)
    written = [tmp_path / "zenml", tmp_path / "reports", tmp_path / "logs" / "served"]
    files = [file for folder in written for file in folder.rglob("*") if file.is_file()]
    assert not [file for file in files if CARD.encode() in file.read_bytes()]
