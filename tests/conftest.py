import os

import pytest
from hypothesis import HealthCheck, settings

from . import node as node_tools

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def node():
    if not node_tools.is_available():
        refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        refuse("this test runs the real `ai` package, and needs node and npm on PATH")
    return node_tools


@pytest.fixture(scope="session", autouse=True)
def no_proxy_for_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield
