"""A turn as OpenTelemetry spans. Only a chat that has a tracer imports this file."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import propagate, trace

from ...protocol import ChatError, ChatSnapshot, ToolUIPart
from ..request import ChatRequest
from .turn_log import TurnLog


class TracedTurnLog(TurnLog):
    """Follows the GenAI conventions. Of an error, whose text may be private, it has the class."""

    def __init__(self, chat_id: str, tracer: trace.Tracer) -> None:
        super().__init__(chat_id)
        self._tracer = tracer
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "ai_sdk",
            "gen_ai.conversation.id": chat_id,
        }
        self._span = tracer.start_span(
            "invoke_agent", kind=trace.SpanKind.CLIENT, attributes=attributes
        )

    @contextmanager
    def request(self, request: ChatRequest, tries: int) -> Iterator[Mapping[str, str]]:
        name, headers = "resume" if request.is_resume else "request", dict[str, str]()
        with self._child(name, trace.SpanKind.CLIENT) as span, super().request(request, tries):
            propagate.inject(headers)
            if tries:
                span.set_attribute("http.request.resend_count", tries)
            yield headers

    def response(self, status_code: int | None, error: ChatError | None) -> None:
        super().response(status_code, error)
        span = trace.get_current_span()
        if status_code:
            span.set_attribute("http.response.status_code", status_code)
        _mark(span, error)

    @contextmanager
    def tool(self, call: ToolUIPart) -> Iterator[None]:
        with self._child(f"execute_tool {call.tool_name}", trace.SpanKind.INTERNAL) as span:
            span.set_attributes(
                {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.name": call.tool_name,
                    "gen_ai.tool.call.id": call.tool_call_id,
                }
            )
            try:
                yield
            except Exception as error:
                _mark(span, error)
                raise

    def end(self, snapshot: ChatSnapshot) -> None:
        super().end(snapshot)
        if reply := snapshot.reply:
            self._span.set_attribute("gen_ai.response.id", reply.id)
        if reason := "abort" if snapshot.last_turn_aborted else snapshot.finish_reason:
            self._span.set_attribute("gen_ai.response.finish_reasons", [reason])
        _mark(self._span, snapshot.error)
        self._span.end()

    def _child(self, name: str, kind: trace.SpanKind) -> AbstractContextManager[trace.Span]:
        parent = trace.set_span_in_context(self._span)
        return self._tracer.start_as_current_span(
            name, parent, kind, record_exception=False, set_status_on_exception=False
        )


def _mark(span: trace.Span, error: Exception | None) -> None:
    if error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
