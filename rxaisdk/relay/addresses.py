"""Taking addresses out of an upstream's error text, and leaving the rest as it was written."""

import re

from ..protocol.internal import without_address

_START, _END = r"(?<![\w.-])", r"(?![\w-]|\.\w)"
_PORT = r":\d{1,5}"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_LABEL = r"[a-z][a-z0-9-]*+"
_MORE_LABELS = r"(?:\.[a-z0-9-]++)"
_DOMAINS = "com|net|org|io|ai|dev|app|cloud|internal|local|localhost|lan|corp|svc|test|example"
_COUNTRY = r"(?!py|js|ts|go|rs|rb|cs|kt)[a-z]{2}"  # `route.ts:42` is a line of a file.
_SERVICE_PORTS = "3306|5432|6379|8080|8443|9200|11434|27017"
# Network errors put an address after these words.
_LEAD = r"(?:ECONN[A-Z]+|ETIMEDOUT|E[A-Z]+UNREACH|connect(?:ing|ion|ed)?[ ]to|dial[ ]tcp)"
_NAME_LEAD = r"(?:ENOTFOUND|EAI_AGAIN|resolve[ ]host:|host(?:name)?=)"

# `limit:4096` has the form of a host and a port too, so a name needs something more to count.
_ADDRESS = re.compile(
    rf"""
    (?P<lead>\b{_LEAD}[ ]['"]?(?=[\w.-]++{_PORT})|\b{_NAME_LEAD}[ ]?['"]?)[\w.-]*\w(?:{_PORT})?
    | \[[0-9a-f:]{{2,39}}\]{_PORT}
    | {_START}(?:
        (?:{_OCTET}(?:\.{_OCTET}){{3}} | localhost)(?:{_PORT})?
        | {_LABEL}{_MORE_LABELS}*\.(?:{_DOMAINS}|{_COUNTRY}){_PORT}
        | {_LABEL}{_MORE_LABELS}+\.(?:internal|local|svc)
        | {_LABEL}:(?:{_SERVICE_PORTS})
    ){_END}
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_addresses(text: str, server_name: str | None) -> str:
    """`text`, less any URL, IP address or `host:port`, and the upstream's own `server_name`."""
    text = without_address(text)
    if server_name:
        name = re.escape(server_name)
        # A host called `chat` or `backend` is also a word, which "chat not found" must keep.
        if server_name.isalpha():
            own = rf"{name}{_PORT}|(?:(?<=host )|(?<=connect to )|(?<=resolve )|(?<=lookup )){name}"
        else:
            own = rf"{name}(?:{_PORT})?"
        text = re.sub(rf"{_START}(?:{own}){_END}", "the server", text, flags=re.IGNORECASE)
    return _ADDRESS.sub(r"\g<lead>the server", text)
