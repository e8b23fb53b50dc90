"""Running the functions that the user gave as client tools."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import aclosing
from types import SimpleNamespace
from typing import Any, get_type_hints

from ..protocol import ToolOutputAvailableEvent, ToolOutputErrorEvent, ToolUIPart
from ..protocol.model.json_values import copy_json
from .calls import ToolResult

Report = Callable[[ToolResult], None]

_MAX_THREADS = 64


class ClientTool:
    """A function, with what its signature says about how to call it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._is_async = any(
            inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
            for candidate in (function, type(function).__call__)
        )
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # A built-in.
            parameters = [inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY)]
        if any(_is_required(parameter) for parameter in parameters[1:]):
            raise TypeError(f"the tool {name!r} must take its whole input as one parameter")
        self._takes_input = bool(parameters)
        self._input_type = _resolve(name, function, parameters[0].annotation) if parameters else Any

    async def run(self, call: ToolUIPart, report: Report, threads: Executor) -> None:
        id = call.tool_call_id
        try:
            arguments = [call.input_as(self._input_type)] if self._takes_input else []
            if self._is_async:
                output = self._function(*arguments)
            else:
                output = await asyncio.get_running_loop().run_in_executor(
                    threads, contextvars.copy_context().run, self._call_sync, arguments
                )
            if inspect.isawaitable(output):
                output = await output
            if inspect.isasyncgen(output):
                async with aclosing(output) as outputs:
                    output = None
                    async for output in outputs:
                        report(ToolOutputAvailableEvent(id, copy_json(output), preliminary=True))
            report(ToolOutputAvailableEvent(id, copy_json(output)))
        except (Exception, asyncio.CancelledError) as error:
            # After a stop the report is ignored. Otherwise it was the tool's own await that died.
            report(ToolOutputErrorEvent(id, str(error) or type(error).__name__))

    def _call_sync(self, arguments: list[Any]) -> Any:
        try:
            return self._function(*arguments)
        except StopIteration as error:  # A future cannot carry this one, and would never finish.
            raise RuntimeError("StopIteration") from error


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _resolve(name: str, function: Any, annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or object)
    try:
        # This annotation alone: others may name what is imported only for type checkers.
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), dict(scope))[
            "it"
        ]
    except NameError as error:
        raise TypeError(f"cannot resolve the input type of the tool {name!r}: {error}") from None


async def run_all(runs: Sequence[tuple[ClientTool, ToolUIPart]], report: Report) -> None:
    from concurrent.futures import ThreadPoolExecutor

    # A pool of their own: the loop's default has few threads, and also resolves host names.
    threads = ThreadPoolExecutor(_MAX_THREADS, "rxaisdk-tool")
    try:
        await asyncio.gather(*(tool.run(call, report, threads) for tool, call in runs))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
