"""The words of one bash command. `shlex` knows no `$'...'`, which browsers write."""

import re

from ..._util.text import well_formed

_PIECE = re.compile(
    r"""
      (?P<space>   [ \t]++ )
    | (?P<joint>   \\[ \t]*+\n )
    | (?P<end>     [\n;] )
    | \$'(?P<ansi> (?:[^'\\]++|\\.)*+ )'
    | '(?P<single> [^']*+ )'
    | "(?P<double> (?:[^"\\$`]++|\\.|\$(?![\w({]))*+ )"
    | \\(?P<escaped> . )
    | (?P<plain>   [^ \t\n;'"\\$`|&<>()]++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_ANSI_ESCAPE = re.compile(
    r"((?:\\x[0-9a-fA-F]{1,2}|\\[0-3]?[0-7]{1,2})++)"
    r"|\\(?:u([0-9a-fA-F]{1,4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|([abefnrtv\\'\"?]))"
)
_CONTROLS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))


def split(command: str) -> list[str]:
    """Unquote each word. Nothing is expanded or run: what would need that is a ValueError."""
    text = command.replace("\r\n", "\n").strip()
    words: list[list[str]] = []
    position, in_word, has_ended = 0, False, False
    while position < len(text):
        if not (match := _PIECE.match(text, position)):
            raise ValueError(_syntax_problem(text, position))
        kind, position = str(match.lastgroup), match.end()
        if kind in ("space", "end"):
            in_word, has_ended = False, has_ended or kind == "end"
        elif has_ended:
            raise ValueError(
                "it contains more than one command, or a line that lacks its closing \\"
            )
        elif kind != "joint":
            if not in_word:
                words.append([])
            in_word = True
            words[-1].append(_unquote(kind, match[kind]))
    return ["".join(pieces) for pieces in words]


def _unquote(kind: str, text: str) -> str:
    # Firefox escapes an emoji as a surrogate pair, which must be joined again.
    if kind == "ansi":
        return well_formed(_ANSI_ESCAPE.sub(_unescape, text), "surrogatepass")
    return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", text) if kind == "double" else text


def _unescape(match: re.Match[str]) -> str:
    run, short, long, letter = match.groups()
    if not run:
        return _CONTROLS.get(letter, letter) if letter else chr(int(short or long, 16))
    codes = bytes(int(c[1:], 16) if c[0] == "x" else int(c, 8) for c in run.split("\\")[1:])
    try:
        return codes.decode()
    except UnicodeDecodeError:  # To bash `\xe5` is a byte, but Firefox means U+00E5 by it.
        return codes.decode("latin-1")


def _syntax_problem(text: str, position: int) -> str:
    # The text itself is not quoted: it holds credentials.
    line, rest = text.count("\n", 0, position) + 1, text[position:]
    if re.match(r'"(?:[^"\\$`]++|\\.)*+[$`]|`|\$(?!\')', rest):
        return f"line {line} has a $ or ` that only a shell can expand; write the value out"
    if rest[0] in "|&<>()":
        return f"line {line} has a {rest[0]} that only a shell can follow"
    return f"it is cut short in line {line}: a quote is never closed, or it ends with a \\"
