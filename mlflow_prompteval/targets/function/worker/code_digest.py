"""The digest of a target's code. It is independent of the directory, so a checkout's can be compared with it."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path

from mlflow_prompteval.core import compute_digest

from .protocol import WorkerSpec
from .user_imports import UserModuleFinder


def compute_file_digest(path: str | Path) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError:
        return ""


def track_executed_files(finder: UserModuleFinder) -> dict[str, str]:
    """Return a mapping that gains each of the user's source files, with its digest, however it gets executed."""
    file_digests: dict[str, str] = {}

    def record_event(event: str, arguments: tuple[object, ...]) -> None:
        if event == "exec":
            path = getattr(arguments[0], "co_filename", "")
            if path.endswith(".py") and path not in file_digests and finder.is_user_module("", path):
                file_digests[path] = compute_file_digest(path)

    sys.addaudithook(record_event)
    return file_digests


def compute_code_digest(
    spec: WorkerSpec, finder: UserModuleFinder, preloaded_names: set[str], executed_files: Iterable[str]
) -> str:
    """Cover the user's modules that loading imported, and those that any import statement in them could import.

    `preloaded_names` are the modules that the worker had imported before the target.
    """
    location, _, function_name = spec.location.rpartition(":")
    pending_names = [name for name in list(sys.modules) if name not in preloaded_names]
    file_digests: dict[Path, tuple[str, str]] = {}

    def add_file(name: str, path: Path, package: str) -> None:
        file_digests[path.resolve()] = name, compute_file_digest(path)
        if path.suffix == ".py":
            pending_names.extend(_iter_imported_names(path.read_bytes(), package))

    for file in filter(Path.is_file, map(Path, list(executed_files))):  # also those that are not modules
        add_file("", file, "")
    if location.endswith(".py"):
        add_file("", spec.root / location, "")
    visited_names = set()
    while pending_names:
        if (name := pending_names.pop()) in visited_names:
            continue
        visited_names.add(name)
        if (module_spec := _find_module(name, finder)) and module_spec.has_location and (path := module_spec.origin):
            is_target_package = module_spec.name.partition(".")[0] == location.partition(".")[0]
            if (is_target_package or finder.is_user_module(module_spec.name, path)) and Path(path).is_file():
                add_file(module_spec.name, Path(path), module_spec.parent or "")
    return compute_digest([function_name, sorted(file_digests.values())])


def _find_module(name: str, finder: UserModuleFinder) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this does not execute the parent packages."""
    if name in sys.modules:
        module_spec = getattr(sys.modules[name], "__spec__", None)
        return module_spec if isinstance(module_spec, ModuleSpec) else None
    parent_name, search_path = name.rpartition(".")[0], None
    with suppress(ImportError, KeyError):  # a namespace package requires its parent to be imported
        if parent_name:
            parent = _find_module(parent_name, finder)
            if not (parent and (search_path := parent.submodule_search_locations)):
                return None
        return finder.find_spec(name, search_path)
    return None


def _iter_imported_names(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # in a module that is not imported yet
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                names = [prefix + alias.name for alias in aliases]
            case ast.Call(
                func=ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(str(name)), *_],
            ):
                names = [name]
            case _:
                continue
        for name in names:
            with suppress(ImportError):
                parts = resolve_name(name, package).split(".")
                yield from (".".join(parts[: index + 1]) for index in range(len(parts)))
