"""Imports point down the table in docs/architecture.md."""

import ast
import importlib.metadata
import pkgutil
import re
import subprocess
import sys
import tomllib

from tests.helpers import ROOT

PACKAGE = ROOT / "jax_pruner"
SOURCES = {
    **{path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")},
    **{path.relative_to(ROOT).as_posix(): path for path in (ROOT / "converters").rglob("*.py")},
}
ENTRY_POINTS = {"__init__.py", "__main__.py"}
ALLOWED_UPWARD = {("heads/saving.py", "converters")}


def depths():
    """Each folder's row of the table, from 0 at the top."""
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`[^|]*/`) \|", text, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"(\w+)/`", cell)}


def imports():
    """Each source file with each name that it imports, even inside a function."""
    for source, path in SOURCES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                if getattr(node, "level", 0):  # mypy cannot see that folder under its own name.
                    assert source.startswith("converters/"), f"{source} has a relative import"
                    continue
                parent = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((source, parent + name.name.split(".")) for name in node.names)


def test_the_table_names_every_folder():
    assert depths().keys() == {source.split("/")[0] for source in SOURCES if "/" in source}


def test_each_step_of_the_walk_through_names_real_code():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    steps = re.findall(r"^\| \d+ \| `(\S+)\.py`: `(\S+)` \|", text, re.MULTILINE)
    assert 5 < len(steps) <= 12
    for path, name in steps:
        module = path.removesuffix("/__init__").replace("/", ".")
        assert callable(pkgutil.resolve_name(f"jax_pruner.{module}:{name}"))


def test_imports_point_down():
    """Folders in one row may not import each other. Lone modules lie below the table."""
    rows, upward = depths(), set()
    for source, (package, *inside) in imports():
        own = source.split("/")[0]
        if package == "jax_pruner" and inside and source not in ENTRY_POINTS:
            target = inside[0]
            if target != own and target in rows and rows[target] <= rows.get(own, len(rows)):
                upward.add((source, target))
    assert upward == ALLOWED_UPWARD


def test_every_direct_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        project["optional-dependencies"][extra] for extra in ("convert", "gpu", "label", "serve")
    ]
    declared = {plain(line) for lines in [project["dependencies"], *extras] for line in lines}
    providers = importlib.metadata.packages_distributions()
    for package in {name[0] for _, name in imports()} - {"jax_pruner", *sys.stdlib_module_names}:
        assert declared & {*map(plain, providers.get(package, [package]))}, package


def plain(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_only_the_converters_import_torch():
    users = {source for source, name in imports() if name[0] in ("torch", "transformers")}
    assert {source.split("/")[0] for source in users} == {"converters"}


def test_the_command_line_and_the_text_side_load_without_jax():
    folders = ("encoding/", "trajectories/", "labelling/", "evaluation/", "policy/", "jobs/")
    sources = [source for source in SOURCES if source.startswith(folders)]
    sources += ["cli/prune.py", "scoring/scorer.py", "scoring/pruner.py"]
    modules = [re.sub(r"(/__init__)?\.py$", "", source).replace("/", ".") for source in sources]
    lines = [
        "import sys",
        "sys.modules['jax'] = None",
        *(f"import jax_pruner.{m}" for m in modules),
    ]
    command = [sys.executable, "-c", "\n".join(lines)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
