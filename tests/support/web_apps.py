"""The controls of the route in `tests/node/web_apps.mjs`."""

import json
from urllib.request import urlopen

from .browser import eventually


class RouteControl:
    """What the route has done in one chat, and the means to steer it."""

    def __init__(self, url, chat_id):
        self._url, self._chat_id = url, chat_id

    def _post(self, **orders):
        body = json.dumps({"id": self._chat_id, **orders}).encode()
        with urlopen(f"{self._url}/control", body) as response:
            return json.load(response)

    def __getitem__(self, name):
        """Its `requests`, what is `booked`, how many were `aborted` or are `held`, or `leaks`."""
        return self._post()[name]

    def release(self):
        """Let the model go on from the point where it waits."""
        eventually(lambda: self["held"])
        self._post(release=True)

    def refuse(self, is_refusing):
        self._post(refuse=is_refusing)
