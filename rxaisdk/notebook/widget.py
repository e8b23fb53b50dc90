"""A whole chat as a Jupyter widget."""

from html import escape
from typing import Any

import ipywidgets as widgets
from reactivex.disposable import CompositeDisposable

from .._display.labels import progress_of
from ..chat import ChatController
from ..operators import throttle
from ..protocol import ChatSnapshot, DataEvent, PendingApproval
from .display import Renderers, follow
from .html import STYLE, TranscriptView, json_block, status_html, wrap


class ChatWidget(widgets.VBox):  # type: ignore[misc]
    """The transcript, progress bars, approve and deny buttons, an input box and stop."""

    def __init__(
        self, chat: ChatController, *, renderers: Renderers = None, interval: float = 0.1
    ) -> None:
        self._chat = chat
        self._view = TranscriptView(renderers)
        self._asked: tuple[PendingApproval, ...] = ()
        self._progress: dict[tuple[str, str | None], DataEvent] = {}
        # One widget for each message, so that a frame sends only the message that changed.
        self._messages, self._bars, self._approvals = widgets.VBox(), widgets.VBox(), widgets.VBox()
        self._status = widgets.HTML()
        self.input = widgets.Text(placeholder="Message", layout={"flex": "1"})
        self.send_button = _button("Send", self._send, "primary")
        self.stop_button = _button("Stop", chat.stop)
        # Enter alone. With `continuous_update` off, leaving the box would send as well.
        self.input.on_msg(self._on_input_message)
        controls = widgets.HBox([self.input, self.send_button, self.stop_button])
        style = widgets.HTML(STYLE, layout={"display": "none"})
        super().__init__(
            [style, self._messages, self._status, self._bars, self._approvals, controls],
            layout={"max_width": "48em"},
        )
        noted = chat.data_events.filter(lambda event: bool(event.transient)).map(self._note)
        self._subscription = CompositeDisposable(
            follow(chat, self._draw, interval),
            noted.pipe(throttle(interval)).subscribe(lambda _: self._draw_bars()),
            chat.finishes.subscribe(lambda _: self._clear_bars()),
        )

    def close(self) -> None:
        """Stop following the chat, which stays open."""
        if subscription := getattr(self, "_subscription", None):
            subscription.dispose()
        super().close()

    def _on_input_message(self, _: Any, content: Any, buffers: Any) -> None:
        if content.get("event") == "submit":
            self._send()

    def _send(self) -> None:
        text = self.input.value
        if text.strip():
            self.input.value = ""
            # It may run on a thread of the kernel's: turn() is safe there.
            self._chat.turn(text).subscribe(on_error=lambda error: self._on_failure(text, error))

    def _on_failure(self, text: str, error: Exception) -> None:
        if isinstance(error, RuntimeError):  # It was never sent. A failed turn shows by itself.
            self.input.value = text
            self._status.value = wrap(escape(str(error)))

    def _draw(self, snapshot: ChatSnapshot) -> None:
        pages = self._view.messages(snapshot)
        _resize(self._messages, len(pages), widgets.HTML)
        for widget, page in zip(self._messages.children, pages, strict=True):
            widget.value = wrap(page)
        self._status.value = wrap(status_html(snapshot))
        self.stop_button.disabled = not snapshot.is_streaming
        if (pending := snapshot.pending_approvals) != self._asked:
            self._asked = pending
            _resize(self._approvals, 0, None)
            self._approvals.children = [self._ask(approval) for approval in self._asked]

    def _ask(self, approval: PendingApproval) -> Any:
        arguments = json_block(approval.input, whole=True)  # It is what the user agrees to.
        question = f"Run <code>{escape(approval.tool_name)}</code>?{arguments}"
        label = widgets.HTML(wrap(question), layout={"flex": "1"})
        approve = _button("Approve", lambda: self._chat.approve(approval), "success")
        deny = _button("Deny", lambda: self._chat.deny(approval), "danger")
        return widgets.HBox([label, approve, deny], layout={"align_items": "center"})

    def _note(self, event: DataEvent) -> None:
        self._progress[event.name, event.id] = event

    def _clear_bars(self) -> None:
        self._progress.clear()
        self._draw_bars()

    def _draw_bars(self) -> None:
        events = list(self._progress.values())[-8:]
        _resize(
            self._bars,
            len(events),
            lambda: widgets.HBox([widgets.FloatProgress(max=1), widgets.HTML()]),
        )
        for row, event in zip(self._bars.children, events, strict=True):
            (bar, label), (text, fraction) = row.children, progress_of(event)
            bar.value, label.value = fraction or 0, wrap(escape(text))
            bar.layout.display = "none" if fraction is None else None


def _button(label: str, action: Any, style: str = "") -> Any:
    button = widgets.Button(description=label, button_style=style, layout={"width": "6.5em"})
    button.on_click(lambda _: action())
    return button


def _resize(box: Any, count: int, make: Any) -> None:
    kept, dropped = box.children[:count], box.children[count:]
    box.children = [*kept, *(make() for _ in range(count - len(kept)))]
    for child in dropped:  # The kernel holds each widget until it is closed.
        for widget in (*getattr(child, "children", ()), child):
            widget.close()
