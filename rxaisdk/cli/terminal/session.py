"""A chat at the terminal: its turns, its questions, and Ctrl-C."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial

from reactivex import Observable

from ..._util.text import excerpt
from ...blocking import BlockingChat
from ...chat import ApprovalDecision
from ...protocol import ChatSnapshot, PendingApproval
from ...protocol.internal import open_calls
from ..outputs import note
from .console import Terminal, print_error
from .view import TurnView

RunTurn = Callable[[], ChatSnapshot]
"""Sends a request, and waits for the turn to end."""


def add_approve_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--approve", action="store_true", help="approve every tool call without asking"
    )


def ask(prompt: str) -> str | None:
    """A line from the user, or None after Ctrl-C or Ctrl-D."""
    try:
        if sys.stdout.isatty():
            return input(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input()
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None


class Session:
    """Shows the turns of `chat`, and gets a decision for each approval.

    Each public method runs a turn and those that its approvals lead to, and returns the exit
    status. The chat's loop has its own thread, so it answers a WebSocket's pings during `ask`.
    """

    def __init__(self, chat: BlockingChat, out: Terminal, *, approve: bool) -> None:
        self._chat, self._out = chat, out
        self._approves = approve
        self._asks = not approve and sys.stdin.isatty()
        self._exit: SystemExit | None = None
        if not self._asks:
            # Approvals that came with the transcript are skipped, and left to `decide_pending`.
            chat.approvals.skip(len(chat.pending_approvals)).subscribe(self._decide_unasked)

    def send(self, text: str) -> int:
        chat = self._chat
        for approval in chat.pending_approvals:
            note(f"The new message denies {excerpt(approval.tool_name)}, which awaited approval.")
        return self._run(partial(chat.send_text, text), chat.snapshot, chat.snapshots)

    def decide_pending(self) -> int:
        """Decide the approvals that came with the transcript, and continue their turn."""
        chat = self._chat
        return self._run(self._decide_all(chat.snapshot), chat.snapshot, chat.snapshots)

    def resume(self) -> int:
        chat, messages = self._chat, self._chat.snapshot.messages
        # The reply that was cut is shown from its start, but only once more of it arrives.
        is_cut = bool(messages) and messages[-1].role == "assistant"
        before = ChatSnapshot(messages[:-1] if is_cut else messages)
        arrived: list[object] = []
        chat.events.take(1).subscribe(arrived.append)
        shown = chat.snapshots.filter(lambda _: bool(arrived))
        status = self._run(chat.resume_stream, before, shown)
        if not arrived and chat.snapshot.error:
            print_error(chat.snapshot.error)
        elif not arrived and status != 130:
            note("There is no stream to resume.")
        return status

    def _run(
        self, run_turn: RunTurn | None, before: ChatSnapshot, shown: Observable[ChatSnapshot]
    ) -> int:
        view = TurnView(self._out, before, on_exit=self._stop_and_exit)
        while run_turn:
            try:
                with self._chat.events.subscribe(view.on_event), shown.subscribe(view.on_snapshot):
                    snapshot = run_turn()
            except KeyboardInterrupt:  # The chat has stopped the turn.
                break
            finally:
                view.close()
            if self._exit:
                raise self._exit
            if snapshot.error:
                return 1
            if not (self._asks and snapshot.pending_approvals):
                for call in open_calls(snapshot):
                    note(f"{excerpt(call.tool_name)} is a client tool: this command cannot run it.")
                return 0
            run_turn = self._decide_all(snapshot)
        return 130

    def _stop_and_exit(self, exit: SystemExit) -> None:
        """Raised on the loop's thread, `exit` would only be logged. So `_run` raises it."""
        self._exit = exit
        self._chat.stop()

    def _decide_unasked(self, approval: PendingApproval) -> None:
        if self._approves:
            self._chat.approve(approval)
        else:
            self._chat.deny(approval, "There was no terminal to ask at.")

    def _decide_all(self, snapshot: ChatSnapshot) -> RunTurn | None:
        """The turn that sends the decisions, or None if the user has left without deciding."""
        decisions = []
        for approval in snapshot.pending_approvals:
            if (is_approved := self._approves or _ask_to_approve(approval)) is None:
                return None
            decisions.append(ApprovalDecision(approval.approval_id, is_approved))
        return partial(self._chat.respond_to_approvals, decisions)


def _ask_to_approve(approval: PendingApproval) -> bool | None:
    out = Terminal(stderr=not sys.stdout.isatty())
    # The input is never shortened, because it is what the user agrees to.
    arguments = json.dumps(approval.input, ensure_ascii=False)
    out.line_of("\nRun ", (excerpt(approval.tool_name), "bold"), f" with {arguments}?")
    typed = ask("Approve? [y/N] ")
    return None if typed is None else typed.strip().lower() in ("y", "yes")
