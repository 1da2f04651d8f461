"""Acts when the job imports a module, without importing it or changing how it loads."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

from . import events

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback(module)` once the module has run, or now if it is loaded already."""
    if name in sys.modules:
        _call(callback, sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def load_when_imported(package: str, patches: dict[str, str]) -> None:
    """For each library, call a `module.function` of this package once the job has imported it.

    The agent has no cached bytecode, so a module that is loaded early costs start-up time.
    """

    def patching(part: str, function: str) -> Callable[[Any], None]:
        def patch(module: Any) -> None:
            getattr(importlib.import_module(f".{part}", package), function)(module)

        patch.__module__ = package
        return patch

    for library, name in patches.items():
        when_imported(library, patching(*name.split(".")))


def _call(callback: Callable[[Any], None], module: ModuleType) -> None:
    with events.reporting_faults(callback.__module__.split(".")[1]):
        callback(module)


class _Finder:
    """Lets the other finders find an awaited module, and wraps the loader that they chose."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            if finder is cls or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Steps aside before the module runs, so that the module sees its real loader."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        for callback in _waiting.pop(self._spec.name, []):
            # A lazy package swaps itself for another object while it runs.
            _call(callback, sys.modules.get(self._spec.name, module))
