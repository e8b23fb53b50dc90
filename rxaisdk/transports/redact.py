"""Masking credentials in error responses: servers quote the token that they refuse."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping

_SHORTEST = 6  # Anything shorter would be found in ordinary words.
_HARMLESS = ("accept", "content-", "user-agent", "host")


def secrets_in(headers: Mapping[str, str], others: Iterable[str]) -> list[bytes]:
    """What must not be shown of a request, longest first."""
    found = set(others)
    for name, content in headers.items():
        if not name.startswith(_HARMLESS):
            found |= {content, *content.split()[-1:], *re.findall(r"=([^;]+)", content)}
    encoded = (text.encode(errors="replace") for text in found if len(text) >= _SHORTEST)
    return sorted(encoded, key=len, reverse=True)


def redact(data: bytes, secrets: list[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"***")
    return data


async def redacted(body: AsyncIterable[bytes], secrets: list[bytes]) -> AsyncGenerator[bytes, None]:
    held = b""
    async for data in body:
        data = redact(held + data, secrets)
        # A secret can be cut between two reads, so keep back what may be the start of one.
        starts = (n for s in secrets for n in range(1, len(s)) if data.endswith(s[:n]))
        cut = len(data) - max(starts, default=0)
        held = data[cut:]
        yield data[:cut]
    yield held
