"""The command line against routes with rules of their own, and chats that outlive a run."""

import asyncio
import json
import os
import uuid

import pytest
from aiohttp import web

from rxaisdk import load_messages, read_message

from ..support.cli import run, run_process, terminal
from ..support.sockets import RawServer, chunked, head, response, serving, tls
from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    DONE,
    FINISH,
    HEADERS,
    STEP,
    USER,
    call,
    reply,
    sse,
    start,
    text,
)

# As the DevTools of Chromium 156 wrote it.
CHROME = (DATA / "chrome-copy-as-curl.txt").read_text("utf-8")
COPIED_ID = "0b0e9c5e-7f0a-4a55-9a55-1c2d3e4f5a6b"
FIELDS = {"selectedChatModel": "chat-model", "selectedVisibilityType": "private"}
BY_HAND = ["--last-message", "-H", "Cookie: authjs.session-token=ey/J+x==", "--body"]


def serving_chat(handler, context=None):
    return serving([web.route("*", "/api/chat", handler)], context)


def is_uuid(id):
    return len(id) == 36 and uuid.UUID(id).version == 4


class Chatbot:
    """The rules of vercel/ai-chatbot. It answers with all that the chat has been told."""

    def __init__(self):
        self.chats, self.requests = {}, []

    async def handle(self, request):
        body = await request.json()
        self.requests.append((request.raw_path, request.headers, body))
        if "authjs.session-token=ey/J+x==" not in request.headers.get("cookie", ""):
            return web.json_response({"code": "unauthorized:chat"}, status=401)
        if not (
            body.keys() - {"system"} == {"id", "message", *FIELDS}
            and is_uuid(body["id"])
            and is_uuid(body["message"]["id"])
            and body["message"]["role"] == "user"
        ):
            return web.json_response({"code": "bad_request:api"}, status=400)
        told = self.chats.setdefault(body["id"], [])
        told.append(body["message"]["parts"][0]["text"])
        cookie = {"set-cookie": f"turns={len(told)}; Path=/"}
        return web.Response(body=sse(*reply("+".join(told)), DONE), headers=HEADERS | cookie)


@pytest.fixture
async def chatbot(tmp_path):
    route = Chatbot()
    async with serving_chat(route.handle) as origin:
        route.url, route.copied = f"{origin}/api/chat", tmp_path / "copied.txt"
        route.copied.write_text(CHROME.replace("http://localhost:3000", origin), "utf-8")
        yield route


async def test_chromes_copy_starts_a_new_chat_that_a_transcript_carries_on(chatbot, tmp_path):
    options = ["--transcript", tmp_path / "t.json"]
    assert await run("chat", "--curl", chatbot.copied, "One", *options) == (0, "One\n", "")
    again = await run("chat", "--curl", "-", *options, "Two", stdin=chatbot.copied.read_bytes())
    assert again == (0, "One+Two\n", "")
    path, headers, body = chatbot.requests[-1]
    assert (path, headers["x-empty"]) == ("/api/chat?tags[]=a%2Fb", "")
    assert headers["cookie"] == 'theme={"a":1}; authjs.session-token=ey/J+x=='
    assert body["system"] == 'Don\'t shout! "Blåbær" costs $4 \\ 😀\n'
    stored = (tmp_path / "t.json").read_text()
    assert json.loads(stored)["id"] == body["id"] != COPIED_ID
    assert [message.text for message in load_messages(stored)] == ["One", "One", "Two", "One+Two"]
    assert (tmp_path / "t.json").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["copied.txt", "t.json"]


async def test_the_same_route_is_reached_by_hand_and_an_id_names_the_chat(chatbot):
    id = str(uuid.uuid4())
    await run("chat", chatbot.url, "One", *BY_HAND, json.dumps(FIELDS), "--id", id)
    second = await run("chat", chatbot.url, "Two", *BY_HAND, json.dumps(FIELDS | {"id": id}))
    assert (second, list(chatbot.chats)) == ((0, "One+Two\n", ""), [id])
    status, _, err = await run("chat", chatbot.url, "Hi", "--id", "a", "--body", '{"id": "b"}')
    assert (status, "differ" in err) == (2, True)


@pytest.mark.process
async def test_cookies_last_for_the_run(chatbot):
    async with terminal("chat", "--curl", chatbot.copied) as screen:
        for wanted, keys in [("> ", "One\n"), ("\n> ", "Two\n"), ("One+Two", ""), ("> ", "\x04")]:
            await screen.expect(wanted)
            screen.type(keys)
        assert await screen.process.wait() == 0
    assert ["turns=1" in headers["cookie"] for _, headers, _ in chatbot.requests] == [False, True]


async def test_check_takes_the_copy_and_tells_a_refusal_from_a_bad_stream(chatbot):
    status, out, _ = await run("check", "--curl", chatbot.copied)
    assert (status, "useChat accepts" in out) == (0, True)
    status, out, _ = await run("check", chatbot.url)
    assert (status, "401" in out, "refused" in out) == (1, True, True)
    assert "rejects" not in out and "status 200" not in out


async def test_a_copy_of_the_whole_transcript_keeps_its_form_and_leaves_the_old_chat():
    copied = {"id": COPIED_ID, "threadId": COPIED_ID, "messages": [USER, USER], "model": "a"}
    async with RawServer.answering() as server:
        body = json.dumps(copied | {"trigger": "regenerate-message", "messageId": "m"})
        command = f"curl '{server.url}/{COPIED_ID}' -H 'X-Key: old' --data-raw '{body}' --insecure"
        options = ["--id", "new", "-H", "x-KEY: new", "--body", '{"model": "b"}']
        assert (await run("chat", "--curl", "-", "Yo", *options, stdin=command.encode()))[0] == 0
    (request,) = server.requests
    sent = json.loads(request.body)
    assert (request.target, request.headers["x-key"]) == ("/chat/new", "new")
    assert [message["parts"][0]["text"] for message in sent.pop("messages")] == ["Yo"]
    assert sent == {"id": "new", "threadId": "new", "model": "b", "trigger": "submit-message"}


async def test_cacert_trusts_an_own_authority(tmp_path):
    authority, context, _ = tls()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def answer(request):
        return web.Response(body=sse(*reply("Safe")), headers=HEADERS)

    async with serving_chat(answer, context) as origin:
        url = f"{origin}/api/chat"
        copied = f"curl {url} -k -d '{json.dumps({'messages': [USER]})}'".encode()
        status, _, err = await run("chat", url, "Hi")
        assert (status, "certificate" in err) == (1, True)
        status, _, err = await run("chat", "--curl", "-", "Hi", stdin=copied)
        assert (status, "--insecure" in err, "--cacert" in err) == (2, True, True)
        trusting = ["Hi", "--cacert", tmp_path / "ca.pem"]
        assert await run("chat", "--curl", "-", *trusting, stdin=copied) == (0, "Safe\n", "")
        status, _, err = await run("chat", url, "Hi", "--cacert", __file__)
        assert (status, "no certificate" in err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "status"), [([], 0), (["--no-header-check"], 0), (["--header-check"], 1)]
)
async def test_the_header_is_checked_only_when_asked(flags, status):
    async with RawServer.answering(response(headers={"content-type": "text/event-stream"})) as it:
        assert (await run("chat", it.url, "Hi", *flags))[0] == status


@pytest.mark.process
async def test_a_websocket_is_kept_alive_while_the_user_thinks():
    sockets, ponged = [], asyncio.Event()

    async def talk(request):
        sockets.append(socket := web.WebSocketResponse(autoping=False))
        await socket.prepare(request)
        async for frame in socket:
            if frame.type is web.WSMsgType.PONG:
                ponged.set()
            elif (sent := frame.json())["type"] == "send":
                chunks = enumerate(reply(f"Got {len(sent['messages'])}"))
                frames = [{"type": "chunk", "sequence": n, "chunk": chunk} for n, chunk in chunks]
                for fields in {"type": "start"}, *frames, {"type": "end"}:
                    await socket.send_json(fields | {"requestId": sent["requestId"]})
        return socket

    async with serving_chat(talk) as origin, terminal("chat", f"ws{origin[4:]}/api/chat") as screen:
        for wanted, keys in [("> ", "One\n"), ("Got 1", ""), ("> ", "")]:
            await screen.expect(wanted)
            screen.type(keys)
        await sockets[0].ping()
        await asyncio.wait_for(ponged.wait(), 30)
        await sockets[0].close()  # It returns once the client has answered.
        screen.type("Two\n")
        for wanted, keys in [("Got 3", ""), ("> ", "\x04")]:
            await screen.expect(wanted)
            screen.type(keys)
        assert await screen.process.wait() == 0


async def test_a_cut_reply_is_saved_and_resumed(tmp_path):
    chunks = [start("m"), STEP, *text("Half", " and whole"), FINISH]
    cut, nothing = (
        head() + chunked(sse(*chunks[:4]), end=False),
        b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n",
    )
    path = tmp_path / "t.json"
    async with RawServer.answering(cut, response(sse(*chunks)), nothing) as server:
        command = ["chat", server.url, "--transcript", path]
        assert (await run(*command, "Hi"))[:2] == (1, "Half\n")
        assert await run(*command, "--resume") == (0, "Half and whole\n", "")
        last = await run(*command, "--resume", "More")
        assert last == (0, "Fine\n", "There is no stream to resume.\n")
        status, _, err = await run("chat", server.url, "--resume")
        assert (status, "--id" in err) == (2, True)
    assert server.requests[1].target == f"/chat/{json.loads(path.read_text())['id']}/stream"
    saved = [message.text for message in load_messages(path.read_text())]
    assert saved == ["Hi", "Half and whole", "More", "Fine"]


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ([{"role": "user", "content": "Hi"}], None),
        ({"id": 7, "title": "Trip", "messages": [USER]}, {"id": 7, "title": "Trip"}),
    ],
)
async def test_a_transcript_keeps_its_form_its_mode_and_its_link(tmp_path, stored, keys):
    path, link = tmp_path / "t.json", tmp_path / "link.json"
    path.write_text(json.dumps(stored), "utf-8-sig")
    path.chmod(0o640)
    link.symlink_to(path)
    async with RawServer.answering() as server:
        assert (await run("chat", server.url, "More", "--transcript", link))[0] == 0
    saved = json.loads(path.read_text())
    assert [message.text for message in load_messages(saved)] == ["Hi", "More", "Fine"]
    assert (None if isinstance(saved, list) else {key: saved[key] for key in keys}) == keys
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(
    ("content", "flags", "problem"),
    [
        ("notes", [], "not JSON"),
        ('{"name": "a package"}', [], "expected a list"),
        ('{"id": "a", "messages": []}', ["--id", "b"], "contains the chat 'a'"),
        (json.dumps([USER]), ["--last-message"], "give --id"),
    ],
)
async def test_a_transcript_that_cannot_be_used_is_left_alone(tmp_path, content, flags, problem):
    (path := tmp_path / "t.json").write_text(content)
    async with RawServer.answering() as server:
        status, _, err = await run("chat", server.url, "Hi", "--transcript", path, *flags)
    assert (status, problem in err, path.read_text(), server.requests) == (2, True, content, [])


@pytest.mark.process
async def test_a_save_that_fails_is_told_and_leaves_the_last_one_whole(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "t.json"

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    async with RawServer.answering(response(sse(*reply("long " * 500)))) as server:
        command = ["chat", server.url, "Hi", "--transcript"]
        status, _, err = await run(*command, tmp_path / "none" / "t.json")
        assert (status, "cannot write" in err, server.requests) == (2, True, [])
        status, _, err = await run_process(*command, path, preexec_fn=small_disk)
    assert (status, err) == (2, f"rxaisdk chat: cannot write {path}: File too large\n")
    assert [message.text for message in load_messages(path.read_text())] == ["Hi"]
    assert os.listdir(tmp_path) == ["t.json"]


async def test_the_output_of_json_loads_as_messages(tmp_path):
    async with RawServer.answering() as server:
        _, out, _ = await run("chat", server.url, "Hi", "--json")
        (tmp_path / "m").write_text(out * 2)
        assert (await run("chat", server.url, "More", "--messages", tmp_path / "m"))[0] == 0
    sent = load_messages(server.requests[1].body)
    assert [message.text for message in sent] == ["Fine", "Fine", "More"]


async def test_a_saved_approval_is_approved_without_a_message_and_denied_with_one(tmp_path):
    path, stored = tmp_path / "t.json", json.dumps([USER, read_message(ASKING).to_json()])
    async with RawServer.answering(*map(response, [sse(*ANSWERED), sse(call(), FINISH)])) as server:
        command = ["chat", server.url, "--transcript", path, "--approve"]
        path.write_text(stored)
        assert (await run(*command))[0] == 0
        (_, approved) = load_messages(path.read_bytes())
        path.write_text(stored)
        status, _, notes = await run("chat", server.url, "No", *command[2:])
    assert (approved.text, approved.tool_calls()[0].approval.approved) == ("Done", True)
    assert load_messages(path.read_bytes())[1].tool_calls()[0].state == "output-denied"
    assert (status, "denies tool" in notes, "cannot run it" in notes) == (0, True, True)


async def test_the_protocol_option_picks_the_transport():
    v4 = response(b'0:"Hi"\n', headers={"content-type": "text/plain"})
    async with RawServer.answering(v4, v4, v4) as server:
        status, _, err = await run("chat", server.url, "Hello")
        assert (status, "--protocol v4" in " ".join(err.split())) == (1, True)
        assert await run("chat", server.url, "Hello", "--protocol", "v4") == (0, "Hi\n", "")
        assert await run("chat", server.url, "Hello", "--protocol", "text") == (0, '0:"Hi"\n', "")
        socket = server.url.replace("http", "ws")
        status, _, err = await run("chat", socket, "Hello", "--protocol", "v4")
    assert (status, "HTTP routes only" in err) == (2, True)
    posted = json.loads(server.requests[1].body)
    assert (set(posted), posted["messages"][0]["content"]) == ({"id", "messages"}, "Hello")
