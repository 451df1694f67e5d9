"""What `serve` does before it listens."""

import signal

import pytest
from click.testing import CliRunner

from cli import serve
from trunktune.commands.serve.server import listen


@pytest.fixture(autouse=True)
def restore_sigterm():
    earlier = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGTERM, earlier)


def test_a_port_in_use_is_refused_before_the_model_is_opened(monkeypatch):
    monkeypatch.setattr(serve, "_from_a_folder", lambda *_: 1 / 0)
    with listen("127.0.0.1", 0) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(serve.serve, ["--model", "export", "--port", port])
    assert "in use" in str(result.exception)


def test_sigterm_while_loading_is_a_clean_exit(monkeypatch):
    monkeypatch.setattr(serve, "_from_a_folder", lambda *_: signal.raise_signal(signal.SIGTERM))
    result = CliRunner().invoke(serve.serve, ["--model", "export", "--port", "0"])
    assert (result.exit_code, result.output) == (0, "")
