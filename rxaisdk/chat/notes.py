"""What a chat tells a recording about each request, so that playback sees what the chat saw."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from ..protocol import ChatError, Limits
from ..protocol.internal import ReadOptions

_SWITCHES = {
    "requireProtocolHeader": "require_protocol_header",
    "requireFinish": "require_finish",
    "resumeIsReplay": "resume_is_replay",
    "inferApprovalOnFinish": "infer_approval_on_finish",
}
_LIMITS = {
    "maxEventBytes": "max_event_bytes",
    "maxResponseBytes": "max_response_bytes",
    "maxDepth": "max_depth",
}
_DEFAULTS = ReadOptions()

STOPPED_AFTER = "stoppedAfter"


class Notes(dict[str, Any]):
    """As JSON. They travel with the request."""

    on_cut_short: Callable[[ChatError | None], None] | None = None
    """For a recording to hear that the turn was stopped, or failed, after this response."""


def write_notes(read_options: ReadOptions, reply_id: str, is_same_turn: bool) -> Notes:
    notes = Notes(replyId=reply_id, sameTurn=is_same_turn)
    if read_options != _DEFAULTS:
        notes |= _unusual(read_options, _DEFAULTS, _SWITCHES)
        notes |= _unusual(read_options.limits, _DEFAULTS.limits, _LIMITS)
    return notes


def _unusual(options: object, defaults: object, names: Mapping[str, str]) -> dict[str, Any]:
    given = {key: getattr(options, name) for key, name in names.items()}
    return {key: item for key, item in given.items() if item != getattr(defaults, names[key])}


def read_rules(notes: Mapping[str, Any]) -> ReadOptions:
    """A file can lower the limits, and never raise them."""
    usual = attrs.asdict(_DEFAULTS.limits)
    limits = {
        name: notes[key]
        for key, name in _LIMITS.items()
        if type(notes.get(key)) is int and 0 < notes[key] < usual[name]
    }
    switches: dict[str, Any] = {
        name: bool(notes[key]) for key, name in _SWITCHES.items() if key in notes
    }
    return ReadOptions(**switches, limits=Limits(**limits))
