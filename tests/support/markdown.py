"""Markdown blocks of any length."""

LONG_BLOCKS = {
    "table": ("| a | b |\n|---|--:|\n", "| row **{n}** | {n} |\n"),
    "list": ("", "- item *{n}*\n"),
    "loose list": ("", "{n}. item\n\n"),
    "nested list": ("1. Steps\n", "   - item {n}\n"),
    "code": ("```py\n", "    x = {n} < 2\n\n"),
    "code in a list": ("1. Run:\n\n   ```\n", "   x = {n}\n"),
    "indented code": ("", "    x = {n}\n"),
    "one line of code": ("```\n", "{n},"),
    "quote": ("", "> said {n}\n>\n"),
    "quoted table": ("> | a |\n> |---|\n", "> | {n} |\n"),
    "lines": ("", "line **{n}** goes on\n"),
    "one line": ("", "word `{n}` and "),
    "quoted line": ("> ", "word {n} "),
    "no spaces": ("", "漢字{n}"),
    "prose": ("", "Paragraph {n}.\n\n"),
}


def long_block(name, size):
    head, line = LONG_BLOCKS[name]
    return head + "".join(line.format(n=n) for n in range(size // len(line)))
