"""Telling what kind of file this is, and handing it to its reader."""

import io
import os
import posixpath
import re
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import IO

from ..._util.text import excerpt
from ...protocol.internal import recognise
from ..exchange import Exchange, RecordingError, unsupported_file
from . import curl, jsonl
from .chunks import read_chunks
from .data_stream import translate_data_stream
from .har import read_har
from .har_bodies import MissingBodyError
from .rebuild_history import Loaded, with_posted_bodies
from .source import Budget, Source, reporting_damage

_ZIP = b"PK\x03\x04"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)
# With any other method of compression, one read can inflate to any size.
_SAFE_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_RECORDING = re.compile(rb'\s*\{[^\n]{0,80}"%s"' % jsonl.FORMAT.encode())
_RESHAPED_RECORDING = re.compile(rb'\s*\{\s*"(kind"[^\n]{0,80}"exchange|exchange|format)"')
_HAR = re.compile(rb'\s*\{[^{\[]*"log"\s*:\s*\{')
_JSON = re.compile(rb'\s*(\{|\[\s*[\[\]{"])')
_SSE = re.compile(rb"\A\s*(\Z|(event|id|retry|):)|(\A|[\r\n])data:")
_UNSUPPORTED = [
    (rb"\x1f\x8b", "this is compressed with gzip, and must be unpacked first"),
    (rb"(?s).{0,15}\x00", "this is not UTF-8 text (is it UTF-16, or compressed?)"),
    (
        rb"(?s)(.{0,400}\n)?((http_)?interactions|responses):[ \t]*[\r\n]+ *- ",
        "this is a YAML cassette",
    ),
]


def read(file: IO[bytes], budget: Budget, folder: Path | None) -> Loaded:
    """The exchanges in `file`. A HAR's attached bodies are looked for in `folder`."""
    size = _size_left(file)
    budget.expect(size)
    source = Source(file, budget)
    if source.head.startswith(_ZIP):
        return _read_zip(file if size is not None else _in_memory(source), budget)
    if _HAR.match(source.head):
        return read_har(source, partial(_open_in_folder, folder))
    return with_posted_bodies(_read_text(source, size))


def _read_text(source: Source, size: int | None) -> list[Exchange]:
    head = source.head
    if _RECORDING.match(head):
        return jsonl.read(source)
    if _RESHAPED_RECORDING.match(head) or (
        jsonl.FORMAT.encode() in head[:100] and b"{" in head[:20]
    ):
        raise RecordingError("a recording must have one record to a line, its header first")
    if not curl.has_head(head):
        for pattern, problem in _UNSUPPORTED:
            if re.match(pattern, head):
                raise unsupported_file(problem)
        if _JSON.match(head):
            source.budget.expect(size, kept=True)
            return read_chunks(source)
        # A body in another well-known format is loaded, so that playback can report it as the
        # server's fault.
        opening = head[:400].decode(errors="replace").lstrip()
        if not (_SSE.search(head) or recognise(opening)):
            raise unsupported_file(f"this is text with no `data:` lines ({excerpt(opening, 40)})")
    source.budget.expect(size, kept=True)
    exchanges = curl.read(source)
    for exchange in exchanges:
        translate_data_stream(exchange, (), source.budget)
    return exchanges


def _size_left(file: IO[bytes]) -> int | None:
    """The number of bytes that are left to read, or None for a pipe."""
    try:
        start = file.tell()
        end = file.seek(0, os.SEEK_END)
        file.seek(start)
    except (OSError, AttributeError):
        return None
    return end - start


def _in_memory(source: Source) -> IO[bytes]:
    copy = io.BytesIO()  # A zip's index is at its end, and a pipe cannot seek there.
    copy.writelines(source.kept_blocks())
    return copy


def _open_in_folder(folder: Path | None, name: str) -> IO[bytes]:
    if folder is None:
        raise MissingBodyError("load the HAR by its path, with that file beside it")
    path = folder / name
    if path.is_symlink() or not path.is_file():  # A link could lead to any file of the user's.
        raise MissingBodyError("put that file beside the HAR")
    return path.open("rb")


def _read_zip(file: IO[bytes], budget: Budget) -> Loaded:
    with (
        reporting_damage(lambda: "this zip is damaged: ", _ZIP_ERRORS),
        zipfile.ZipFile(file) as archive,
    ):
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        hars = [name for name in names if name.lower().endswith(".har")]
        if len(hars) != 1:
            raise unsupported_file(f"this is a zip with {len(hars)} HAR files in it, not one")
        budget.expect(archive.getinfo(hars[0]).file_size)
        with _open_member(archive, hars[0]) as har:
            folder = posixpath.dirname(hars[0])
            return read_har(Source(har, budget), partial(_open_in_zip, archive, folder))


def _open_in_zip(archive: zipfile.ZipFile, folder: str, name: str) -> IO[bytes]:
    try:
        return _open_member(archive, posixpath.join(folder, name))
    except KeyError:
        raise MissingBodyError("the zip lacks that file") from None


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    member = archive.getinfo(name)
    if member.flag_bits & 1 or member.compress_type not in _SAFE_COMPRESSION:
        raise RecordingError("this zip has a password or an unusual compression: unpack it first")
    return archive.open(member)
