"""What a prompt may be, and the turns that it stands for."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..chat.outgoing import as_message
from ..protocol import ChatError, ChatValueError, UIMessage
from ..protocol.internal import read_stored_message

Said = str | UIMessage | Mapping[str, Any]
Prompt = Said | Sequence[Said]


class Question(NamedTuple):
    history: tuple[UIMessage, ...]
    """What joins the transcript first, with no request of its own."""
    message: UIMessage


async def each_prompt(prompts: Iterable[Prompt] | AsyncIterable[Prompt]) -> AsyncIterator[Prompt]:
    def kept(prompt: Prompt) -> Prompt:
        return list(prompt) if isinstance(prompt, list) else prompt  # A generator may add to it.

    if isinstance(prompts, AsyncIterable):
        async for prompt in prompts:
            yield kept(prompt)
    else:
        for prompt in prompts:
            yield kept(prompt)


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
        item = read_stored_message(item, set())
    if not isinstance(item, (str, UIMessage)):
        raise TypeError(f"expected a text or a message, got {type(item).__name__}")
    return as_message(item, new_id)
