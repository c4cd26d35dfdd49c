"""Imports the user's modules in a worker: always from source and, for a baseline, from its checkout."""

import json
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import Distribution
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from .protocol import Checkout

OWN_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[3]


class _UncachedLoader(SourceFileLoader):
    """Cached bytecode is stale after an edit that keeps a file's size and falls in the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class UserModuleFinder:
    """Wraps the other finders, so that it also applies to those of editable installs."""

    def __init__(self, checkout: Checkout | None) -> None:
        self._checkout = checkout
        directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        # On Windows the list includes the prefix itself, which may be the user's directory.
        self._library_directories = [Path(path).resolve() for path in directories if path != sys.prefix]
        self._installed_projects = _find_installed_projects(self._library_directories)

    def install(self, import_paths: Sequence[Path]) -> None:
        sys.path[:] = [str(self._map_path(path)) for path in (*import_paths, Path.cwd())]
        if self._checkout:
            if python_path := os.environ.get("PYTHONPATH"):  # for the app's subprocesses
                mapped_paths = (self._map_path(Path(path)) for path in python_path.split(os.pathsep))
                os.environ["PYTHONPATH"] = os.pathsep.join(map(str, mapped_paths))
            (working_directory := self._map_path(Path.cwd())).mkdir(parents=True, exist_ok=True)
            os.chdir(working_directory)
        sys.meta_path.insert(0, self)

    def is_user_module(self, name: str, path: str) -> bool:
        return name.partition(".")[0] in self._installed_projects or not self._is_library_path(Path(path).resolve())

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if directories := self._list_project_directories(name):
            spec = PathFinder.find_spec(name, directories)
        else:
            finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and self._checkout:
            spec = self._map_spec(spec)
        if directories and not spec:
            raise _create_missing_module_error(name)
        if spec and type(spec.loader) is SourceFileLoader and self.is_user_module(name, spec.loader.path):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        return spec

    def _list_project_directories(self, name: str) -> list[str]:
        """Return where the checkout has the source of a package that `pip install .` copied from the working tree."""
        if not (project := self._installed_projects.get(name)) or (directory := self._map_path(project)) == project:
            return []
        return [str(directory / subdirectory) for subdirectory in ("src", "", "lib", "python")]

    def _map_spec(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not (spec.has_location and spec.origin):
            if spec.submodule_search_locations:  # a namespace package
                locations = [str(self._map_path(Path(path))) for path in spec.submodule_search_locations]
                if locations != list(spec.submodule_search_locations):
                    spec.submodule_search_locations = locations
            return spec
        if (path := self._map_path(Path(spec.origin))) == Path(spec.origin):
            return spec
        if not path.is_file():
            raise _create_missing_module_error(spec.name)
        return spec_from_file_location(spec.name, path)

    def _map_path(self, path: Path) -> Path:
        """Return the checkout's counterpart of a path in the working tree, and any other path unchanged."""
        if not self._checkout:
            return path
        resolved_path = path.resolve()
        repository, directory = self._checkout.repository.resolve(), self._checkout.directory.resolve()
        is_in_working_tree = resolved_path.is_relative_to(repository) and not resolved_path.is_relative_to(directory)
        if not is_in_working_tree or self._is_library_path(resolved_path):
            return path
        return directory / resolved_path.relative_to(repository)

    def _is_library_path(self, path: Path) -> bool:
        return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
            map(path.is_relative_to, [OWN_PACKAGE_DIRECTORY, *self._library_directories])
        )


def _create_missing_module_error(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f"No module named '{name}' in this revision", name=name)


def _find_installed_projects(library_directories: Sequence[Path]) -> dict[str, Path]:
    """Map each top-level module that was installed as a copy of a local directory to that directory."""
    projects: dict[str, Path] = {}
    for path in (*directory.glob("*.dist-info/direct_url.json") for directory in library_directories):
        match json.loads(path.read_bytes()):
            case {"url": str(url), "dir_info": dict(options)} if not options.get("editable"):
                files = [file for file in Distribution.at(path.parent).files or () if file.suffix == ".py"]
                projects |= {file.parts[0].removesuffix(".py"): Path.from_uri(url) for file in files}
    projects.pop(OWN_PACKAGE_DIRECTORY.name, None)
    return projects
