"""Settings and fixtures for all the tests, and the automatic markers `slow` and `gpu`."""

import gc
import inspect
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from trunktune.runtime.process import quiet_libraries

# A test that reaches one of these helpers starts ZenML, a server or a browser.
SLOW_HELPERS = {
    "Project",
    "commands_in",
    "control_plane",
    "fork_workers",
    "llama_server",
    "ollama_server",
    "project_in",
    "project_scored_by_loss",
    "retrain_by_cron",
    "run_script",
    "sync_playwright",
    "worker_process",
    "zenml_server",
}
LONGEST_FILES = ("test_remote.py", "test_releases.py")
GPU_TESTS = Path(__file__).parent / "gpu"

# Each test gets its own XDG_CACHE_HOME, and these libraries' caches must not follow it there.
_user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(_user_cache / "huggingface"))
os.environ.setdefault("TORCH_HOME", str(_user_cache / "torch"))
os.environ.setdefault("MPLCONFIGDIR", str(_user_cache / "matplotlib"))

gc.set_threshold(200_000)  # As in the command: the libraries make millions of lasting objects.
quiet_libraries()
torch.set_num_threads(1)
if find_spec("hypothesis"):  # A bare GPU machine lacks it.
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, max_examples=60
    )
    settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cuda", "cpu"],
        help="Run the tests in tests/gpu, and no others, on this device.",
    )


def pytest_configure(config):
    if config.getoption("device") != "cuda":
        # CUDA reads this when it is first used, here and in every process that a test starts.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        raise pytest.UsageError(
            f"The GPU tests need a GPU, and torch {torch.__version__} finds none. To try the tests "
            "themselves on a CPU, run `make test-gpu DEVICE=cpu`."
        )


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    """Return a folder with a tiny random Llama, whose turns end as ChatML's do."""
    from tiny import tiny_model
    from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer

    folder = tmp_path_factory.mktemp("base-model")
    tokenizer = tiny_tokenizer(template=CHATML, control=CHATML_TOKENS)
    stops = tokenizer.convert_tokens_to_ids(["<|im_end|>", "</s>"])
    shape = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16}
    model = tiny_model(
        vocab_size=len(tokenizer), eos_token_id=stops, initializer_range=0.1, **shape
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def separate_response_cache(tmp_path, monkeypatch):
    """Ports recur, so responses that another test cached would be taken for this one's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module", autouse=True)
def freeze_lasting_objects():
    """Loading a model collects garbage, which need not walk the libraries each time."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)  # The markers must be there before `-m` selects by them.
def pytest_collection_modifyitems(config, items):
    runs_gpu_tests = config.getoption("device") is not None
    if runs_gpu_tests:
        items[:] = [item for item in items if GPU_TESTS in item.path.parents]
    for item in items:
        if GPU_TESTS in item.path.parents:
            item.add_marker(pytest.mark.gpu)
            item.add_marker(pytest.mark.skipif(not runs_gpu_tests, reason="Run `make test-gpu`."))
        if any(map(uses_slow_helper, functions_of(item))):
            item.add_marker(pytest.mark.slow)
    # The longest tests start first, or they would end alone while the other core idles.
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def functions_of(item):
    """Yield a test's function, and those of its fixtures."""
    yield item.function
    for definitions in item._fixtureinfo.name2fixturedefs.values():
        yield definitions[-1].func


@cache
def uses_slow_helper(function):
    """Return whether a function names a slow helper, itself or through others of its file."""
    function = inspect.unwrap(function)
    seen = set()
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        pending += filter(inspect.iscode, code.co_consts)
        for name in set(code.co_names) - seen:
            seen.add(name)
            helper = function.__globals__.get(name)
            if inspect.isfunction(helper) and helper.__module__ == function.__module__:
                pending.append(inspect.unwrap(helper).__code__)
    return not seen.isdisjoint(SLOW_HELPERS)
