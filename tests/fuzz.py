"""Coverage-guided fuzzing: python -m tests.fuzz -max_total_time=300. It needs atheris."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rxaisdk"]):
    from rxaisdk import ChatError, UIMessage, read_message
    from rxaisdk.recording import Recording, RecordingError
    from rxaisdk.testing import check_stream

    from .support.streams import DATA, EVERY_CHUNK, REAL_SERVERS, collect, parse


def read(body):
    try:
        message = read_message(body)
    except ChatError as error:
        assert len(str(error).encode()) < 2000
        message = error.partial_message
    message.text.encode()
    assert UIMessage.from_json(message.to_json()).to_json() == message.to_json()
    middle = len(body) // 2
    assert repr(parse(body[:middle], body[middle:])) == repr(parse(body))
    repr(check_stream(body)).encode()
    with suppress(RecordingError):
        recording = Recording.from_bytes(body)
        check_stream(recording)
        for last in collect(recording.snapshots())[-1:]:
            assert isinstance(last, ChatError) or not isinstance(last, Exception)


if __name__ == "__main__":
    stored = (DATA / "recording-v1.jsonl").read_bytes()[:1500]
    seeds = [EVERY_CHUNK, stored, *(event + b"\n\n" for event in EVERY_CHUNK.split(b"\n\n"))]
    seeds += [case["body"].encode() for case in REAL_SERVERS]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], read)
        atheris.Fuzz()
