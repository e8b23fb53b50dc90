"""HTML as a tree, so that a frame sends only the nodes that have changed. `page.js` applies it."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple


class Element(NamedTuple):
    tag: str
    attributes: Mapping[str, str]
    children: tuple["Node", ...]


Node = Element | str
"""A str is the HTML of exactly one element."""


def div(css: str, *children: Node | None) -> Element:
    """A `div` of the class `css`, with the children that are not empty."""
    return Element("div", {"class": css} if css else {}, tuple(filter(None, children)))


def grouped(nodes: Sequence[Node]) -> tuple[Element, ...]:
    """`nodes` by the hundred, so that a browser can pass over those that are as they were."""
    return tuple(
        Element("div", {"class": "rxai-group"}, tuple(nodes[start : start + 100]))
        for start in range(0, len(nodes), 100)
    )


def serialize(node: Node) -> str:
    if isinstance(node, str):
        return node
    tag, attributes, children = node
    spelled = "".join([f' {name}="{escape(value)}"' for name, value in attributes.items()])
    return f"<{tag}{spelled}>{''.join(map(serialize, children))}</{tag}>"


def difference(old: Node | None, new: Node) -> Node | dict[str, Any]:
    """What turns `old` into `new`: either `new` itself, or the changes to its children."""
    if not (isinstance(old, Element) and isinstance(new, Element) and old.tag == new.tag):
        return new
    before = old.children + (None,) * (len(new.children) - len(old.children))
    changes = {
        index: difference(was, child)
        for index, (was, child) in enumerate(zip(before, new.children, strict=False))
        if was is not child and was != child
    }
    return {"attributes": new.attributes, "length": len(new.children), "changes": changes}
