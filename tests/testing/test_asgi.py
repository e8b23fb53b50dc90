"""AsgiTransport treats an app as uvicorn does."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from rxaisdk import ChatController, ChatError, ChatRequest
from rxaisdk.testing import AsgiTransport

from ..support.streams import (
    DONE,
    HEADERS,
    delta,
    reply,
    run_in_virtual_time,
    settle,
    sse,
    texts,
    until,
)

FINE = sse(*reply("Fine"), DONE)


def backend(*, background=None, lifespan=None, stream=lambda request: iter([FINE])):
    app = FastAPI(lifespan=lifespan and asynccontextmanager(lifespan))

    async def chunks(request):
        for chunk in stream(request):
            yield chunk

    @app.post("/api/chat")
    async def route(request: Request, tasks: BackgroundTasks):
        if background:
            tasks.add_task(background)
        return StreamingResponse(chunks(request), headers=HEADERS)

    return app


def test_a_slow_background_task_holds_up_the_shutdown_but_not_the_turn():
    log = []

    async def save():
        await asyncio.sleep(20)
        log.append("saved")

    async def lifespan(app):
        yield
        log.append("down")

    async def main():
        app = backend(background=save, lifespan=lifespan)
        async with ChatController(AsgiTransport(app)) as chat:
            log.append(texts(await chat.send_text("Hi"))[-1])
        # With nothing to leave, the turn waits: `asyncio.run` might end with it.
        log.append(texts(await ChatController(AsgiTransport(app)).send_text("Hi"))[-1])

    run_in_virtual_time(main())
    assert log == ["Fine", "saved", "down", "saved", "Fine"]


def test_work_that_never_ends_is_cancelled_and_named():
    async def main():
        app = backend(background=asyncio.Event().wait)
        with pytest.raises(ChatError, match="shutdown_timeout"):
            async with ChatController(AsgiTransport(app, shutdown_timeout=5)) as chat:
                await chat.send_text("Hi")
        assert asyncio.all_tasks() == {asyncio.current_task()}

    assert run_in_virtual_time(main())[1] == pytest.approx(5)


async def test_an_exception_after_the_response_is_logged_and_raised_on_leaving(caplog):
    async def save():
        raise LookupError("no such table")

    transport = AsgiTransport(backend(background=save))
    with pytest.raises(ChatError, match=r"after its response.*no such table") as raised:
        async with ChatController(transport) as chat:
            snapshot = await chat.send_text("Hi")
    assert (snapshot.error, type(raised.value.__cause__)) == (None, LookupError)
    assert (await ChatController(transport).send_text("Hi")).error is None
    assert [record.exc_info[0] for record in caplog.records] == [LookupError] * 2


async def test_an_exception_after_the_last_event_is_logged(caplog):
    def stream(request):
        yield FINE
        raise LookupError("no such table")

    await ChatController(AsgiTransport(backend(stream=stream))).send_text("Hi")
    assert "no such table" in caplog.text


@pytest.mark.parametrize("step", ["start", "shut down"])
async def test_a_failed_startup_or_shutdown_is_raised_each_time(step):
    async def lifespan(app):
        if step == "shut down":
            yield
        raise LookupError("no database")

    transport = AsgiTransport(backend(lifespan=lifespan))
    for _ in range(2):
        with pytest.raises(ChatError, match=rf"(?s)failed to {step}.*no database") as raised:
            async with transport:
                assert step == "shut down"
        assert isinstance(raised.value.__cause__, LookupError)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_every_chat_waits_for_the_one_startup():
    starts = []

    async def lifespan(app):
        starts.append(app)
        await settle()
        yield {"name": "Ada"}

    app = backend(lifespan=lifespan, stream=lambda request: [sse(*reply(request.state.name))])
    transport = AsgiTransport(app)

    async def converse():
        async with ChatController(transport) as chat:
            return await chat.send_text("Hi")

    ends = await asyncio.gather(converse(), converse(), ChatController(transport).send_text("Hi"))
    assert ([texts(end)[-1] for end in ends], len(starts)) == (["Ada"] * 3, 1)


async def test_redirects_cookies_fields_and_a_resume_url():
    app = FastAPI()

    @app.post("/api/chat")
    async def route(request: Request):
        answer = Response(sse(*reply((await request.json())["model"])), headers=HEADERS)
        answer.set_cookie("a", "1"), answer.set_cookie("b", "2", secure=True)
        return answer

    @app.get("/runs/{run}")
    async def resume(run: str, request: Request):
        return Response(sse(*reply(run, *sorted(request.cookies))), headers=HEADERS)

    transport = AsgiTransport(
        app,
        "/api/chat/",
        body={"model": "small"},
        cookies={"c": "3"},
        resume_url=lambda request: f"/runs/{request.conversation_id}",
    )
    assert texts(await ChatController(transport).send_text("Hi")) == ["Hi", "small"]
    assert texts(await ChatController(transport, id="7").resume_stream()) == ["7abc"]


def test_a_stop_disconnects_an_app_and_does_not_cancel_it():
    heard = []

    async def app(scope, receive, send):
        if scope["type"] != "http":
            raise NotImplementedError
        await receive()
        head = [(name.encode(), content.encode()) for name, content in HEADERS.items()]
        await send({"type": "http.response.start", "status": 200, "headers": head})
        await send({"type": "http.response.body", "body": sse(delta("a")), "more_body": True})
        await asyncio.sleep(10)
        await send({"type": "http.response.body", "body": sse(delta("b")), "more_body": True})
        heard.extend([(await receive())["type"], (await receive())["type"]])

    async def main():
        async with ChatController(AsgiTransport(app)) as chat:
            turn = asyncio.create_task(chat.send_text("Hi"))
            await until(chat.snapshots, lambda snapshot: "a" in texts(snapshot))
            chat.stop()
            return texts(await turn), asyncio.get_running_loop().time()

    assert run_in_virtual_time(main())[0] == (["Hi", "a"], 0)
    assert heard == ["http.disconnect"] * 2


async def test_an_endless_app_waits_for_a_slow_reader():
    sent = []

    def endless(request):
        while True:
            sent.append(1)
            yield b": more\n"

    answer = await AsgiTransport(backend(stream=endless)).send(ChatRequest("chat"))
    for _ in range(20):
        await settle()
    await answer.body.aclose()
    assert len(sent) < 100


@pytest.mark.process
def test_it_does_without_aiohttp():
    script = "import sys; from rxaisdk.testing import AsgiTransport; exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
