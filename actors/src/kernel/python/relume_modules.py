"""Watches imports, to tell when a module's file has changed since, and to have tables printed wide."""

from __future__ import annotations

import contextlib
import os
import sys
import types

from relume_imports import import_standard
from relume_surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

TABLE_COLUMNS = 60
TABLE_WIDTH = 250
MOST_NAMED = 10


class Source:
    """The file of a module in the workspace, as it was at the import."""

    def __init__(self, path: str, cached: str | None) -> None:
        self.path = path
        self.cached = cached
        self.imported = self.reported = self.version()

    def version(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            status = os.stat(self.path)
            return status.st_mtime_ns, status.st_size
        return None

    def has_changed(self) -> bool:
        return self.version() not in (None, self.imported)


class Modules:
    """The first finder on `sys.meta_path`. It only looks at what the others find."""

    def __init__(self, namespace: dict[str, Any], surroundings: Surroundings) -> None:
        self.namespace = namespace
        self.surroundings = surroundings
        self.sources: dict[str, Source] = {}
        self.finding: set[str] = set()
        self.reloads = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another finder may ask all the others too.
        if name in self.finding:
            return None
        self.finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.finding.discard(name)
        if spec and spec.origin:
            self.note(spec, spec.origin)
        return spec

    def note(self, spec: ModuleSpec, path: str) -> None:
        if spec.name in ("pandas", "polars"):
            widen_tables_after_import(spec.loader)
        if not path.startswith(self.surroundings.workspace + "/") or "/site-packages/" in path:
            return
        # Compiled code is checked by whole seconds and the size, which a quick edit may leave as they are.
        if (old := self.sources.get(spec.name)) and old.cached and old.has_changed():
            with contextlib.suppress(OSError):
                os.unlink(old.cached)
        self.sources[spec.name] = Source(path, spec.cached)

    def changed(self) -> dict[str, Source]:
        loaded = [(name, source) for name, source in self.sources.items() if name in sys.modules]
        return {name: source for name, source in loaded if source.has_changed()}

    def reload_changed(self) -> None:
        """Does what `%autoreload` asks, also for the functions and classes that were imported by name."""
        import_standard("importlib")
        import importlib

        for name in reversed(self.changed()):
            module = importlib.reload(sys.modules[name])
            for key in self.names_from(name):
                value = self.namespace[key]
                self.namespace[key] = getattr(module, value.__name__, value)

    def hint(self, code: str) -> str:
        """Names a changed module after the first cell, and after each that seems to use it."""
        names = []
        for name, source in self.changed().items():
            is_used = any(word in code for word in [*name.split("."), *self.names_from(name)])
            if is_used or source.reported != source.version():
                names.append(name)
            source.reported = source.version()
        if not names:
            return ""
        listed = ", ".join(names[:MOST_NAMED])
        advice = "Use importlib.reload, or run `%autoreload 2` once"
        return f"[Changed on disk since the import, so the kernel has the old code: {listed}. {advice}.]\n"

    def names_from(self, module: str) -> list[str]:
        defined = [
            item for item in self.namespace.items() if issubclass(type(item[1]), (type, types.FunctionType))
        ]
        return [name for name, value in defined if value.__module__ == module]


def widen_tables_after_import(loader: Any) -> None:
    execute = loader.exec_module

    def execute_and_widen(module: Any) -> None:
        execute(module)
        # A file in the workspace may have that name too.
        with contextlib.suppress(AttributeError):
            if module.__name__ == "pandas":
                module.set_option("display.max_columns", TABLE_COLUMNS, "display.width", TABLE_WIDTH)
            elif module.__name__ == "polars":
                module.Config.set_tbl_cols(TABLE_COLUMNS).set_tbl_width_chars(TABLE_WIDTH)

    loader.exec_module = execute_and_widen
