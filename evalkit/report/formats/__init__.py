"""One module for each output format. Each renders a `Document`."""

from pathlib import Path

from cntrl.common.files import write_text
from evalkit.report.document import Document
from evalkit.report.formats.html import render_html
from evalkit.report.formats.latex import render_latex
from evalkit.report.formats.markdown import render_markdown


def write_files(document: Document, output_directory: Path) -> list[Path]:
    """Write `document` in every file format, and return the paths."""
    renderers = {"report.html": render_html, "report.md": render_markdown, "report.tex": render_latex}
    for name, renderer in renderers.items():
        write_text(output_directory / name, renderer(document))
    return [output_directory / name for name in renderers]
