"""Showing a chat in a cell's output: once, or as it streams."""

from collections.abc import Callable
from typing import Any, Self
from weakref import WeakKeyDictionary, ref

import IPython.display
from reactivex import abc
from reactivex.disposable import CompositeDisposable

from ..chat import ChatController, ChatFinishDetails
from ..operators import throttle
from ..protocol import ChatSnapshot, UIMessage
from ..view.html import Renderers
from ..view.transcript import Transcript
from .transcript import page

ipython: Any = IPython  # Its display functions have no annotations.
shell = ipython.get_ipython()


class Shown:
    """HTML for a cell to display. Where HTML cannot be shown, it is the repr of `source`."""

    def __init__(self, html: str, source: object) -> None:
        self._html, self._source = html, source

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return repr(self._source)


def show(value: ChatSnapshot | UIMessage, *, renderers: Renderers = None) -> Shown:
    """`value` as a chat, for a cell to display.

    Args:
        value: A snapshot, or one message.
        renderers: Maps a tool's name to a function that returns the card for a `ToolUIPart`.
    """
    snapshot = ChatSnapshot([value]) if isinstance(value, UIMessage) else value
    return Shown(page(*Transcript(renderers).render_with_queue(snapshot)), value)


def follow(
    chat: ChatController, draw: Callable[[ChatFinishDetails | None], None], interval: float
) -> abc.DisposableBase:
    """Call `draw` at most once per `interval`, and at once when a turn ends."""
    throttled = chat.snapshots.pipe(throttle(interval))
    return CompositeDisposable(
        throttled.subscribe(lambda _: draw(None)), chat.finishes.subscribe(draw)
    )


class LiveView:
    """An output that follows a chat until it is disposed, or its `with` block ends."""

    def __init__(self, chat: ChatController, renderers: Renderers, interval: float) -> None:
        self._chat, self._transcript = chat, Transcript(renderers)
        self._drawn = chat.snapshot
        self._handle = ipython.display.display(self._shown(), display_id=True)
        self._subscription = follow(chat, self._draw, interval)
        if shell:
            _drawn_in_this_cell[self] = self._drawn

    def _shown(self) -> Shown:
        # Each update resets the scrolling inside the output, so nothing scrolls during a turn.
        css = "rxai-live" if self._drawn.is_streaming else ""
        return Shown(page(*self._transcript.render_with_queue(self._drawn), css=css), self._drawn)

    def _draw(self, end: ChatFinishDetails | None) -> None:
        if end:
            self._transcript.note_ending(end.messages, end.error, end.is_abort)
        if (snapshot := self._chat.snapshot) is not self._drawn and self._handle:
            self._drawn = snapshot
            if self in _drawn_in_this_cell:
                _drawn_in_this_cell[self] = snapshot
            self._handle.update(self._shown())

    def dispose(self) -> None:
        """Stop following the chat. The output stays."""
        self._subscription.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()

    def _ipython_display_(self) -> None:
        """Display nothing as a cell's last value, because the output is on the page already."""


_live_views: WeakKeyDictionary[ChatController, ref[LiveView]] = WeakKeyDictionary()
_drawn_in_this_cell: dict[LiveView, ChatSnapshot] = {}


def live(chat: ChatController, *, renderers: Renderers = None, interval: float = 0.1) -> LiveView:
    """Show `chat` in this cell, and update it in place. An earlier `live(chat)` stops updating.

    Args:
        chat: The chat to follow.
        renderers: As for `show`.
        interval: The least time between two updates, in seconds.
    """
    if (earlier := _live_views.get(chat)) and (view := earlier()):
        view.dispose()
    view = LiveView(chat, renderers, interval)
    _live_views[chat] = ref(view)
    return view


def _as_html(value: Any) -> str | None:
    # A cell that ends in `await chat.send_text(...)` would show the chat a second time.
    if value in _drawn_in_this_cell.values():
        return None
    return show(value)._repr_html_()


if shell:
    shell.events.register("post_run_cell", lambda _: _drawn_in_this_cell.clear())
    for _cls in UIMessage, ChatSnapshot:
        shell.display_formatter.formatters["text/html"].for_type(_cls, _as_html)
