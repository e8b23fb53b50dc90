"""Notebook servers on loopback, a real browser on them, and a line between the two that lags."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ROUND_TRIP = 0.12

_OFFLINE = ["quic", "background-networking", "component-update", "sync"]
_FOLDERS = [
    *("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"),
    *("JUPYTERLAB_WORKSPACES_DIR", "JUPYTERLAB_SETTINGS_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"),
]
_names = count()


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    flags = [f"--disable-{name}" for name in _OFFLINE]
    with sync_playwright() as playwright:
        with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
            yield browser


def eventually(condition):
    """Wait for what another process does, and gives no signal of."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def process(folder, *arguments):
    """A Python module that runs in `folder`, has its settings there, and can import the tests."""
    environment = os.environ | {name: str(folder / f".{name}") for name in _FOLDERS}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[2]), "MARIMO_SKIP_UPDATE_CHECK": "1"}
    with open(folder / "server.log", "w") as log:
        command = [sys.executable, "-m", *arguments]
        options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL}
        with subprocess.Popen(command, stdout=log, stderr=log, **options) as server:
            try:
                yield
            finally:
                server.terminate()


@contextmanager
def lagging(port):
    """The port of a relay to `port` that takes `ROUND_TRIP` there and back."""

    async def carry(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                queued.append((writer, data))
                loop.call_later(ROUND_TRIP / 2, deliver)
        await asyncio.sleep(ROUND_TRIP)
        writer.close()

    def deliver():
        writer, data = queued.pop(0)
        if not writer.is_closing():
            writer.write(data)

    async def connect(reader, writer):
        with suppress(ConnectionError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))
            finally:
                far_writer.close()
        writer.close()

    def run():
        with runner:
            runner.run(stop.wait())
            server.close()

    runner, stop, queued = asyncio.Runner(loop_factory=asyncio.new_event_loop), asyncio.Event(), []
    loop = runner.get_loop()
    thread = threading.Thread(target=run)
    thread.start()
    starting = asyncio.start_server(connect, "127.0.0.1", 0)
    server = asyncio.run_coroutine_threadsafe(starting, loop).result()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


class Jupyter:
    """A server with JupyterLab, and with Notebook 7 as the `app` "notebooks"."""

    def __init__(self, browser, folder, port, token):
        self._browser, self.folder, self._port, self._token = browser, folder, port, token

    @contextmanager
    def open(self, content, *, app=None, width=1300):
        """Open a notebook, or a new one with `content` as its first cell."""
        import nbformat

        path = self.folder / f"{next(_names)}.ipynb"
        if isinstance(content, str):
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = list(map(nbformat.v4.new_code_cell, [content, ""]))
            content = nbformat.v4.new_notebook(cells=cells, metadata=kernel)
        content.metadata["path"] = path.name  # So that no earlier signature makes it trusted.
        nbformat.write(content, path)
        with self._browser.new_context(viewport={"width": width, "height": 1100}) as context:
            page = context.new_page()
            app = app or f"lab/workspaces/w{path.stem}/tree"  # So that no other tab is restored.
            page.goto(f"http://127.0.0.1:{self._port}/{app}/{path.name}?token={self._token}")
            yield Notebook(page, path)


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'",
            timeout=90_000,
        )

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])

    def run(self, index, source=None):
        """Start a cell, with `source` if given. Return its outputs."""
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = index;
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
                jupyterapp.commands.execute("notebook:run-cell");
            }""",
            [index, source],
        )
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def python(self, code="", value="None"):
        """Run `code` in the kernel, outside any cell, and return `value` by way of JSON."""
        reply = self.page.evaluate(
            """async ([code, value]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const request = { code, user_expressions: { value }, store_history: false };
                return (await kernel.requestExecute(request).done).content;
            }""",
            [code, f"__import__('IPython').display.Pretty(__import__('json').dumps({value}))"],
        )
        assert reply["status"] == "ok", reply
        result = reply["user_expressions"]["value"]
        assert result["status"] == "ok", result
        return json.loads(result["data"]["text/plain"])

    @contextmanager
    def busy(self, then=""):
        """Hold the kernel's thread, as a long computation does. It ends with the code `then`."""
        gate = self.path.with_suffix(".gate")
        code = f"import os, time\nopen({gate.name!r}, 'w').close()\n"
        code += f"while os.path.exists({gate.name!r}): time.sleep(0.02)\n{then}"
        self.run(self.cell_count() - 1, code)
        eventually(gate.exists)
        try:
            yield
        finally:
            gate.unlink()

    def cell_count(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.content.widgets.length")


@contextmanager
def jupyter(browser, folder, *, lags=True):
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *("--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"),
    ]
    settings = folder / ".JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with process(folder, "jupyterlab", *options):
        eventually(lambda: re.search("Use Control-C", (folder / "server.log").read_text()))
        about = json.loads(
            eventually(lambda: next(folder.glob(".*/jpserver-*.json"), None)).read_text()
        )
        port = urlsplit(about["url"]).port
        with lagging(port) as slow_port:
            yield Jupyter(browser, folder, slow_port if lags else port, about["token"])
