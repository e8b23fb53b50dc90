"""An interactive chat as a widget."""

import asyncio
from collections.abc import Sequence
from html import escape
from typing import Any

from reactivex.disposable import CompositeDisposable

from .._util.loops import hand_over, running_loop
from ..chat import ChatController, ChatFinishDetails
from ..operators import throttle
from ..protocol import ChatSnapshot, DataEvent, FileUIPart, UIMessage
from ..protocol.internal import forks_of
from ..view import progress
from ..view.html import Renderers, as_typed, button, quiet
from ..view.transcript import Transcript
from ..view.tree import Element, div
from .display import follow
from .page import PageWidget
from .transcript import asset, page

_MOST_BARS = 8
_ACTIONS = {"class": "rxai-actions", "tabindex": "-1"}


class ChatWidget(PageWidget):
    """A chat to type into: its transcript, approvals, progress, the queue, and Stop and Retry.

    Args:
        chat: The chat to show. It can be used from Python at the same time.
        renderers: As for `show`.
        interval: The least time between two updates, in seconds.
    """

    _esm = asset("page.js", "widget.js")
    _css = asset("transcript.css", "controls.css")

    def __init__(
        self, chat: ChatController, *, renderers: Renderers = None, interval: float = 0.1
    ) -> None:
        super().__init__()
        self._chat, self._loop = chat, running_loop()
        self._transcript = Transcript(renderers, has_buttons=True)
        self._plain = Transcript(renderers)
        self._progress: dict[tuple[str, str | None], DataEvent] = {}
        self._edit_buttons: dict[int, tuple[UIMessage, str]] = {}
        self._uploads: dict[str, bytearray] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._saved: ChatSnapshot | None = None
        self._draw()
        noted = chat.data_events.filter(lambda event: bool(event.transient)).map(
            self._record_progress
        )
        self._subscription = CompositeDisposable(
            follow(chat, self._draw, interval),
            noted.pipe(throttle(interval)).subscribe(lambda _: self._draw()),
        )

    def close(self) -> None:
        """Stop following the chat, which stays open."""
        if subscription := getattr(self, "_subscription", None):
            subscription.dispose()
        super().close()

    # Drawing

    def _record_progress(self, event: DataEvent) -> None:
        with self._lock:
            self._progress[event.name, event.id] = event
            if len(self._progress) > _MOST_BARS:
                del self._progress[next(iter(self._progress))]

    def _draw(self, end: ChatFinishDetails | None = None) -> None:
        with self._lock:
            snapshot = self._chat.snapshot
            if end:
                self._progress.clear()
                for transcript in self._transcript, self._plain:
                    transcript.note_ending(end.messages, end.error, end.is_abort)
            nodes = self._transcript.render(snapshot, can_decide=True)
            forks = forks_of(snapshot.messages)
            for index, message in enumerate(snapshot.messages):
                switch = _version_switch(snapshot, index) if index in forks else []
                edit = [self._edit_button(index, message)] if message.role == "user" else []
                if switch or edit:
                    row = Element("div", _ACTIONS, (*switch, *edit))
                    nodes[index] = div("rxai-message", *nodes[index].children, row)
            denies = _would_deny(snapshot)
            self._show(
                {"isStreaming": snapshot.is_streaming, "denies": denies},
                messages=div("", *nodes),
                status=div("", *map(_bar, self._progress.values()), _status(snapshot)),
                queue=div("", *(_queued(m, snapshot, denies) for m in snapshot.queued)),
            )
            if not snapshot.is_streaming and snapshot is not self._saved:
                self._saved = snapshot
                self._save()

    def _edit_button(self, index: int, message: UIMessage) -> str:
        known = self._edit_buttons.get(index)
        if not known or known[0] is not message:
            edit = button("Edit", "edit", id=message.id, text=message.text)
            known = self._edit_buttons[index] = message, edit
        return known[1]

    def _static_html(self, css: str) -> str:
        return page(*self._plain.render_with_queue(self._chat.snapshot), css=css)

    # Requests from the page

    def _handle_request(self, request: dict[str, Any], buffers: Sequence[memoryview]) -> None:
        if hand_over(self._loop, lambda: self._handle_request(request, buffers)):
            return
        if request["action"] == "upload":
            self._uploads.setdefault(request["key"], bytearray()).extend(buffers[0])
        elif loop := running_loop():
            task = loop.create_task(self._perform_and_acknowledge(request))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            self._send_json(answers=request.get("ticket"), refusal="No event loop is running.")

    async def _perform_and_acknowledge(self, request: dict[str, Any]) -> None:
        def accept() -> None:
            self._draw()
            self._send_json(answers=request.get("ticket"))

        # The chat raises misuse before its first await. So if this callback gets to run, the
        # request has been accepted.
        acceptance = asyncio.get_running_loop().call_soon(accept)
        try:
            await self._perform(request)
        except (ValueError, RuntimeError) as error:
            acceptance.cancel()
            self._send_json(answers=request.get("ticket"), refusal=str(error))

    async def _perform(self, request: dict[str, Any]) -> None:
        chat, snapshot = self._chat, self._chat.snapshot
        match request:
            case {"action": "send", "text": text}:
                await self._send_message(text, request)
            case {"action": "send-queued", "id": id}:
                _require_warning(snapshot, request)
                chat.send_queued(id)
            case {"action": "remove", "id": id}:
                chat.remove_queued(id)
            case {"action": "approve" | "deny" as action, "id": id}:
                for approval in snapshot.pending_approvals:
                    if approval.approval_id == id:
                        (chat.approve if action == "approve" else chat.deny)(approval)
            case {"action": "stop"}:
                chat.stop()
            case {"action": "retry"} if snapshot.can_retry:
                await chat.retry_turn()
            case {"action": "version", "position": position, "version": version}:
                if snapshot.is_streaming:
                    raise ValueError("Stop the reply before you switch to another version.")
                chat.switch_version(position, version)
            case {"action": "regenerate"} if not snapshot.is_streaming:
                await chat.regenerate()
            case {"action": "expand", "place": indexes}:
                with self._lock:
                    self._transcript.show_whole(*indexes)

    async def _send_message(self, text: str, request: dict[str, Any]) -> None:
        files = [
            FileUIPart.from_bytes(
                bytes(self._uploads.pop(file["key"], b"")), file["type"], filename=file["name"]
            )
            for file in request.get("files", ())
        ]
        snapshot, id, metadata = self._chat.snapshot, request.get("edits"), None
        if id is None:
            _require_warning(snapshot, request)
        for edited in (message for message in snapshot.messages if message.id == id):
            files[:0] = (part for part in edited.parts if isinstance(part, FileUIPart))
            metadata = edited.metadata
        await self._chat.send_text(text, files=files, metadata=metadata, message_id=id)


def _would_deny(snapshot: ChatSnapshot) -> list[str]:
    """The approvals that a message would deny now. During a turn it waits in the queue instead."""
    return [] if snapshot.is_streaming else [a.approval_id for a in snapshot.pending_approvals]


def _require_warning(snapshot: ChatSnapshot, request: dict[str, Any]) -> None:
    """Refuse a message that would deny an approval about which the page has not yet warned."""
    if set(_would_deny(snapshot)) - set(request.get("denies", ())):
        raise ValueError("Not sent: a call has just asked for approval, and this would deny it.")


def _version_switch(snapshot: ChatSnapshot, position: int) -> list[str]:
    """The arrows and the count under a message that has other versions."""
    shown, count = snapshot.version_index(position) or 0, len(snapshot.versions(position))

    def arrow(sign: str, name: str, version: int) -> str:
        html = button(sign, "version", position=position, version=version)
        is_off = snapshot.is_streaming or not 0 <= version < count
        return html.replace(" ", f' aria-label="{name} version"{" disabled" * is_off} ', 1)

    counter = f"<span>{shown + 1}/{count}</span>"
    return [arrow("&lsaquo;", "Previous", shown - 1), counter, arrow("&rsaquo;", "Next", shown + 1)]


def _bar(event: DataEvent) -> str:
    label, fraction = progress(event)
    bar = "" if fraction is None else f'<progress value="{fraction:.3f}"></progress> '
    return quiet(f"<label>{bar}{escape(label)}</label>")


def _status(snapshot: ChatSnapshot) -> Element | None:
    if snapshot.is_streaming:
        return div("", quiet("…"))
    if snapshot.pending_approvals or not snapshot.messages:
        return None
    retry = button("Retry", "retry") if snapshot.can_retry else None
    has_reply = snapshot.messages[-1].role == "assistant"
    regenerate = button("Regenerate", "regenerate") if has_reply or not retry else None
    # A regenerate that failed before any reply leaves no message for the arrows to stand under.
    end = len(snapshot.messages)
    earlier = button("Show the earlier reply", "version", position=end, version=-1)
    return div("rxai-row", retry, regenerate, earlier if snapshot.versions(end) else None)


def _queued(message: UIMessage, snapshot: ChatSnapshot, denies: list[str]) -> Element:
    names = [
        part.filename or part.media_type for part in message.parts if isinstance(part, FileUIPart)
    ]
    send = button(
        "Deny and send" if denies else "Send", "send-queued", id=message.id, denies=denies
    )
    return div(
        "rxai-row rxai-queued",
        quiet("Queued:"),
        as_typed(" ".join([message.text, *names])),
        None if snapshot.is_streaming else send,
        button("Remove", "remove", id=message.id),
    )
