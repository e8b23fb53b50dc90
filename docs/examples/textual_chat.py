"""A chat app in Textual. Run it with a URL, or with none to use the demo server."""

import asyncio
import sys
from time import monotonic
from typing import ClassVar

from reactivex import Subject
from textual.app import App
from textual.containers import HorizontalGroup, VerticalGroup, VerticalScroll
from textual.widgets import Button, Footer, Input, Label, Markdown, ProgressBar

from rxaisdk import ChatController, ToolUIPart, iterate, view
from rxaisdk import operators as ai
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

DOUBLE_CLICK = 0.5  # In seconds.


def plain(text):
    """Textual passes control characters on to the terminal, so take them out."""
    return "".join(char if char.isprintable() else " " for char in text)


class Row(VerticalGroup):
    """One item, with buttons while it needs approval."""

    def __init__(self, item):
        self.text = Markdown()
        super().__init__(self.text, classes=item.message.role)
        self.set_class(isinstance(item.part, ToolUIPart), "card")

    async def show(self, item):
        markdown = view.to_markdown(item)
        if markdown.startswith(self.text.source):  # An append keeps the blocks that are complete.
            await self.text.append(markdown.removeprefix(self.text.source))
        else:
            await self.text.update(markdown)
        await self.remove_children(HorizontalGroup)
        if item.status == "needs-approval":
            id = item.part.approval.id
            approve = Button("Approve", "success", name=id, classes="approve")
            await self.mount(HorizontalGroup(approve, Button("Deny", name=id, classes="deny")))


class ChatApp(App):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar = [
        ("escape", "stop", "Stop"),
        ("ctrl+r", "retry", "Retry"),
        ("ctrl+n", "send_queued", "Send queued"),
    ]
    CSS = """
    .card MarkdownBlock, .user MarkdownBlock { margin: 0; }
    Row MarkdownFence > Label { width: 1fr; padding: 0 1; }
    .user { background: $panel; margin: 1 0; }
    .card { border: round $secondary; }
    .note { width: 1fr; max-height: 5; padding: 0 2; color: $text-warning; }
    """

    def __init__(self, chat):
        super().__init__()
        self.chat, self.clicked_at = chat, 0
        self.transcript, self.entry = VerticalScroll(), Input(placeholder="Message")
        self.status, self.queue = (Label(markup=False, classes="note") for _ in range(2))
        self.bar = ProgressBar(show_eta=False, classes="note")

    def compose(self):
        yield from (self.transcript, self.status, self.bar, self.queue, self.entry, Footer())

    def on_mount(self):
        self.transcript.anchor()
        self.run_worker(self.follow())

    async def follow(self):
        # Drawing can be slower than the stream. Only snapshots may be skipped, and never changes.
        drawn, changes = Subject(), []
        drawn.pipe(view.changes()).subscribe(changes.append)
        ends = self.chat.finishes.map(lambda _: None).start_with(None)
        progress = self.chat.data_events.map(view.progress).merge(ends)
        frames = self.chat.snapshots.combine_latest(progress).pipe(ai.throttle(1 / 20))
        async for snapshot, report in iterate(frames, latest=True):
            drawn.on_next(snapshot)
            for change in changes:
                await self.apply(change)
            changes.clear()
            self.show_state(snapshot, report)

    async def apply(self, change):
        if change.kind == "added":
            is_last = change.index == len(self.transcript.children)
            await self.transcript.mount(Row(change.item), before=None if is_last else change.index)
        row = self.transcript.children[change.index]
        await (row.remove() if change.kind == "removed" else row.show(change.item))

    def show_state(self, snapshot, report):
        fraction = report and report.fraction
        self.bar.update(progress=fraction or 0, total=None if fraction is None else 1)
        self.bar.display = bool(report)
        self.status.update(plain(report.label if report else view.status_text(snapshot)))
        self.queue.update("\n".join(f"Queued: {plain(each.text)}" for each in snapshot.queued))
        self.refresh_bindings()

    def on_input_submitted(self, event):
        if event.value.strip():
            self.run_worker(self.chat.send_text(event.value))
            self.entry.clear()

    def on_button_pressed(self, event):
        # The second half of a double click can land on the next call's button.
        last, self.clicked_at = self.clicked_at, monotonic()
        self.entry.focus()
        decide = self.chat.approve if event.button.has_class("approve") else self.chat.deny
        for approval in self.chat.pending_approvals:
            if approval.approval_id == event.button.name and self.clicked_at - last > DOUBLE_CLICK:
                decide(approval)

    def check_action(self, action, parameters):
        snapshot = self.chat.snapshot
        is_free = not (snapshot.is_streaming or snapshot.pending_approvals)
        return {
            "stop": snapshot.is_streaming,
            "retry": snapshot.can_retry,
            "send_queued": is_free and bool(snapshot.queued),
        }.get(action, True)

    def action_stop(self):
        self.chat.stop()

    def action_retry(self):
        self.run_worker(self.chat.retry_turn())

    def action_send_queued(self):
        self.chat.send_queued()


async def main(url=None):
    async with demo_server() as demo, ChatController(HttpChatTransport(url or demo)) as chat:
        await ChatApp(chat).run_async()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
