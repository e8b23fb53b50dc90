"""The kernel's end of a widget whose page is drawn in Python. `page.js` is the other end."""

import json
from collections.abc import Sequence
from threading import RLock
from typing import Any
from uuid import uuid4

import anywidget
import traitlets

from ..view.tree import Element, difference
from .display import Shown, ipython


class PageWidget(anywidget.AnyWidget):
    """Keeps the page's slots equal to the trees that `_show` is given.

    A frame goes out as a numbered patch. A page that has missed one starts again from `_whole`,
    which is state, and so reaches a page that opens later even while the kernel is busy.
    """

    _whole = traitlets.Unicode().tag(sync=True)
    _copy_class = traitlets.Unicode().tag(sync=True)
    _copy = traitlets.Unicode().tag(sync=True)
    """What a saved notebook is to keep, once a page has offered to put it into the cell."""

    def __init__(self) -> None:
        # A lock is needed because JupyterLab handles a page's requests on a second thread.
        self._lock = RLock()
        self._slots: dict[str, Element] = {}
        self._facts: dict[str, Any] = {}
        self._version = self._whole_version = self._sent_since_whole = 0
        self._copies: list[Any] = []
        super().__init__(_copy_class=f"rxai-copy-{uuid4().hex}")
        self.on_msg(self._on_message)

    def _handle_request(self, request: dict[str, Any], buffers: Sequence[memoryview]) -> None:
        """Do what the page asks."""
        raise NotImplementedError

    def _static_html(self, css: str) -> str:
        """The HTML, of the class `css`, that a notebook shows when it has no kernel."""
        raise NotImplementedError

    def _on_message(
        self, _: object, request: dict[str, Any], buffers: Sequence[memoryview]
    ) -> None:
        if request.get("action") == "sync":
            self._send_whole()
        elif request.get("action") == "keep-copy":
            self._copy = self._copy or self._shown_copy()._repr_html_()
        else:
            self._handle_request(request, buffers)

    def _send_json(self, **message: Any) -> int:
        # Send ASCII text, because a server may send a lone surrogate, which would make the kernel's
        # encoder fail.
        text = json.dumps(message, separators=(",", ":"))
        self.send({"json": text})
        return len(text)

    def _show(self, facts: dict[str, Any], **slots: Element) -> None:
        with self._lock:
            patches = {
                name: difference(self._slots.get(name), tree)
                for name, tree in slots.items()
                if tree != self._slots.get(name)
            }
            if not patches and facts == self._facts:
                return
            self._slots |= slots
            self._facts, self._version = facts, self._version + 1
            if self._whole:
                self._sent_since_whole += self._send_json(
                    version=self._version, slots=patches, facts=facts
                )
            # Refresh `_whole` once the patches add up to its size. That at most doubles the bytes
            # that are sent.
            if self._sent_since_whole >= len(self._whole):
                self._send_whole()

    def _send_whole(self) -> None:
        with self._lock:
            if self._whole_version != self._version:
                self._whole_version, self._sent_since_whole = self._version, 0
                frame = {"version": self._version, "slots": self._slots, "facts": self._facts}
                self._whole = json.dumps(frame, separators=(",", ":"))

    def _save(self) -> None:
        """Bring up to date what a saved notebook keeps."""
        self._send_whole()
        if self._copy:
            self._copy = self._shown_copy()._repr_html_()
        elif self._copies:
            copy = self._shown_copy()
            for handle in self._copies:
                handle.update(copy)

    def _shown_copy(self) -> Shown:
        with self._lock:
            return Shown(self._static_html(self._copy_class), self)

    def _ipython_display_(self) -> None:
        """A notebook saves no widget, so a plain copy goes with it, which the page hides."""
        self._save()
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        ipython.display.display(bundle, metadata=metadata, raw=True)
        if handle := ipython.display.display(self._shown_copy(), display_id=True):
            self._copies.append(handle)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"
