"""Showing a chat in a cell's output: once, or as it streams."""

from collections.abc import Callable, Mapping
from typing import Any, Self
from weakref import WeakKeyDictionary, ref

import IPython.display
from reactivex import abc
from reactivex.disposable import CompositeDisposable

from ..chat import ChatController
from ..operators import throttle
from ..protocol import ChatSnapshot, UIMessage
from .html import Renderer, TranscriptView

Renderers = Mapping[str, Renderer] | None

_ipython: Any = IPython  # Its display functions have no annotations.


class Shown:
    def __init__(self, html: str, source: object) -> None:
        self._html, self._source = html, source

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return repr(self._source)


def show(value: ChatSnapshot | UIMessage, *, renderers: Renderers = None) -> Shown:
    """`value` as a chat, with `renderers` for the cards of the tools that they name."""
    snapshot = ChatSnapshot([value]) if isinstance(value, UIMessage) else value
    return Shown(TranscriptView(renderers).render(snapshot), value)


def follow(
    chat: ChatController, draw: Callable[[ChatSnapshot], None], interval: float
) -> abc.DisposableBase:
    """Draw throttled, and at once when a turn ends, before its cell does."""

    def redraw(_: object) -> None:
        draw(chat.snapshot)

    throttled = chat.snapshots.pipe(throttle(interval))
    return CompositeDisposable(throttled.subscribe(redraw), chat.finishes.subscribe(redraw))


class LiveView:
    """An output that follows a chat until it is disposed, or its `with` block ends."""

    def __init__(self, chat: ChatController, renderers: Renderers, interval: float) -> None:
        self._view = TranscriptView(renderers)
        self._drawn = chat.snapshot
        self._handle = _ipython.display.display(self._shown(), display_id=True)
        self._subscription = follow(chat, self._draw, interval)

    def _shown(self) -> Shown:
        return Shown(self._view.render(self._drawn), self._drawn)

    def _draw(self, snapshot: ChatSnapshot) -> None:
        if snapshot is not self._drawn and self._handle:
            self._drawn = snapshot
            self._handle.update(self._shown())

    def dispose(self) -> None:
        self._subscription.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()

    def _ipython_display_(self) -> None:
        """It is on the page already, also as a cell's last value."""


_live_views: WeakKeyDictionary[ChatController, ref[LiveView]] = WeakKeyDictionary()


def live(chat: ChatController, *, renderers: Renderers = None, interval: float = 0.1) -> LiveView:
    """Show `chat` in this cell, and update it in place. An earlier `live(chat)` stops updating."""
    if (earlier := _live_views.get(chat)) and (view := earlier()):
        view.dispose()
    view = LiveView(chat, renderers, interval)
    _live_views[chat] = ref(view)
    return view


def _as_html(value: Any) -> str:
    return show(value)._repr_html_()


if shell := _ipython.get_ipython():
    for _cls in UIMessage, ChatSnapshot:
        shell.display_formatter.formatters["text/html"].for_type(_cls, _as_html)
