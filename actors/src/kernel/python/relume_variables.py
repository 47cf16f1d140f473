"""Saves a kernel's variables to a file, and restores them in another. docs/kernel.md gives the format."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import time
import types

from relume_definitions import Definitions
from relume_imports import import_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, BinaryIO

FORMAT = 1
# The last that numbers shared objects explicitly, so a value that fails to load cannot shift the others'.
PICKLE_PROTOCOL = 3
OFFSET_BYTES = 8
REASON_CHARACTERS = 120


class TookTooLong(BaseException):
    pass


class Variables:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.definitions = Definitions(namespace)
        self.path_at_start = sys.path[:]
        self.environment_at_start = dict(os.environ)
        self.interruptions: list[str] = []

    def save(self, path: str, seconds: float) -> list[tuple[str, str]]:
        """Writes the file, and returns each name that is not in it with the reason. Call it in a fork."""
        deadline = time.monotonic() + seconds
        sources = self.definitions.sources()
        new_pickler = pickler_type(set(sources))
        values, unsaved, shared = [], [], None
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            for name, attribute, value in self.values(sources):
                offset, pickler = file.tell(), new_pickler(file, PICKLE_PROTOCOL)
                if shared:
                    pickler.memo = shared.memo
                try:
                    # Half of what is left, so that one slow value leaves time for the others.
                    with time_limit((deadline - time.monotonic()) / 2):
                        pickler.dump(value)
                except BaseException as error:
                    if isinstance(error, OSError) and error.errno:
                        file.flush()  # A full disk is no fault of this value, and fails here again.
                    file.truncate(file.seek(offset))
                    unsaved.append((label(name, attribute), reason(error)))
                else:
                    values.append((name, attribute, offset))
                    shared = pickler
            offset = file.tell()
            contents = {"format": FORMAT, "sources": sources, "values": values, **self.surroundings()}
            file.write(json.dumps(contents).encode() + offset.to_bytes(OFFSET_BYTES, "little"))
            file.flush()
            os.fsync(file.fileno())
        return unsaved

    def values(self, sources: dict[str, str]) -> Iterator[tuple[str, str | None, object]]:
        """What source alone does not give back: variables, evaluated defaults, and the data in classes."""
        for name, value in list(self.namespace.items()):
            if name not in sources:
                if isinstance(name, str) and not is_special(name):
                    yield name, None, value
            elif isinstance(value, types.FunctionType) and value.__globals__ is self.namespace:
                for attribute in ("__defaults__", "__kwdefaults__"):
                    if getattr(value, attribute):
                        yield name, attribute, getattr(value, attribute)
            elif type(value) is type and value.__module__ == "__main__":
                for attribute, data in vars(value).items():
                    if not (is_special(attribute) or callable(data) or hasattr(type(data), "__get__")):
                        yield name, attribute, data

    def surroundings(self) -> dict[str, object]:
        folder = None
        with contextlib.suppress(OSError):
            folder = os.getcwd()
        added = [(index, entry) for index, entry in enumerate(sys.path) if entry not in self.path_at_start]
        changed = {
            name: value for name, value in os.environ.items() if self.environment_at_start.get(name) != value
        }
        return {
            "folder": folder,
            "path": [(index, str(entry)) for index, entry in added],
            "environment": changed,
        }

    def restore(self, path: str) -> list[tuple[str, str]]:
        """Returns each name that did not come back, with the reason."""
        try:
            with open(path, "rb") as file:
                end = file.seek(-OFFSET_BYTES, os.SEEK_END)
                start = file.seek(int.from_bytes(file.read(), "little"))
                contents = json.loads(file.read(end - start))
                if contents["format"] > FORMAT:
                    raise ValueError("a newer relume saved them")
                return self.restore_from(file, contents)
        except (OSError, ValueError, KeyError, OverflowError) as error:
            return [("all saved variables", reason(error))]

    def restore_from(self, file: BinaryIO, contents: dict[str, Any]) -> list[tuple[str, str]]:
        os.environ.update(contents["environment"])
        for index, entry in contents["path"]:
            if entry not in sys.path:
                sys.path.insert(index, entry)
        with contextlib.suppress(OSError, TypeError):
            os.chdir(contents["folder"])
        values = {
            label(name, attribute): (name, attribute, offset)
            for name, attribute, offset in contents["values"]
        }
        sources = contents["sources"]
        undefined = self.attempt(sources, lambda name: self.definitions.run(name, sources[name]))
        unloaded = self.attempt(values, self.loader(file, values))
        # A definition may need a variable, and a variable a definition. Loading all values last also undoes
        # whatever a decorator did to them.
        while len(
            still := self.attempt(undefined, lambda name: self.definitions.run(name, sources[name]))
        ) < len(undefined):
            undefined, unloaded = still, self.attempt(values, self.loader(file, values))
        lost = {**still, **unloaded}
        return [
            (name, why) for name, why in lost.items() if name.partition(".")[0] not in still or name in still
        ]

    def loader(self, file: BinaryIO, values: dict[str, tuple[str, str | None, int]]) -> Callable[[str], None]:
        import_standard("pickle")
        import pickle

        loaded: list[pickle.Unpickler] = []

        def load(key: str) -> None:
            name, attribute, offset = values[key]
            file.seek(offset)
            unpickler = pickle.Unpickler(file)
            if loaded:
                unpickler.memo = loaded[0].memo
            value = unpickler.load()
            loaded[:] = [unpickler]
            if attribute:
                setattr(self.namespace[name], attribute, value)
            else:
                self.namespace[name] = value

        return load

    def attempt(self, names: dict[str, Any], restore: Callable[[str], None]) -> dict[str, str]:
        failed = {}
        for name in names:
            if self.interruptions.count(name) >= 2:
                failed[name] = "restoring it was interrupted twice"
                continue
            try:
                restore(name)
            except KeyboardInterrupt:
                self.interruptions.append(name)
                raise
            except BaseException as error:
                failed[name] = reason(error)
        return failed


def pickler_type(defined: set[str]) -> Any:
    import_standard("pickle")
    import importlib
    import pickle

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.ModuleType):
                return importlib.import_module, (value.__name__,)
            is_code = isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__"
            if is_code and value.__qualname__.partition(".")[0] not in defined:
                raise pickle.PicklingError(f"the source of {value.__qualname__} is not known")
            return NotImplemented

    return Pickler


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def give_up(_signal: int, _frame: object) -> None:
        raise TookTooLong("saving it took too long")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def label(name: str, attribute: str | None) -> str:
    return f"{name}.{attribute}" if attribute else name


def reason(error: BaseException) -> str:
    text = type(error).__name__
    with contextlib.suppress(Exception):
        text = str(error) or text
    return text[:REASON_CHARACTERS].encode("utf-8", "replace").decode()
