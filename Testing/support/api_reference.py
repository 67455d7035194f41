"""Write docs/reference/api.md from signatures and docstrings: python Testing/support/api_reference.py

The source is parsed and not imported, so this needs neither Slicer nor the numerical libraries.
"""

import ast
import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE_ROOT = ROOT / "TumorSegExtension" / "Logic"
PAGE_PATH = ROOT / "docs" / "reference" / "api.md"
UPDATE_COMMAND = "python Testing/support/api_reference.py"
EXPORT_FILES = {"tumorseg": "tumorseg/__init__.pyi", "tumorseg.scene": "tumorseg/scene/__init__.py"}
LINE_WIDTH = 100
SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)

type Definition = ast.FunctionDef | ast.ClassDef


@cache
def parse_file(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


def list_imports(path: Path) -> dict[str, Path]:
    """Return the source file of each name that the module at ``path`` imports from the package."""
    return {
        alias.name: (path.parent if node.level else SOURCE_ROOT) / f"{node.module.replace('.', '/')}.py"
        for node in parse_file(path).body
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("tumorseg."))
        for alias in node.names
    }


def find_definition(name: str, path: Path) -> tuple[Definition, Path]:
    """Return the definition of ``name`` and its file, following imports from the module at ``path``."""
    for node in parse_file(path).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node, path
    return find_definition(name, list_imports(path)[name])


def format_docstring(node: Definition) -> str:
    """Convert a Google-style docstring to Markdown."""
    summary, *sections = SECTION_PATTERN.split((ast.get_docstring(node) or "").replace("``", "`"))
    items = []
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in ("Args", "Attributes"):
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?= {4}\S)", body))
            items += [re.sub(r"^(.+?):", r"- `\1`:", entry) for entry in entries]
        else:
            items.append(f"- **{heading}** {' '.join(body.split())}")
    return "\n\n".join(filter(None, [summary.strip(), "\n".join(items)]))


def format_signature(function: ast.FunctionDef, name: str) -> str:
    """Return a code block with the signature of ``function``, wrapped between its parameters."""
    arguments = function.args

    def format_parameter(parameter: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(parameter) + (f" = {ast.unparse(default)}" if default else "")

    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = list(map(format_parameter, positional, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append("**" + ast.unparse(arguments.kwarg))
    lines = [f"{name}("]
    for parameter in (parameter for parameter in parameters if parameter not in ("self", "cls")):
        if not lines[-1].endswith("(") and len(lines[-1]) + len(parameter) > LINE_WIDTH:
            lines.append("    ")
        lines[-1] += f"{parameter}, "
    signature = "\n".join(line.rstrip() for line in lines).removesuffix(",")
    return f"```python\n{signature}) -> {ast.unparse(function.returns)}\n```"


def is_property(node: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list)


def is_public_method(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.FunctionDef)
        and not node.name.startswith("_")
        and not is_property(node)
        and not any(ast.unparse(decorator).endswith(".setter") for decorator in node.decorator_list)
    )


def format_attributes(class_node: ast.ClassDef) -> Iterator[str]:
    """Yield a list item for each public field, setting and property of a class."""
    for node, next_node in pairwise([*class_node.body, None]):
        if isinstance(node, ast.AnnAssign):
            declaration, default = f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}", node.value
            description = next_node.value.value if isinstance(next_node, ast.Expr) else ""
            if isinstance(default, ast.Call) and ast.unparse(default.func) == "declare_setting":
                default, description = default.args[0], ast.literal_eval(default.args[1])
            if default and not isinstance(default, ast.Call):
                declaration += f" = {ast.unparse(default)}"
        elif isinstance(node, ast.FunctionDef) and is_property(node):
            declaration, description = f"{node.name}: {ast.unparse(node.returns)}", ast.get_docstring(node)
        else:
            continue
        if not declaration.startswith("_") and "ClassVar" not in declaration:
            yield " ".join(["-", f"`{declaration}`", *(description or "").replace("``", "`").split()])


def list_lineage(class_node: ast.ClassDef, path: Path) -> list[ast.ClassDef]:
    """Return a class after those of its ancestors that the package defines."""
    known_names = {*list_imports(path), *(getattr(node, "name", None) for node in parse_file(path).body)}
    base_names = (name for name in map(ast.unparse, class_node.bases) if name in known_names)
    ancestors = [node for name in base_names for node in list_lineage(*find_definition(name, path))]
    return [*ancestors, class_node]


def format_class(class_node: ast.ClassDef, path: Path) -> Iterator[str]:
    """Yield the Markdown blocks of a class. A job factory ``prepareX`` is headed by both of its names."""
    yield format_docstring(class_node)
    yield "\n".join(item for node in list_lineage(class_node, path) for item in format_attributes(node))
    blocking_names = {
        ast.unparse(node.value.args[0]): ast.unparse(node.targets[0])
        for node in class_node.body
        if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("make_blocking(")
    }
    for node in class_node.body:
        if is_public_method(node):
            if node.name in blocking_names:
                yield f"#### {blocking_names[node.name]}"
            yield format_signature(node, f"{class_node.name}.{node.name}")
            yield format_docstring(node)


def create_page() -> str:
    """Return the Markdown text of the API reference."""
    blocks = [
        "# API reference",
        f"`{UPDATE_COMMAND}` generates this page from the source.\n"
        "[Scripting](../guide/scripting.md) has examples.",
    ]
    for package, export_file in EXPORT_FILES.items():
        exports = sorted(list_imports(SOURCE_ROOT / export_file).items())
        blocks += [f"## Package {package}", ", ".join(f"[{name}](#{name.lower()})" for name, _ in exports)]
        for name, module_path in exports:
            node, path = find_definition(name, module_path)
            blocks.append(f"### [{name}]({Path(os.path.relpath(path, PAGE_PATH.parent)).as_posix()})")
            if isinstance(node, ast.ClassDef):
                blocks += format_class(node, path)
            else:
                blocks += [format_signature(node, name), format_docstring(node)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(create_page(), encoding="utf-8")
