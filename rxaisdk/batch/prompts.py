"""What a prompt may be, and the turns that it stands for."""

from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Container,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import suppress
from typing import Any, NamedTuple

from ..chat.outgoing import as_message
from ..protocol import ChatError, ChatValueError, UIMessage
from ..protocol.internal import read_stored_message
from .foreign_messages import as_stored, plain_text, role_of

Said = str | UIMessage | Mapping[str, Any]
Prompt = Said | Sequence[Said]


class Question(NamedTuple):
    history: tuple[UIMessage, ...]
    """What joins the transcript first, with no request of its own."""
    message: UIMessage


async def each_prompt(prompts: Iterable[Prompt] | AsyncIterable[Prompt]) -> AsyncIterator[Prompt]:
    def kept(prompt: Prompt) -> Prompt:
        """A copy, since a generator may go on to change what it has given."""
        if isinstance(prompt, dict):
            return {key: list(it) if isinstance(it, list) else it for key, it in prompt.items()}
        return list(prompt) if isinstance(prompt, list) else prompt

    if isinstance(prompts, AsyncIterable):
        async for prompt in prompts:
            yield kept(prompt)
    else:
        for prompt in prompts:
            yield kept(prompt)


def split_prompt(given: Any) -> tuple[Prompt, dict[str, Any]]:
    """What is to be sent of `given`, and the fields that are only carried to its result."""
    prompt, fields = given, {}
    if isinstance(given, Mapping) and "prompt" in given and not {"role", "parts"} <= given.keys():
        fields = dict(given)
        prompt = fields.pop("prompt")
    if isinstance(prompt, (list, tuple)) and prompt and role_of(prompt[-1]) == "assistant":
        asked = [end for end, item in enumerate(prompt, 1) if role_of(item) == "user"]
        if asked:
            prompt, answer = prompt[: asked[-1]], prompt[asked[-1] :]
            fields = flat_fields(fields, {"final_answer"}) | {"final_answer": _text_of(answer)}
    return prompt, fields


def _text_of(answer: Sequence[Any]) -> Any:
    """The text of `answer`, or its messages if there is more to them, such as a tool's call."""
    if len(answer) == 1 and (text := plain_text(answer[0])):
        return text
    with suppress(ChatError, ValueError, TypeError, RecursionError):
        messages = [_message(item, str) for item in answer]
        if all(part.type in ("text", "step-start") for each in messages for part in each.parts):
            return "\n\n".join(message.text for message in messages)
    return list(answer)


def flat_fields(fields: Mapping[str, Any], taken: Container[str]) -> dict[str, Any]:
    """`fields`, with `input_` in front of each name that is `taken`."""
    flat = {}
    for key, item in fields.items():
        name = key
        while key in taken and name in fields:
            name = f"input_{name}"
        flat[name] = item
    return flat


def questions_of(prompt: object, new_id: Callable[[], str]) -> list[Question]:
    """Raises `ChatValueError`, so that no part of a bad conversation is sent."""
    items = prompt if isinstance(prompt, (list, tuple)) else [prompt]
    try:
        messages = [_message(item, new_id) for item in items]
        if not messages:
            raise ValueError("the list is empty")
        if messages[-1].role != "user":
            raise ValueError("its last message must be the user's")
    except (ChatError, ValueError, TypeError, RecursionError) as error:
        raise ChatValueError(f"the prompt cannot be sent: {error}") from None
    questions, start = [], 0
    for end, message in enumerate(messages, 1):
        is_answered = end < len(messages) and messages[end].role == "assistant"
        if message.role == "user" and not is_answered:
            questions.append(Question(tuple(messages[start : end - 1]), message))
            start = end
    return questions


def _message(item: object, new_id: Callable[[], str]) -> UIMessage:
    if isinstance(item, Mapping):
        item = read_stored_message(as_stored(item), set())
    if not isinstance(item, (str, UIMessage)):
        raise TypeError(f"expected a text or a message, got {type(item).__name__}")
    return as_message(item, new_id)
