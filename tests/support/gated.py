"""For the tests of apps: a real `ai` route that a test can hold and fail, and the programs."""

import json
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from urllib.request import urlopen

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


class GatedRoute:
    """The controls of `tests/node/gated.mjs`."""

    def __init__(self, base):
        self.base, self.url = base, f"{base}/chat"

    def tell(self, command):
        """`command` is "reset", "release", "fail" or "log". Each gives the log."""
        with urlopen(f"{self.base}/{command}") as response:
            return json.load(response)

    @property
    def said(self):
        return self.tell("log")["said"]

    @property
    def booked(self):
        return self.tell("log")["booked"]


def load_example(name):
    spec = spec_from_file_location(name, EXAMPLES / f"{name}.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
