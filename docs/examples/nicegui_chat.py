"""A chat app in NiceGUI.

CHAT_URL=... python nicegui_chat.py
"""

import os
from uuid import UUID, uuid4

from fastapi.responses import RedirectResponse
from nicegui import app, ui

from rxaisdk import ChatController, dump_messages, load_messages
from rxaisdk import operators as ai
from rxaisdk.transports import HttpChatTransport


@ui.page("/")
def page(chat_id: UUID | None = None):
    if chat_id is None:  # The page's address holds the id, so a reload finds the chat.
        return RedirectResponse(f"/?chat_id={uuid4()}")
    id, store = str(chat_id), app.storage.general
    chat = ChatController(
        HttpChatTransport(os.environ["CHAT_URL"]),
        id=id,
        messages=load_messages(store.get(id, [])),
        on_checkpoint=lambda messages: store.update({id: dump_messages(messages)}),
    )
    ui.context.client.on_delete(chat.aclose)

    def draw(snapshot):
        for index, message in enumerate(snapshot.messages):
            if index == len(boxes):
                with transcript, ui.chat_message(sent=message.role == "user"):
                    boxes.append(ui.markdown())
            boxes[index].content = message.text
        status.text = str(snapshot.error or snapshot.status)
        if not snapshot.is_streaming:
            bar.visible = False

    def ask(approvals):
        with questions.clear():
            for each in approvals:
                ui.label(f"Run {each.tool_name} with {each.input}?")
                ui.button("Approve", on_click=lambda each=each: chat.approve(each))
                ui.button("Deny", on_click=lambda each=each: chat.deny(each))

    def show_progress(progress):
        bar.visible, bar.value = True, progress["done"] / progress["total"]

    async def send():
        text, entry.value = entry.value, ""
        if text.strip():
            await chat.send_text(text)

    transcript, boxes = ui.column(), []
    bar, questions, status = ui.linear_progress(show_value=False), ui.row(), ui.label()
    entry = ui.input(placeholder="Message").on("keydown.enter", send)
    ui.button("Stop", on_click=chat.stop)

    frames = chat.snapshots.pipe(ai.throttle(1 / 20))
    frames.subscribe(draw)
    frames.map(lambda snapshot: snapshot.pending_approvals).distinct_until_changed().subscribe(ask)
    chat.data_events.pipe(ai.data_of("progress", dict)).subscribe(show_progress)


ui.run(host="127.0.0.1", port=int(os.environ.get("PORT", 8080)), reload=False, show=False)
