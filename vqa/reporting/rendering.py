"""Fills the pages in templates/. Every value is escaped, so users' text stays text."""

import base64
from collections.abc import Iterator
from typing import Any

import jinja2

ATTENTION_COLOURS = ("#000050", "#e01060", "#fff000")  # from the least attention to the most

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vqa.reporting"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_TEMPLATES.globals["attention_colours"] = ATTENTION_COLOURS


def render(name: str, /, **values: Any) -> str:
    return "".join(render_in_pieces(name, **values))


def render_in_pieces(name: str, /, **values: Any) -> Iterator[str]:
    """A value may be an iterator, which is then read only as fast as the pieces are."""
    return _TEMPLATES.get_template(name).generate(values)


def macros(name: str) -> Any:
    """An object whose methods are the template's macros."""
    return _TEMPLATES.get_template(name).module


def data_address(content: bytes, media_type: str) -> str:
    """An address that holds the content itself, so that a page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode('ascii')}"
