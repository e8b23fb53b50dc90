"""This client against the reference: its fixtures, its client, and real servers' bytes."""

import json
import subprocess
from random import Random

import pytest

from rxaisdk import AiStreamError, ChatError, UIMessage, read_message
from rxaisdk.testing import check_stream

from ..support.generate import mutated, valid_turn
from ..support.streams import DATA, DONE, EVERY_CHUNK, REAL_SERVERS, USER, parse, scripted, sse

FIXTURES = sorted((DATA / "reference").glob("*.sse"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fixture_gives_the_reference_message(path):
    try:
        message = read_message(path.read_bytes())
    except AiStreamError as error:
        assert path.stem == "error"
        message = error.partial_message
    expected = json.loads(path.with_suffix(".json").read_bytes())
    assert message.to_json() == expected
    assert UIMessage.from_json(expected) == message


def test_the_fixtures_have_the_29_chunk_types_and_data():
    types = {event.type for path in FIXTURES for event in parse(path.read_bytes())}
    assert len(types - {"[DONE]", "data-job", "data-ping"}) == 29 == len(types) - 3
    assert b"\\ud83d" in EVERY_CHUNK


def test_the_fixtures_are_what_their_script_writes(node, tmp_path):
    node.install()
    subprocess.run(["node", node.HERE / "fixtures.mjs", tmp_path], check=True)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_bytes() for path in (DATA / "reference").iterdir()}


def consult(node, bodies):
    return node.run("oracle.mjs", [{"body": body.decode(), "messages": [USER]} for body in bodies])


def spelled(value):
    return json.dumps(value, sort_keys=True, indent=1)  # As text, so that true is not 1.


async def test_random_valid_turns_give_the_reference_message(node):
    bodies = [sse(*valid_turn(Random(seed)), DONE) for seed in range(600)]
    for seed, (body, theirs) in enumerate(zip(bodies, consult(node, bodies), strict=True)):
        assert not theirs["rejected"], seed
        chat, _ = scripted(body, messages=[USER])
        ours = (await chat.continue_turn()).raise_for_error().messages[-1]
        assert spelled(ours.to_json()) == spelled(theirs["message"]), seed
        assert UIMessage.from_json(theirs["message"]) == ours == read_message(body), seed


@pytest.mark.parametrize("case", REAL_SERVERS, ids=lambda case: case["name"])
async def test_a_real_servers_response_ends_as_recorded(case):
    turn = [case["body"].encode(), *([ConnectionResetError()] if case["cut"] else [])]
    chat, transport = scripted(turn, messages=case["messages"])
    snapshot = await chat.continue_turn()
    assert transport.requests[0].to_json()["messages"] == case["messages"]
    assert snapshot.status == case["status"]
    if case["parts"] is not None:
        assert snapshot.messages[-1].to_json()["parts"] == case["parts"]
    elif case["status"] == "ready":
        assert snapshot.messages[-1].text


def test_check_agrees_with_the_reference_on_real_servers(node):
    verdicts = node.run("oracle.mjs", REAL_SERVERS)
    assert sum(verdict["rejected"] for verdict in verdicts) > 5
    for case, verdict in zip(REAL_SERVERS, verdicts, strict=True):
        report = check_stream(
            case["body"].encode(), messages=case["messages"], headers=case["headers"]
        )
        # With no event at all, the reference reports success and shows nothing.
        assert report.ok == (bool(case["body"]) and not verdict["rejected"]), (case["name"], report)


def test_check_finds_its_first_error_at_the_chunk_that_the_reference_rejects(node, count=1500):
    randoms = map(Random, range(count))
    bodies = [sse(*mutated(random, valid_turn(random)), DONE) for random in randoms]
    reports = [check_stream(body) for body in bodies]
    for body, report, verdict in zip(bodies, reports, consult(node, bodies), strict=True):
        assert report.ok != verdict["rejected"], (body, report)
    before, through = [], []
    for body, report in zip(bodies, reports, strict=True):
        if report.errors and body.count(b"data: ") == body.count(b"\n\n"):
            events, number = body.split(b"\n\n"), report.errors[0].event
            before.append(b"".join(event + b"\n\n" for event in events[: number - 1]))
            through.append(before[-1] + events[number - 1] + b"\n\n")
    assert len(before) > count / 4
    assert not any(verdict["rejected"] for verdict in consult(node, before))
    assert all(verdict["rejected"] for verdict in consult(node, through))


def test_mutated_chunks_raise_only_chat_errors():
    refused = 0
    for random in map(Random, range(2000)):
        try:
            message = read_message(sse(*mutated(random, valid_turn(random)), DONE))
        except ChatError as error:
            assert len(str(error)) < 400
            message, refused = error.partial_message, refused + 1
        assert UIMessage.from_json(message.to_json()).to_json() == message.to_json()
    assert 200 < refused < 1800
