"""`run_batch`, `to_dataframe` and `latency`."""

import asyncio
import gc
import inspect
import io
import itertools
import pickle
import subprocess
import sys

import pandas
import pytest
from pytest import approx

from rxaisdk import (
    AiStreamError,
    ApprovalDecision,
    ChatController,
    ChatLimitError,
    ChatResponse,
    ChatSnapshot,
    ChatValueError,
    Limits,
    Retry,
    UIMessage,
    iterate,
)
from rxaisdk.batch import BatchResult, run_batch, to_dataframe
from rxaisdk.batch.run import ChatOptions
from rxaisdk.notebook import latency
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    ask,
    call,
    delta,
    output,
    reply,
    run_in_virtual_time,
    settle,
    text,
    texts,
)

CRASH = {"type": "error", "errorText": "the model crashed"}


def said(request):
    return request.messages[-1].text


def echo():
    return ScriptedTransport(lambda request: reply("Re: ", said(request)))


async def paced(*items):
    """A turn in which numbers are pauses."""
    for item in items:
        if isinstance(item, (int, float)):
            await asyncio.sleep(item)
        else:
            yield item


def refusal(status, **headers):
    return ChatResponse(status, headers, paced(b"No"))


async def results_of(transport, prompts, **options):
    results = await run_batch(transport, prompts, **options).to_list()
    return sorted(results, key=lambda result: result.index)


async def one(turns, prompt="Hi", **options):
    (result,) = await results_of(ScriptedTransport(turns), [prompt], **options)
    return result


async def test_200_prompts_through_a_real_route_under_strain(node):
    prompts = [f"Prompt {n}" for n in range(200)]
    with node.serve("batch.mjs") as url:
        retry = Retry(attempts=2, delay=0.01)
        results = await results_of(HttpChatTransport(url), prompts, concurrency=20, retry=retry)
    frame = to_dataframe(pickle.loads(pickle.dumps(results[::-1])))
    assert (list(frame.index), list(frame.prompt)) == (list(range(200)), prompts)
    for n, row in frame.iterrows():
        errors = {4: "HTTP 429", 5: f"crash in run {n}", 6: "HTTP 500"}
        assert row.requests == {1: 2, 2: 2, 3: 2, 4: 3}.get(n % 20, 1)
        if n % 20 in errors:
            assert (row.status, pandas.isna(row.text)) == ("error", True)
            assert errors[n % 20] in row.error
        else:
            assert (row.status, row.text, row.finish_reason) == ("ready", f"Answer {n}", "stop")
            assert row.retries == row.requests - 1
            assert (row.metadata, row.deltas, pandas.isna(row.error)) == ([{"tokens": 2}], 2, True)


@pytest.mark.parametrize(
    ("script", "kind"),
    [("route.mjs", HttpChatTransport), ("websocket.mjs", WebSocketChatTransport)],
)
async def test_conversations_with_signed_approvals_on_a_real_route(node, script, kind):
    with node.serve(script, "ai") as url:
        transport = kind(url if kind is HttpChatTransport else url.replace("http", "ws"))
        results = await results_of(transport, [["pay", "weather"]] * 5, approve=lambda _: True)
    frame = to_dataframe(results)
    assert all("paid" in text for text in frame.text)
    assert (list(frame.tools), list(frame.requests)) == ([["pay", "weather"]] * 5, [3] * 5)


# The pool


def test_it_holds_its_concurrency_and_reads_a_prompt_only_when_there_is_a_place():
    read_at = []

    def prompts():
        for seconds in "5", "1", "1", "1", "9":
            read_at.append(asyncio.get_running_loop().time())
            yield seconds

    async def main():
        transport = ScriptedTransport(lambda r: paced(int(said(r)), *reply("Hi")))
        return await run_batch(transport, prompts(), concurrency=2).to_list()

    results, took = run_in_virtual_time(main())
    assert (read_at, took) == (approx([0, 0, 1, 2, 3]), approx(12))
    assert [result.index for result in results] == [1, 2, 3, 0, 4]
    assert [result.metrics.duration for result in results] == approx([1, 1, 1, 5, 9])


async def test_it_is_cold_and_each_chat_is_its_own():
    transport = echo()
    batch = run_batch(transport, ["a", "b"], messages=iter([USER]))
    await settle()
    assert transport.requests == []
    assert [await batch.count(), await batch.count()] == [2, 2]
    assert len({request.conversation_id for request in transport.requests}) == 4
    assert [len(request.messages) for request in transport.requests] == [2] * 4
    assert await run_batch(transport, []).to_list() == []


async def test_endless_prompts_cost_neither_stack_nor_memory():
    depths, kept = set(), []

    def count_objects():
        gc.collect()
        kinds = ChatController, ChatSnapshot, BatchResult, asyncio.Task
        return sum(type(thing) in kinds for thing in gc.get_objects())

    def measure(result):
        depths.add(len(inspect.stack(0)) if result.index % 100 < 2 else None)
        if result.index == 1900:
            kept.append(count_objects())

    before = count_objects()
    batch = run_batch(echo(), itertools.cycle(["Hi", None]), concurrency=4)
    assert await batch.do_action(measure).take(2000).count() == 2000
    assert len(depths - {None}) == 1
    assert kept[0] - before < 100


@pytest.mark.parametrize("is_async", [False, True])
async def test_prompts_that_raise_let_the_running_chats_end_first(is_async):
    def prompts():
        yield from "ab"
        raise OSError("the disk is gone")

    async def slowly():
        for prompt in prompts():
            await asyncio.sleep(0)
            yield prompt

    seen = []
    with pytest.raises(OSError, match="the disk is gone"):
        async for result in iterate(run_batch(echo(), slowly() if is_async else prompts())):
            seen.append(result.reply.text)
    assert seen == ["Re: a", "Re: b"]


async def test_prompts_that_wait_on_something_cancelled_end_the_batch():
    async def prompts():
        yield "Hi"
        raise asyncio.CancelledError

    first, end = await run_batch(echo(), prompts()).materialize().to_list()
    assert (first.value.reply.text, type(end.exception)) == ("Re: Hi", RuntimeError)


async def test_disposing_cancels_an_approve_that_is_waiting():
    answer, seen = asyncio.get_running_loop().create_future(), []
    batch = run_batch(ScriptedTransport([ASKING]), ["Hi"], approve=lambda _: answer)
    with batch.subscribe(seen.append, seen.append):
        await settle()
    await settle()
    assert (answer.cancelled(), seen) == (True, [])


async def test_results_come_while_async_prompts_wait():
    queue = asyncio.Queue()

    async def prompts():
        yield "first"
        yield await queue.get()

    batch = run_batch(echo(), prompts()).do_action(lambda _: queue.put_nowait("second"))
    assert [result.prompt for result in await batch.to_list()] == ["first", "second"]


class Counted(Wire):
    closed = 0

    async def aclose(self):
        self.closed += 1


@pytest.mark.parametrize("how", ["dispose", "dispose on a thread", "cancel"])
async def test_disposing_stops_every_chat_and_lets_go_of_the_transport(how, caplog):
    wire, seen, tasks = Counted(), [], asyncio.all_tasks()
    batch = run_batch(wire, itertools.repeat("Hi"), concurrency=3).do_action(seen.append)
    stop = asyncio.ensure_future(batch).cancel if how == "cancel" else batch.subscribe().dispose
    await settle()
    assert len(wire.open) == 3
    await asyncio.to_thread(stop) if "thread" in how else stop()
    await settle()
    assert (wire.open, len(wire.requests), wire.closed, seen) == ([], 3, 1, [])
    assert (asyncio.all_tasks(), caplog.text) == (tasks, "")


async def test_the_transport_is_closed_once_and_before_the_batch_completes():
    wire = Counted()
    wire.send = echo().send
    assert await run_batch(wire, list("abc"), concurrency=1).count() == 3
    assert wire.closed == 1


async def test_a_subscriber_that_raises_ends_the_batch_with_its_error():
    transport, failed = echo(), asyncio.get_running_loop().create_future()
    batch = run_batch(transport, itertools.repeat("Hi"), concurrency=2)
    batch.subscribe(lambda _: 1 / 0, failed.set_result)
    assert (type(await failed), len(transport.requests)) == (ZeroDivisionError, 2)


@pytest.mark.process
def test_a_script_that_leaves_early_leaves_nothing_open():
    script = """
import asyncio, itertools
from rxaisdk.batch import run_batch
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

async def main(url):
    print(await run_batch(HttpChatTransport(url), itertools.repeat("Hi")).take(11).count())

async def serve():
    async with demo_server(speed=50) as url:
        await asyncio.to_thread(asyncio.run, main(url))

asyncio.run(serve())
"""
    command = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("11\n", "")


@pytest.mark.parametrize(
    ("prompts", "options", "words"),
    [
        ("Hi", {}, "not str"),
        (pandas.DataFrame({"prompt": ["Hi"]}), {}, "not DataFrame"),
        (7, {}, "not int"),
        ([], {"concurrency": 0}, "1 or more"),
        ([], {"rate": 0}, "above 0"),
        ([], {"timeout": 0}, "more than 0"),
        ([], {"approve": True}, "must be a function"),
        ([], {"id": "chat"}, "cannot share an id"),
        ([], {"retries": 3}, "retries"),
    ],
)
def test_misuse_is_raised_at_the_call(prompts, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        run_batch(echo(), prompts, **options)


def test_it_says_that_it_needs_a_loop():
    with pytest.raises(RuntimeError, match="running event loop"):
        run_batch(echo(), ["Hi"]).run()


# One prompt


@pytest.mark.parametrize(
    "bad",
    [None, float("nan"), b"Hi", [], ["Hi", 3], [["Hi"]], {"text": "Hi"}, USER | {"role": "system"}],
)
async def test_a_bad_prompt_fails_alone_and_sends_nothing(bad):
    transport = echo()
    first, second = await results_of(transport, [bad, "Hi"])
    assert (type(first.error), first.reply, first.metrics.requests) == (ChatValueError, None, 0)
    assert (second.reply.text, len(transport.requests)) == ("Re: Hi", 1)
    assert list(to_dataframe([first, second]).status) == ["error", "ready"]


async def test_messages_that_are_not_questions_are_history():
    roles = "system", "user", "assistant"
    history = [{"role": role, "content": role} for role in roles]
    transport = echo()
    (result,) = await results_of(transport, [[*history, UIMessage.from_json(USER), "More"]])
    assert texts(result.snapshot) == [*roles, "Hi", "Re: Hi", "More", "Re: More"]
    assert len(transport.requests) == 2


async def test_a_generator_may_go_on_with_the_list_that_it_gave():
    def growing():
        so_far = []
        for word in "ab":
            so_far.append(word)
            yield so_far

    assert [r.prompt for r in await results_of(echo(), growing())] == [["a"], ["a", "b"]]


def test_a_conversations_times_are_the_servers_alone():
    def used(tokens):
        return FINISH | {"messageMetadata": {"tokens": tokens}}

    async def approve(approval):
        await asyncio.sleep(100)
        return True

    turns = [
        refusal(429, **{"retry-after": "50"}),
        paced(1, START, call(name="book"), ask(), used(1)),
        paced(START, 2, output(), STEP, 1, delta("a"), 3, delta("b"), used(2)),
        paced(START, call(name="find"), 4, output(), delta("c"), 5, delta("d"), used(3)),
    ]
    result, took = run_in_virtual_time(one(turns, ["Book", "Find"], approve=approve))
    (row,) = to_dataframe([result]).itertuples()
    assert (took, row.duration, row.time_to_first_token) == approx((166, 16, 4))
    assert (row.median_gap, row.longest_gap, row.requests, row.deltas) == approx((4, 5, 4, 4))
    assert (row.text, row.tools) == ("cd", ["book", "find"])
    assert result.tools == (("book", approx(2)), ("find", approx(4)))  # Though they share an id.
    assert result.metadata == ({"tokens": 1}, {"tokens": 2}, {"tokens": 3})


async def test_a_conversation_ends_at_its_first_failure():
    result = await one([reply("One"), [START, delta("Tw"), CRASH]], ["1", "2", "3"])
    assert (type(result.error), result.reply.text) == (AiStreamError, "Tw")
    assert (texts(result.snapshot), result.metrics.requests) == (["1", "One", "2", "Tw"], 2)
    result = await one([reply("One"), refusal(500)], ["1", "2", "3"])
    assert (result.error.status_code, result.reply) == (500, None)


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        (
            lambda: [START, delta("Ha"), {"type": "abort", "reason": "late"}],
            "aborted the turn: late",
        ),
        (lambda: [START, delta("Ha"), FINISH | {"finishReason": "error"}], "the reason `error`"),
        (lambda: [START, delta("Ha"), CRASH | {"errorText": "long " * 200}], "long long"),
        (lambda: [START, delta("Ha"), ConnectionResetError()], "ConnectionResetError"),
        (lambda: [START, delta("Ha"), b""], "After event 2"),
        (lambda: [START, output("unknown")], "unknown"),
        (lambda: [START, {"type": "text-delta", "id": 7}], "Event 2"),
        (lambda: [b"<html>"], "HTML"),
        (lambda: refusal(429, **{"retry-after": "9"}), "HTTP 429"),
    ],
)
async def test_a_failure_has_a_name_and_no_text_and_pickles(turn, words):
    result = await one([turn()], retry=None)
    copy = pickle.loads(pickle.dumps(result))
    assert (type(copy.error), str(copy.error)) == (type(result.error), str(result.error))
    assert (vars(copy.error), copy.snapshot) == (vars(result.error), result.snapshot)
    (row,) = to_dataframe([copy]).itertuples()
    assert (row.status, row.text, row.requests) == ("error", None, 1)
    assert words in row.error


async def test_without_approve_a_chat_ends_at_its_open_approval():
    result = await one([ASKING], ["Book", "Thanks"])
    (row,) = to_dataframe([result]).itertuples()
    assert (row.status, row.pending_approvals, row.requests) == ("ready", ["tool"], 1)


@pytest.mark.parametrize(
    ("approve", "reason"),
    [(lambda _: False, None), (lambda a: ApprovalDecision(a.approval_id, False, "Dear"), "Dear")],
)
async def test_a_denial_is_no_failure_and_takes_no_tool_time(approve, reason):
    denied = [START, {"type": "tool-output-denied", "toolCallId": "c"}, *text("Fine"), FINISH]
    result = await one([ASKING, denied], approve=approve)
    approval = result.reply.tool_calls()[0].approval
    assert (approval.approved, approval.reason, result.error) == (False, reason, None)
    assert result.tools == (("tool", None),)


async def cancelled(approval):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("approve", "words"),
    [
        (lambda _: 1 / 0, "approve raised ZeroDivisionError"),
        (cancelled, "approve raised CancelledError"),
        (lambda _: "no", "not str"),
        (lambda _: None, "not NoneType"),
        (lambda _: ApprovalDecision("other", True), "no pending approval"),
    ],
)
async def test_an_approve_that_goes_wrong_fails_its_prompt_and_approves_nothing(approve, words):
    transport = ScriptedTransport([ASKING, reply("Hi")])
    first, second = await results_of(transport, ["a", "b"], approve=approve, concurrency=1)
    assert words in str(pickle.loads(pickle.dumps(first)).error)
    assert (len(first.snapshot.pending_approvals), second.reply.text) == (1, "Hi")


async def test_a_route_that_asks_for_ever_is_stopped():
    ids = map(str, itertools.count())

    def asking(request):
        return [START, STEP, call(id := next(ids)), ask(id), FINISH]

    result = await one(asking, approve=lambda _: True, limits=Limits(max_automatic_requests=3))
    assert (type(result.error), result.metrics.requests) == (ChatLimitError, 4)


async def test_client_tools_and_callbacks_reach_each_chat():
    ends = []
    turns = [[START, STEP, call(), FINISH], [START, STEP, *text("Done"), FINISH]]
    result = await one(turns, tools={"tool": lambda _: 7}, on_finish=ends.append)
    assert (result.reply.tool_calls()[0].output, result.metrics.requests, len(ends)) == (7, 2, 1)


# Showing results


async def test_a_frame_has_the_same_columns_and_types_whatever_happened():
    good, failed = [await one([ASKING, ANSWERED])], [await one([[CRASH]])]
    frames = [to_dataframe(iter(results)) for results in (good, failed, [])]
    for frame in frames:
        assert list(frame.columns) == list(frames[0].columns)
        assert (frame.median_gap.dtype, frame.requests.dtype) == (float, int)


def timed(first, name="find"):
    turns = lambda request: paced(  # noqa: E731
        first, START, delta("a"), 0.25, delta("b"), call(name=name), 2, output(), FINISH
    )
    return run_in_virtual_time(results_of(ScriptedTransport(turns), ["Hi"] * 5 + [None]))[0]


def test_the_figure_compares_runs_and_leaves_failures_out():
    figure = latency({"_small": timed(1), "$\\large$": iter(timed(3, "$\\bad$"))})
    medians = [[line.get_xdata()[0] for line in axes.lines[1::2]] for axes in figure.axes[:3]]
    assert medians == [approx([1, 3]), approx([0.25, 0.25]), approx([3.25, 5.25])]
    tools = figure.axes[3]
    assert {label.get_text() for label in tools.get_yticklabels()} == {"find", "$\\bad$"}
    assert [bar.get_width() for bar in tools.patches] == approx([2, 2])
    assert figure.legends[0].texts[0].get_text() == "_small: 5 succeeded, 1 failed and left out"
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_curve_has_a_step_for_each_result():
    transport = ScriptedTransport(lambda r: paced(int(said(r)), *reply("Hi")))
    results, _ = run_in_virtual_time(results_of(transport, map(str, range(1, 118))))
    times, shares = latency(results).axes[0].lines[0].get_data()
    assert (times[1:], shares) == (approx(range(1, 118)), approx([n / 117 for n in range(118)]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prompts", [[], [None], ["Hi"]])
def test_the_figure_of_next_to_nothing(prompts):
    results, _ = run_in_virtual_time(results_of(echo(), prompts))
    figure = latency(results)
    figure.savefig(io.BytesIO())
    assert [words.get_text() for words in figure.axes[3].texts] == ["none"]


@pytest.mark.parametrize("show", [to_dataframe, latency])
def test_a_results_file_is_not_taken_for_results(show):
    with pytest.raises(TypeError, match="not a frame or a results file"):
        show("results.jsonl")


async def test_a_failed_assertion_in_a_batch_reaches_the_await():
    transport = ScriptedTransport(lambda request: ASKING)
    in_approve = run_batch(transport, ["Hi"], approve=lambda _: pytest.fail("no"))
    for batch in in_approve, run_batch(transport, ["Hi"]).do_action(lambda _: pytest.fail("no")):
        with pytest.raises(pytest.fail.Exception):
            await batch.to_list()


async def test_a_conversation_ends_at_a_call_that_nobody_answers():
    result = await one([[START, call(), FINISH], reply("Never")], ["Look", "Thanks"])
    (row,) = to_dataframe([result]).itertuples()
    assert (row.status, row.open_calls, row.requests) == ("ready", ["tool"], 1)


async def test_deltas_are_counted_over_all_the_responses_of_a_turn():
    turns = [[START, STEP, *text("a", "b"), call(), FINISH], [START, STEP, *text("c"), FINISH]]
    result = await one(turns, tools={"tool": lambda _: 7})
    assert (result.deltas, result.metrics.requests, result.retries) == (3, 2, 0)


async def test_fields_are_columns_and_one_that_clashes_is_renamed():
    prompts = [{"prompt": "a", "text": "x", "role": "buyer"}, {"prompt": "b", "n": 1}]
    frame = to_dataframe(await results_of(echo(), prompts))
    assert list(frame.columns[:5]) == ["prompt", "input_text", "role", "n", "text"]
    assert (list(frame.prompt), frame.input_text[0], frame.n[1]) == (["a", "b"], "x", 1)


@pytest.mark.parametrize(
    "metadata",
    [
        {"usage": {"inputTokens": 1}, "totalUsage": {"inputTokens": 3, "outputTokens": 4}},
        {"usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}},
        {"custom": {"usage": {"promptTokens": 3, "completionTokens": 4}}},
        {"inputTokens": {"total": 3}, "outputTokens": {"total": 4}, "totalTokens": "many"},
    ],
)
async def test_usage_is_summed_over_the_responses(metadata):
    result = await one(lambda _: [START, FINISH | {"messageMetadata": metadata}], ["a", "b"])
    assert result.usage == {"input_tokens": 6, "output_tokens": 8, "total_tokens": 14}


def test_a_pickled_result_of_version_0_2_0_has_todays_fields():
    result = pickle.loads((DATA / "values-0.2.0.pickle").read_bytes())["result"]
    (row,) = to_dataframe([pickle.loads(pickle.dumps(result))]).itertuples()
    assert (row.text, row.deltas, row.usage, result.fields) == ("One", 1, None, {})


def test_the_typed_options_are_those_of_a_chat():
    names = set(inspect.signature(ChatController).parameters) - {"transport", "id", "timeout"}
    assert set(ChatOptions.__annotations__) == names


def test_the_legend_has_room_for_the_names_of_real_models():
    names = [f"accounts/fireworks/models/llama-v3p1-{n}b-instruct-long-context" for n in (8, 405)]
    figure = latency(dict.fromkeys(names, ()))
    (legend,) = figure.legends
    assert [words.get_text() for words in legend.texts] == [
        f"{name}: 0 succeeded" for name in names
    ]
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
