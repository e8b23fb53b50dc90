"""`rxaisdk batch`, its prompt files, and its results file."""

import asyncio
import json
import signal
import stat
import sys
from collections import Counter
from contextlib import asynccontextmanager
from urllib.request import urlopen

import pytest
from aiohttp import web

from rxaisdk import ChatValueError, load_messages
from rxaisdk.batch import load_prompts, load_results, run_batch, to_dataframe
from rxaisdk.notebook import latency
from rxaisdk.transports import HttpChatTransport

from ..support.cli import COMMAND, run, run_process, terminal
from ..support.streams import ANSWERED, ASKING, DATA, FINISH, HEADERS, START, USER, call, reply, sse

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, locks and modes")


class Route:
    """It echoes, unless the prompt says otherwise."""

    def __init__(self):
        self.bodies, self.paths, self.is_mended = [], [], False
        self.holding, self.released = asyncio.Event(), asyncio.Event()

    @property
    def prompts(self):
        return sorted(body["messages"][-1]["parts"][0]["text"] for body in self.bodies)

    async def answer(self, request):
        self.bodies.append(body := await request.json())
        self.paths.append(request.path)
        last = body["messages"][-1]
        said = last["parts"][0].get("text", "")
        chunks = ANSWERED if last["role"] == "assistant" else reply("Re: ", said)
        if said == "hold":
            self.holding.set()
            await self.released.wait()
        elif said == "ask":
            chunks = ASKING
        elif said == "call":
            chunks = [START, call(), FINISH]
        elif said == "refuse":
            return web.Response(
                status=401, text=f"{body.get('key')} {request.url.query} {dict(request.headers)}"
            )
        elif said == "busy" and self.prompts.count("busy") == 1:
            return web.Response(status=429)
        elif said == "count":
            usage = {"inputTokens": 7, "outputTokens": 30}
            chunks = [*chunks[:-1], FINISH | {"messageMetadata": {"usage": usage}}]
        elif said == "stall":
            chunks = [START, call(name="stall"), FINISH]
        elif said.startswith("fail") and not self.is_mended:
            chunks = [START, {"type": "error", "errorText": said}, FINISH]
        return web.Response(body=sse(*chunks), headers=HEADERS)


@pytest.fixture
async def route(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    route, app = Route(), web.Application()
    app.router.add_post("/{path:.*}", route.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    route.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    yield route
    await runner.cleanup()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(route, tmp_path):
    """Save `content` as the prompts, and run the command."""

    async def batch(content, *options, name="prompts.txt", url=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        words = ["batch", url or route.url, name, "--out", "out.jsonl", *options]
        return await run(*words)

    return batch


def lines_of(path):
    return sorted(map(json.loads, path.read_bytes().splitlines()), key=lambda line: line["index"])


def jsonl(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


@asynccontextmanager
async def started(*arguments):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "batch", *map(str, arguments), stdout=pipe, stderr=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.process
@posix
async def test_200_prompts_through_a_real_route_with_a_kill_halfway(node, tmp_path, out):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text(jsonl(*({"prompt": f"Prompt {n}", "case": n} for n in range(200))))
    with node.serve("batch.mjs", "100") as url:
        words = url, prompts, "--concurrency", 20, "--retries", 1, "--out", out, "--json"
        async with started(*words) as process:
            while not (out.exists() and out.read_bytes().count(b"\n") == 100):
                assert process.returncode is None
                await asyncio.sleep(0.02)  # A file has no event to wait on.
        assert process.returncode == -signal.SIGKILL
        urlopen(f"{url}/next").close()
        status, printed, _ = await run("batch", *words)
        with urlopen(url) as response:
            runs = json.load(response)
    lines, report = lines_of(out), json.loads(printed)
    assert [(line["index"], line["case"]) for line in lines] == [(n, n) for n in range(200)]
    for n, line in enumerate(lines):
        if cause := {4: "HTTP 429", 5: "AiStreamError"}.get(n % 20):
            assert (line["status"], line["text"], line["cause"]) == ("error", None, cause)
        else:
            assert (line["status"], line["text"], runs[str(n)]) == ("ready", f"Answer {n}", 1)
    assert (status, stat.S_IMODE(out.stat().st_mode)) == (1, 0o600)
    assert [report[key] for key in ("good", "earlier", "failed", "not_run")] == [180, 85, 20, 0]
    causes = {failure["cause"]: failure["count"] for failure in report["failures"]}
    assert causes == {"HTTP 429": 10, "AiStreamError": 10}
    durations = sorted(line["duration"] for line in lines if line["status"] == "ready")
    assert list(report["duration"].values()) == [durations[n] for n in (89, 161, 170, 178)]


# The prompts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "Blåbær\na\u2028b"),
        ("p", "\ufeffBlåbær \r\n\r\n  \r\n\ufeffa\u2028b\r\n"),
        ("p.txt", "Blåbær\ra\u2028b\r"),
        ("p.jsonl", '\ufeff{"prompt": "Blåbær"}\r\n\r\n{"prompt": ["a\u2028b"]}'),
        ("p.txt", jsonl({"prompt": "Blåbær"}, {"prompt": "a\u2028b"})),
    ],
)
async def test_prompt_files_as_people_save_them(batch, out, name, content):
    assert (await batch(content, name=name))[0] == 0
    assert [line["text"] for line in lines_of(out)] == ["Re: Blåbær", "Re: a\u2028b"]


async def test_a_text_file_may_have_json_for_prompts(batch, route):
    await batch('{"fix": this\n[1, 2]\n')
    assert route.prompts == ["[1, 2]", '{"fix": this']


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.txt", "\n \n", "has no prompts"),
        ("p.txt", "Hi".encode("utf-16"), "not UTF-8"),
        ("p.txt", "Hi".encode("utf-16-le"), "line 1: a NUL byte"),
        ("p.txt", 'Title\n{"prompt": "Hi"}', "line 2: it is JSON"),
        ("p.csv", "id,text\n1,Hi", "It has `id` and `text`; choose one with --column"),
        ("p.yaml", (DATA / "inputs/prompts-cases.yaml").read_text(), "it is YAML"),
        ("p.jsonl", '{"prompt": "Hi"}\n\n{"prompt": "H', "line 3"),
        ("p.jsonl", '{"prompt": "Hi"}\n{"prompt": null}', "line 2: the prompt cannot be sent"),
        ("p.jsonl", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda item: str(item)[:20],
)
async def test_a_bad_prompt_file_is_refused_before_anything_is_sent(
    batch, route, out, name, content, words
):
    status, _, error = await batch(content, name=name)
    assert (status, route.bodies, out.exists()) == (2, [], False)
    assert words in error


async def test_keys_are_carried_through_and_those_that_clash_are_renamed(batch, out, route):
    history = [{"role": "system", "content": "Be brief"}, "a", "b"]
    entry = {"prompt": history, "id": 2**70, "text": "\ud83d", "index": "x", "input_index": [1.0]}
    status, _, notes = await batch(jsonl(entry))
    (line,) = lines_of(out)
    assert (status, line["index"], line["prompt"], line["text"]) == (0, 0, history, "Re: b")
    carried = [line[key] for key in ("id", "input_text", "input_input_index", "input_index")]
    assert carried == [2**70, "\ud83d", "x", [1.0]]
    assert "`text` is saved as `input_text`" in notes
    assert [m.text for m in load_messages(line)] == ["Be brief", "a", "Re: a", "b", "Re: b"]
    assert ((await batch(jsonl(entry)))[0], len(route.bodies)) == (0, 2)
    assert "would not reach" in (await batch(jsonl(entry), "--last-message"))[2]


async def test_a_pipe_of_prompts_approvals_and_route_options(route):
    words = "batch", route.url, "-", "--approve", "--body", '{"model": "small"}', "--json"
    status, printed, error = await run(*words, stdin=b"ask\nHi\n")
    assert (status, json.loads(printed)["good"], error) == (0, 2, "")
    assert [body["model"] for body in route.bodies] == ["small"] * 3
    assert len({body["id"] for body in route.bodies}) == 2


async def test_a_copied_url_that_names_its_chat_names_each_new_one(batch, route, tmp_path):
    body = json.dumps({"id": "copied-chat-0001", "messages": [USER]})
    (tmp_path / "curl.txt").write_text(f"curl {route.url}copied-chat-0001 --data-raw '{body}'")
    assert (await batch("a\nask\n", "--approve", url="--curl=curl.txt"))[0] == 0
    assert route.paths == [f"/{body['id']}" for body in route.bodies]
    assert sorted(Counter(route.paths).values()) == [1, 2]


async def test_chats_cannot_share_an_id(batch):
    assert "a chat of its own" in (await batch("Hi", "--body", '{"id": "a"}'))[2]


# Going on


async def test_a_second_run_asks_only_what_is_failed_or_new_and_leaves_a_line_for_each(
    batch, route, out
):
    assert (await batch("a\nfail\na\n"))[0] == 1
    route.bodies, route.is_mended = [], True
    out.chmod(0o644)
    status, printed, _ = await batch("a\nfail\na\nnew\n")
    assert (status, route.prompts) == (0, ["fail", "new"])
    assert [line["text"] for line in lines_of(out)] == ["Re: a", "Re: fail", "Re: a", "Re: new"]
    assert "4 prompts: 4 succeeded (2 from earlier runs), 0 failed" in printed
    assert sys.platform == "win32" or stat.S_IMODE(out.stat().st_mode) == 0o600


async def test_a_file_that_ends_at_any_byte_is_made_whole(batch, route, out):
    await batch("a\nb\n", "--concurrency", "1")
    first, second = out.read_bytes().splitlines(keepends=True)
    for tail in second[:1], second[:9], second[:-2], b"\0" * 9, second[:5] + b"\0", second[:-1]:
        out.write_bytes(first + tail)
        route.bodies = []
        assert (await batch("a\nb\nc\n"))[0] == 0
        assert route.prompts == (["c"] if tail == second[:-1] else ["b", "c"])
        assert [line["text"] for line in lines_of(out)] == ["Re: a", "Re: b", "Re: c"]


@pytest.mark.parametrize(
    ("prompts", "change", "words"),
    [
        ("b\na\n", lambda data: data + b'{"ind', "no longer matches"),
        ("a\n", bytes, "there are only 1"),
        (jsonl({"prompt": "a", "id": 1}, {"prompt": "b"}), bytes, "one of its fields"),
        ("a\nb\n", lambda data: data[:20] + b"\n" + data, "line 1 is not JSON"),
        ("a\nb\n", lambda data: b"My notes", "line 1 is not JSON"),
        ("a\nb\n", lambda data: b'{"index":0,"prompt":"a"}', "is not a result"),
        ("a\nb\n", lambda data: data.replace(b'"format":2', b'"format":3'), "a newer rxaisdk"),
        ("a\nb\n", lambda data: data.replace(b'"index":0', b'"index":-1'), "damaged"),
    ],
)
async def test_a_file_that_does_not_match_is_left_as_it_is(
    batch, route, out, prompts, change, words
):
    await batch("a\nb\n")
    out.write_bytes(content := change(out.read_bytes()))
    status, _, error = await batch(prompts)
    assert (status, out.read_bytes(), len(route.bodies)) == (2, content, 2)
    assert words in error


async def test_a_stored_file_of_format_1_is_taken_up(batch, route, out):
    out.write_bytes((DATA / "batch-results-v1.jsonl").read_bytes())
    status, printed, _ = await batch(jsonl({"prompt": "Book me a train", "id": "a"}), "--json")
    assert (status, json.loads(printed)["earlier"], route.bodies) == (0, 1, [])
    _, _, notes = await batch(jsonl({"prompt": "Book me a train", "id": "a"}, {"prompt": "b"}))
    old, new = load_results(out)
    assert (old.deltas, old.fields, old.median_gap, old.started) == (81, {"id": "a"}, 0.00215, None)
    assert ("Booked" in old.reply.text, new.reply.text, route.prompts) == (True, "Re: b", ["b"])
    assert "1 of the results are too old to say which route" in notes
    assert latency([old, new]).legends[0].texts[0].get_text() == "2 good"


async def test_a_field_of_format_1_may_have_a_name_that_results_have_taken_since(batch, route, out):
    old = json.loads((DATA / "batch-results-v1.jsonl").read_bytes())
    out.write_text(jsonl(old | {"usage": "daily", "started": "May"}))
    fields = {"id": "a", "usage": "daily", "started": "May"}
    assert (await batch(jsonl({"prompt": old["prompt"], **fields})))[0] == 0
    assert (load_results(out)[0].fields, route.bodies) == (fields, [])


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        ("other", [], "URL"),
        ("?model=large", [], "URL"),
        ("", ["--body", '{"max_tokens": 9}'], "--body"),
        ("", ["-H", "X-Model: large"], "--header"),
        ("", ["--approve"], "--approve"),
    ],
)
async def test_results_of_other_settings_are_not_mixed_in(batch, route, out, path, options, words):
    await batch("a\n")
    content = out.read_bytes()
    status, _, error = await batch("a\nb\n", *options, url=route.url + path)
    assert (status, out.read_bytes(), len(route.bodies)) == (2, content, 1)
    assert f"came from another {words}" in error


async def test_a_new_key_or_pace_is_no_other_setting_and_failures_bind_to_none(batch, route):
    assert (await batch("fail\n", url=f"{route.url}wrong"))[0] == 1
    route.is_mended = True
    for key, prompts in ("one", "fail\n"), ("two", "fail\nb\n"):
        options = "-H", f"Authorization: {key}", "--body", json.dumps({"apiKey": key})
        options += "--concurrency", len(prompts)
        assert (await batch(prompts, *options, url=f"{route.url}?token={key}"))[0] == 0
    assert route.prompts == ["b", "fail", "fail"]


async def test_a_request_that_is_copied_again_counts_by_its_settings(batch, route, tmp_path):
    statuses = []
    for id, model in (
        ("copied-chat-0001", "a"),
        ("copied-chat-0002", "a"),
        ("copied-chat-0002", "b"),
    ):
        body = json.dumps({"id": id, "messages": [USER], "model": model})
        (tmp_path / "curl.txt").write_text(f"curl {route.url}{id} --data-raw '{body}'")
        statuses.append((await batch("a\n", url="--curl=curl.txt"))[0])
    assert (statuses, len(route.bodies)) == ([0, 0, 2], 1)


async def test_the_file_loads_as_the_results_that_the_library_gives(batch, route, out, tmp_path):
    rows = "".join(
        f"{said};{n}\n" for n, said in enumerate(["count", "ask", "call", "fail", "refuse"])
    )
    await batch(f"Task;text\n{rows}", "--column", "task", name="p.csv")
    out.write_bytes(out.read_bytes() + b'{"index":5,"pro')
    prompts = load_prompts(tmp_path / "p.csv", "task")
    live = await run_batch(HttpChatTransport(route.url), prompts, concurrency=1).to_list()
    loaded = load_results(out)
    times = ["started", "waited", "time_to_first_token", "duration", "median_gap", "longest_gap"]
    first, second = (to_dataframe(results).drop(columns=times) for results in (live, loaded))
    assert first.equals(second)
    assert [(r.fields, type(r.error)) for r in loaded] == [(r.fields, type(r.error)) for r in live]
    assert loaded[0].metrics.token_gaps == (loaded[0].longest_gap,)
    with pytest.raises(ChatValueError, match=r"p\.csv: line 1 is not JSON"):
        load_results(tmp_path / "p.csv")


@pytest.mark.process
@posix
async def test_a_second_batch_is_kept_out_and_ctrl_c_keeps_what_has_ended(
    batch, route, out, tmp_path
):
    (tmp_path / "prompts.txt").write_text(prompts := "a\nhold\nb\n")
    async with started(route.url, "prompts.txt", "--out", out, "--concurrency", 1) as process:
        await route.holding.wait()
        status, _, error = await batch(prompts)
        assert (status, "another batch is writing" in error) == (2, True)
        process.send_signal(signal.SIGINT)
        printed, notes = await process.communicate()
    assert (process.returncode, notes) == (
        130,
        b"Interrupted. Run the same command to continue.\n",
    )
    assert b"1 succeeded, 0 failed, 2 not run" in printed
    route.released.set()
    assert (await batch(prompts))[0] == 0
    assert (route.prompts, len(lines_of(out))) == (["a", "b", "hold", "hold"], 3)


@pytest.mark.process
@posix
async def test_a_full_disk_stops_the_batch_and_leaves_whole_lines(batch, route, out, tmp_path):
    import resource

    (tmp_path / "prompts.txt").write_text(prompts := "".join(f"{n}\n" for n in range(100)))
    words = "batch", route.url, "prompts.txt", "--out", out, "--concurrency", 2
    status, _, error = await run_process(
        *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
    )
    kept = [line["prompt"] for line in lines_of(out)]
    assert (status, "cannot write" in error, error.count("\n")) == (2, True, 1)
    assert 0 < len(kept) < len(route.bodies) < 10
    assert ((await batch(prompts))[0], len(lines_of(out))) == (0, 100)
    assert {Counter(route.prompts)[prompt] for prompt in kept} == {1}


# What is shown and stored


async def test_no_credential_is_stored_or_shown(batch, route, out):
    options = "-H", "Authorization: Bearer s3cret-one", "-H", "Cookie: a=s3cret-two"
    options += "--body", '{"key": "s3cret-three"}'
    _, *printed = await batch("Hi\nrefuse\n", *options, url=f"{route.url}?key=s3cret-four")
    assert (lines_of(out)[0]["text"], "***" in lines_of(out)[1]["error"]) == ("Re: Hi", True)
    assert "s3cret" not in out.read_text() + "".join(printed)


async def test_a_body_key_is_masked_in_an_error_chunk_too(batch, out):
    await batch("fail s3cret-key\n", "--body", '{"apiKey": "s3cret-key"}')
    assert lines_of(out)[0]["error"] == "fail ***"


async def test_failures_are_counted_by_cause_in_a_table_of_bounded_size(batch):
    same = [f"fail in request a{n}" for n in range(5)]
    others = [f"fail {'x' * n}" for n in range(1, 30)]
    _, printed, _ = await batch("\n".join(same + others), "--concurrency", "1", "--json")
    failures = [(each["count"], each["example"]) for each in json.loads(printed)["failures"]]
    assert failures[:2] == [(10, "(other messages)"), (5, "fail in request a0")]
    assert len(failures) == 21


@pytest.mark.process
async def test_a_terminal_gets_a_bar_and_then_a_table_in_which_server_text_stays_text(
    route, tmp_path
):
    evil = "fail [bold]\x1b]0;title\x07\nnext"
    (tmp_path / "p.jsonl").write_text(jsonl({"prompt": evil}, {"prompt": "hold"}))
    async with terminal("batch", route.url, "p.jsonl") as screen:
        await screen.expect("1/2")
        await screen.expect("1 failed: fail [bold]")
        route.released.set()
        for wanted in "p99", "time to first token", "Throughput", "fail [bold]�]0;title� next":
            await screen.expect(wanted)
        assert await screen.process.wait() == 1
    assert "\x1b]0" not in screen.text


async def test_results_that_wait_for_an_answer_are_counted(route, tmp_path, out):
    (tmp_path / "prompts.txt").write_text("ask\ncall\nHi\n")
    _, report, _ = await run("batch", route.url, tmp_path / "prompts.txt", "--out", out)
    assert "2 of those that succeeded ended at an open approval" in report
    lines = sorted(map(json.loads, out.read_text().splitlines()), key=lambda line: line["index"])
    assert [line["open_calls"] for line in lines] == [[], ["tool"], []]


async def test_a_table_on_stdin_is_read_as_one_and_only_its_prompts_are_sent(route):
    await run("batch", route.url, "-", stdin=(DATA / "inputs/prompts-table.csv").read_bytes())
    assert route.prompts == ["Open on Sunday, or not?", "Two lines:\nwhere do I park?"]
    assert "icontains" not in json.dumps(route.bodies)


async def test_the_report_has_retries_tokens_and_the_rate(batch, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: 0)  # This takes the pause out of the retry.
    _, printed, _ = await batch("count\nbusy\ncount\n", "--rate", 100)
    assert "Requests: 4, 1 of them retries" in printed
    assert "Tokens: 14 input, 60 output, 74 total" in printed
    assert all(words in printed for words in ("p95", "waited", "of 100 asked for"))


async def test_a_timeout_fails_its_prompt_and_a_rate_that_is_not_kept_is_reported(batch, out):
    options = "--timeout", 0.12, "--rate", 1000, "--concurrency", 1
    status, printed, _ = await batch("hold\nHi\n", *options)
    assert (status, type(load_results(out)[0].error).__name__) == (1, "ChatTimeoutError")
    assert "fell behind its rate: 1 started" in printed


async def test_client_tools_run_and_one_that_blocks_spoils_the_times(
    batch, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "import time\nasync def stall(): time.sleep(0.03)\nTOOLS = {'stall': stall}"
    (tmp_path / "blocking_tools.py").write_text(source)
    _, printed, _ = await batch("stall\n", "--tools", "blocking_tools:TOOLS", "--rate", 10)
    (result,) = load_results(out)
    assert (result.reply.text, result.lag > 0.02) == ("Done", True)
    assert "This process was too busy to measure" in printed
    assert "too busy" in latency([result]).legends[0].texts[0].get_text()
    for name, words in ("blocking_tools:stall", "a dict of functions"), ("tools", "MODULE:NAME"):
        status, _, error = await batch("Hi", "--tools", name)
        assert (status, words in error) == (2, True)
