"""The pytest plugin. pytest reads every attribute of this module, so the lazy imports are in `hooks`."""

from .hooks import prompteval, pytest_addoption, pytest_collect_file
