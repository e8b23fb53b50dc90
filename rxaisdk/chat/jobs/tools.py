"""Running the functions that the user gave as client tools."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Executor
from contextlib import aclosing, suppress
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from ..._util.callbacks import LOGGED_ERRORS, log, maybe_await
from ..._util.threads import ShutdownSafePool
from ...protocol import ToolOutputAvailableEvent, ToolOutputErrorEvent, ToolUIPart
from ...protocol.internal import ToolResult, require_readable, require_writable
from ..callbacks import CallbackRunner
from .turn_log import TurnLog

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
            signature = inspect.signature(function)
            parameters, returns = list(signature.parameters.values()), signature.return_annotation
        except ValueError:  # A built-in.
            returns = Any
            parameters = [inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY)]
        if any(_is_required(parameter) for parameter in parameters[1:]):
            raise TypeError(f"the tool {name!r} must take its whole input as one parameter")
        self._takes_input = bool(parameters)
        try:
            self._input_type = _resolve(function, parameters[0].annotation) if parameters else Any
        except NameError as error:
            raise TypeError(
                f"cannot resolve the input type of the tool {name!r}: {error}"
            ) from None
        require_readable(self._input_type, f"The input of the tool {name!r}")
        with suppress(NameError):  # Writing needs no annotation, so one for type checkers will do.
            require_writable(
                _output_type(_resolve(function, returns)), f"The output of the tool {name!r}"
            )

    async def run(self, call: ToolUIPart, report: Report, threads: Executor) -> None:
        id = call.tool_call_id
        arguments = [call.input_as(self._input_type)] if self._takes_input else []
        if self._is_async:
            output = self._function(*arguments)
        else:
            output = await asyncio.get_running_loop().run_in_executor(
                threads, contextvars.copy_context().run, self._call_sync, arguments
            )
        output = await maybe_await(output)
        if inspect.isasyncgen(output):
            async with aclosing(output) as outputs:
                output = None
                async for output in outputs:
                    report(ToolOutputAvailableEvent(id, output, preliminary=True))
        report(ToolOutputAvailableEvent(id, output))

    def _call_sync(self, arguments: list[Any]) -> Any:
        try:
            return self._function(*arguments)
        except StopIteration as error:  # A future cannot carry this one, and would never finish.
            raise RuntimeError("StopIteration") from error


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _resolve(function: Any, annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or object)
    # Resolve this annotation alone, since others may name what only type checkers import.
    return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), dict(scope))["it"]


def _output_type(returned: Any) -> Any:
    """What is awaited or yielded, if `returned` is the annotation of such a thing."""
    cls, arguments = get_origin(returned) or returned, get_args(returned) or (Any,)
    if isinstance(cls, type) and issubclass(cls, (Awaitable, AsyncIterable)):
        return arguments[-1 if cls is Coroutine else 0]
    return returned


async def run_all(
    runs: Sequence[tuple[ClientTool, ToolUIPart]],
    report: Report,
    callbacks: CallbackRunner,
    turn_log: TurnLog,
) -> None:
    async def run(tool: ClientTool, call: ToolUIPart) -> None:
        try:
            with callbacks.user_call("a client tool"), turn_log.tool(call):
                await tool.run(call, report, threads)
        except LOGGED_ERRORS as error:
            # A CancelledError is either from a stop, after which reports are ignored, or from
            # something that the tool awaited.
            if not (task := asyncio.current_task()) or not task.cancelling():
                log.exception("The client tool %r raised", call.tool_name)
            text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
            report(ToolOutputErrorEvent(call.tool_call_id, text))

    # Tools get their own pool, since the loop's has few threads and also resolves host names.
    threads = ShutdownSafePool(_MAX_THREADS, "rxaisdk-tool")
    try:
        await asyncio.gather(*(run(tool, call) for tool, call in runs))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
