import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from . import node as node_tools
from .support.browser import CHROMIUM, chromium
from .support.clock import hasten_silence

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        for name in {"node", "browser"}.intersection(item.fixturenames):
            item.add_marker(name)
        if not CHROMIUM and item.get_closest_marker("browser"):
            item.add_marker(pytest.mark.skip(reason="needs chromium on PATH"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector, now and in the tests, its walks through all that is imported."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def node():
    if not node_tools.is_available():
        refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        refuse("this test runs the real `ai` package, and needs node and npm on PATH")
    return node_tools


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
async def quick_silence(monkeypatch):
    hasten_silence(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def no_proxy_for_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield
