"""A chat at the terminal: its turns, its questions, and Ctrl-C."""

import asyncio
import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..chat import ApprovalDecision, ChatController
from ..protocol import ChatSnapshot, PendingApproval
from ..protocol.model.text import excerpt
from .terminal import Terminal
from .view import TurnView


@contextmanager
def _on_interrupt(handler: Callable[..., Any]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def ask(prompt: str) -> str | None:
    """A line from the user, or None after Ctrl-C or Ctrl-D. Nothing else runs meanwhile."""
    try:
        with _on_interrupt(signal.default_int_handler):
            if sys.stdout.isatty():
                return input(prompt)
            print(prompt, end="", file=sys.stderr, flush=True)
            return input()
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None


class Session:
    def __init__(self, chat: ChatController, out: Terminal, *, approve: bool) -> None:
        self._chat = chat
        self._interrupted = False
        self._view = TurnView(out, chat.snapshot)
        chat.events.subscribe(self._view.on_event)
        chat.snapshots.subscribe(self._view.on_snapshot)
        # Those that came with the transcript are not ours to answer: the next send settles them.
        asked = chat.approvals.skip(len(chat.pending_approvals))
        if approve:
            asked.subscribe(chat.approve)
        elif not sys.stdin.isatty():
            asked.subscribe(
                lambda approval: chat.deny(approval, "There was no terminal to ask at.")
            )

    async def send(self, text: str, extra_body: Mapping[str, Any] | None = None) -> int:
        """Send `text` and see its approvals through. Return the exit status."""
        chat, self._interrupted = self._chat, False
        snapshot = await self._watch(chat.send_text(text, extra_body=extra_body))
        while snapshot.pending_approvals and not (snapshot.error or self._interrupted):
            if not sys.stdin.isatty():
                break
            decisions = []
            for approval in snapshot.pending_approvals:
                if (decision := _decide(approval)) is None:
                    return 130
                decisions.append(decision)
            snapshot = await self._watch(chat.respond_to_approvals(decisions))
        return 130 if self._interrupted else 1 if snapshot.error else 0

    async def _watch(self, turn: Awaitable[ChatSnapshot]) -> ChatSnapshot:
        loop = asyncio.get_running_loop()

        def interrupt(*_: object) -> None:
            self._interrupted = True
            loop.call_soon_threadsafe(self._chat.stop)

        try:
            with _on_interrupt(interrupt):
                return await turn
        finally:
            self._view.close()


def _decide(approval: PendingApproval) -> ApprovalDecision | None:
    # The whole input, however long: it is what the user is agreeing to.
    out = Terminal(stderr=not sys.stdout.isatty())
    arguments = json.dumps(approval.input, ensure_ascii=False)
    out.line_of("\nRun ", (excerpt(approval.tool_name), "bold"), f" with {arguments}?")
    answer = ask("Approve? [y/N] ")
    if answer is None:
        return None
    return ApprovalDecision(approval.approval_id, answer.strip().lower() in ("y", "yes"))
