"""Pickles values one after another, so that they keep what they share and one's failure spares the rest."""

from __future__ import annotations

import sys
import types

from relume_imports import import_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

# This is the last protocol that numbers shared objects explicitly. With a later one, a value that fails to
# load would shift the numbers of the others.
PROTOCOL = 3


class Writer:
    def __init__(self, file: BinaryIO, namespace: dict[str, Any], defined: set[str]) -> None:
        self.file = file
        self.new_pickler = pickler_type(defined, {id(value) for value in namespace.values()})
        self.pickler = self.new_pickler(file, PROTOCOL)
        self.mark: list[None] = []
        self.offset = 0

    def write(self, value: object) -> int:
        """Returns the value's offset. If this raises, call `undo`."""
        self.mark = []
        self.offset = self.file.tell()
        self.pickler.dump((self.mark, value))
        return self.offset

    def undo(self) -> None:
        # The mark was the first object of the failed value, so its number tells what to forget.
        memo = self.pickler.memo.copy()
        first = memo.get(id(self.mark), (len(memo),))[0]
        self.pickler = self.new_pickler(self.file, PROTOCOL)
        self.pickler.memo = {key: entry for key, entry in memo.items() if entry[0] < first}
        self.file.truncate(self.file.seek(self.offset))


class Reader:
    """A reader that is not `careful` must read every value in order, and is of no use after a failure."""

    def __init__(self, file: BinaryIO, careful: bool) -> None:
        import_standard("pickle")
        self.file = file
        self.careful = careful
        self.last: Any = None

    def read(self, offset: int) -> Any:
        import pickle

        unpickler = self.last
        # A copy of the memo costs time, and keeps a failure's half-built objects from any later value.
        if self.careful or not unpickler:
            self.file.seek(offset)
            unpickler = pickle.Unpickler(self.file)
            if self.last:
                unpickler.memo = self.last.memo
        _, value = unpickler.load()
        self.last = unpickler
        return value


def pickler_type(defined: set[str], variables: set[int]) -> Any:
    import_standard("importlib")
    import_standard("pickle")
    import importlib
    import pickle

    finalizer = getattr(sys.modules.get("weakref"), "finalize", None)
    array = getattr(sys.modules.get("numpy"), "ndarray", None)

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.ModuleType):
                return importlib.import_module, (value.__name__,)
            if type(value) is finalizer:
                raise pickle.PicklingError("it cleans up when its process ends")
            if type(value) is array and type(value.base) is array and id(value.base) in variables:
                return as_view(value)
            is_code = isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__"
            if is_code and value.__qualname__.partition(".")[0] not in defined:
                raise pickle.PicklingError(f"the source of {value.__qualname__} is not known")
            return NotImplemented

    return Pickler


def as_view(view: Any) -> Any:
    """numpy would pickle a slice of another variable as a copy."""
    base = view.base
    if view.dtype.hasobject or not base.flags.c_contiguous or not view.size:
        return NotImplemented
    offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    return type(view), (view.shape, view.dtype, base, offset, view.strides)
