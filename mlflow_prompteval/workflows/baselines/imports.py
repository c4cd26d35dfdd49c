"""Lets this process import a checkout's modules, which have the same names as those of the work tree."""

import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from .checkout import TemporaryCheckout

RUNNING_PACKAGES = ("__main__", __name__.partition(".")[0])


class ImportScope:
    """The user's modules as a checkout has them. They persist from one activation to the next."""

    def __init__(self, repository_root: Path, checkout: TemporaryCheckout) -> None:
        self._repository_root, self._checkout = repository_root, checkout
        self._modules: dict[str, ModuleType] = {}
        directories = [*site.getsitepackages(), site.getusersitepackages(), sys.base_prefix]
        resolved = (Path(directory).resolve() for directory in directories)
        self._installation_directories = [path for path in resolved if path.is_relative_to(repository_root)]

    @contextmanager
    def activate(self) -> Iterator[None]:
        search_path, work_tree_modules = sys.path[:], self._unload_modules(self._repository_root)
        sys.path[:] = map(self._map_entry, search_path)
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            self._modules = self._unload_modules(self._checkout.root)
            sys.path[:] = search_path
            sys.modules.update(work_tree_modules)

    def _map_entry(self, entry: str) -> str:
        path = Path(entry).resolve()
        return str(self._checkout.map_path(path)) if self._is_user_path(path, self._repository_root) else entry

    def _unload_modules(self, root: Path) -> dict[str, ModuleType]:
        names = [
            name
            for name, module in sys.modules.copy().items()
            if name.partition(".")[0] not in RUNNING_PACKAGES
            and any(self._is_user_path(Path(location), root) for location in _list_locations(module))
        ]
        return {name: sys.modules.pop(name) for name in names}

    def _is_user_path(self, path: Path, root: Path) -> bool:
        return path.is_relative_to(root) and not any(map(path.is_relative_to, self._installation_directories))


def _list_locations(module: object) -> list[str]:
    """Read the module's dictionary, because attribute access would load a lazy module."""
    attributes = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    if isinstance(file := attributes.get("__file__"), str):
        return [file]
    return list(getattr(attributes.get("__path__"), "_path", ()))  # of a namespace package
