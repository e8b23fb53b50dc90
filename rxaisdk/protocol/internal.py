"""What the other packages of rxaisdk may import beside the public names. It is not for users."""

# ruff: noqa: F401

from .model.compare import (
    differs_with_versions,
    looks_different,
    messages_from_reply,
    new_parts,
    one_edit,
)
from .model.errors import DISCONNECTS, TooDeepError, TruncatedStreamError, UnreachableError
from .model.events import EVENT_TYPES, FinishReason
from .model.json_text import levels, loads, loads_partial
from .model.json_values import copy_json, deep_merge, dumps
from .model.limits import DEFAULT_LIMITS
from .model.media_types import guess_media_type
from .model.messages import STEP_GAP, as_messages, before_message, ending_with
from .model.snapshot import (
    exchange_start,
    first_open_part,
    has_reply,
    is_asking,
    last_message_of,
    message_count,
    pending_approval,
    reply_of,
    reply_place,
    saw_its_end,
    unanswered,
    with_head,
    with_messages,
)
from .model.tolerance import report_tolerated
from .model.user_types import exactly, require_readable, require_writable
from .model.value import NO_EXTRA, Value, build, deep_freeze, fast_evolve, value
from .model.versions import (
    as_transcript,
    forks_of,
    resolve_position,
    truncated,
    with_forks,
    with_version,
)
from .reduce.apply import MergeMetadata, apply_rule, ended, stopped, submitted
from .reduce.calls import (
    Messages,
    Place,
    ToolResult,
    awaits_approval,
    client_calls,
    has_result,
    is_answered,
    may_run,
    open_calls,
    place_of_question,
    put_decision,
    put_first_result,
    put_result,
    settle,
)
from .reduce.draft import PART_RULES
from .reduce.tool_rules import UnknownCallError
from .response.inputs import Closed, Input, Opened, Posted, ReadOptions, Resumed
from .response.read import final_snapshot
from .response.reader import ResponseReader, open_reader
from .response.state import Ending, ReadStage, loose_ends
from .wire.chunks import is_chunk_type
from .wire.data_stream import DataStreamTranslator, annotations_of
from .wire.error_text import (
    as_chat_error,
    callback_error,
    describe_failure,
    without_address,
    without_url_secrets,
)
from .wire.http_head import (
    EVENT_STREAM,
    MAX_ERROR_BODY,
    PROTOCOL_HEADER,
    STREAM_HEADERS,
    header_faults,
    http_error,
    is_success,
    media_type,
)
from .wire.other_formats import DATA_STREAM_LINE, no_events_error, recognise
from .wire.sse import (
    DONE,
    EventParser,
    Item,
    LineSplitter,
    as_reads,
    encode_event,
    encode_item,
    frame,
    lacks_done,
    require_chunks,
    wrong_kind,
)
from .wire.stored import read_stored_message
