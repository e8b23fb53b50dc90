"""The messages that edits and regenerates have replaced: the branches of a chat's tree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .messages import UIMessage, as_messages
from .value import deep_freeze

Forks = Mapping[int, "Fork"]
"""The forks along one branch, by their position in the transcript."""

NO_FORKS: Forks = MappingProxyType({})


class Branch(NamedTuple):
    """A version of a message, with all that followed it."""

    messages: tuple[UIMessage, ...]
    forks: Forks


class Fork(NamedTuple):
    """The branches that leave at one position: those older and newer than the one that shows."""

    older: tuple[Branch, ...] = ()
    newer: tuple[Branch, ...] = ()


class FlatBranch(NamedTuple):
    """A branch as it is stored. A flat list can be written and read at any depth."""

    parent: int | None
    """The index of the earlier branch in the list that it leaves. None is the one that shows."""
    position: int
    version: int
    messages: tuple[UIMessage, ...]


class BranchedMessages(tuple[UIMessage, ...]):
    """The messages that show, as a tuple that also carries the other branches."""

    forks: Forks

    def __reduce__(self) -> tuple[Any, ...]:
        return from_flat, (tuple(self), list(map(tuple, to_flat(self.forks))))


def with_forks(messages: tuple[UIMessage, ...], forks: Forks) -> tuple[UIMessage, ...]:
    if not forks:
        return messages
    branched = BranchedMessages(messages)
    branched.forks = forks
    return branched


def forks_of(messages: Iterable[Any]) -> Forks:
    return messages.forks if type(messages) is BranchedMessages else NO_FORKS


def resolve_position(position: int, count: int) -> int:
    """`position` counted from the start. The one after the last message is a position too."""
    if not -count <= position <= count:
        raise IndexError(f"there is no position {position} in a chat of {count} messages")
    return position + count if position < 0 else position


def _branches_at(messages: tuple[UIMessage, ...], position: int) -> tuple[Branch, ...]:
    forks = forks_of(messages)
    older, newer = forks.get(position, Fork())
    if position == len(messages):
        return older + newer
    beyond = {at: fork for at, fork in forks.items() if at > position}
    return (*older, Branch(messages[position:], beyond), *newer)


def _forks_before(messages: tuple[UIMessage, ...], position: int) -> dict[int, Fork]:
    return {at: fork for at, fork in forks_of(messages).items() if at < position}


def truncated(
    messages: tuple[UIMessage, ...], position: int, *, keeps: bool
) -> tuple[UIMessage, ...]:
    """The messages before `position`, with their forks. With `keeps`, the rest is a version."""
    older, newer = forks_of(messages).get(position, Fork())
    branches = _branches_at(messages, position) if keeps else older + newer
    forks = _forks_before(messages, position) | ({position: Fork(branches)} if branches else {})
    return with_forks(messages[:position], forks)


def with_version(
    messages: tuple[UIMessage, ...], position: int, version: int
) -> tuple[UIMessage, ...]:
    """The transcript that shows this `version` of the message at `position`."""
    branches = _branches_at(messages, position)
    chosen, others = branches[version], Fork(branches[:version], branches[version + 1 :])
    forks = {**_forks_before(messages, position), **chosen.forks}
    if len(branches) > 1:
        forks[position] = others
    return with_forks(messages[:position] + chosen.messages, forks)


def to_flat(forks: Forks) -> list[FlatBranch]:
    flat: list[FlatBranch] = []
    pending: list[tuple[int | None, Forks]] = [(None, forks)]
    for parent, along in pending:  # The list grows as it is walked.
        for position, (older, newer) in sorted(along.items()):
            for version, branch in (*enumerate(older), *enumerate(newer, len(older) + 1)):
                pending.append((len(flat), branch.forks))
                flat.append(FlatBranch(parent, position, version, branch.messages))
    return flat


def from_flat(messages: tuple[UIMessage, ...], flat: Sequence[FlatBranch]) -> tuple[UIMessage, ...]:
    """The reverse of `to_flat`. The version that shows has the first number that no branch has."""
    found: dict[int | None, dict[int, list[tuple[int, Branch]]]] = defaultdict(dict)

    def forks_along(index: int | None) -> Forks:
        forks = {}
        for position, numbered in found.pop(index, {}).items():
            numbered.sort(key=lambda pair: pair[0])
            branches = tuple(branch for _, branch in numbered)
            gap = next((n for n, pair in enumerate(numbered) if pair[0] != n), len(numbered))
            forks[position] = Fork(branches[:gap], branches[gap:])
        return forks

    for index, (parent, position, version, own) in reversed(list(enumerate(flat))):
        found[parent].setdefault(position, []).append((version, Branch(own, forks_along(index))))
    return with_forks(messages, forks_along(None))


def as_transcript(messages: Iterable[UIMessage]) -> tuple[UIMessage, ...]:
    """What a user has given, as read-only messages that keep their other versions."""
    return with_forks(deep_freeze(as_messages(messages)), forks_of(messages))
