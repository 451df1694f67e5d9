"""Check where the server may listen, and run it until it is told to stop."""

import errno
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import uvicorn

from trunktune.commands.serve.batching import Batcher
from trunktune.commands.serve.deployment import Deployment
from trunktune.commands.serve.guard import is_loopback
from trunktune.commands.serve.request_log import prepare_log_folder
from trunktune.commands.serve.routes import create_app
from trunktune.config import ServingConfig
from trunktune.contenders.chat_client import key_in
from trunktune.errors import UserError

KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep a connection, or they would race with its closing."""
BACKLOG = 2048


def check_address(serving: ServingConfig, host: str) -> None:
    """Refuse an unprotected address, a missing key or an unwritable log, before weights load."""
    if _read_key(serving) is None and not is_loopback(host):
        raise UserError(
            f"On {host or 'every address'}, other machines could use the model and its fallback. "
            "Set serving.api_key_env to the name of an environment variable that holds a key for "
            "callers, or leave out --host."
        )
    if serving.log:
        prepare_log_folder(serving.log)


def run_server(
    current: Callable[[], Deployment], serving: ServingConfig, host: str, port: int
) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests in flight."""
    check_address(serving, host)
    with listen(host, port) as listener, closing(Batcher()) as batcher:
        server = create_server(current, serving, batcher)
        with _stopping_on_signals(server):
            print(f"Listening on {_url_of(listener)}", flush=True)
            server.run([listener])


def create_server(
    current: Callable[[], Deployment], serving: ServingConfig, batcher: Batcher
) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(current, serving, batcher, _read_key(serving)),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    """Open the socket here, because uvicorn would end the process if it could not."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is in use on {host}. Stop what listens there, or pass another --port."
            ) from None
        raise UserError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Otherwise the body of a response would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _read_key(serving: ServingConfig) -> str | None:
    if serving.api_key_env is None:
        return None
    key = key_in(serving.api_key_env)
    if key is None:
        raise UserError(
            f"serving.api_key_env names the environment variable {serving.api_key_env}, which does "
            "not hold a key. Set it to a long random text of ASCII letters and digits."
        )
    return key


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _stopping_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """uvicorn raises a signal again once it has stopped, which must not skip the cleaning up."""

    def stop(*_: object) -> None:
        server.should_exit = True

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
