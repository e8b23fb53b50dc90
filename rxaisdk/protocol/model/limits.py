"""The bounds on what a server can make this client hold or do."""

import attrs


@attrs.frozen(kw_only=True)
class Limits:
    """Exceeding one of these ends the turn with `ChatLimitError`."""

    max_event_bytes: int = attrs.field(default=64 * 2**20, validator=attrs.validators.gt(0))
    max_response_bytes: int = attrs.field(default=2**30, validator=attrs.validators.gt(0))
    max_depth: int = 200
    """Levels of nesting in the JSON of one event."""
    max_automatic_requests: int = 25
    """Requests in a row that the user did not ask for."""


DEFAULT_LIMITS = Limits()
