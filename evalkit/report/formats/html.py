"""HTML that loads no other resource: a whole page, or a fragment for a notebook."""

import re
from functools import cache

import jinja2
from markupsafe import Markup

from cntrl.common.escaping import sanitize_line
from evalkit.report.document import BoldText, Document, RaterLink
from evalkit.report.drawing import COLUMN_WIDTH, PAGE_WIDTH
from evalkit.report.formats.svg import render_svg
from evalkit.study.markdown import TEXT_CSS, render_text


def render_html(document: Document) -> str:
    return _render_template("report.html.j2", document)


def render_fragment(document: Document) -> str:
    """Render `document` without page styles, scripts or examples, for a `_repr_html_` method."""
    return _render_template("fragment.html.j2", document)


def _render_template(template_name: str, document: Document) -> str:
    template = _create_environment().get_template(template_name)
    return template.render(document=document, sections=document.select_sections("html"))


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else sanitize_line(str(value)),
    )
    environment.tests["strong"] = lambda cell: isinstance(cell, BoldText)
    environment.tests["rater_link"] = lambda cell: isinstance(cell, RaterLink)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals.update(
        render_svg=render_svg,
        render_text=render_text,
        TEXT_CSS=TEXT_CSS,
        PAGE_WIDTH=PAGE_WIDTH,
        COLUMN_WIDTH=COLUMN_WIDTH,
    )
    environment.filters["type_name"] = lambda block: type(block).__name__
    environment.filters["mark_code"] = _mark_code
    return environment


def _mark_code(text: str) -> Markup:
    """Escape `text`, and render what it has between backticks as code."""
    parts = re.split(r"`([^`]+)`", sanitize_line(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )
