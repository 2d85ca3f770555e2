"""A digest of the source code behind a run's model, by which jobs of different code are told apart."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.digests import digest_value

_MODEL_PACKAGES = ("vqa.models", "vqa.nn")  # the rest of this project does not count


def code_digest(config: Mapping[str, Any]) -> str:
    """Covers each `_target_`'s module and what that imports, without libraries, comments and docstrings."""
    targets = [keys["_target_"] for keys in config.values() if isinstance(keys, dict) and "_target_" in keys]
    waiting = [str(target).rpartition(".")[0] for target in targets]
    named_packages = {module.partition(".")[0] for module in waiting}
    code: dict[str, str] = {}
    while waiting:
        module = waiting.pop()
        package = module.partition(".")[0]
        if module in code or (package == "vqa" and not module.startswith(_MODEL_PACKAGES)):
            continue
        path = _source_file(module)
        if path is None or (package not in named_packages and _is_library(package, path)):
            continue
        parent = module if path.name == "__init__.py" else module.rpartition(".")[0]
        code[module], imports = _parse(path.read_bytes(), parent)
        waiting += [name if _source_file(name) else name.rpartition(".")[0] for name in imports]
    return digest_value(sorted(code.items()))


def _is_library(package: str, path: Path) -> bool:
    return package in sys.stdlib_module_names or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _source_file(module: str) -> Path | None:
    """Finds the module without importing it or its package."""
    package, *inner = module.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):  # a notebook's __main__ has no file
        return None
    if spec is None:
        return None
    folders = [Path(folder, *inner) for folder in spec.submodule_search_locations or []]
    if inner:
        files = [file for folder in folders for file in (folder / "__init__.py", folder.with_suffix(".py"))]
    else:
        files = [Path(spec.origin or "")]
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


@functools.cache
def _parse(source: bytes, package: str) -> tuple[str, list[str]]:
    """The source in a standard layout, and the dotted names that it imports."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        has_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_docstring and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree), list(_imports(tree, package))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
