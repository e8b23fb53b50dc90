"""Asking a relay, as a framework does and as a browser does."""

import asyncio
import json

from rxaisdk import ChatRequest

from .streams import USER, sse

REQUEST = ChatRequest("chat", [USER])


def redact(word):
    return word.replace("secret", "***")


async def stalling(*first, until=None, then=()):
    yield sse(*first)
    await (until or asyncio.Event()).wait()
    for item in then:
        yield item


async def read(response):
    return b"".join([data async for data in response.body])


def chunks(body):
    """The chunks of a body, which must end with one [DONE]."""
    *lines, last = [line[6:] for line in body.decode().split("\n") if line.startswith("data: ")]
    assert last == "[DONE]"
    return [json.loads(line) for line in lines]


async def relayed(relay, request=REQUEST):
    return chunks(await read(await relay.send(request)))


async def use_chat(node, url, *steps, **options):
    """What the real client has after each step: `messages` and `error`."""
    given = {"api": url, "id": "chat", "steps": steps, **options}
    return await asyncio.to_thread(node.run, "client.mjs", given)


def last_message_alone(request):
    return {"id": request.conversation_id, "message": request.messages[-1]}
