"""Settings for all the tests of exports."""

import pytest


@pytest.fixture(scope="module", autouse=True)
def servers_take_one_thread():
    """The export's own llama-server takes every core, and its threads spin beside other tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_THREAD_LIMIT", "1")
        yield
