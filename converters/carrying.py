"""Copies a module of this package, and all that it imports from it, into a flat folder.

An export thereby runs the very code that tokenises and prunes here, and not a second version.
"""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = "jax_pruner"


def carry(module: str, target: Path) -> None:
    """Writes `module` to `target`, and its imports beside it under their own names."""
    waiting, done = {module: target}, set()
    while waiting:
        name, path = waiting.popitem()
        source, imported = _rewrite(_source_of(name).read_text(encoding="utf-8"))
        path.write_text(source, encoding="utf-8")
        done.add(name)
        waiting |= {other: target.with_name(f"{_flat(other)}.py") for other in imported - done}


def _rewrite(source: str) -> tuple[str, set[str]]:
    """The source with its imports made relative, and the modules that those name."""
    lines, imported = source.split("\n"), set[str]()
    for node, runs in sorted(_imports(ast.parse(source)), key=lambda pair: -pair[0].lineno):
        module = getattr(node, "module", None) or ""
        if not runs:
            statements = ["pass"]
        elif module == "jaxtyping":  # Float[Tensor, "T D"] is also valid for `Annotated`.
            statements = [f"from typing import Annotated as {name.name}" for name in node.names]
        elif module.partition(".")[0] == _PACKAGE:
            statements = list(_relative_imports(module, node.names, imported))
        else:
            continue
        indent = " " * node.col_offset
        lines[node.lineno - 1 : node.end_lineno] = [indent + line for line in statements]
    return "\n".join(lines), imported


def _imports(
    node: ast.AST, runs: bool = True
) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """Each import, and whether it is ever run: those for type checkers are not."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, runs
    for_checkers = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, runs and not for_checkers)


def _relative_imports(module: str, names: list[ast.alias], imported: set[str]) -> Iterator[str]:
    is_package, members = _source_of(module).name == "__init__.py", []
    for name in names:
        if is_package and importlib.util.find_spec(submodule := f"{module}.{name.name}"):
            imported.add(submodule)
            # transformers follows only imports of the first form.
            yield f"from .{_flat(submodule)} import __doc__ as _"
            yield f"from . import {_flat(submodule)} as {name.asname or name.name}"
        else:
            members.append(ast.unparse(name))
    if members:
        imported.add(module)
        yield f"from .{_flat(module)} import {', '.join(members)}"


def _source_of(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin, module
    return Path(spec.origin)


def _flat(module: str) -> str:
    return module.replace(".", "_")
