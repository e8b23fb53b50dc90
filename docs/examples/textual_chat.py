"""A chat app in Textual. Run it with a URL, or with none to use the demo server."""

import asyncio
import sys
from contextlib import suppress
from typing import ClassVar

from textual.app import App
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Footer, Input, Label, Markdown, ProgressBar

from rxaisdk import ApprovalDecision, ChatController, ChatError, iterate
from rxaisdk import operators as ai
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport


def plain(text):
    """Textual passes control characters through, so take them out of what a server wrote."""
    return "".join(char for char in text if char.isprintable() or char in "\n\t")


class ApprovalDialog(ModalScreen[bool]):
    CSS = """
    ApprovalDialog { align: center middle; }
    Vertical { width: 60; height: auto; padding: 1 2; border: thick $warning; }
    Horizontal { height: auto; margin-top: 1; }
    """

    def __init__(self, approval):
        super().__init__()
        self.question = plain(f"Run {approval.tool_name} with {approval.input}?")

    def compose(self):
        with Vertical():
            yield Label(self.question, markup=False)
            yield Horizontal(Button("Deny", id="no"), Button("Approve", "success", id="yes"))

    def on_button_pressed(self, event):
        self.dismiss(event.button.id == "yes")


class ChatApp(App):
    BINDINGS: ClassVar = [("escape", "stop", "Stop")]
    CSS = "ProgressBar { display: none; } .user { background: $boost; }"

    def __init__(self, chat):
        super().__init__()
        self.chat, self.transcript = chat, VerticalScroll()
        self.bar, self.status = ProgressBar(), Label(markup=False)

    def compose(self):
        yield from (self.transcript, self.bar, self.status, Input(placeholder="Message"), Footer())

    def on_mount(self):
        self.query_one(Input).focus()
        self.transcript.anchor()
        self.chat.data_events.pipe(ai.data_of("progress", dict)).subscribe(self.show_progress)

    def on_input_submitted(self, event):
        if event.value.strip() and not self.chat.snapshot.is_streaming:
            self.run_worker(self.converse(event.value))
            event.input.clear()

    async def converse(self, text):
        box = Markdown(open_links=False)
        await self.transcript.mount(Label(plain(text), markup=False, classes="user"), box)
        await self.show(self.chat.send_text(text), box)
        while approvals := self.chat.pending_approvals:
            is_yes = await self.push_screen_wait(ApprovalDialog(approvals[0]))
            decision = ApprovalDecision(approvals[0].approval_id, is_yes)
            await self.show(self.chat.respond_to_approvals([decision]), box)

    async def show(self, turn, box):
        with suppress(ChatError):  # The status line shows it.
            async with turn:
                async for frame in iterate(turn.snapshots.pipe(ai.throttle(1 / 20)), latest=True):
                    self.status.update(plain(str(frame.error or frame.status)))
                    text = plain(frame.reply.text if frame.reply else "")
                    if not text.startswith(box.source):
                        await box.update(text)
                    elif text != box.source:
                        await box.append(text.removeprefix(box.source))
        self.bar.display = False

    def show_progress(self, progress):
        self.bar.display = True
        self.bar.update(progress=progress["done"], total=progress["total"])

    def action_stop(self):
        self.chat.stop()


async def main(url=None):
    async with demo_server() as demo, ChatController(HttpChatTransport(url or demo)) as chat:
        await ChatApp(chat).run_async()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
