"""A chat app in Streamlit.

CHAT_URL=... streamlit run streamlit_chat.py --server.address 127.0.0.1
"""

import os
from pathlib import Path
from uuid import UUID, uuid4

import streamlit as st

import rxaisdk
from rxaisdk.blocking import BlockingChat
from rxaisdk.transports import HttpChatTransport


def open_chat(chat_id):
    file = Path("chats", f"{chat_id}.json")
    file.parent.mkdir(exist_ok=True)

    def save(messages):
        draft = file.with_suffix(f".{uuid4()}")  # A crash must not leave half a file.
        draft.write_text(rxaisdk.dump_messages(messages))
        draft.replace(file)

    messages = rxaisdk.load_messages(file.read_bytes()) if file.exists() else ()
    transport = HttpChatTransport(os.environ["CHAT_URL"])
    return BlockingChat(transport, id=str(chat_id), messages=messages, on_checkpoint=save)


def show(turn, box):
    bar = st.empty()
    with turn:
        for event in turn.events:
            if isinstance(event, rxaisdk.TextDeltaEvent):
                box.markdown(turn.reply.text)
            elif isinstance(event, rxaisdk.DataEvent) and event.name == "progress":
                bar.progress(event.data["done"] / event.data["total"])


if "chat" not in st.session_state:  # The page's address holds the id, so a reload finds the chat.
    st.session_state.chat = open_chat(UUID(st.query_params.setdefault("chat", str(uuid4()))))
chat = st.session_state.chat

for message in chat.snapshot.messages:
    box = st.chat_message(message.role).empty()
    box.markdown(message.text)
if chat.snapshot.error:
    st.text(f"The turn failed: {chat.snapshot.error}")

turn, questions = None, st.empty()
with questions.container():
    for approval in chat.pending_approvals:
        st.text(f"Run {approval.tool_name} with {approval.input}?")
        for label, is_yes in ("Approve", True), ("Deny", False):
            if st.button(label, key=f"{label} {approval.approval_id}"):
                decision = rxaisdk.ApprovalDecision(approval.approval_id, is_yes)
                turn = chat.streaming.respond_to_approvals([decision])

if text := st.chat_input():
    st.chat_message("user").markdown(text)
    turn, box = chat.streaming.send_text(text), st.chat_message("assistant").empty()

if turn:
    questions.empty()
    try:
        show(turn, box)
    except rxaisdk.ChatError as error:
        if error is not chat.snapshot.error:  # That one is shown by the next run.
            raise
    st.rerun()
