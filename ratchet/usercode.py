"""Loads the user's Python. A function is named `file.py:name` or `module:name`, wherever one is asked for."""

import hashlib
import importlib
import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.text import shorten


def split(reference: str) -> tuple[str, str]:
    """The file or module, and the name in it."""
    found = re.fullmatch(r"(.+\.py|\w[\w.]*):(\w+)", reference)
    if not found:
        raise RatchetError(f"Write the function as file.py:name or module:name, not {reference!r}.")
    return found[1], found[2]


def source_file(root: Path, reference: str) -> str | None:
    """The project's file that `reference` points into. None for an installed module."""
    target, _ = split(reference)
    folder = target.replace(".", "/")
    names = [target] if target.endswith(".py") else [f"{folder}.py", f"{folder}/__init__.py"]
    return next((name for name in names if (root / name).is_file()), None)


def load_function(root: Path, reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = load_object(root, reference)
    if not callable(function):
        raise RatchetError(f"{reference} is not a function. Correct the name.")
    return function


def load_object(root: Path, reference: str) -> Any:
    target, name = split(reference)
    file = source_file(root, reference)
    if target.endswith(".py") and not file:
        raise RatchetError(f"There is no file {target}. Create it, or correct the name.")
    is_package = file != target and (file or "").endswith("/__init__.py")
    module = load_module(root, file) if file and not is_package else _import(root, target)
    if not hasattr(module, name):
        raise RatchetError(f"{target} has no function called {name}. Correct the name.")
    return getattr(module, name)


def _import(root: Path, module: str) -> types.ModuleType:
    _make_importable(root)
    try:
        return importlib.import_module(module)
    except Exception as error:
        cause = shorten(f"{type(error).__name__}: {error}", 500)
        raise RatchetError(f"Cannot import {module}: {cause}") from None


def _make_importable(*folders: Path) -> None:
    sys.path[:0] = [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]


def load_module(root: Path, name: str) -> types.ModuleType:
    """Run one of the project's Python files, once for each version of its text."""
    path, source = (root / name).resolve(), read_text(root, name, "agent.tools")
    version = (path, hashlib.sha256(source.encode()).digest())
    # Under its usual name, the project's other files share it. It must not displace a library, though.
    module_name = ".".join(Path(name).with_suffix("").parts)
    loaded = sys.modules.get(module_name)
    if loaded and not hasattr(loaded, "__ratchet__") and getattr(loaded, "__file__", None) == str(path):
        return loaded
    if module_name in sys.stdlib_module_names or (loaded and not hasattr(loaded, "__ratchet__")):
        module_name = f"_ratchet_{module_name}"
        loaded = sys.modules.get(module_name)
    if loaded and loaded.__ratchet__ == version:
        return loaded
    _make_importable(root, path.parent)
    module = sys.modules[module_name] = types.ModuleType(module_name)
    vars(module).update(__file__=str(path), __ratchet__=version, __package__=module_name.rpartition(".")[0])
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        problem = error if isinstance(error, RatchetError) else f"{type(error).__name__}: {error}"
        raise RatchetError(f"{name}, line {line}: {problem}") from None
    return module
