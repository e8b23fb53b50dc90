"""The `chat` object of a recording's lines: how the chat read a response, as JSON."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..chat.request import RequestContext
from ..protocol import Limits
from ..protocol.internal import ReadOptions

STOPPED_AFTER = "stoppedAfter"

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


def write_notes(context: RequestContext) -> dict[str, Any]:
    options = context.read_options
    return {
        "replyId": context.reply_id,
        "sameTurn": context.is_same_turn,
        **_unusual(options, _DEFAULTS, _SWITCHES),
        **_unusual(options.limits, _DEFAULTS.limits, _LIMITS),
    }


def _unusual(options: object, defaults: object, names: Mapping[str, str]) -> dict[str, Any]:
    given = {key: getattr(options, name) for key, name in names.items()}
    return {key: item for key, item in given.items() if item != getattr(defaults, names[key])}


def read_options_of(notes: Mapping[str, Any]) -> ReadOptions:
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
