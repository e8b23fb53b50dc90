"""A bot that keeps its chats in SQLite. Each run handles one message or one answer.

CHAT_URL=... python sqlite_bot.py CHAT (say TEXT | yes APPROVAL | no APPROVAL | retry)
"""

import json
import os
import sqlite3
import sys
from contextlib import closing

from rxaisdk import ApprovalDecision, dump_messages, load_messages
from rxaisdk.blocking import BlockingChat
from rxaisdk.transports import HttpChatTransport


def handle(db, chat_id, command):
    def save(messages):
        db.execute("REPLACE INTO chats VALUES (?, ?)", [chat_id, dump_messages(messages)])
        db.commit()

    stored = db.execute("SELECT messages FROM chats WHERE id = ?", [chat_id]).fetchone()
    messages = load_messages(stored[0]) if stored else ()
    transport = HttpChatTransport(os.environ["CHAT_URL"])
    with BlockingChat(transport, id=chat_id, messages=messages, on_checkpoint=save) as chat:
        match command:
            case ["say", text]:
                return chat.send_text(text)
            case ["yes" | "no" as answer, approval_id]:
                if approval_id not in [each.approval_id for each in chat.pending_approvals]:
                    sys.exit(f"{approval_id} is not waiting for an answer")
                return chat.respond_to_approvals([ApprovalDecision(approval_id, answer == "yes")])
            case ["retry"]:
                if not chat.snapshot.can_retry:
                    sys.exit("there is nothing to retry")
                return chat.retry_turn()
        sys.exit(__doc__)


def main(chat_id="", *command):
    with closing(sqlite3.connect("chats.db", timeout=600)) as db:
        # One run at a time from load to last save, or two answers would overwrite each other.
        db.executescript("""
            BEGIN EXCLUSIVE;
            PRAGMA locking_mode = EXCLUSIVE;
            CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, messages TEXT);
        """)
        snapshot = handle(db, chat_id, command)
    waiting = {
        each.approval_id: [each.tool_name, each.input] for each in snapshot.pending_approvals
    }
    print(json.dumps({"reply": snapshot.reply and snapshot.reply.text, "waiting": waiting}))
    if snapshot.error:
        sys.exit(str(snapshot.error))


if __name__ == "__main__":
    main(*sys.argv[1:])
