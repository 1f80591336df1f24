"""Packs a module of this package, and all that it imports from it, into one Python file.

An export thereby runs the very code that tokenises and prunes here, and not a second version.
"""

import ast
import hashlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

_PACKAGE, _BUNDLE = "jax_pruner", "jax_pruner_code"
_PLACEHOLDER = "<package>"
# The modules get a package of their own, so that they can run beside any other release.
_LOADER = '''"""jax-pruner's code for tokenising and pruning, as it was at the export."""

import importlib
import importlib.util
import sys

PACKAGE = "{package}"
SOURCES = {{}}  # By module name; filled in below.


class Importer:
    def find_spec(self, name, path=None, target=None):
        if name == PACKAGE or name.startswith(PACKAGE + "."):
            return importlib.util.spec_from_loader(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(self.get_source(module.__name__), module.__name__, "exec"), vars(module))

    def get_source(self, name):
        return SOURCES.get(name.removeprefix(PACKAGE + "."), "")


def import_module(name):
    return importlib.import_module(f"{{PACKAGE}}.{{name}}")


sys.meta_path.insert(0, Importer())
'''

type Rewrite = Callable[[str, list[ast.alias]], list[str]]


def write_bundle(folder: Path, entry: str, with_entry: bool = True) -> None:
    """Module names here leave out `jax_pruner.`. Only modules that are named get their source."""
    waiting, sources = {entry}, dict[str, str]()

    def follow(module: str, names: list[ast.alias]) -> list[str]:
        submodules = {f"{module}.{name.name}".lstrip(".") for name in names}
        found = set(filter(_is_module, submodules))
        waiting.update((found | ({module} if found != submodules else set())) - sources.keys())
        return [
            f"from {_PLACEHOLDER}.{module}".rstrip(".")
            + f" import {', '.join(map(ast.unparse, names))}"
        ]

    while waiting:
        sources[module := waiting.pop()] = ""
        sources[module] = _rewritten(module, follow)
    if not with_entry:
        del sources[entry]
    parts = "".join(
        f'\nSOURCES["{name}"] = {_literal(sources[name])}\n' for name in sorted(sources)
    )
    package = f"_{_PACKAGE}_{hashlib.sha256(parts.encode()).hexdigest()[:12]}"
    text = _LOADER.format(package=package) + parts.replace(_PLACEHOLDER, package)
    (folder / f"{_BUNDLE}.py").write_text(text, encoding="utf-8")


def standalone(module: str) -> str:
    """A module's source, which takes whatever it needs of this package from a bundle beside it."""

    def from_bundle(imported: str, names: list[ast.alias]) -> list[str]:
        lines = [f'{n.asname or n.name} = import_module("{imported}").{n.name}' for n in names]
        return [f"from .{_BUNDLE} import import_module", *lines]

    return _rewritten(module, from_bundle)


def _rewritten(module: str, rewrite: Rewrite) -> str:
    """The source, with its imports from this package rewritten, and none from jaxtyping."""
    spec = importlib.util.find_spec(f"{_PACKAGE}.{module}")
    assert spec and spec.origin, module
    source = Path(spec.origin).read_text(encoding="utf-8")
    lines, nodes = source.split("\n"), ast.walk(ast.parse(source))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    for node in sorted(imports, key=lambda node: -node.lineno):
        name = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
        if name == "jaxtyping":  # Float[Tensor, "T D"] is also valid for `Annotated`.
            statements = [f"from typing import Annotated as {each.name}" for each in node.names]
        elif name.partition(".")[0] == _PACKAGE:
            statements = rewrite(name.partition(".")[2], node.names)
        else:
            continue
        lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + s for s in statements]
    return "\n".join(lines)


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(f"{_PACKAGE}.{name}") is not None
    except ModuleNotFoundError:  # Its parent is no package.
        return False


def _literal(source: str) -> str:
    """A string that shows the source line by line, so that it can be read before it is trusted."""
    escaped = source.replace("\\", "\\\\").replace("'''", r"\'\'\'")
    return f"'''{escaped}'''"
