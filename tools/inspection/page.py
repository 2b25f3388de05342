"""A model's summary as one HTML page. It is built as a tree, so no text can become markup."""

import os
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from flatlite.tools.inspection.sections import Section, facts, tables
from flatlite.tools.inspection.summary import Summary
from flatlite.tools.terminal import printable, size_text

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 2rem 0 .4rem }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1.2rem } dd { margin: 0 }
dt, th, p { color: light-dark(#555, #aaa) } p { margin: .3rem 0 }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; min-width: 36rem; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: left; border-bottom: 1px solid #8883; vertical-align: top }
.amount { text-align: right; white-space: nowrap }
svg { width: 100%; min-width: 36rem; font-size: 13px } text { fill: currentColor } line { stroke: #8885 }
rect { stroke: Canvas; stroke-width: .6 } rect:hover { fill: #d33 }
.tensor { fill: #3b7dd8; color: #3b7dd8 } .own { fill: #e0932f; color: #e0932f }
"""

# The map of the arena, in SVG units: its size, the margins around its plot, and the intervals on each axis.
WIDTH = 1000
HEIGHT = 400
LEFT = 80
TOP = 12
RIGHT = 12
BOTTOM = 44
TICKS = 4


def render(summary: Summary) -> str:
    """The page's text. It has no scripts, and loads nothing."""
    name = os.path.basename(summary["model"])
    html = Element("html", lang="en")

    head = _add(html, "head")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", http_equiv="Content-Security-Policy", content=CONTENT_SECURITY_POLICY)
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", name)
    SubElement(head, "style").text = STYLE  # `_add` would spell out its line ends

    body = _add(html, "body")
    _add(body, "h1", name)
    definitions = _add(body, "dl")
    for term, meaning in facts(summary):
        _add(definitions, "dt", term)
        _add(definitions, "dd", meaning)
    *port_tables, op_table = tables(summary)
    for table in port_tables:
        _add_table(_add_section(body, table.title), table)
    if summary["arena"] and summary["arena"]["bytes"]:
        _add_arena_map(_add_section(body, "Arena"), summary["arena"])
    _add_table(_add_section(body, op_table.title), op_table)
    return f"<!DOCTYPE html>\n{tostring(html, method='html').decode()}\n"


def _add(parent: Element, tag: str, text: Any = None, /, **attributes: Any) -> Element:
    """Append an element and return it. Attributes are spelled as `class_` and `text_anchor`, and None omits one."""
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        if value is not None:
            element.set(name.strip("_").replace("_", "-"), f"{value:.2f}" if isinstance(value, float) else str(value))
    if text is not None:
        element.text = printable(text)
    return element


def _add_section(body: Element, title: str) -> Element:
    _add(body, "h2", title)
    return _add(body, "section")


def _add_table(parent: Element, table: Section) -> None:
    """Add a section as an HTML table. A column whose title starts with `>` holds amounts."""
    element = _add(parent, "table")
    classes = ["amount" if column.startswith(">") else None for column in table.columns]

    def add_row(cell_tag: str, cells: Sequence[Any]) -> None:
        row = _add(element, "tr")
        for cell, class_ in zip(cells, classes, strict=True):
            _add(row, cell_tag, cell, class_=class_)

    add_row("th", [column.lstrip(">") for column in table.columns])
    for cells in table.rows:
        add_row("td", cells)


def _add_arena_map(parent: Element, arena: Summary) -> None:
    """Draw the memory plan: a rectangle for each buffer, with its lifetime across and its bytes upwards."""
    legend = _add(parent, "p")
    _add(legend, "span", "■ ", class_="tensor").tail = "A tensor of the model. "
    _add(legend, "span", "■ ", class_="own").tail = "Scratch, or a back end's own buffer. Point at one for its name."
    svg = _add(parent, "svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label="The arena: offset against time")

    steps = max(buffer["last"] for buffer in arena["buffers"]) + 1
    step_width = (WIDTH - LEFT - RIGHT) / steps
    byte_height = (HEIGHT - TOP - BOTTOM) / arena["bytes"]
    floor = HEIGHT - BOTTOM  # the y of offset 0

    for tick in range(TICKS + 1):
        offset = arena["bytes"] * tick / TICKS
        y = floor - offset * byte_height
        _add(svg, "line", x1=LEFT, x2=WIDTH - RIGHT, y1=y, y2=y)
        _add(svg, "text", size_text(offset), x=LEFT - 8, y=y + 4, text_anchor="end")
        step = (steps - 1) * tick // TICKS
        _add(svg, "text", step, x=LEFT + (step + 0.5) * step_width, y=floor + 18, text_anchor="middle")
    _add(svg, "text", "step of a run", x=(LEFT + WIDTH) / 2, y=HEIGHT - 4, text_anchor="middle")

    for buffer in arena["buffers"]:
        is_tensor = buffer["tensor"] is not None
        box = _add(
            svg,
            "rect",
            class_="tensor" if is_tensor else "own",
            x=LEFT + buffer["first"] * step_width,
            y=floor - (buffer["offset"] + buffer["bytes"]) * byte_height,
            width=(buffer["last"] - buffer["first"] + 1) * step_width,
            height=max(buffer["bytes"] * byte_height, 1.0),
        )
        name = f"tensor {buffer['tensor']} ({buffer['name']})" if is_tensor else "buffer"
        _add(box, "title", f"{name}: {size_text(buffer['bytes'])} at {buffer['offset']:,}")
