"""Generate docs/api.md from the signatures and docstrings of the public Python API."""

import argparse
import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "api.md"
HEADER = """# Python API

Generated from the docstrings by `make docs`. The [tutorial](tutorial.md) shows the functions in use.

Functions print nothing unless `verbose=True`. Invalid input raises `InputError`."""
PUBLIC_NAMES = {
    "evalkit": import_module("evalkit").__all__,
    "evalkit.stats": ["decide", "Decision"],
    "evalkit.adaptive.layout": ["family_rule"],
    "cntrl": import_module("cntrl").__all__,
    "cntrl.recurrent.writer": ["Writer"],
}
MAX_SIGNATURE_WIDTH = 100


def render_docstring(docstring: str) -> str:
    """Convert the sections of a Google-style docstring to Markdown."""
    description, *sections = re.split(r"^(Args|Attributes|Returns|Raises|Examples?):\n", docstring, flags=re.MULTILINE)
    blocks = [description.strip()]
    for title, indented_body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented_body).strip()
        if title.startswith("Example"):
            code = re.sub(r"^(>>> |\.\.\. |```.*\n?)", "", body, flags=re.MULTILINE).strip()
            blocks.append(f"```python\n{code}\n```")
        elif title == "Returns":
            blocks.append(f"**Returns:** {' '.join(body.split())}")
        else:
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
            blocks.append(f"**{title}:**\n\n" + "\n".join(re.sub(r"^([^:]+):", r"- `\1`:", entry) for entry in entries))
    return "\n\n".join(filter(None, blocks))


def render_signature(name: str, function: ast.FunctionDef, return_annotation: bool = True) -> str:
    function.args.args = [argument for argument in function.args.args if argument.arg not in ("self", "cls")]
    parameters = ast.unparse(function.args)
    suffix = f" -> {ast.unparse(function.returns)}" if function.returns and return_annotation else ""
    if len(name + parameters + suffix) > MAX_SIGNATURE_WIDTH:
        parameters = "\n    " + re.sub(r", (?=\w+: |\*)", ",\n    ", parameters) + ",\n"
    signature = re.sub(r"(: [^=\n]+?)=", r"\1 = ", f"{name}({parameters}){suffix}")
    return f"```python\n{signature}\n```"


def render_members(class_node: ast.ClassDef) -> Iterator[str]:
    """Yield the documented fields, properties and methods of a class."""
    for node, next_node in zip(class_node.body, [*class_node.body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and isinstance(next_node, ast.Expr):
            if not (name := ast.unparse(node.target)).startswith("_"):
                yield f"- `{name}`: {' '.join(ast.literal_eval(next_node.value).split())}"
        elif isinstance(node, ast.FunctionDef) and node.name[0] != "_" and (docstring := ast.get_docstring(node)):
            is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
            names = [argument.arg for argument in [*node.args.args, *node.args.kwonlyargs]]
            call = "" if is_property else f"({', '.join(name for name in names if name not in ('self', 'cls'))})"
            first_paragraph, _, details = render_docstring(docstring).partition("\n\n")
            entry = f"- `{node.name}{call}`: {' '.join(first_paragraph.split())}"
            yield f"{entry}\n\n{textwrap.indent(details, '  ')}\n" if details else entry


def render_object(name: str, value: Any) -> Iterator[str]:
    [node] = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    if not (docstring := ast.get_docstring(node)):
        sys.exit(f"{value.__module__}.{name} is public and needs a docstring.")
    yield f"### `{name}`"
    if isinstance(node, ast.FunctionDef):
        yield render_signature(name, node)
        yield render_docstring(docstring)
        return
    constructor = next((child for child in node.body if getattr(child, "name", "") == "__init__"), None)
    if isinstance(constructor, ast.FunctionDef):
        yield render_signature(name, constructor, return_annotation=False)
        docstring += f"\n\n{ast.get_docstring(constructor) or ''}"
    yield render_docstring(docstring)
    if members := "\n".join(render_members(node)).strip():
        yield f"**Members:**\n\n{members}"


def render_reference() -> str:
    blocks = [HEADER]
    for module_name, names in PUBLIC_NAMES.items():
        blocks.append(f"## `{module_name}`")
        for name in names:
            if callable(value := getattr(import_module(module_name), name)):
                blocks.extend(render_object(name, value))
    return "\n\n".join(filter(None, blocks)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="Fail if docs/api.md is out of date; write nothing.")
    if not parser.parse_args().check:
        OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
    elif OUTPUT_PATH.read_text(encoding="utf-8") != render_reference():
        sys.exit("docs/api.md is out of date. Run `make docs`.")


if __name__ == "__main__":
    main()
