"""The Python functions that one token passes, from the socket to a subscriber that reads it."""

import asyncio
import sys

from rxaisdk import ChatController
from rxaisdk.transports import HttpChatTransport

from .. import node


async def _trace(url):
    calls, tokens = [], 0

    def note(frame, event, _):
        module = frame.f_globals["__name__"]
        if event == "call" and module.startswith(("rxaisdk", "reactivex")):
            calls.append((module, frame.f_code.co_qualname))

    def read(snapshot):
        nonlocal tokens
        if (messages := snapshot.messages)[1:] and (parts := messages[-1].parts) and parts[-1].text:
            tokens += 1
            if tokens in (10, 11):
                sys.setprofile(note if tokens == 10 else None)

    chat = ChatController(HttpChatTransport(url, body={"tokens": 20, "pause": 20}))
    chat.snapshots.subscribe(read)
    await chat.send_text("Go")
    return calls


def report():
    with node.serve("paced.mjs") as url:
        calls = asyncio.run(_trace(url))
    for module, name in calls:
        print(f"{module}: {name}")
    files = {module for module, _ in calls if module.startswith("rxaisdk")}
    print(f"\n{len(calls)} calls, in {len(files)} files of rxaisdk")
