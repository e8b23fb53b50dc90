"""What Windows does differently, simulated: its code pages, and the errors that it raises."""

import asyncio
import errno
import io
import json
import os
import sys
from types import SimpleNamespace

import pytest

from rxaisdk import ChatConnectionError, ChatController
from rxaisdk.cli import main
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from ..support.cli import run_process
from ..support.sockets import RawServer, response
from ..support.streams import reply, sse

TEXT = "→ 你好 é 🚆"


@pytest.fixture
def capture(tmp_path):
    path = tmp_path / "reply.sse"
    path.write_bytes(sse(*reply(TEXT)))
    return str(path)


@pytest.mark.parametrize("code_page", ["cp1252", "cp437", "cp932"])
def test_redirected_output_is_utf_8(code_page, tmp_path, monkeypatch):
    path = tmp_path / "failed.sse"
    path.write_bytes(sse(*reply(TEXT)[:-1], {"type": "error", "errorText": TEXT}))
    for name in "stdout", "stderr":
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), code_page, newline="\r\n"))
    main(["replay", str(path)])
    main(["replay", str(tmp_path / TEXT)])
    sys.stderr.flush()
    assert f"{TEXT}\r\n" in sys.stdout.buffer.getvalue().decode()
    assert f"{TEXT}: No such file" in sys.stderr.buffer.getvalue().decode()


@pytest.mark.process
async def test_text_passes_through_the_pipes_of_a_process_with_a_code_page():
    options = {"stdin": TEXT.encode(), "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    async with RawServer.answering(response(sse(*reply(TEXT)))) as server:
        status, out, err = await run_process("chat", server.url, "--json", **options)
    (question,) = json.loads(server.requests[0].body)["messages"]
    assert question["parts"][-1]["text"] == json.loads(out)["parts"][-1]["text"] == TEXT
    assert (status, err) == (0, f"{TEXT}\n")


def test_a_pipe_that_has_lost_its_reader_ends_it_in_silence(capture, tmp_path, monkeypatch, capsys):
    class Pipe(io.FileIO):
        def write(self, data):
            if os.path.samestat(os.fstat(self.fileno()), os.stat(os.devnull)):
                return len(data)
            raise OSError(errno.EINVAL, "Invalid argument")

    main(["replay", capture])  # Import the command before the platform changes.
    with io.TextIOWrapper(Pipe(tmp_path / "pipe", "w")) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(SystemExit) as ended:
            main(["replay", capture])
    assert (ended.value.code, capsys.readouterr().err) == (141, "")


class WinError(OSError):
    def __str__(self):
        return f"[WinError {self.args[0]}] {self.args[1]}"


@pytest.mark.parametrize("transport", [HttpChatTransport, WebSocketChatTransport])
@pytest.mark.parametrize(
    ("raised", "cause"),
    [
        (
            WinError(1225, "The remote computer refused the network connection"),
            "Connection refused",
        ),
        (OSError(10061, "Connect call failed ('127.0.0.1', 9)"), "Connection refused"),
        (WinError(121, "The semaphore timeout period has expired"), "Connection timed out"),
        (WinError(64, "The network name is no longer available"), "Connection reset by peer"),
        (WinError(10055, "No buffer space"), "Windows error 10055"),
        (WinError(5, "Access is denied"), "Windows error 5"),
    ],
)
async def test_a_failed_connection_names_its_cause(transport, raised, cause, monkeypatch):
    async def connect(*_):
        raise raised

    monkeypatch.setattr(asyncio.get_running_loop(), "sock_connect", connect)
    async with RawServer.answering() as server:
        error = (await ChatController(transport(server.url)).send_text("Hi")).error
    assert isinstance(error, ChatConnectionError)
    assert str(error).endswith(f": {cause}")


@pytest.mark.parametrize(
    ("platform", "keys"), [("linux", "Ctrl-D"), ("win32", "Ctrl-Z and then Enter")]
)
def test_the_prompt_names_the_keys_that_end_the_input(platform, keys, monkeypatch, capsys):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    # Only the command sees the other platform, since asyncio and rich would call into Windows.
    system = SimpleNamespace(platform=platform, stdin=Keyboard())
    monkeypatch.setattr("rxaisdk.cli.commands.chat.sys", system)
    monkeypatch.setattr(sys, "stdin", system.stdin)
    assert main(["chat", "http://127.0.0.1:1/never-asked"]) == 0
    assert f"{keys} exits." in capsys.readouterr().out


def test_a_busy_port_is_named(capture, monkeypatch, capsys):
    def bind(*_):
        raise OSError(10048, "Only one usage of each socket address is normally permitted")

    monkeypatch.setattr("socket.socket.bind", bind)
    assert main(["serve", capture, "--port", "0"]) == 2
    assert "Address already in use" in capsys.readouterr().err
