"""Where a chat is in the life of a turn. docs/development.md has the diagram."""

from enum import IntEnum, auto


class Phase(IntEnum):
    IDLE = auto()
    """Between turns. The queue and `send_automatically_when` may start one."""
    HELD = auto()
    """Between turns, after a stop or a failure. Only the user starts one."""
    CUT = auto()
    """As HELD, but the last response did not end well: no answer goes out, and no tool runs."""
    FETCHING = auto()
    """A request is out, or is about to be tried again."""
    DECIDING = auto()
    """The response has ended well, and the turn may yet go on."""
    RUNNING = auto()
    """Client tools are running."""


class Move(IntEnum):
    FETCH = auto()
    RUN = auto()
    COMPLETE = auto()
    """The response, or the last tool, has ended well."""
    REST = auto()
    FAIL = auto()
    STOP = auto()
    REWRITE = auto()


IN_TURN = Phase.FETCHING, Phase.DECIDING, Phase.RUNNING

_FROM_REST = {Move.FETCH: Phase.FETCHING, Move.REWRITE: Phase.IDLE}
_FROM_CLEAN_REST = {
    **_FROM_REST,
    Move.RUN: Phase.RUNNING,
    Move.FAIL: Phase.HELD,
    Move.STOP: Phase.HELD,
}

TRANSITIONS = {
    Phase.IDLE: _FROM_CLEAN_REST,
    Phase.HELD: _FROM_CLEAN_REST,
    Phase.CUT: {**_FROM_REST, Move.FAIL: Phase.CUT, Move.STOP: Phase.CUT},
    Phase.FETCHING: {
        Move.FETCH: Phase.FETCHING,
        Move.COMPLETE: Phase.DECIDING,
        Move.FAIL: Phase.CUT,
        Move.STOP: Phase.CUT,
    },
    Phase.DECIDING: {
        Move.FETCH: Phase.FETCHING,
        Move.RUN: Phase.RUNNING,
        Move.REST: Phase.IDLE,
        Move.FAIL: Phase.HELD,
        Move.STOP: Phase.CUT,
    },
    Phase.RUNNING: {Move.COMPLETE: Phase.DECIDING, Move.STOP: Phase.CUT},
}
