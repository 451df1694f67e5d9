"""A server's fallback: where it is reached, with which key, and how it gets over failures."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from endpoints import items_for, last_text, scripted_endpoint
from support import config_for
from trunktune.config import RivalConfig
from trunktune.contenders import fallback
from trunktune.contenders.fallback import FAILURES_FOR_AN_OUTAGE, KEY_VARIABLE, Fallback
from trunktune.data.answer_form import AnswerForm
from trunktune.errors import UserError
from trunktune.models.cascade import Cascade, CascadeManifest

NO_QUOTA = 429, {"error": {"message": "No credit", "code": "insufficient_quota"}}
LABELS = AnswerForm(labels=["van", "bike"])


def cascade_at(endpoint, form=LABELS, **fields):
    rival = RivalConfig(endpoint=endpoint, system="Route it.")
    return Cascade.write(
        CascadeManifest(
            threshold=0.8, fallback="big", rival=rival, form=form, token_limit=512, **fields
        )
    )


def answer_of(asked, text="a parcel"):
    reply = asked.ask(items_for(text)[0].first)
    return None if reply.ending == "unanswerable" else reply.text


def test_a_folder_cannot_choose_the_variable_that_is_sent(monkeypatch, caplog):
    monkeypatch.setenv("CLOUD_SECRET", "not for this server")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with scripted_endpoint(lambda _: "**Van**") as server:
        cascade = cascade_at(server.config | {"api_key_env": "CLOUD_SECRET"}, needs_key=True)
        assert answer_of(Fallback(cascade, None)) == "van"
        assert KEY_VARIABLE in caplog.text
        monkeypatch.setenv(KEY_VARIABLE, "the right key")
        assert answer_of(Fallback(cascade, None)) == "van"
    assert server.authorizations == {"Bearer none", "Bearer the right key"}


def test_a_config_gives_the_address_and_the_key_but_not_the_request(monkeypatch, caplog):
    monkeypatch.setenv("TODAYS_KEY", "today's key")
    with scripted_endpoint(lambda _: "van") as old, scripted_endpoint(lambda _: "bike") as new:
        cascade = cascade_at(old.config)
        endpoint = new.config | {"model": "bigger", "api_key_env": "TODAYS_KEY"}
        config = config_for("m", "d", evaluation={"rivals": {"big": {"endpoint": endpoint}}})
        assert answer_of(Fallback(cascade, config)) == "bike"
    (request,) = new.requests
    assert request["model"] == "big"
    assert request["messages"][0]["content"].startswith("Route it.")
    assert (old.requests, new.authorizations) == ([], {"Bearer today's key"})
    assert "model (bigger, not big) and system text" in caplog.text
    with pytest.raises(UserError, match=r"no evaluation\.rivals\.big\.endpoint"):
        Fallback(cascade, config_for("m", "d"))


@pytest.mark.parametrize("failure", [500, 401, NO_QUOTA])
def test_an_outage_fails_fast_and_ends_by_itself(failure, monkeypatch, caplog):
    script = [failure]
    monkeypatch.setattr(fallback, "SECONDS_BEFORE_RETRY", 0)
    monkeypatch.setattr(fallback, "SECONDS_BETWEEN_PROBES", 0)
    with scripted_endpoint(lambda _: script[0]) as server:
        asked = Fallback(cascade_at(server.config), None)
        assert not any(answer_of(asked) for _ in range(55))
        script[0] = "van"
        assert answer_of(asked) == "van"
        assert len(caplog.records) == 2

        script[0] = failure
        monkeypatch.setattr(fallback, "SECONDS_BETWEEN_PROBES", 3600)
        server.requests.clear()
        assert not any(answer_of(asked) for _ in range(20))
        assert len(server.requests) <= 2 * FAILURES_FOR_AN_OUTAGE


def test_only_one_caller_waits_for_an_endpoint_that_is_down(monkeypatch):
    monkeypatch.setattr(fallback, "SECONDS_BETWEEN_PROBES", 0)
    is_probed, may_answer = Event(), Event()

    def script(request):
        if last_text(request) == "a parcel":
            return 401
        is_probed.set()
        may_answer.wait(60)
        return "bike"

    with scripted_endpoint(script) as server, ThreadPoolExecutor() as pool:
        asked = Fallback(cascade_at(server.config), None)
        assert not any(answer_of(asked) for _ in range(FAILURES_FOR_AN_OUTAGE))
        probe = pool.submit(answer_of, asked, "the probe")
        assert is_probed.wait(60)
        assert answer_of(asked, "another") is None
        may_answer.set()
        assert probe.result() == answer_of(asked, "another") == "bike"


def test_requests_that_it_rejects_are_no_outage():
    too_long = 400, {"error": {"code": "context_length_exceeded"}}
    with scripted_endpoint(lambda sent: too_long if last_text(sent) == "long" else "van") as server:
        asked = Fallback(cascade_at(server.config), None)
        assert not any(answer_of(asked, "long") for _ in range(10))
        assert answer_of(asked) == "van"


def test_an_outage_is_reported_without_a_prompt_that_the_error_quotes(monkeypatch, caplog):
    monkeypatch.setattr(fallback, "SECONDS_BEFORE_RETRY", 0)
    with scripted_endpoint(lambda sent: (500, {"error": last_text(sent)})) as server:
        asked = Fallback(cascade_at(server.config), None)
        assert not any(answer_of(asked, "my secret") for _ in range(FAILURES_FOR_AN_OUTAGE))
    assert "status 500" in caplog.text and "my secret" not in caplog.text


def test_a_call_fails_once_no_caller_waits_for_it(monkeypatch, caplog):
    monkeypatch.setattr(fallback, "FALLBACK_SECONDS", 0.05)
    released = Event()
    with scripted_endpoint(lambda _: "van" if released.wait(2) else "bike") as server:
        asked = Fallback(cascade_at(server.config), None)
        assert not any(answer_of(asked) for _ in range(FAILURES_FOR_AN_OUTAGE))
        released.set()
    assert "answers alone" in caplog.text


def test_a_config_that_names_another_fallback_gets_a_warning(caplog):
    endpoint = {"url": "http://localhost:1/v1", "model": "big"}
    rivals = {name: {"endpoint": endpoint, "system": "Route it."} for name in ("big", "new")}
    changes = {"evaluation": {"rivals": rivals}, "serving": {"fallback": "new"}}
    config = config_for("m", "d", answers={"type": "label"}, **changes)
    assert Fallback(cascade_at(endpoint), config).name == "big"
    assert "with the fallback big, so that is asked, and not new" in caplog.text


def test_json_that_breaks_the_schema_is_no_answer():
    schema = {"type": "object", "properties": {"by": {"enum": ["van"]}}, "required": ["by"]}
    with scripted_endpoint(last_text) as server:
        asked = Fallback(cascade_at(server.config, AnswerForm(json_schema=schema)), None)
        assert answer_of(asked, '{"by":"van"}') == '{"by": "van"}'
        for broken in ('{"by": "ship"}', "{}", "[]"):
            assert answer_of(asked, broken) is None
