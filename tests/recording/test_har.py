"""HAR files, as browsers and proxies write them."""

import asyncio
import json
import os
import unicodedata

import pytest
from aiohttp import test_utils, web
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import async_playwright

from rxaisdk import ChatController, ChatHttpError, read_message
from rxaisdk.recording import Recording, RecordingError, ReplayTransport
from rxaisdk.testing import check_stream

from ..support.browser import CHROMIUM
from ..support.har import INPUTS, TEXT, entry, final, har, said, turn, user
from ..support.streams import (
    ANSWERED,
    ASKING,
    USER,
    collect,
    reply,
    sse,
    texts,
)


@pytest.mark.parametrize(
    ("name", "endings", "cause"),
    [
        ("har-chrome-stopped.har", ["missing"], "it was stopped"),
        ("har-stopped-turn.har", ["closed", "missing"], "export it again with content"),
    ],
)
def test_a_response_with_no_body_marks_its_exchange_alone(name, endings, cause):
    recording = Recording.load(INPUTS / name)
    assert [exchange.ending for exchange in recording.exchanges] == endings
    assert [read_message(each.body).text for each in recording.exchanges[:-1]] == ["Hi"] * (
        len(endings) - 1
    )
    error = collect(recording.events())[-1]
    assert "has no body" in str(error)
    assert cause in str(error)
    report = check_stream(recording)
    assert (report.ok, report.findings[0].problem) == ("closed" in endings, str(error))


def test_a_continuation_alone_has_its_call_in_the_posted_message():
    log = json.loads((INPUTS / "har-last-message-approval.har").read_bytes())["log"]
    recording = Recording.from_bytes(har(log["entries"][1]))
    assert check_stream(recording).ok
    assert texts(final(recording)) == ["Booked"]


def as_chromium(data):
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in data)


@given(st.text(), st.sampled_from([as_chromium, lambda data: data.decode("latin-1"), bytes.decode]))
def test_any_text_comes_back_however_the_writer_decoded_it(words, decode):
    body = said(*reply(words)).encode()
    content = har(entry({"messages": [USER]}, decode(body), size=len(body)))
    assert Recording.from_bytes(content).exchanges[0].body == body


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (TEXT, {}),
        ("Spaß…", {"size": len(said(*reply("Spaß…")).encode())}),
        ("Why Ã¥?", {"headers": {"content-type": "text/event-stream; charset=UTF-8"}}),
    ],
)
def test_text_that_is_right_stays(words, options):
    content = har(entry({"messages": [USER]}, said(*reply(words)), **options))
    assert texts(final(Recording.from_bytes(content))) == ["Hi", words]


def test_a_body_that_was_cut_inside_a_character_is_mended_up_to_there():
    body = said(*reply("å", "😀")).encode().partition(b"\x98")[0]
    content = har(entry({"messages": [USER]}, as_chromium(body)))
    assert Recording.from_bytes(content).exchanges[0].body == body


def test_a_byte_that_is_not_utf_8_does_not_leave_the_rest_garbled():
    body = said(*reply("å", "?")).encode().replace(b"?", b"\xff")
    content = har(entry({"messages": [USER]}, as_chromium(body), size=len(body)))
    assert texts(final(Recording.from_bytes(content))) == ["Hi", "å\ufffd"]


def test_garbled_text_is_mended_after_an_editor_has_split_its_accents():
    garbled = unicodedata.normalize("NFD", as_chromium(said(*reply(TEXT)).encode()))
    content = har(entry({"messages": [USER]}, garbled))
    assert texts(final(Recording.from_bytes(content))) == ["Hi", TEXT]


PAGE = """async () => {
  for (const id of ["first", "stopped", "labelled"]) {
    const stop = new AbortController();
    const message = { id, role: "user", parts: [{ type: "text", text: `${id} på 😀` }] };
    const body = JSON.stringify({ id: "c", message });
    const response = await fetch(`/api/chat?${id}`, { method: "POST", body, signal: stop.signal });
    if (id != "stopped") await response.text();
    else await response.body.getReader().read().then(() => stop.abort());
  }
}"""


@pytest.mark.browser
async def test_the_hars_that_playwright_writes(tmp_path):
    words, is_over = TEXT + "丁", asyncio.Event()

    async def route(request):
        if request.method == "GET":
            return web.Response(text="<p>Chat", content_type="text/html")
        charset = "; charset=utf-8" * ("labelled" in request.query)
        response = web.StreamResponse(headers={"content-type": "text/event-stream" + charset})
        await response.prepare(request)
        await response.write(said(*reply(words)).encode())
        if "stopped" in request.query:
            await is_over.wait()
        return response

    exports = {"embedded.har": "embed", "attached.har": "attach", "all.zip": "attach"}
    offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    async with (
        test_utils.RawTestServer(route) as server,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM, args=offline) as browser,
    ):
        for name, content in exports.items():
            options = {"record_har_path": tmp_path / name, "record_har_content": content}
            async with await browser.new_context(**options) as context:
                page = await context.new_page()
                await page.goto(str(server.make_url("/")))
                await page.evaluate(PAGE)
        is_over.set()
    for name in exports:
        recording = Recording.load(tmp_path / name)
        assert [each.ending for each in recording.exchanges] == ["closed", "missing", "closed"]
        asked = ["first på 😀", words, "stopped på 😀", "labelled på 😀"]
        assert texts(final(recording)) == [*asked, words]


@pytest.mark.parametrize("name", ["../secret", "..\\secret", "{}/secret", "link", "..", "absent"])
def test_only_a_plain_file_beside_the_har_is_opened(tmp_path, name):
    (tmp_path / "secret").write_bytes(sse(*reply("secret")))
    (folder := tmp_path / "export").mkdir()
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "a.har").write_bytes(har(entry({"messages": [USER]}, _file=name.format(tmp_path))))
    (exchange,) = Recording.load(folder / "a.har").exchanges
    assert (exchange.ending, exchange.body) == ("missing", b"")
    assert "it is in the file" in exchange.error


def piped(content):
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    with open(reading, "rb") as pipe:
        return Recording.from_file(pipe)


def test_a_pipe_can_carry_a_zip_but_not_the_files_beside_a_har():
    assert texts(final(piped((INPUTS / "har-attached-body.zip").read_bytes()))) == ["q", "Hi"]
    (exchange,) = piped((INPUTS / "har-attached-body.har").read_bytes()).exchanges
    assert "load the HAR by its path" in exchange.error


def posted_texts(*entries, **options):
    last = Recording.from_bytes(har(*entries), **options).exchanges[-1]
    return [message.text for message in last.request.messages]


def test_requests_with_only_the_last_message_get_the_whole_transcript():
    two = turn("q1", "a1"), turn("q2", "a2")
    assert posted_texts(*two, turn("q3", "a3")) == ["q1", "a1", "q2", "a2", "q3"]
    assert posted_texts(*two, messages=[USER]) == ["Hi", "q1", "a1", "q2"]
    assert posted_texts(*two, entry({"id": "c", "message": user("q1", "edited")})) == ["edited"]
    again = {"id": "c", "trigger": "regenerate-message"}
    assert posted_texts(*two, entry(again)) == ["q1", "a1", "q2"]
    assert posted_texts(*two, entry(again | {"messageId": "a1"})) == ["q1"]
    assert posted_texts(*two, entry({"id": "c", "message": "plain"}))[-2:] == ["a2", "plain"]


def test_a_reply_that_the_browser_named_is_not_there_twice():
    asking = read_message(sse(*ASKING)).to_json() | {"id": "made-up"}
    first = entry({"id": "c", "message": USER}, said(*ASKING))
    second = entry({"id": "c", "message": asking}, said(*ANSWERED))
    assert posted_texts(first, second, turn("q2", "a2")) == ["Hi", "Done", "q2"]


@pytest.mark.parametrize("resumed_from", [0, 4])
def test_a_reply_that_was_resumed_is_whole_in_the_next_request(resumed_from):
    chunks = reply("a", "b")
    cut = entry({"id": "c", "message": USER}, said(*chunks[:4]))
    resume = entry(None, said(*chunks[resumed_from:]), url="/api/chat/c/stream")
    assert posted_texts(cut, resume, turn("q2", "a2")) == ["Hi", "ab", "q2"]


def test_turns_stay_apart_when_their_questions_cannot_be_read():
    content = har(*(entry({"form": "?"}, said(*reply(word))) for word in "ab"))
    assert texts(final(Recording.from_bytes(content))) == ["a", "", "b"]


@pytest.mark.parametrize("key", ["prompt", "question", "query", "input", "text", "content"])
def test_a_question_is_found_under_the_usual_keys(key):
    content = har(entry({key: "Why?"}, said(*reply("So."))))
    assert texts(final(Recording.from_bytes(content))) == ["Why?", "So."]


def test_a_file_with_several_chats_lists_them_and_one_can_be_picked():
    content = har(turn("q1", "a1", "x"), turn("q2", "a2", "y"), turn("q3", "a3", "x"))
    assert Recording.from_bytes(content).chats == ("x", "y")
    assert texts(final(Recording.from_bytes(content, chat="x"))) == ["q1", "a1", "q3", "a3"]
    picked = Recording.from_bytes(content, chat="y", messages=[USER])
    assert texts(final(picked)) == ["Hi", "q2", "a2"]
    with pytest.raises(RecordingError, match=r"no chat 'z'.*are x, y"):
        Recording.from_bytes(content, chat="z")


async def test_only_the_chats_requests_are_taken_and_its_failures_are_among_them():
    posted = {"id": "c", "messages": [USER]}
    content = har(
        entry(None, "data: ping\n\n", headers={"content-type": "text/event-stream"}, url="/dev"),
        entry({"message": "a log line"}, status=0, headers={}, url="/log"),
        entry(posted, status=307, headers={}, url="/old"),
        entry(posted, "Slow down", status=429, headers={}),
        entry(posted, said(*reply("Hello")), headers={"content-type": "text/plain"}),
        entry(posted, "{}", headers={"content-type": "application/json"}, url="/save"),
        {"request": {"method": "GET", "url": "/pending"}},
    )
    recording = Recording.from_bytes(content)
    assert [exchange.status_code for exchange in recording.exchanges] == [429, 200]
    snapshot = await ChatController(ReplayTransport(recording)).send_text("Hi")
    assert isinstance(snapshot.error, ChatHttpError)
