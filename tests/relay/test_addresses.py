"""What a client sees of an upstream's error text."""

import pytest

from rxaisdk import ChatController, TransportWrapper
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from ..support.relay import relayed
from ..support.sockets import RawServer, response


async def shown(text, host=None):
    class Named(ScriptedTransport):
        server_name = host

    (chunk,) = await relayed(Relay(Named([[{"type": "error", "errorText": text}]])))
    return chunk["errorText"]


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens:8192 exceeds limit:4096",
        "requested:8000, params.limit:4096, code:1013 at 12:30:45",
        "gpt-4.1:8192 and llama3.1:70 are unknown",
        "at route.ts:42 and main.py:120",
        "Chrome 120.0.6099.71, schema 1.2.3.4.5",
        "chat not found (error.internal)",
        "could not connect to the model",
    ],
)
async def test_what_is_no_address_stays(text):
    assert await shown(text, "chat") == text


@pytest.mark.parametrize(
    ("before", "address", "after"),
    [
        ("", "LLM-7.Corp.Example", " is overloaded."),
        ("no route to ", "llm-7.corp.example", "."),
        ("getaddrinfo ENOTFOUND ", "vectors", ""),
        ("connect ECONNREFUSED ", "cache:7000", ""),
        ("Pool(host='", "models", "', port=443)"),
        ("lost ", "redis:6379", ", sorry"),
        ("lost ", "db.acme.com:7000", ""),
        ("lost ", "db.prod.svc.cluster.local", ""),
        ("lost ", "10.0.0.7:80", "."),
        ("lost ", "[::1]:8000", ""),
        ("lost ", "localhost", ""),
    ],
)
async def test_an_address_goes(before, address, after):
    got = await shown(before + address + after, "llm-7.corp.example")
    assert got == f"{before}the server{after}"


async def test_a_host_whose_name_is_a_word_goes_where_it_is_a_host():
    got = await shown("backend:3000 failed; unknown host backend; the backend is busy", "backend")
    assert got == "the server failed; unknown host the server; the backend is busy"


def test_transports_name_their_host():
    transports = HttpChatTransport("https://u:p@a.test:1/x"), WebSocketChatTransport("ws://a.test")
    assert [TransportWrapper(each).server_name for each in transports] == ["a.test"] * 2


async def test_an_error_page_gives_its_status_once():
    page = response(b"<h1>Bad Gateway</h1>", 502, {"content-type": "text/html"})
    async with RawServer.answering(page) as server:
        snapshot = await ChatController(Relay(HttpChatTransport(server.url))).send_text("Hi")
    assert (
        str(snapshot.error) == "HTTP 502 Bad Gateway: The upstream responded with the status 502."
    )
