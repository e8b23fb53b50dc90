"""A chat app in Qt. Run it with a URL, or with none to use the demo server."""

import sys
from functools import partial
from time import monotonic

from PySide6 import QtCore, QtGui, QtWidgets
from reactivex import Subject
from reactivex.scheduler.mainloop import QtScheduler

from rxaisdk import ApprovalDecision, ToolUIPart, view
from rxaisdk import operators as ai
from rxaisdk.blocking import BlockingChat, in_background
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

STYLE = """
QTextBrowser { border: none; background: transparent; }
#user { background: palette(midlight); border-radius: 6px; }
#card { border: 1px solid palette(mid); border-radius: 6px; }
"""


def label():
    """A label in plain text. By default, Qt would take a server's words for HTML."""
    made = QtWidgets.QLabel(textFormat=QtCore.Qt.PlainText, wordWrap=True, maximumHeight=100)
    made.setMinimumWidth(1)  # A long word must not widen the window.
    return made


class Row(QtWidgets.QFrame):
    """One item, with buttons while it needs approval."""

    def __init__(self, item, decide):
        super().__init__(
            objectName="card" if isinstance(item.part, ToolUIPart) else item.message.role
        )
        self.text = QtWidgets.QTextBrowser(openExternalLinks=True)
        self.text.setVerticalScrollBarPolicy(QtCore.Qt.ScrollBarAlwaysOff)
        self.text.document().documentLayout().documentSizeChanged.connect(self.fit)
        self.approve, self.deny = QtWidgets.QPushButton("Approve"), QtWidgets.QPushButton("Deny")
        self.approve.clicked.connect(lambda: decide(self.item.part.approval.id, True))
        self.deny.clicked.connect(lambda: decide(self.item.part.approval.id, False))
        grid = QtWidgets.QGridLayout(self)
        grid.addWidget(self.text, 0, 0, 1, 2)
        grid.addWidget(self.approve, 1, 0)
        grid.addWidget(self.deny, 1, 1)

    def fit(self, size):
        self.text.setFixedHeight(int(size.height()) + 1)

    def show_item(self, item):
        self.item, cursor = item, self.text.textCursor()
        wrapped = QtGui.QTextBlockFormat()
        wrapped.setNonBreakableLines(False)  # Otherwise, the end of a long input is out of sight.
        self.text.setMarkdown(view.to_markdown(item))
        cursor.select(QtGui.QTextCursor.Document)
        cursor.mergeBlockFormat(wrapped)
        for button in self.approve, self.deny:
            button.setVisible(item.status == "needs-approval")


class ChatWindow(QtWidgets.QWidget):
    """It gives commands through `chat.background`, so Qt's thread never waits for the chat."""

    arrived = QtCore.Signal(object)

    def __init__(self, chat):
        super().__init__(windowTitle="Chat", styleSheet=STYLE)
        self.chat, self.clicked_at, self.scroll_end = chat, 0, 0
        self.transcript = QtWidgets.QScrollArea(widgetResizable=True)
        self.transcript.setWidget(page := QtWidgets.QWidget())
        self.transcript.verticalScrollBar().rangeChanged.connect(self.follow)
        self.rows = QtWidgets.QVBoxLayout(page)
        self.rows.addStretch(1)
        self.status, self.progress, self.queue = label(), label(), label()
        self.bar = QtWidgets.QProgressBar(visible=False)
        self.entry = QtWidgets.QLineEdit(placeholderText="Message", returnPressed=self.send)
        self.stop = QtWidgets.QPushButton("Stop", clicked=lambda: chat.background.stop())
        self.retry = QtWidgets.QPushButton("Retry", clicked=lambda: chat.background.retry_turn())
        self.send_queued = QtWidgets.QPushButton("Send queued")
        self.send_queued.clicked.connect(lambda: chat.background.send_queued())
        column, buttons = QtWidgets.QVBoxLayout(self), QtWidgets.QHBoxLayout()
        for widget in self.transcript, self.progress, self.bar, self.status, self.queue, self.entry:
            column.addWidget(widget)
        for button in self.stop, self.retry, self.send_queued:
            buttons.addWidget(button)
        column.addLayout(buttons)
        self.entry.setFocus()
        self.resize(640, 800)

        # The chat emits on a thread of its own, and a queued signal brings each value to Qt's.
        self.arrived.connect(self.call, QtCore.Qt.QueuedConnection)
        snapshots = Subject()  # Qt's own throttle skips snapshots when drawing is slow.
        snapshots.subscribe(self.show_state)
        snapshots.pipe(ai.throttle(1 / 30, QtScheduler(QtCore)), view.changes()).subscribe(
            self.apply
        )
        progress = chat.data_events.map(view.progress).merge(chat.finishes.map(lambda _: None))
        self.subscriptions = [
            chat.snapshots.pipe(ai.throttle(1 / 60)).subscribe(self.on_qt(snapshots.on_next)),
            progress.subscribe(self.on_qt(self.show_progress)),
        ]

    def on_qt(self, function):
        return lambda value: self.arrived.emit(partial(function, value))

    def call(self, function):
        function()

    def apply(self, change):
        if change.kind == "added":
            self.rows.insertWidget(change.index, Row(change.item, self.decide))
        if change.kind == "removed":
            self.rows.takeAt(change.index).widget().deleteLater()
        else:
            self.rows.itemAt(change.index).widget().show_item(change.item)

    def follow(self, _, end):
        """Stay at the end of the transcript, unless the user has scrolled up."""
        bar = self.transcript.verticalScrollBar()
        if bar.value() >= self.scroll_end:
            bar.setValue(end)
        self.scroll_end = end

    def show_state(self, snapshot):
        self.status.setText(view.status_text(snapshot))
        self.queue.setText("\n".join(f"Queued: {each.text}" for each in snapshot.queued))
        self.stop.setEnabled(snapshot.is_streaming)
        self.retry.setEnabled(snapshot.can_retry)
        is_free = not (snapshot.is_streaming or snapshot.pending_approvals)
        self.send_queued.setEnabled(is_free and bool(snapshot.queued))

    def show_progress(self, report):
        self.progress.setText(report.label if report else "")
        self.bar.setVisible(bool(report))
        if report:
            self.bar.setMaximum(0 if report.fraction is None else 100)
            self.bar.setValue(round(100 * (report.fraction or 0)))

    def send(self):
        if self.entry.text().strip():
            self.chat.background.send_text(self.entry.text())
            self.entry.clear()

    def decide(self, approval_id, is_approved):
        # The second half of a double click can land on the next call's button.
        last, self.clicked_at = self.clicked_at, monotonic()
        self.entry.setFocus()
        if self.clicked_at - last > QtWidgets.QApplication.doubleClickInterval() / 1000:
            self.chat.background.respond_to_approvals([ApprovalDecision(approval_id, is_approved)])

    def closeEvent(self, event):
        for subscription in self.subscriptions:
            subscription.dispose()


def main(url=None):
    app = QtWidgets.QApplication([])
    with in_background(demo_server()) as demo, BlockingChat(HttpChatTransport(url or demo)) as chat:
        window = ChatWindow(chat)
        window.show()
        app.exec()


if __name__ == "__main__":
    main(*sys.argv[1:])
