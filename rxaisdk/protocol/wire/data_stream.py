"""AI SDK 4's data stream (`0:"Hi"`), translated into the bytes of a UI message stream."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jiter import from_json

from ..._util.text import excerpt
from ..model.errors import ChatError, ChatProtocolError, TruncatedStreamError
from ..model.json_text import loads, loads_partial
from ..model.json_values import dumps
from ..model.limits import Limits
from ..model.messages import UIMessage
from .other_formats import not_a_data_stream_error
from .sse import LineSplitter

Json = dict[str, Any]

_FREE_ANNOTATION_BYTES = 2**16


def annotations_of(message: UIMessage) -> Sequence[Any]:
    """Those in its metadata or, if AI SDK 4 stored the message, in its own field."""
    for holder in message.metadata, message.extra:
        if isinstance(holder, Mapping) and isinstance(found := holder.get("annotations"), list):
            return found
    return ()


class DataStreamTranslator:
    """Translates one response. The parts are those that AI SDK 4's own client would make.

    So a step has one text part and one reasoning part, whatever comes between their pieces.

    Args:
        messages: The transcript that was posted. If it ends in a reply, the response continues it.
        limits: For the lines.
        may_rename: Whether each step gives the reply its id, as in AI SDK 4. Otherwise only the
            opening line can, since today's `useChat` takes a second id for a second message.
    """

    def __init__(
        self, messages: Sequence[UIMessage], limits: Limits, *, may_rename: bool = True
    ) -> None:
        self.error: ChatError | None = None
        """What is wrong with the stream. Nothing after the line at fault is translated."""
        self.line_count = 0
        reply = messages[-1] if messages and messages[-1].role == "assistant" else None
        self._is_continuation = self._needs_step = reply is not None
        self._may_rename, self._max_depth = may_rename, limits.max_depth
        self._splitter = LineSplitter(self._translate, self._fail, limits)
        self._chunks: list[str] = []
        self._has_started = self._is_in_step = self._is_over = self._is_at_end = False
        self._open: dict[str, str] = {}  # For text and reasoning, the id of the open part.
        self._part_count = 0
        self._partial_calls: dict[str, tuple[str, list[str]]] = {}  # The name, and the input.
        self._finish: Json = {}  # The fields of the `finish` chunk.
        self._finish_line = 0
        self._annotations = _Annotations(annotations_of(reply) if reply else ())

    def feed(self, data: bytes) -> bytes:
        """The events for the lines that `data` completes."""
        self._splitter.feed(data)
        self._annotations.allowance += len(data)
        if self._annotations.is_due:
            self._flush_annotations()
        return self._take()

    def close(self, *, is_cut: bool = False) -> bytes:
        """The last events. `finish` waits until now, since more may follow a `d:` line."""
        self._is_at_end = True
        self._splitter.close()
        self._flush_annotations()
        has_finished = self._finish_line == self.line_count
        if self.error or not self.line_count or (is_cut and not has_finished):
            return self._take()
        if self._has_started and not self._is_over:
            self._end_parts("reasoning", "text")
            self._complete_calls()
            # Many servers send no `d:` line. Only one that stops inside a step may have more.
            if not self._is_in_step:
                self._emit("finish", **self._finish)
        self._chunks.append("[DONE]")
        return self._take()

    def _take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return ("data: " + "\n\ndata: ".join(chunks) + "\n\n").encode() if chunks else b""

    def _fail(self, error: ChatError) -> None:
        if not self._is_over:
            self.error, self._is_over = error, True

    def _translate(self, lines: list[str]) -> None:
        for line in lines:
            if self._is_over or not line or line.isspace():
                continue
            self.line_count += 1
            if (kind := _DELTAS.get(line[:3])) and (id := self._open.get(kind)):
                # Nearly every line is a piece of text, whose JSON can pass as it is once checked.
                try:
                    from_json(line[2:].encode())
                except ValueError:
                    pass
                else:
                    self._chunks.append(f'{{"type":"{kind}-delta","id":"{id}","delta":{line[2:]}}}')
                    continue
            try:
                self._translate_line(line)
            except ChatError as error:
                self._fail(error)

    def _translate_line(self, line: str) -> None:
        code, number = line[:2], self.line_count
        if (rule := _RULES.get(code)) is None and not (self._is_at_end and f"{line}:" in _RULES):
            raise not_a_data_stream_error(line, number)
        try:
            content: Any = loads(line[2:], self._max_depth)
        except ValueError:
            if self._is_at_end:
                problem = f"the stream ended in the middle of line {number}: {excerpt(line)}"
                raise TruncatedStreamError(problem) from None
            raise ChatProtocolError(f"line {number} is not JSON: {excerpt(line)}") from None
        assert rule
        if not isinstance(content, rule.shape):
            raise ChatProtocolError(f"line {number} must have {_SHAPES[rule.shape]} after `{code}`")
        for key, shape in rule.fields.items():
            if key not in content or not isinstance(content[key], shape):
                wanted = f"a string `{key}`" if shape is str else f"`{key}`"
                raise ChatProtocolError(f"line {number} must have {wanted} in its `{code}` object")
        # Data alone makes no reply. But a relay names the reply only if `start` comes first.
        if not (self._has_started or code == "f:" or (code == "2:" and self._may_rename)):
            self._has_started = True
            self._emit("start")
        rule.translate(self, content)

    def _emit(self, kind: str, /, **fields: Any) -> None:
        self._chunks.append(dumps({"type": kind, **fields}))

    # Text and reasoning

    def _begin_content(self) -> None:
        """A continuation is a new step, even from a server that marks no steps."""
        if self._needs_step:
            self._needs_step = False
            self._emit("start-step")

    def _extend(self, kind: str, delta: str, **fields: Any) -> None:
        if kind not in self._open:
            self._begin_content()
            self._part_count += 1
            self._open[kind] = f"{kind}-{self._part_count}"
            self._emit(f"{kind}-start", id=self._open[kind])
        self._emit(f"{kind}-delta", id=self._open[kind], delta=delta, **fields)

    def _end_parts(self, *kinds: str) -> None:
        for kind in kinds:
            if id := self._open.pop(kind, None):
                self._emit(f"{kind}-end", id=id)

    def _text(self, text: str) -> None:
        self._extend("text", text)

    def _reasoning(self, text: str) -> None:
        self._extend("reasoning", text)

    def _signature(self, line: Json) -> None:
        """Only Claude signs and redacts its reasoning, so both go where its provider has them."""
        if "reasoning" in self._open:
            signed = {"anthropic": {"signature": line["signature"]}}
            self._extend("reasoning", "", providerMetadata=signed)

    def _redacted_reasoning(self, line: Json) -> None:
        self._end_parts("reasoning")
        self._extend(
            "reasoning", "", providerMetadata={"anthropic": {"redactedData": line["data"]}}
        )
        self._end_parts("reasoning")

    # Tool calls

    def _call_start(self, line: Json) -> None:
        self._begin_content()
        self._partial_calls[line["toolCallId"]] = line["toolName"], []
        self._emit("tool-input-start", toolCallId=line["toolCallId"], toolName=line["toolName"])

    def _call_delta(self, line: Json) -> None:
        id, piece = line["toolCallId"], line["argsTextDelta"]
        if id in self._partial_calls:
            self._partial_calls[id][1].append(piece)
        fields = f'"toolCallId":{dumps(id)},"inputTextDelta":{dumps(piece)}'
        self._chunks.append(f'{{"type":"tool-input-delta",{fields}}}')

    def _call(self, line: Json) -> None:
        self._begin_content()
        self._put_input(line["toolCallId"], line["toolName"], line["args"])

    def _put_input(self, id: str, name: str, input: Any) -> None:
        self._partial_calls.pop(id, None)
        self._emit("tool-input-available", toolCallId=id, toolName=name, input=input)

    def _result(self, line: Json) -> None:
        id = line["toolCallId"]
        if id in self._partial_calls:
            name, pieces = self._partial_calls[id]
            input = loads_partial("".join(pieces))
            self._put_input(id, name, {} if input is None else input)
        self._emit("tool-output-available", toolCallId=id, output=line["result"])

    def _complete_calls(self) -> None:
        """assistant-stream sends no `9:` line, so a call is complete if its input is whole."""
        calls, self._partial_calls = self._partial_calls, {}
        for id, (name, pieces) in calls.items():
            with suppress(ValueError):
                self._put_input(id, name, loads("".join(pieces)))

    # Other parts, and data

    def _source(self, line: Json) -> None:
        known = {key: line[key] for key in ("title", "providerMetadata") if line.get(key)}
        id = str(line.get("id", f"source-{self.line_count}"))
        if isinstance(line.get("url"), str):
            self._emit("source-url", sourceId=id, url=line["url"], **known)
        else:  # AI SDK 4 takes any object for a source, and today's parts have no place for it.
            self._emit("data-source", data=line)

    def _file(self, line: Json) -> None:
        url = f"data:{line['mimeType']};base64,{line['data']}"
        self._emit("file", url=url, mediaType=line["mimeType"])

    def _data(self, items: list[Any]) -> None:
        for item in items:
            self._chunks.append(f'{{"type":"data-item","data":{dumps(item)},"transient":true}}')

    def _annotate(self, items: list[Any]) -> None:
        self._annotations.add(items)

    def _flush_annotations(self) -> None:
        if metadata := self._annotations.take_update():
            self._chunks.append(f'{{"type":"message-metadata","messageMetadata":{metadata}}}')

    # Steps, and the end

    def _step_start(self, line: Json) -> None:
        self._complete_calls()
        if not self._is_continuation and (self._may_rename or not self._has_started):
            self._emit("start", messageId=line["messageId"])
        elif not self._has_started:
            self._emit("start")
        self._has_started = self._is_in_step = True
        self._needs_step = False
        self._emit("start-step")

    def _step_finish(self, line: Json) -> None:
        self._is_in_step = False
        self._end_parts("reasoning")
        if line.get("isContinued") is not True:
            self._end_parts("text")
        self._emit("finish-step")

    def _message_finish(self, line: Json) -> None:
        self._is_in_step, self._finish_line = False, self.line_count
        reason = line["finishReason"]
        self._finish["finishReason"] = "other" if reason == "unknown" else reason
        usage = line["usage"] if isinstance(line.get("usage"), dict) else {}
        counts = {key: usage.get(key) for key in ("promptTokens", "completionTokens")}
        if all(isinstance(count, int | float) for count in counts.values()):
            total = sum(filter(None, counts.values()))
            self._finish["messageMetadata"] = {"usage": counts | {"totalTokens": total}}

    def _error(self, text: str) -> None:
        self._flush_annotations()
        self._emit("error", errorText=text)
        self._is_over = True


class _Annotations:
    """A reply's annotations. Metadata replaces a list, so each update must repeat them all.

    That would cost the square of their number. So once the updates have used up a fixed
    allowance, the next one waits until as many bytes have been read as it repeats.
    """

    def __init__(self, earlier: Sequence[Any]) -> None:
        self.allowance = _FREE_ANNOTATION_BYTES
        self._texts = [*map(dumps, earlier)]
        self._size, self._has_changed = sum(map(len, self._texts)), False

    def add(self, items: list[Any]) -> None:
        if items:
            self._texts.append(dumps(items)[1:-1])
            self._size, self._has_changed = self._size + len(self._texts[-1]), True

    @property
    def is_due(self) -> bool:
        return self._has_changed and self._size <= self.allowance

    def take_update(self) -> str | None:
        """The metadata as JSON, if there are new annotations."""
        if not self._has_changed:
            return None
        self.allowance, self._has_changed = self.allowance - self._size, False
        return f'{{"annotations":[{",".join(self._texts)}]}}'


class _Rule(NamedTuple):
    translate: Callable[[DataStreamTranslator, Any], None]
    shape: Any
    fields: Mapping[str, type] = {}
    """The keys that its object must have."""


_DELTAS = {'0:"': "text", 'g:"': "reasoning"}
_SHAPES: dict[type, str] = {str: "a string", list: "an array", dict: "an object"}
_T = DataStreamTranslator
_RULES = {
    "0:": _Rule(_T._text, str),
    "2:": _Rule(_T._data, list),
    "3:": _Rule(_T._error, str),
    "8:": _Rule(_T._annotate, list),
    "9:": _Rule(_T._call, dict, {"toolCallId": str, "toolName": str, "args": object}),
    "a:": _Rule(_T._result, dict, {"toolCallId": str, "result": object}),
    "b:": _Rule(_T._call_start, dict, {"toolCallId": str, "toolName": str}),
    "c:": _Rule(_T._call_delta, dict, {"toolCallId": str, "argsTextDelta": str}),
    "d:": _Rule(_T._message_finish, dict, {"finishReason": str}),
    "e:": _Rule(_T._step_finish, dict, {"finishReason": str}),
    "f:": _Rule(_T._step_start, dict, {"messageId": str}),
    "g:": _Rule(_T._reasoning, str),
    "h:": _Rule(_T._source, dict),
    "i:": _Rule(_T._redacted_reasoning, dict, {"data": str}),
    "j:": _Rule(_T._signature, dict, {"signature": str}),
    "k:": _Rule(_T._file, dict, {"data": str, "mimeType": str}),
}
