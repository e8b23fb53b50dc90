"""From what the user passes to the message that goes out."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..protocol import FileUIPart, TextUIPart, UIMessage, UIPart
from ..protocol.internal import build, deep_freeze

Attachment = FileUIPart | str | os.PathLike[str]


def text_message(
    text: str, new_id: Callable[[], str], files: Iterable[Attachment] = (), metadata: Any = None
) -> UIMessage:
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    if isinstance(files, (str, bytes)):
        raise TypeError("files must be a list of paths or of FileUIPart")
    parts: list[UIPart] = [_file_part(file) for file in files]
    if text or not parts:
        parts.append(build(TextUIPart, {"text": text}))
    return UIMessage(new_id(), "user", parts, metadata)


def as_message(
    content: str | UIMessage | Sequence[UIPart],
    new_id: Callable[[], str],
    files: Iterable[Attachment] = (),
    metadata: Any = None,
) -> UIMessage:
    if isinstance(content, str):
        return text_message(content, new_id, files, metadata)
    if files or (metadata is not None and isinstance(content, UIMessage)):
        raise TypeError("`files` and `metadata` go with a text: put them in the message")
    if not isinstance(content, UIMessage):
        content = UIMessage(new_id(), "user", content, metadata)
    if not content.parts or not all(isinstance(part, UIPart) for part in content.parts):
        raise ValueError("a message needs one or more parts, such as TextUIPart")
    message: UIMessage = deep_freeze(content)
    return message


def _file_part(file: Attachment) -> FileUIPart:
    if isinstance(file, bytes):
        raise TypeError("give bytes their media type with FileUIPart.from_bytes(content, type)")
    return deep_freeze(file) if isinstance(file, FileUIPart) else FileUIPart.from_path(file)
