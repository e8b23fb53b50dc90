"""A chat app in NiceGUI.

CHAT_URL=... python nicegui_chat.py
"""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from uuid import UUID, uuid4

from fastapi.responses import RedirectResponse
from nicegui import ui

from rxaisdk import ApprovalDecision, ChatController, dump_messages, load_messages, view
from rxaisdk import operators as ai
from rxaisdk.registry import ChatRegistry
from rxaisdk.transports import HttpChatTransport

# By the second click of a double click, the next call's Approve may be under the pointer.
IGNORE_DOUBLE_CLICKS = """<script>addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
}, true)</script>"""

STYLE = """
.nicegui-content { height: 100dvh; max-width: 48rem; margin: auto; overflow-wrap: anywhere }
.rxai-card { padding: .5em .8em; border: 1px solid #8885; border-radius: .5em }
.rxai-state { padding: .1em .6em; border-radius: 1em; background: #8883 }
.rxai-quiet { opacity: .75 }
.rxai-part pre { margin: .3em 0; padding: .5em; white-space: pre-wrap; background: #8881 }
.rxai-part table { display: block; overflow-x: auto; overflow-wrap: normal }
"""


def open_chat(chat_id):
    file = Path("chats", f"{chat_id}.json")

    def save(messages):
        file.parent.mkdir(exist_ok=True)
        draft = file.with_suffix(".draft")  # A crash must not leave half a file.
        draft.write_text(dump_messages(messages, versions=True))
        draft.replace(file)

    messages = load_messages(file.read_bytes()) if file.exists() else ()
    transport = HttpChatTransport(os.environ["CHAT_URL"])
    return ChatController(transport, id=str(chat_id), messages=messages, on_checkpoint=save)


chats = ChatRegistry(open_chat)  # All tabs and reloads share one live chat for each id.


async def decide(chat, id, is_yes):
    if id in [each.approval_id for each in chat.pending_approvals]:  # Another tab may be quicker.
        await chat.respond_to_approvals([ApprovalDecision(id, is_yes)])


def apply(chat, transcript, change):
    """Make one of `view.changes()` to the transcript, which has a row for each item."""
    item = change.item
    if change.kind == "removed":
        return transcript.remove(change.index)
    if change.kind == "added":
        with transcript, ui.column(align_items="stretch").classes("gap-1") as row:
            ui.html(sanitize=False).classes("nicegui-markdown")  # What to_html gives is safe.
            ui.row().classes("mb-3 empty:hidden")
        if item.message.role == "user":
            row.classes("self-end max-w-[85%] px-3 py-2 rounded-xl bg-blue-100")
        row.move(target_index=change.index)
    content, buttons = transcript.default_slot.children[change.index]
    content.content = view.to_html(item)
    with buttons.clear():
        if item.status == "needs-approval":
            for label, is_yes in ("Approve", True), ("Deny", False):
                ui.button(label, on_click=partial(decide, chat, item.part.approval.id, is_yes))


def show_status(chat, box, snapshot):
    with box.clear():
        ui.label(view.status_text(snapshot)).classes("empty:hidden")
        for message in snapshot.queued:
            with ui.row(align_items="center"):
                ui.label(f"Queued: {message.text}")
                if not snapshot.is_streaming:
                    ui.button("Send now", on_click=partial(chat.send_queued, message.id))
                ui.button("Remove", on_click=partial(chat.remove_queued, message.id))
        with ui.row():
            ui.button("Stop", on_click=chat.stop).set_enabled(snapshot.is_streaming)
            if snapshot.is_streaming or not snapshot.messages:
                return
            if snapshot.can_retry:
                ui.button("Retry", on_click=chat.retry_turn)
            else:
                ui.button("Regenerate", on_click=chat.regenerate)
            position = len(snapshot.messages) - (snapshot.reply is not None)
            for version in range(len(snapshot.versions(position))):
                if version != snapshot.version_index(position):
                    switch = partial(chat.switch_version, position, version)
                    ui.button(f"Version {version + 1}", on_click=switch)


def show_progress(box, report):
    with box.clear():
        if report:
            ui.label(report.label)
            if report.fraction is not None:
                ui.linear_progress(report.fraction, show_value=False)


@ui.page("/", title="Chat")
def page(chat_id: str = ""):
    if not chat_id:  # The page's address holds the id, so a reload finds the chat.
        return RedirectResponse(f"/?chat_id={uuid4()}")
    try:
        id = UUID(chat_id)
    except ValueError:
        ui.markdown("This address has no valid chat id. [Start a new chat](/)")
        return
    until_closed = ExitStack()
    ui.context.client.on_delete(until_closed.close)
    chat = until_closed.enter_context(chats.use(id))

    async def send():
        text, entry.value = entry.value, ""
        if text.strip():
            await chat.send_text(text)

    ui.add_head_html(IGNORE_DOUBLE_CLICKS)
    ui.add_css(STYLE)
    # A reversed column stays scrolled to its end, unless the user has scrolled up.
    with ui.element().classes("w-full flex-1 flex flex-col-reverse no-wrap overflow-y-auto"):
        transcript = ui.column(align_items="stretch").classes("mb-auto")
    progress = ui.column().classes("w-full empty:hidden")
    status = ui.column().classes("w-full max-h-[40%] overflow-y-auto pb-1")
    with ui.row(wrap=False, align_items="center").classes("w-full"):
        entry = ui.input(placeholder="Message").classes("grow").on("keydown.enter", send)
        ui.button("Send", on_click=send).classes("shrink-0")

    frames = chat.snapshots.pipe(ai.throttle(1 / 20))
    # During a turn the status changes only with the queue. Redrawing it would swallow clicks.
    statuses = frames.distinct_until_changed(lambda s: s.queued if s.is_streaming else s)
    reports = chat.data_events.map(view.progress).merge(chat.finishes.map(lambda _: None))
    for subscription in (
        frames.pipe(view.changes()).subscribe(partial(apply, chat, transcript)),
        statuses.subscribe(partial(show_status, chat, status)),
        reports.pipe(ai.throttle(1 / 20)).subscribe(partial(show_progress, progress)),
    ):
        until_closed.callback(subscription.dispose)


ui.run(host="127.0.0.1", port=int(os.environ.get("PORT", 8080)), reload=False, show=False)
