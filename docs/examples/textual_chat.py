"""A chat app in Textual. Run it with a URL, or with none to use the demo server."""

import asyncio
import json
import sys
from typing import ClassVar, TypedDict

from textual.app import App
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Footer, Input, Label, Markdown, ProgressBar

import rxaisdk
from rxaisdk import operators as ai
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport


class Progress(TypedDict):
    done: int
    total: int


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
        self.question = plain(f"Run {approval.tool_name} with {json.dumps(approval.input)}?")

    def compose(self):
        with Vertical():
            yield Label(self.question, markup=False)
            yield Horizontal(
                Button("Deny", "error", id="no"), Button("Approve", "success", id="yes")
            )

    def on_button_pressed(self, event):
        self.dismiss(event.button.id == "yes")


class ChatApp(App):
    BINDINGS: ClassVar = [("escape", "stop", "Stop")]
    CSS = "ProgressBar { display: none; } .user { background: $boost; }"

    def __init__(self, chat):
        super().__init__()
        self.chat = chat
        self.transcript, self.bar, self.status = (
            VerticalScroll(),
            ProgressBar(),
            Label(markup=False),
        )

    def compose(self):
        yield from (self.transcript, self.bar, self.status, Input(placeholder="Message"), Footer())

    def on_mount(self):
        self.query_one(Input).focus()
        self.transcript.anchor()
        self.chat.data_events.pipe(ai.data_of("progress", Progress)).subscribe(self.show_progress)
        self.chat.finishes.subscribe(lambda _: setattr(self.bar, "display", False))
        # Textual wants its own context for a new screen, and call_later provides it.
        self.chat.approvals.subscribe(lambda approval: self.call_later(self.ask, approval))
        self.run_worker(self.draw())

    async def draw(self):
        frames = self.chat.snapshots.pipe(ai.throttle(1 / 20))
        async for snapshot in rxaisdk.iterate(frames, latest=True):
            self.status.update(str(snapshot.error or snapshot.status))
            for index, message in enumerate(snapshot.messages):
                if index == len(self.transcript.children):
                    await self.transcript.mount(Markdown(classes=message.role, open_links=False))
                widget = self.transcript.children[index]
                said = (part.text for part in message.parts if isinstance(part, rxaisdk.TextUIPart))
                text = plain("\n\n".join(said))
                if not text.startswith(widget.source):
                    await widget.update(text)
                elif text != widget.source:
                    await widget.append(text[len(widget.source) :])

    def show_progress(self, progress):
        self.bar.display = True
        self.bar.update(progress=progress["done"], total=progress["total"])

    def ask(self, approval):
        def answer(approved):
            (self.chat.approve if approved else self.chat.deny)(approval)

        self.push_screen(ApprovalDialog(approval), answer)

    def on_input_submitted(self, event):
        if event.value.strip():
            self.run_worker(self.chat.send_text(event.value))
            event.input.clear()

    def action_stop(self):
        self.chat.stop()


async def main(url=None):
    async with (
        demo_server() as demo,
        rxaisdk.ChatController(HttpChatTransport(url or demo)) as chat,
    ):
        await ChatApp(chat).run_async()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
