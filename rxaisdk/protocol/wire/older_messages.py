"""Messages of AI SDK 4 and assistant-ui, in today's wire form. Other keys stay as they are."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ..model.json_values import dumps
from ..model.media_types import guess_media_type

Json = dict[str, Any]

_TOOL_STATES = {
    "partial-call": "input-streaming",
    "call": "input-available",
    "result": "output-available",
}


def modernized(message: Json) -> Json:
    """Convert `message` in place to have today's `parts`, and return it. Raises ValueError."""
    if not message.get("parts") and (parts := _parts_from_fields(message)) is not None:
        message["parts"] = parts
    if isinstance(parts := message.get("parts"), (list, tuple)):
        message["parts"] = [*_attachments(message, parts), *map(_modern_part, parts)]
    return message


def from_assistant_ui(row: Mapping[str, Any]) -> Json:
    """The message in one row of assistant-ui's export, which has its parent's id beside it."""
    message = {**row["message"], "parentId": row["parentId"]}
    if isinstance(message.get("content"), list):
        files = [file for file in message.get("attachments") or () if isinstance(file, dict)]
        attached = [part for file in files for part in file.get("content") or ()]
        if attached:
            del message["attachments"]
        message["parts"] = list(map(_assistant_ui_part, (*attached, *message.pop("content"))))
    return message


def _assistant_ui_part(part: Any) -> Any:
    match part:
        case {"type": "tool-call", "isError": True, "result": result, **rest}:
            call = _tool({"type": "tool-invocation", "toolInvocation": rest})
            text = result if isinstance(result, str) else dumps(result)
            return call | {"state": "output-error", "errorText": text}
        case {"type": "tool-call", **rest}:
            return {"type": "tool-invocation", "toolInvocation": rest}
        case {"type": "source", **rest}:
            return {"type": "source", "source": rest}
        case {"type": "image", "image": str(url), **rest}:
            is_inline = url.startswith("data:")
            media_type = re.split("[:;,]", url, maxsplit=2)[1] if is_inline else "image/*"
            return {**rest, "type": "file", "url": url, "mediaType": media_type}
    return part


def _parts_from_fields(message: Json) -> list[Any] | None:
    """Take out the fields that held a message's content before there were parts."""
    content = message.get("content")
    if message.get("parts") is None and _is_for_a_model(message):
        raise ValueError(
            "this is a model's message with a tool call or result, not a UI message:"
            " store what `useChat` holds, or what `onFinish` of the UI message stream gives"
        )
    parts: list[Any] = []
    if message.get("reasoning") and isinstance(message["reasoning"], str):
        parts.append({"type": "reasoning", "text": message.pop("reasoning")})
    if isinstance(message.get("toolInvocations"), list):
        calls = message.pop("toolInvocations")
        parts += [{"type": "tool-invocation", "toolInvocation": call} for call in calls]
    if isinstance(content, (str, list)):
        del message["content"]
        if isinstance(content, str):
            content = [{"type": "text", "text": content}] if content else []
        return parts + content
    if content is not None and message.get("parts") is None:
        raise ValueError("`parts` is missing, and `content` is neither text nor a list")
    return parts or None


def _is_for_a_model(message: Json) -> bool:
    content = message.get("content")
    kinds = [p.get("type") for p in content if type(p) is dict] if type(content) is list else []
    return (
        message.get("role") == "tool"
        or bool(message.get("tool_calls"))
        or any(kind in ("tool-call", "tool-result", "tool_use", "tool_result") for kind in kinds)
    )


def _attachments(message: Json, parts: Any) -> list[Json]:
    files = message.get("experimental_attachments")
    if not isinstance(files, list) or not all(type(f) is dict and "url" in f for f in files):
        return []
    del message["experimental_attachments"]
    known = [part.get("url") for part in parts if isinstance(part, Mapping)]
    return [_attachment(file) for file in files if file["url"] not in known]


def _attachment(file: Json) -> Json:
    part = _renamed(file, name="filename", contentType="mediaType") | {"type": "file"}
    if not part.get("mediaType"):
        part["mediaType"] = guess_media_type(str(part.get("filename") or part["url"]))
    return part


def _renamed(fields: Mapping[str, Any], **names: str) -> Json:
    return {names.get(key, key): item for key, item in fields.items()}


def _flattened(part: Json, key: str) -> Json:
    if not isinstance(inner := part.pop(key), Mapping):
        raise ValueError(f"`{key}` of a {part['type']} part is not an object")
    return part | dict(inner)


def _tool(part: Json) -> Json:
    call = _renamed(_flattened(part, "toolInvocation"), args="input", result="output")
    state = call.get("state") or ("result" if "output" in call else "call")
    if not isinstance(name := call.pop("toolName", None), str):
        raise ValueError("a tool-invocation part has no `toolName`")
    if not isinstance(state, str) or state not in _TOOL_STATES:
        raise ValueError(f"a tool-invocation's `state` must be one of: {', '.join(_TOOL_STATES)}")
    return call | {"type": f"tool-{name}", "state": _TOOL_STATES[state]}


def _reasoning(part: Json) -> Json:
    return part if "text" in part else _renamed(part, reasoning="text")


def _source(part: Json) -> Json:
    source = _renamed(_flattened(part, "source"), id="sourceId")
    kind = source.pop("sourceType", "url")
    return source | {"type": f"source-{kind}"}


def _file(part: Json) -> Json:
    if "url" in part or not isinstance(part["data"], str):
        return part
    file = _renamed(part, mimeType="mediaType", data="url")
    if ":" not in file["url"][:16]:  # Base64 has no colon, and a URL has one early.
        file["url"] = f"data:{file.get('mediaType')};base64,{file['url']}"
    return file


# For each old type: the key that only its old form has, and the function that converts it.
_OLD_PARTS: dict[str, tuple[str, Callable[[Json], Json]]] = {
    "tool-invocation": ("toolInvocation", _tool),
    "reasoning": ("reasoning", _reasoning),
    "source": ("source", _source),
    "file": ("data", _file),
}


def _modern_part(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if isinstance(kind, str) and kind in _OLD_PARTS:
        key, convert = _OLD_PARTS[kind]
        if key in part:
            return convert(dict(part))
    return part
