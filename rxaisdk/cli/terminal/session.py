"""A chat at the terminal: its turns, its questions, and Ctrl-C."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Awaitable, Callable
from functools import partial

from reactivex import Observable
from reactivex.disposable import CompositeDisposable

from ..._util.text import excerpt
from ...chat import ApprovalDecision, ChatController
from ...protocol import ChatSnapshot, PendingApproval
from ...protocol.internal import open_calls
from ..host import CommandLoop
from ..outputs import note
from .console import Terminal, print_error
from .view import TurnView

Start = Callable[[], Awaitable[ChatSnapshot]]


def add_approve_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--approve", action="store_true", help="approve every tool call unasked")


class Session:
    """Each public method sees a turn and its approvals through, and returns the exit status."""

    def __init__(
        self, host: CommandLoop, chat: ChatController, out: Terminal, *, approve: bool
    ) -> None:
        self._host, self._chat, self._out = host, chat, out
        self._interrupted = False
        self._approves = approve
        self._asks = not approve and sys.stdin.isatty()
        # Those that came with the transcript are answered only by `answer`.
        asked = chat.approvals.skip(len(chat.pending_approvals))
        if approve:
            asked.subscribe(chat.approve)
        elif not self._asks:
            asked.subscribe(partial(chat.deny, reason="There was no terminal to ask at."))

    def send(self, text: str) -> int:
        chat = self._chat
        for approval in chat.pending_approvals:
            note(f"The new message denies {excerpt(approval.tool_name)}, which awaited approval.")
        return self._show(partial(chat.send_text, text), chat.snapshot, chat.snapshots)

    def answer(self) -> int:
        """Go on from the approvals that came with the transcript."""
        chat = self._chat
        start = self._answering(chat.snapshot)
        return self._show(start, chat.snapshot, chat.snapshots) if start else 130

    def resume(self) -> int:
        chat, messages = self._chat, self._chat.snapshot.messages
        # The reply that was cut is shown from its start, but only once more of it arrives.
        is_cut = bool(messages) and messages[-1].role == "assistant"
        before = ChatSnapshot(messages[:-1] if is_cut else messages)
        arrived: list[object] = []
        chat.events.take(1).subscribe(arrived.append)
        shown = chat.snapshots.filter(lambda _: bool(arrived))
        status = self._show(chat.resume_stream, before, shown)
        if not arrived and chat.snapshot.error:
            print_error(chat.snapshot.error)
        elif not arrived and not self._interrupted:
            note("There is no stream to resume.")
        return status

    def _show(self, start: Start, before: ChatSnapshot, shown: Observable[ChatSnapshot]) -> int:
        view, self._interrupted = TurnView(self._out, before), False

        async def watch(start: Start) -> ChatSnapshot:
            subscriptions = CompositeDisposable(
                self._chat.events.subscribe(view.on_event), shown.subscribe(view.on_snapshot)
            )
            try:
                return await start()
            finally:
                subscriptions.dispose()
                view.close()

        while True:
            with self._host.on_interrupt(self._interrupt):
                snapshot = self._host.run(partial(watch, start))
            if self._interrupted or snapshot.error:
                return 130 if self._interrupted else 1
            if not (self._asks and snapshot.pending_approvals):
                for call in open_calls(snapshot):
                    note(f"{excerpt(call.tool_name)} is a client tool: this command cannot run it.")
                return 0
            if (answering := self._answering(snapshot)) is None:
                return 130
            start = answering

    def _answering(self, snapshot: ChatSnapshot) -> Start | None:
        """None if the user has left without an answer."""
        decisions = []
        for approval in snapshot.pending_approvals:
            if (decision := self._decide(approval)) is None:
                return None
            decisions.append(decision)
        return partial(self._chat.respond_to_approvals, decisions)

    def _interrupt(self) -> None:
        self._interrupted = True
        self._chat.stop()

    def _decide(self, approval: PendingApproval) -> ApprovalDecision | None:
        if self._approves:
            return ApprovalDecision(approval.approval_id, True)
        # The whole input, however long: it is what the user is agreeing to.
        out = Terminal(stderr=not sys.stdout.isatty())
        arguments = json.dumps(approval.input, ensure_ascii=False)
        out.line_of("\nRun ", (excerpt(approval.tool_name), "bold"), f" with {arguments}?")
        answer = self._host.ask("Approve? [y/N] ")
        if answer is None:
            return None
        return ApprovalDecision(approval.approval_id, answer.strip().lower() in ("y", "yes"))
