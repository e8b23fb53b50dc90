"""A chat app in Streamlit.

CHAT_URL=... python streamlit_chat.py
"""

import os
import sys
from itertools import groupby
from pathlib import Path
from time import monotonic
from uuid import UUID, uuid4

import streamlit as st
from streamlit.web import cli

from rxaisdk import ApprovalDecision, ToolUIPart, dump_messages, load_messages, view
from rxaisdk.blocking import BlockingChat
from rxaisdk.registry import ChatRegistry
from rxaisdk.transports import HttpChatTransport

# By the second click of a double click, the next call's Approve may be under the pointer.
IGNORE_DOUBLE_CLICKS = """<script>addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".stButton")) event.stopPropagation();
}, true)</script>"""

# Streamlit's own Stop button is hidden, because it stops the script and not the turn.
STYLE = """<style>
.stStatusWidget button { display: none }
.stMarkdown table { display: block; overflow-x: auto }
</style>"""


class SavedChat(BlockingChat):
    """A chat that is kept in a file, and knows the latest progress of its turn."""

    def __init__(self, chat_id):
        self.file, self.progress = Path("chats", f"{chat_id}.json"), None
        messages = load_messages(self.file.read_bytes()) if self.file.exists() else ()
        transport = HttpChatTransport(os.environ["CHAT_URL"])
        super().__init__(transport, id=str(chat_id), messages=messages, on_checkpoint=self.save)
        reports = self.data_events.map(view.progress).merge(self.finishes.map(lambda _: None))
        reports.subscribe(lambda report: setattr(self, "progress", report))

    def save(self, messages):
        self.file.parent.mkdir(exist_ok=True)
        draft = self.file.with_suffix(".draft")  # A crash must not leave half a file.
        draft.write_text(dump_messages(messages, versions=True))
        draft.replace(self.file)


@st.cache_resource
def chats():
    """All tabs and reloads share one live chat for each id."""
    return ChatRegistry(SavedChat)


def show(chat, items):
    for role, group in groupby(items, lambda item: item.message.role):
        speaker = st.chat_message("user" if role == "user" else "assistant")
        for item in group:
            card = speaker.container(border=isinstance(item.part, ToolUIPart))
            card.markdown(view.to_markdown(item))
            if item.status == "needs-approval":
                row, id = card.container(horizontal=True), item.part.approval.id
                for label, is_yes in ("Approve", True), ("Deny", False):
                    if row.button(label, key=f"{label} {item.key}"):
                        chat.background.respond_to_approvals([ApprovalDecision(id, is_yes)])


@st.fragment(run_every=0.25)
def show_latest(chat_id, earlier, drawn):
    """Draw the last two messages. The whole page is drawn only when the `earlier` ones change."""
    with chats().use(chat_id) as chat:
        snapshot = chat.snapshot
        if snapshot.messages[:-2] != earlier:
            st.rerun()
        show(chat, view.items(snapshot)[drawn:])


def show_status(chat, snapshot):
    # Use st.text for words from a server or a user, since most other elements read Markdown.
    if report := chat.progress:
        st.text(report.label)
        if report.fraction is not None:
            st.progress(float(report.fraction))
    if not snapshot.is_streaming and (status := view.status_text(snapshot)):
        st.text(status)
    for message in snapshot.queued:
        row = st.container(horizontal=True, vertical_alignment="center")
        row.text(f"Queued: {message.text}", width="stretch")
        if not snapshot.is_streaming and row.button("Send now", key=f"send {message.id}"):
            chat.background.send_queued(message.id)
        if row.button("Remove", key=f"remove {message.id}"):
            chat.background.remove_queued(message.id)


def show_buttons(chat, snapshot):
    if st.button("Stop", disabled=not snapshot.is_streaming):
        chat.background.stop()
    if snapshot.is_streaming or not snapshot.messages:
        return
    if snapshot.can_retry and st.button("Retry", type="primary"):
        chat.background.retry_turn()
    if not snapshot.can_retry and st.button("Regenerate"):
        chat.background.regenerate()
    position = len(snapshot.messages) - (snapshot.reply is not None)
    for version in range(len(snapshot.versions(position))):
        if version != snapshot.version_index(position) and st.button(f"Version {version + 1}"):
            chat.background.switch_version(position, version)


@st.fragment(run_every=0.25)
def show_controls(chat_id):
    with chats().use(chat_id) as chat:
        with st.container():
            show_status(chat, chat.snapshot)
        with st.container(horizontal=True):
            show_buttons(chat, chat.snapshot)


def send(chat_id):
    # While fragments rerun on a timer, Streamlit can report one submission twice.
    text, (last, sent_at) = st.session_state.text, st.session_state.get("sent", (None, 0))
    if text != last or monotonic() - sent_at > 1:
        st.session_state.sent = text, monotonic()
        with chats().use(chat_id) as chat:
            chat.background.send_text(text)  # No rerun or reload can cut it short.


def page():
    st.html(IGNORE_DOUBLE_CLICKS, unsafe_allow_javascript=True)
    st.html(STYLE)
    try:  # The page's address holds the id, so a reload finds the chat.
        chat_id = UUID(st.query_params.setdefault("chat", str(uuid4())))
    except ValueError:
        st.error("This address has no valid chat id. [Start a new chat](?)")
        return
    # Containers hold the fragments in place. One that moves loses clicks, or replaces the input.
    with st.bottom.container():
        show_controls(chat_id)
    st.chat_input("Message", key="text", on_submit=send, args=[chat_id])
    with chats().use(chat_id) as chat, st.container():
        snapshot = chat.snapshot
        latest = [message.id for message in snapshot.messages[-2:]]
        items = [item for item in view.items(snapshot) if item.message.id not in latest]
        show(chat, items)
    show_latest(chat_id, snapshot.messages[:-2], len(items))


if not st.runtime.exists():
    options = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    options += ["--runner.postScriptGC=false"]  # A full collection after each redraw is slow.
    cli.main(["run", __file__, *options, *sys.argv[1:]])
elif st.get_option("server.address"):
    page()
else:  # With no address, Streamlit listens to the whole network.
    st.error("Start this app with `python`, or give `streamlit run` a `--server.address`.")
