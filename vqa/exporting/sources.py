"""An export's code: answer.py, the files of this package that it imports, and their requirements."""

import ast
import re
import sys
from importlib.metadata import version
from pathlib import Path

RUNTIME = "vqa_runtime"  # the copies' package, under a name that an installed `vqa` cannot shadow
PACKAGE = Path(__file__).parents[1]
REQUIREMENTS = {  # by the name that is imported
    "numpy": "numpy",
    "onnxruntime": "onnxruntime",
    "PIL": "pillow",
    "rapidfuzz": "rapidfuzz",
    "regex": "regex",
    "tokenizers": "tokenizers",
}
_OWN_NAME = re.compile(r'(from |files\(")vqa\b')


def write_sources(folder: Path) -> None:
    script = PACKAGE / "exporting" / "answer.py"
    _copy(script, folder / script.name)
    for path in _imported_by(script, set()):
        place = folder / RUNTIME / path.relative_to(PACKAGE)
        for source in (path, *path.parent.glob("*.json")):
            _copy(source, place.with_name(source.name))
        (place.parent / "__init__.py").touch()  # empty, as the package's own may import more
    lines = [f"{name}=={version(name)}" for name in REQUIREMENTS.values()]
    lines = ["# The versions that this export was checked with.", *lines, "# pydicom>=3  # for DICOM files\n"]
    (folder / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")


def _imported_by(path: Path, found: set[Path]) -> set[Path]:
    """Adds the package's files that importing `path` runs. Imports within a function or an `if` are not."""
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for library, *names in ((prefix + alias.name).split(".") for alias in node.names):
                if library == "vqa":
                    files = (
                        PACKAGE.joinpath(*parts).with_suffix(".py") for parts in (names[:-1], names) if parts
                    )
                    if (file := next(file for file in files if file.is_file())) not in found:
                        found.add(file)
                        _imported_by(file, found)
                elif library not in sys.stdlib_module_names and library not in REQUIREMENTS:
                    raise ImportError(f"Exports carry {path}, so it must not import {library}.")
    return found


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(_OWN_NAME.sub(rf"\1{RUNTIME}", source.read_text(encoding="utf-8")), encoding="utf-8")
