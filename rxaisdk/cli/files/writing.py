"""What the files that commands write have in common."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..inputs import UsageError, name_of


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Turn an `OSError` into a `UsageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from None


def regular_file(option: str, path: str) -> Path:
    """The file that `option` names. Links are resolved, so that `replacing` keeps them."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError(f"{option} needs a regular file, which {name_of(path)} is not")
    return Path(os.path.realpath(path))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Replace a file in one step, so that a crash or a full disk leaves the old content whole."""
    descriptor, draft = tempfile.mkstemp(".tmp", ".rxaisdk-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        # If the file is new, it keeps the mode of `mkstemp`, which lets only its owner read it.
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
