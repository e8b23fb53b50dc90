"""Each kind of file that loads, those that do not, and the limits."""

import io
import json
import zipfile

import pytest

from rxaisdk.recording import Recording, RecordingError
from rxaisdk.testing import check_stream

from ..support.cli import run
from ..support.har import INPUTS, TEXT, entry, final, har, said, turn, user
from ..support.streams import (
    DONE,
    FINISH,
    USER,
    collect,
    events,
    reply,
    sse,
    texts,
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("har-chrome.har", ["Hei på deg", TEXT]),
        ("har-mitmproxy.har", ["hi", TEXT]),
        ("har-attached-body.har", ["q", "Hi"]),
        ("har-attached-body.zip", ["q", "Hi"]),
        (
            "har-last-message-body.har",
            ["First question", "First answer", "Second question", "Second answer"],
        ),
        ("har-last-message-approval.har", ["Book", "Booked"]),
        ("chunks.json", ["Hi"]),
        ("chunks.jsonl", ["Hi"]),
    ],
)
async def test_a_file_plays_and_passes_the_check(name, expected):
    recording = Recording.load(INPUTS / name)
    assert texts(final(recording)) == expected
    assert check_stream(recording).ok
    (played, shown, _), (checked, *_) = [await run(c, INPUTS / name) for c in ("replay", "check")]
    assert (played, checked) == (0, 0)
    assert all(words in shown for words in expected)


CHUNKS = reply(TEXT, "\u2028\n")
LINES = "\n".join(json.dumps(chunk, ensure_ascii=False) for chunk in CHUNKS)


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        (LINES, b""),
        ("\ufeff\n" + LINES.replace("\n", "\r\n\r\n"), b""),
        (LINES + "\n[DONE]\n", DONE),
        (json.dumps([*CHUNKS, "[DONE]"], indent=2), DONE),
        ("".join(json.dumps(chunk, indent=2) for chunk in CHUNKS), b""),
        (json.dumps({"name": "greeting", "chunks": CHUNKS}), b""),
    ],
    ids=range(6),
)
def test_chunks_load_in_each_layout(content, ending):
    assert collect(Recording.from_bytes(content.encode()).events()) == events(*CHUNKS, ending)


@pytest.mark.parametrize("shift", range(0, 60, 7))
def test_values_that_straddle_a_read_are_whole(shift):
    chunks = [{"type": "data-n", "data": [n * 1.5e-7, "😀\n", True]} for n in range(12_000)]
    chunks[6000]["data"] = "x" * 700_000
    content = (" " * shift + json.dumps(chunks)).encode()
    assert Recording.from_bytes(content).exchanges[0].body == sse(*chunks)


def test_ndjson_from_a_server_stays_an_error():
    capture = b"HTTP/1.1 200 OK\r\ncontent-type: application/x-ndjson\r\n\r\n" + LINES.encode()
    assert "NDJSON" in str(collect(Recording.from_bytes(capture).events())[-1])


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name.replace("_", "."), data)
    return content.getvalue()


CASSETTE = b"interactions:\n- request:\n    body: x\n  response:\n    string: |\n      data: {}\n"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (CASSETTE, "YAML cassette. The kinds of file that rxaisdk reads"),
        (b"import pytest\n", "no `data:` lines"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b'{"name": "app", "type": "module"}', "JSON with no UI message chunk"),
        (b"[]", "JSON with no UI message chunk"),
        (json.dumps([USER]).encode(), "a transcript"),
        (LINES.encode()[:-3], "damaged: line 7"),
        (LINES.encode("cp1252", "replace"), "not UTF-8"),
        (zipped(a_txt="x"), "0 HAR files"),
        (zipped(a_har=har())[:-9], "zip is damaged"),
        (zipped(zipfile.ZIP_BZIP2, a_har=har()), "unpack it first"),
        (har(turn("q", "a"), {"response": {"status": "OK"}}), "damaged: entry 2"),
        (har(turn("q", "a")) * 2, "more after the end"),
    ],
    ids=range(13),
)
def test_a_file_that_is_not_read_says_what_it_is(content, named):
    with pytest.raises(RecordingError, match=named):
        Recording.from_bytes(content)


class Endless(io.RawIOBase):
    def __init__(self, opening, repeated):
        self.left, self.repeated, self.given = opening, repeated * 1000, 0

    def read(self, size):
        self.left = self.left or self.repeated
        data, self.left = self.left[:size], self.left[size:]
        self.given += len(data)
        return data


HEADER = b'{"format": "rxaisdk-recording", "version": 1}\n'
SEND = b'{"kind": "send", "exchange": 1, "time": 0, "body": {"messages": []}}\n'


@pytest.mark.parametrize(
    ("opening", "repeated"),
    [
        (b"", sse(FINISH)),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x"),
        (b"[", b'{"type": "finish"},'),
        (b'{"type": "data-x", "data": "', b"x"),
        (b'{"log": {"entries": [', b" "),
        (b'{"log": {"entries": [', json.dumps(turn("q", "a")).encode() + b","),
        (b'{"log": {"entries": [', b"{},"),
        (HEADER, b"x"),
        (HEADER, b"\n"),
        (HEADER, SEND),
        (HEADER + SEND, b'{"kind": "data", "exchange": 1, "time": 0, "text": "x"}\n'),
        (b"PK\x03\x04", b"x"),
    ],
    ids=range(12),
)
def test_input_with_no_end_is_refused_at_the_limit(opening, repeated):
    file = Endless(opening, repeated)
    with pytest.raises(RecordingError, match=r"over the limit of .*max_bytes"):
        Recording.from_file(file, max_bytes=2**20)
    assert file.given < 5 * 2**20


def test_a_file_that_is_too_large_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "large", "w+b") as file:
        file.write(sse(FINISH))
        file.truncate(2**28 + 1)
        file.seek(0)
        with pytest.raises(RecordingError, match="256 MiB"):
            Recording.from_file(file)
        assert file.tell() < 2**20


@pytest.mark.parametrize("large", ["a_har", "b_dat"])
def test_a_zip_cannot_unpack_past_the_limit(large):
    members = {"a_har": har(entry({"messages": [USER]}, _file="b.dat")), "b_dat": DONE}
    members[large] += b" " * 2**23
    with pytest.raises(RecordingError, match="over the limit"):
        Recording.from_bytes(zipped(**members), max_bytes=2**20)


def test_other_requests_and_repeated_messages_do_not_count_against_the_limit():
    image = entry(None, "x" * 300_000, headers={"content-type": "image/png"}, url="/a.png")
    long = entry({"messages": [user("u", "x" * 300_000)]}, said(*reply("Hi")))
    assert len(Recording.from_bytes(har(*[image, long] * 6), max_bytes=2**20).exchanges) == 6
