"""What text, reasoning, data, steps and whole parts do to the message."""

import bisect
from typing import Any

from ..._util.text import excerpt
from ..model.events import (
    AppendPartEvent,
    DataEvent,
    FinishStepEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    ResetStepEvent,
    StartStepEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
)
from ..model.json_values import freeze, same_json
from ..model.parts import DataUIPart, ReasoningUIPart, StepStartUIPart, TextUIPart
from ..model.streaming import finalized, streaming
from ..model.tolerance import tolerate
from ..model.value import NO_EXTRA, build, fast_evolve
from .draft import PART_RULES, Draft

_PART_OF: dict[type, Any] = {
    **dict.fromkeys([TextStartEvent, TextDeltaEvent, TextEndEvent], TextUIPart),
    **dict.fromkeys([ReasoningStartEvent, ReasoningDeltaEvent, ReasoningEndEvent], ReasoningUIPart),
}


@PART_RULES.add
def start_text(draft: Draft, event: TextStartEvent | ReasoningStartEvent) -> None:
    _open(draft, event)


@PART_RULES.add
def extend_text(draft: Draft, event: TextDeltaEvent | ReasoningDeltaEvent) -> None:
    index = draft.open[_PART_OF[type(event)]].get(event.id)
    if index is None:
        _tolerate_unopened(event)
        index = _open(draft, event)
    if event.provider_metadata is not None:
        draft.put(index, fast_evolve(draft.parts[index], provider_metadata=event.provider_metadata))
    if delta := event.delta:
        pieces = draft.pieces.get(index)
        if pieces is None:
            draft.put(index, streaming(draft.parts[index], "text", errors="replace"))
            pieces = draft.pieces[index]
        pieces.append(delta)
        draft.tip = draft.tip.edited(index, draft.parts[index], len(pieces), draft.size)


@PART_RULES.add
def end_text(draft: Draft, event: TextEndEvent | ReasoningEndEvent) -> None:
    index = draft.open[_PART_OF[type(event)]].pop(event.id, None)
    if index is None:
        return _tolerate_unopened(event)
    fields: dict[str, Any] = {"state": "done"}
    if event.provider_metadata is not None:
        fields["provider_metadata"] = event.provider_metadata
    if isinstance(event, TextEndEvent) and event.citations is not None:
        fields["citations"] = event.citations
    draft.put(index, finalized(draft.parts[index], "text", fields))


def _open(draft: Draft, event: Any) -> int:
    cls = _PART_OF[type(event)]
    state = {"text": "", "state": "streaming", "_stream_id": event.id}
    if cls is ReasoningUIPart:
        state["id"] = event.id
    if event.provider_metadata is not None:
        state["provider_metadata"] = event.provider_metadata
    return draft.append(build(cls, state))


def _tolerate_unopened(event: Any) -> None:
    start = f"{_PART_OF[type(event)].type}-start"
    tolerate(
        f'{event.type} for "{excerpt(event.id, 40)}", which is not open',
        f"Send {start} with the same id first, and nothing for that id after its end.",
    )


@PART_RULES.add
def put_data(draft: Draft, event: DataEvent) -> None:
    if event.transient:
        return
    index = draft.data.get((event.name, event.id))
    if index is None:
        # The reference stores the chunk itself, so its other keys stay on the part.
        extra = event.extra if event.transient is None else {**event.extra, "transient": False}
        fields = {"name": event.name, "data": event.data, "id": event.id, "extra": freeze(extra)}
        draft.append(build(DataUIPart, fields))
    elif not same_json(draft.parts[index].data, event.data):
        draft.put(index, fast_evolve(draft.parts[index], data=event.data))


@PART_RULES.add
def append_part(draft: Draft, event: AppendPartEvent) -> None:
    # Keys that the chunk does not define are dropped: strict servers refuse them when they return.
    draft.append(fast_evolve(event.part, extra=NO_EXTRA))


@PART_RULES.add
def start_step(draft: Draft, event: StartStepEvent) -> None:
    draft.append(build(StepStartUIPart, {}))


@PART_RULES.add
def finish_step(draft: Draft, event: FinishStepEvent) -> None:
    # Open parts stay open: in a merged stream they may belong to another step.
    for result in event.running_tool_results or ():
        call = draft.latest_call(result.tool_call_id)
        if call is not None and (steps_before := bisect.bisect(draft.steps, call)):
            _add_to_step(draft, draft.steps[steps_before - 1], "running_tool_results", (result,))
    if event.late_tool_call_ids is not None and draft.steps:
        _add_to_step(draft, draft.steps[-1], "late_tool_call_ids", event.late_tool_call_ids)


def _add_to_step(draft: Draft, index: int, field: str, items: tuple[Any, ...]) -> None:
    step = draft.parts[index]
    draft.put(index, fast_evolve(step, **{field: (*(getattr(step, field) or ()), *items)}))


def reset_step(draft: Draft, event: ResetStepEvent) -> None:
    draft.truncate(draft.step_start)
    draft.started_inputs.clear()
    for open_parts in draft.open.values():
        open_parts.clear()
