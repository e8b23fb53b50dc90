"""A chat app in Gradio.

CHAT_URL=... python gradio_chat.py
"""

import asyncio
import os
import re
from pathlib import Path

import gradio as gr
import reactivex as rx
from reactivex.scheduler.eventloop import AsyncIOScheduler

from rxaisdk import ToolUIPart, dump_messages, iterate, load_messages, view
from rxaisdk import operators as ai
from rxaisdk.blocking import BlockingChat
from rxaisdk.registry import ChatRegistry
from rxaisdk.transports import HttpChatTransport

URL, FOLDER = os.environ["CHAT_URL"], Path("chats")

HEAD = """<script>
// The page's address holds the chat's id, so that a reload finds the chat.
if (!new URLSearchParams(location.search).has("chat_id"))
  location.replace("?chat_id=" + crypto.randomUUID());

// The second half of a double click would decide on the next call.
let clickedAt = -Infinity;
addEventListener("click", event => {
  if (!event.target.closest(".decision")) return;
  if (event.detail > 1 || event.timeStamp - clickedAt < 500) event.stopPropagation();
  clickedAt = event.timeStamp;
}, true);

// Gradio would empty the box later, and so send a text twice or erase the next one.
function takeText() {
  const box = document.querySelector("#entry :is(input, textarea)");
  [window.lastSent, box.value] = [box.value, ""];
  box.dispatchEvent(new Event("input"));
  return window.lastSent;
}
</script>"""
CSS = """
/* A reversed column stays at its end. Gradio's own autoscroll loses a reply that grows quickly. */
#transcript .bubble-wrap { display: flex; flex-direction: column-reverse; }
#transcript .scroll-down-button-container { display: none; }
#transcript pre code { white-space: pre-wrap; overflow-wrap: anywhere; }
#transcript button[aria-label=Clear] { display: none; }
"""


def open_chat(id):
    stored = FOLDER / f"{id}.json"

    def save(messages):
        FOLDER.mkdir(exist_ok=True)
        draft = stored.with_suffix(".draft")  # A crash must not cost the last save.
        draft.write_text(dump_messages(messages, versions=True))
        draft.replace(stored)

    messages = load_messages(stored.read_bytes()) if stored.exists() else ()
    return BlockingChat(HttpChatTransport(URL), id=id, messages=messages, on_checkpoint=save)


chats = ChatRegistry(open_chat)


def use_chat(request):
    id = request.query_params.get("chat_id", "")
    if not re.fullmatch("[0-9a-f-]{36}", id):  # It becomes the name of a file.
        raise gr.Error("There is no chat at this address.", print_exception=False)
    return chats.use(id)


def bubble(item):
    role = "user" if item.message.role == "user" else "assistant"
    metadata = {"title": "Tool"} if isinstance(item.part, ToolUIPart) else {}
    return gr.ChatMessage(view.to_markdown(item), role, metadata)


def draw(snapshot, progress):
    lines = [view.status_text(snapshot), *(f"Queued: {each.text}" for each in snapshot.queued)]
    if asked := next(iter(snapshot.pending_approvals), None):
        lines.insert(0, f"{asked.reason or ''} Run {asked.tool_name} with {asked.input}?".strip())
    elif progress and snapshot.is_streaming:
        percent = "" if progress.fraction is None else f" {progress.fraction:.0%}"
        lines[0] = progress.label + percent
    is_free = not (snapshot.is_streaming or asked)
    return {
        transcript: [bubble(item) for item in view.items(snapshot)],
        status: "\n".join(filter(None, lines)),
        approval_id: asked.approval_id if asked else "",
        approve: gr.update(interactive=bool(asked)),
        deny: gr.update(interactive=bool(asked)),
        stop: gr.update(interactive=snapshot.is_streaming),
        retry: gr.update(interactive=snapshot.can_retry),
        send_queued: gr.update(interactive=is_free and bool(snapshot.queued)),
    }


async def follow(request: gr.Request):
    """Draw the chat, whichever tab changes it, for 15 seconds and then until it is at rest."""
    try:
        with use_chat(request) as chat:
            ends = chat.finishes.map(lambda _: None).start_with(None)
            frames = chat.snapshots.combine_latest(chat.data_events.map(view.progress).merge(ends))
            at_rest = chat.snapshots.filter(lambda snapshot: not snapshot.is_streaming)
            timer = rx.timer(15, scheduler=AsyncIOScheduler(asyncio.get_running_loop()))
            frames = frames.take_until(timer.flat_map(at_rest)).pipe(ai.throttle(1 / 10))
            async for snapshot, progress in iterate(frames, latest=True):
                yield draw(snapshot, progress)
    except (gr.Error, ValueError) as error:
        yield {status: f"This chat cannot be opened. {getattr(error, 'message', error)}"}


def send(text, request: gr.Request):
    with use_chat(request) as chat:
        if text.strip():
            chat.background.send_text(text)  # The turn does not depend on this page.


def decide(command):
    def handle(shown_id, request: gr.Request):
        with use_chat(request) as chat:
            for approval in chat.pending_approvals:  # Another tab may have decided on it.
                if approval.approval_id == shown_id:
                    getattr(chat.background, command)(approval)

    return handle


def run(command):
    def handle(request: gr.Request):
        with use_chat(request) as chat:
            getattr(chat.background, command)()

    return handle


with gr.Blocks(title="Chat", analytics_enabled=False, fill_height=True) as app:
    transcript = gr.Chatbot(
        show_label=False,
        buttons=[],
        latex_delimiters=[],
        autoscroll=False,
        scale=1,
        elem_id="transcript",
    )
    status = gr.Textbox(label="Status", lines=2, max_lines=5, interactive=False, autoscroll=False)
    # A `gr.State` lives on the server, and could be ahead of the call that the user has seen.
    approval_id = gr.Textbox(visible=False)
    entry = gr.Textbox(placeholder="Message", container=False, autofocus=True, elem_id="entry")
    with gr.Row():
        small = {"interactive": False, "size": "md", "min_width": 90}
        approve = gr.Button("Approve", variant="primary", elem_classes="decision", **small)
        deny = gr.Button("Deny", elem_classes="decision", **small)
        stop, retry, send_queued = (gr.Button(n, **small) for n in ("Stop", "Retry", "Send queued"))

    outputs = [transcript, status, approval_id, approve, deny, stop, retry, send_queued]
    # The timer starts `follow` again, but only in a visible tab. So other tabs give up their
    # connections, of which a browser allows six, and a page outlives a restart of the server.
    quiet = {"trigger_mode": "once", "show_progress": "hidden", "concurrency_limit": None}
    gr.on([app.load, gr.Timer(1).tick], follow, None, outputs, **quiet)
    sent = entry.submit(send, entry, js="() => takeText()", trigger_mode="multiple")
    sent.failure(None, entry, entry, js="text => text || window.lastSent")
    approve.click(decide("approve"), approval_id)
    deny.click(decide("deny"), approval_id)
    stop.click(run("stop"))
    retry.click(run("retry_turn"))
    send_queued.click(run("send_queued"))

if __name__ == "__main__":
    app.launch(
        server_name="127.0.0.1",
        share=False,
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        head=HEAD,
        css=CSS,
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        max_threads=1000,  # Each `follow` takes one of these slots, though no thread.
    )
