"""What a user's type checker sees of `BlockingChat`. It is checked with mypy, and never run.

An ignored line must be an error, or `--strict` reports the comment as unused.
"""

from collections.abc import Iterator
from typing import assert_type

from reactivex import Observable

from rxaisdk import ChatSnapshot, ChatTransport, PendingApproval, UIMessage
from rxaisdk.blocking import BlockingChat, BlockingTurn, in_background
from rxaisdk.testing import demo_server


def uses(transport: ChatTransport) -> None:
    with BlockingChat(transport, on_finish=lambda details: details.message.text) as chat:
        assert_type(chat.send_text("Hi", files=["a.png"]), ChatSnapshot)
        assert_type(chat.approve(chat.pending_approvals[0]).reply, UIMessage | None)
        assert_type(chat.approvals, Observable[PendingApproval])
        assert_type(chat.turn("Hi"), Observable[ChatSnapshot])
        with chat.streaming.regenerate() as turn:
            assert_type(turn, BlockingTurn)
            assert_type(turn.text, Iterator[str])
    with in_background(demo_server()) as url:
        assert_type(url, str)


def misuses(transport: ChatTransport, chat: BlockingChat) -> None:
    BlockingChat("url")  # type: ignore[arg-type]
    BlockingChat(transport, colour=1)  # type: ignore[call-arg]
    chat.send_text(1)  # type: ignore[arg-type]
    chat.streaming.send_text("Hi", colour=1)  # type: ignore[call-arg]
    chat.add_tool_output("id")  # type: ignore[call-arg]


def a_decision_is_a_subscriber_and_a_reply_needs_no_check(chat: BlockingChat) -> str:
    chat.approvals.subscribe(chat.approve)
    chat.approvals.filter(lambda approval: approval.tool_name == "pay").subscribe(chat.deny)
    return chat.approve(chat.pending_approvals[0]).require_reply().text
