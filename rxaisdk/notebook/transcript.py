"""A transcript as a cell's output, with its style sheet."""

from importlib.resources import files

from .._util.text import well_formed
from ..view.tree import Node, div, serialize


def asset(*names: str) -> str:
    """The text of files of this package, one after the other."""
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


_STYLE = f"<style>{asset('transcript.css')}</style>"


def page(*content: Node | None, css: str = "") -> str:
    """The HTML of a whole output, with its style sheet."""
    # These classes keep MathJax from typesetting a model's text, and so from running `\href`.
    root = div(f"rxai tex2jax_ignore mathjax_ignore {css}".strip(), *content)
    return well_formed(_STYLE + serialize(root))
