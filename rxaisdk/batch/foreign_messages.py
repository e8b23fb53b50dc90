"""Messages of data sets, such as OpenAI's and ShareGPT's, in the form that chats store."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .._util.text import excerpt
from ..protocol import UIMessage
from ..protocol.internal import guess_media_type

_ROLES = {
    "human": "user",
    "developer": "system",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "ai"), "assistant"),
}


def role_of(item: object) -> str | None:
    """Who says `item`, or None if it is no message."""
    if not isinstance(item, (dict, Mapping)):  # The check for a dict is several times faster.
        if isinstance(item, UIMessage):
            return item.role
        return "user" if isinstance(item, str) else None
    # A list of turns may give each as `{"content": ...}`, with no role.
    role = "user" if item.keys() == {"content"} else item.get("role", item.get("from"))
    return _ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else None


def plain_text(item: object) -> str | None:
    """The text of a message that is a role and a text, and so is valid without being built."""
    if not isinstance(item, dict):
        return item if isinstance(item, str) else None
    text = item.get("content" if "role" in item else "value")
    is_plain = len(item) == 2 and role_of(item) in ("system", "user", "assistant")
    return text if is_plain and text and isinstance(text, str) else None


def as_stored(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """`item` as `read_stored_message` takes it. Raises ValueError."""
    role = role_of(item)
    if role is None:
        raise ValueError(
            f"an object with the keys {excerpt(str(list(item)))} has no `role`, and no `prompt`."
            " For a table with other columns, use load_prompts"
        )
    if "role" not in item and "value" in item:
        # ShareGPT's other keys repeat the text, or rate it, and so they stay behind.
        return {"role": role, "content": item["value"]}
    message = {**item, "role": role}
    if isinstance(content := item.get("content"), list):
        message["content"] = [_part(part) for part in content]
    return message


def _part(part: Any) -> Any:
    match part:
        case str(text) | {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case (
            {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}
            | {"type": "image", "image": str(url)}
            | {"type": "image", "source": {"url": str(url)}}
        ):
            return _file(url, "image/*")
        case {"type": "image" | "document", "source": {"media_type": kind, "type": "base64"} as it}:
            return _file(f"data:{kind};base64,{it.get('data')}", kind)
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(suffix)}}:
            return _file(f"data:{guess_media_type(f'a.{suffix}')};base64,{data}", "audio/*")
        case {"type": "file", "file": {"file_data": str()} as it} | ({"file_data": str()} as it):
            name = {"filename": it["filename"]} if it.get("filename") else {}
            return _file(it["file_data"], "application/octet-stream") | name
        case {"type": str(kind)} if kind.startswith(("image", "input_", "audio", "video")):
            raise ValueError(f"its `{excerpt(kind, 40)}` part has neither a URL nor data")
        case {"type": "file", "file": _}:
            raise ValueError("its `file` part has no `file_data`")
    return part


def _file(url: str, otherwise: str) -> dict[str, Any]:
    if url.startswith("data:"):
        media_type = url[5:200].split(",")[0].split(";")[0]
    elif url.lower().startswith(("http://", "https://")):
        media_type = guess_media_type(urlsplit(url).path)
    else:  # A path is never opened, or a data set could send any file of this machine.
        raise ValueError(f"the attachment {excerpt(url, 40)!r} must be a data: or http(s) URL")
    is_known = media_type not in ("", "application/octet-stream")
    return {"type": "file", "mediaType": media_type if is_known else otherwise, "url": url}
