"""Finds the files that code depends on, by reading its imports and its string literals."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath

from mlflow_prompteval.core import parse_target_name

type ModuleName = tuple[str, ...]


class ReferenceIndex:
    """Resolves references to the given files of the work tree. It may find too many, and misses computed names."""

    def __init__(self, paths: Iterable[Path], root: Path) -> None:
        self._modules: dict[ModuleName, list[Path]] = defaultdict(list)
        self._data_files: dict[str, list[Path]] = defaultdict(list)  # by file name and by directory name
        for path in paths:
            parts = path.relative_to(root).parts
            if path.suffix == ".py":
                name = parts[:-1] if path.stem == "__init__" else (*parts[:-1], path.stem)
                for start in range(len(name)):  # Any directory may be on sys.path.
                    self._modules[name[start:]].append(path)
            else:
                for part in parts[-2:]:
                    self._data_files[part].append(path)

    def find_dependencies(self, config_value: object, directory: Path) -> set[Path]:
        """Return the files that the `python:` references in `config_value` load, relative to `directory`."""
        paths: set[Path] = set()
        pending = [
            path for location in list_code_locations(config_value) for path in self._find_files(location, directory)
        ]
        while pending:
            if (path := pending.pop()) not in paths:
                paths.add(path)
                pending += self._list_references(path) if path.suffix == ".py" else ()
        return paths

    def _find_files(self, location: str, directory: Path) -> list[Path]:
        return [(directory / location).resolve()] if location.endswith(".py") else self._find_modules(location)

    def _find_modules(self, dotted_name: str) -> list[Path]:
        """Importing a module also executes each package that contains it."""
        name = tuple(dotted_name.split("."))
        return [path for end in range(len(name)) for path in self._modules.get(name[: end + 1], ())]

    def _list_references(self, path: Path) -> Iterator[Path]:
        try:
            tree = ast.parse(path.read_bytes())
        except OSError, SyntaxError, ValueError:
            return
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    yield from (path for alias in names for path in self._find_modules(alias.name))
                case ast.ImportFrom(module, names):
                    dotted_names = (f"{module}.{alias.name}" if module else alias.name for alias in names)
                    yield from (path for name in dotted_names for path in self._find_modules(name))
                case ast.Constant(str(text)):
                    yield from self._data_files.get(PurePath(text).name, ())


def list_code_locations(config_value: object) -> list[str]:
    """Return the file or module of each `python:` reference in a config value, at any depth."""
    match config_value:
        case str(name) if (target_name := parse_target_name(name)).kind == "function":
            return [target_name.location.rpartition(":")[0] or target_name.location]
        case Mapping():
            return list_code_locations(list(config_value.values()))
        case list() | tuple():
            return [location for item in config_value for location in list_code_locations(item)]
    return []
