"""Resuming by hand and by itself, from servers that replay and servers that continue."""

import asyncio
from itertools import pairwise
from random import Random

import pytest

from rxaisdk import (
    ApprovalDecision,
    ChatConnectionError,
    ChatController,
    ChatResponse,
    Reconnect,
    UIMessage,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.generate import valid_turn
from ..support.sockets import RawServer, chunked, head
from ..support.streams import (
    ANSWERED,
    ASKING,
    DONE,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    ask,
    call,
    calls,
    collect,
    data,
    delta,
    output,
    reply,
    run_in_virtual_time,
    scripted,
    settle,
    sse,
    start,
    streamed_input,
    text,
    texts,
)

CUT = ConnectionResetError()
PING = data("ping", 1, transient=True)
FIRST = [
    data("status", "on", transient=True),
    start("m"),
    STEP,
    *text("Hm", "m", kind="reasoning"),
    *text("a", "a", "b"),
    PING,
    PING,
    data("job", 1, id="j"),
    data("job", 2, id="j"),
    *streamed_input('{"n"', ":1}"),
    call(input={"n": 1}),
    ask(),
    call("l", "local"),
    FINISH,
    DONE,
]
SECOND = [
    start("m"),
    output(preliminary=True),
    PING,
    output(),
    STEP,
    *text("c", "d"),
    data("job", 3, id="j"),
    FINISH,
    DONE,
]


async def converse(cut, replays):
    """A turn with an approval and a client tool, whose connection breaks after event `cut`."""
    posts, runs = [], []

    async def handle(request, writer):
        if request.method == "POST":
            posts.append(request)
        chunks = [FIRST, SECOND][len(posts) - 1]
        at = cut - len(FIRST) * (len(posts) - 1)
        breaks = 0 <= at < len(chunks) and request.method == "POST"
        sent = (
            chunks[:at]
            if breaks
            else chunks[at:]
            if request.method == "GET" and not replays
            else chunks
        )
        writer.write(head() + chunked(sse(*sent), end=not breaks))

    async with (
        RawServer(handle) as server,
        ChatController(
            HttpChatTransport(server.url),
            reconnect=Reconnect(delay=0),
            tools={"local": runs.append},
        ) as chat,
    ):
        heard = [collect(source) for source in (chat.data_events, chat.approvals, chat.events)]
        shown = collect(chat.snapshots.map(lambda snapshot: "".join(texts(snapshot))))
        finishes = collect(chat.finishes)
        chat.approvals.subscribe(chat.approve)
        message = (await chat.send_text("Hi")).raise_for_error().messages[1:]
    assert all(after.startswith(before) for before, after in pairwise(shown))
    heard[2] = [event for event in heard[2] if event.type != "[DONE]"]
    return message, heard, runs, len(posts), len(finishes)


@pytest.mark.parametrize("replays", [True, False])
async def test_a_cut_at_any_event_changes_nothing(replays):
    whole = await converse(-1, replays)
    assert (whole[0][0].text, whole[2:]) == ("aab\n\ncd", ([{}], 2, 1))
    for cut in range(len(FIRST) + len(SECOND)):
        assert await converse(cut, replays) == whole, cut


async def cut_and_resume(first, *resumes, **options):
    chat, _ = scripted([*first, CUT], resumes=resumes, **options)
    deltas, pings = collect(chat.events.pipe(ai.text_deltas())), collect(chat.data_events)
    assert (await chat.send_text("Hi")).status == "error"
    for _ in resumes:
        await chat.resume_stream()
    return chat.snapshot, "".join(deltas), [event.data for event in pings]


async def test_a_replay_may_merge_deltas_and_drop_transient_data():
    first = [START, PING, *text("a", "b")[:-1]]
    snapshot, deltas, pings = await cut_and_resume(first, [START, *text("abc", "d"), PING, FINISH])
    assert (texts(snapshot), deltas, pings) == (["Hi", "abcd"], "abcd", [1, 1])


async def test_a_replay_that_is_cut_in_its_turn_loses_nothing():
    whole = reply("a", "b", "c")
    snapshot, deltas, _ = await cut_and_resume(whole[:5], [*whole[:4], CUT])
    assert (texts(snapshot), snapshot.status) == (["Hi", "ab"], "error")
    snapshot, deltas, _ = await cut_and_resume(whole[:5], [*whole[:4], CUT], whole)
    assert (texts(snapshot), deltas) == (["Hi", "abc"], "abc")


async def test_a_replay_that_differs_wins_but_an_empty_one_does_not():
    first = reply("a long beginning")[:4]
    assert texts((await cut_and_resume(first, reply("other")))[0]) == ["Hi", "other"]
    assert texts((await cut_and_resume(first, [START, FINISH]))[0]) == ["Hi", "a long beginning"]


async def test_a_stream_with_no_start_is_a_replay_if_it_repeats_the_first_event():
    snapshot, deltas, _ = await cut_and_resume(text("a")[:2], text("a", "b"))
    assert (texts(snapshot), deltas) == (["Hi", "ab"], "ab")


async def test_resume_is_replay_false_continues_after_a_start():
    snapshot, *_ = await cut_and_resume(
        [START, delta("a")], [START, delta("b"), FINISH], resume_is_replay=False
    )
    assert texts(snapshot) == ["Hi", "ab"]


async def test_with_nothing_to_resume_nothing_changes():
    chat, _ = scripted([delta("a"), CUT])
    failed = await chat.send_text("Hi")
    seen, finishes = collect(chat.snapshots), collect(chat.finishes)
    assert await chat.resume_stream() == failed
    assert (seen, finishes) == ([failed], [])


@pytest.mark.parametrize("opening", [[start("new")], [data("title", 1), start("new")], [START]])
@pytest.mark.parametrize("loaded", [True, False])
async def test_another_answer_leaves_the_previous_one_untouched(opening, loaded):
    old = [start("old"), *text("first"), FINISH]
    chat, _ = scripted(old, resumes=[[*opening, *text("fi", "nal"), FINISH]])
    chat.seed_messages([USER, read_message(sse(*old))]) if loaded else await chat.send_text("Hi")
    before = chat.snapshot.messages
    deltas = collect(chat.events.pipe(ai.text_deltas()))
    snapshot = await chat.resume_stream()
    assert snapshot.messages[:2] == before
    assert (texts(snapshot)[2:], "".join(deltas)) == (["final"], "final")


async def test_a_replay_of_a_finished_answer_or_of_an_earlier_one_delivers_nothing():
    old = [start("old"), PING, *ASKING[1:]]
    chat, _ = scripted(old, [CUT], resumes=[old, old])
    await chat.send_text("1")
    chat.add_tool_approval_response("ok-c", True)
    before, events = chat.snapshot, collect(chat.events)
    assert await chat.resume_stream() == before
    failed = await chat.send_text("2")
    assert (await chat.resume_stream() == failed, events) == (True, [])


@pytest.mark.parametrize("whole_message", [True, False])
@pytest.mark.parametrize("opening", [[output()], [call(), output()], []])
async def test_a_new_process_resumes_in_the_middle_of_a_continuation(whole_message, opening):
    first = [start("m"), STEP, *text("One. "), call(), *([ask()] if opening else [output()])]
    second = [*opening, STEP, *text("Tw", "o."), FINISH]
    saved = read_message(sse(*first, *second[:-3], FINISH))
    replay = [*first, *second] if whole_message else [start("m"), *second]
    chat, _ = scripted(messages=[USER, UIMessage.from_json(saved.to_json())], resumes=[replay])
    shown = collect(chat.snapshots.map(lambda snapshot: snapshot.messages[-1].text))
    snapshot = await chat.resume_stream()
    assert set(shown) == {"One. \n\nTw", "One. \n\nTwo."}
    assert snapshot.messages[1:] == (read_message(sse(*first, *second)),)


async def test_two_resumes_leave_one_reader_and_stop_closes_it():
    wire = Wire()
    chat = ChatController(wire, messages=[USER])
    both = asyncio.gather(chat.resume_stream(), chat.resume_stream())
    await wire.write(START, delta("a"))
    chat.stop()
    assert [texts(snapshot) for snapshot in await both] == [["Hi", "a"]] * 2
    assert (len(wire.resumes), wire.open) == (1, [])


async def test_an_answer_given_after_a_cut_goes_out_once_the_resume_ends_cleanly():
    chat, transport = scripted([*ASKING[:-1], CUT], ANSWERED, resumes=[ASKING])
    await chat.send_text("Hi")
    await chat.respond_to_approvals([ApprovalDecision("ok-c", True)])
    assert len(transport.requests) == 1
    assert texts(await chat.resume_stream()) == ["Hi", "Done"]
    assert calls(transport.requests[1].messages)[0].approval.approved


async def empty():
    return
    yield


def reconnecting(resume, **options):
    """The end of a turn that is cut, and the times at which the chat tried to resume it."""
    times = []

    def on_resume(request):
        times.append(asyncio.get_running_loop().time())
        return resume(len(times))

    transport = ScriptedTransport([[START, delta("a"), CUT]], resumes=on_resume)
    chat = ChatController(transport, reconnect=Reconnect(attempts=4, delay=1), **options)
    snapshot, _ = run_in_virtual_time(chat.send_text("Hi"))
    assert len(transport.requests) == 1
    return snapshot, [after - before for before, after in zip([0, *times], times, strict=False)]


def test_reconnect_backs_off_with_jitter_and_then_keeps_the_error_of_the_cut():
    stops = []
    snapshot, pauses = reconnecting(
        lambda _: ChatResponse(503, {}, empty()), on_stop=lambda: stops.append(1)
    )
    assert len(pauses) == 4
    assert all(2**n / 2 <= pause < 2**n for n, pause in enumerate(pauses))
    assert (type(snapshot.error), texts(snapshot), stops) == (ChatConnectionError, ["Hi", "a"], [])


def test_reconnect_honours_retry_after():
    busy = ChatResponse(429, {"Retry-After": "40"}, empty())
    snapshot, pauses = reconnecting(lambda n: busy if n == 1 else [delta("b"), FINISH])
    assert (pauses[1], texts(snapshot)) == (pytest.approx(40), ["Hi", "ab"])


@pytest.mark.parametrize("answer", [None, ChatResponse(401, {}, empty())])
def test_reconnect_gives_up_at_once_when_it_is_pointless(answer):
    snapshot, pauses = reconnecting(lambda _: answer)
    assert (len(pauses), type(snapshot.error)) == (1, ChatConnectionError)


def test_progress_earns_new_attempts():
    snapshot, _ = reconnecting(lambda n: [delta("b"), CUT if n < 9 else FINISH])
    assert texts(snapshot.raise_for_error()) == ["Hi", "a" + "b" * 9]


async def test_stop_ends_the_backoff_and_tells_the_app():
    stops = []
    chat, transport = scripted(
        [delta("a"), CUT], reconnect=Reconnect(delay=99), on_stop=lambda: stops.append(1)
    )
    turn = asyncio.create_task(chat.send_text("Hi"))
    await settle()
    assert chat.snapshot.status == "streaming"
    chat.stop()
    assert ((await turn).status, transport.resume_requests, stops) == ("ready", [], [1])


@pytest.mark.parametrize("replays", [True, False])
async def test_random_turns_survive_random_cuts(replays, count=150):
    async def play(first, resumes):
        reconnect = Reconnect(delay=0)
        chat, _ = scripted(first, resumes=resumes, reconnect=reconnect, resume_is_replay=replays)
        heard = [collect(chat.events.filter(lambda e: e.type != "[DONE]")), collect(chat.approvals)]
        return (await chat.send_text("Hi")).raise_for_error().messages[1:], heard

    for seed in range(count):
        random = Random(seed)
        turn = valid_turn(random)
        cuts = random.choices(range(len(turn)), k=3)
        if replays:
            first, *resumes = [[*turn[:cut], CUT] for cut in cuts] + [turn]
        else:
            bounds = pairwise([0, *sorted(cuts), len(turn)])
            first, *resumes = [[*turn[begin:end], CUT] for begin, end in bounds]
        assert await play(first, resumes) == await play(turn, []), seed


PREVIOUS = [start("m"), STEP, *text("Let me look. "), call("l", "local"), call(), ask(), FINISH]
CONTINUED = [start("m"), output(), STEP, *text("Done"), FINISH]


@pytest.mark.parametrize(
    ("failure", "replays"),
    [("reset", True), ("reset", False), ("503", True), ("503", False), ("cut", True)],
)
@pytest.mark.parametrize("by_itself", [True, False])
async def test_a_resume_that_brings_the_previous_response_changes_nothing(
    failure, replays, by_itself
):
    failed = {"reset": [CUT], "503": ChatResponse(503, {}, empty()), "cut": [start("m"), CUT]}
    runs = []
    chat, transport = scripted(
        PREVIOUS,
        failed[failure],
        CONTINUED,
        resumes=[PREVIOUS] * 2,
        tools={"local": runs.append},
        reconnect=Reconnect(delay=0) if by_itself else None,
        resume_is_replay=replays,
    )
    approvals, deltas = collect(chat.approvals), collect(chat.events.pipe(ai.text_deltas()))
    chat.approvals.subscribe(chat.approve)
    before = await chat.send_text("Hi")
    assert (before.status, await chat.resume_stream()) == ("error", before)
    assert (len(runs), len(approvals), len(transport.requests)) == (1, 1, 2)
    assert (await chat.continue_turn()).raise_for_error().messages[-1].text.endswith("Done")
    assert (len(runs), deltas) == (1, ["Let me look. ", "Done"])


@pytest.mark.parametrize("opening", [START, start("m")])
@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("action", ["send", "edit", "regenerate", "remove"])
async def test_a_resume_after_a_lost_post_does_not_take_the_old_answer_for_the_new(
    opening, is_new, action
):
    old, runs = [opening, STEP, *text("Paying."), call(), FINISH], []
    new = [start("n") if "messageId" in opening else START, STEP, *text("Pay", "? No."), FINISH]
    chat, _ = scripted(
        old,
        ChatResponse(503, {}, empty()),
        ChatResponse(502, {}, empty()),
        resumes=[new if is_new else old],
        tools={"tool": runs.append},
    )
    first = (await chat.send_text("Pay")).messages[0]
    if action == "remove":
        chat.remove_last_exchange()
    edited = {"message_id": first.id} if action == "edit" else {}
    await (chat.regenerate() if action == "regenerate" else chat.send_text("Wait", **edited))
    deltas = collect(chat.events.pipe(ai.text_deltas()))
    snapshot = await chat.resume_stream()
    expected = ("ready", "Pay? No.", ["Pay", "? No."]) if is_new else ("error", None, [])
    assert (snapshot.status, snapshot.reply and snapshot.reply.text, deltas) == expected
    assert len(runs) == 1


async def test_the_rest_of_a_cut_answer_is_not_the_answer_to_a_lost_post():
    old = reply("So far", ", so good")
    chat, _ = scripted([*old[:4], CUT], ChatResponse(502, {}, empty()), resumes=[old])
    await chat.send_text("1")
    await chat.send_text("2")
    assert texts(await chat.resume_stream()) == ["1", "So far", "2"]


async def test_a_long_replay_delivers_what_is_new_once():
    words = [f"{n} " for n in range(2500)]
    whole = [start("m"), *text(*words), FINISH]
    chat, _ = scripted([*whole[:2300], CUT], resumes=[whole], reconnect=Reconnect(delay=0))
    deltas = collect(chat.events.pipe(ai.text_deltas()))
    assert ((await chat.send_text("Hi")).reply.text, deltas) == ("".join(words), words)


@pytest.mark.parametrize("loaded", [True, False])
async def test_a_replay_of_the_whole_message_keeps_the_clients_answers(loaded):
    runs, whole = [], [*PREVIOUS[:-1], *CONTINUED[1:]]
    chat, _ = scripted(PREVIOUS, [CUT], resumes=[whole], tools={"local": runs.append})
    chat.approvals.subscribe(chat.approve)
    await chat.send_text("Hi")
    if loaded:
        stored = [UIMessage.from_json(message.to_json()) for message in chat.snapshot.messages]
        chat, _ = scripted(resumes=[whole], tools={"local": runs.append}, messages=stored)
    approvals = collect(chat.approvals)
    snapshot = (await chat.resume_stream()).raise_for_error()
    assert [part.state for part in calls(snapshot.messages)] == ["output-available"] * 2
    assert (len(runs), approvals, texts(snapshot)[1].count("Let me")) == (1, [], 1)


async def test_a_final_output_is_news_though_a_preliminary_one_was_heard():
    opening = [START, call()]
    chat, _ = scripted(
        [*opening, output(value=1, preliminary=True), CUT],
        resumes=[[*opening, output(value=2), FINISH]],
        reconnect=Reconnect(delay=0),
    )
    outputs = collect(chat.events.filter(lambda event: hasattr(event, "output")))
    await chat.send_text("Hi")
    assert [event.output for event in outputs] == [1, 2]


async def test_a_replay_with_no_id_keeps_the_servers_id():
    snapshot, *_ = await cut_and_resume([start("m"), delta("a")], [START, delta("ab"), FINISH])
    assert (snapshot.messages[-1].id, texts(snapshot)) == ("m", ["Hi", "ab"])


async def test_a_replay_may_leave_out_the_deltas_of_a_tools_input():
    first = [START, *streamed_input('{"long":', '"input"}'), call(), delta("a")]
    snapshot, deltas, _ = await cut_and_resume(first, [START, call(), delta("ab"), FINISH])
    assert (texts(snapshot), deltas) == (["Hi", "ab"], "ab")
