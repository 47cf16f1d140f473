"""The statements by which cells made their imports, functions and classes. Pickle cannot save those."""

from __future__ import annotations

import ast
import linecache
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

DEFINERS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Calls that only make a type, and so are safe to run again.
TYPE_MAKERS = {
    "namedtuple",
    "NamedTuple",
    "TypedDict",
    "Enum",
    "IntEnum",
    "NewType",
    "TypeVar",
    "make_dataclass",
}
LAZY_ANNOTATIONS = "from __future__ import annotations\n"
UNBOUND = object()


class Definitions:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        # For each name, in the order of definition: its value, statements, and what must precede them.
        self.known: dict[str, tuple[object, list[ast.stmt], str]] = {}

    def watch(self, tree: ast.Module) -> list[tuple[str, ast.stmt, object]]:
        """What `tree` may define, and the values before it runs. Pass this to `note` afterwards."""
        return [(name, node, self.namespace.get(name, UNBOUND)) for name, node in bindings(tree.body)]

    def note(self, watched: list[tuple[str, ast.stmt, object]]) -> None:
        prefix = (
            LAZY_ANNOTATIONS
            if any(getattr(node, "module", "") == "__future__" for _, node, _ in watched)
            else ""
        )
        for name, node, before in watched:
            value = self.namespace.get(name, UNBOUND)
            if value is UNBOUND or not made(node, value, is_new=value is not before):
                continue
            last_value, statements, _ = self.known.pop(name, (UNBOUND, [], ""))
            # `import a.b` and `import a.c` bind the one name, and both are needed.
            others = [old for old in statements if last_value is value and adds_to(old, node)]
            self.known[name] = (value, [*others, node], prefix)

    def sources(self) -> dict[str, str]:
        """The source of each name that still has the value that it was defined with."""
        return {
            name: prefix + "\n".join(map(ast.unparse, statements))
            for name, (value, statements, prefix) in self.known.items()
            if self.namespace.get(name, UNBOUND) is value
        }

    def run(self, name: str, source: str) -> None:
        file = f"<restored {name}>"
        remember_source(file, source)
        watched = self.watch(ast.parse(source))
        exec(compile(source, file, "exec", dont_inherit=True), self.namespace)
        self.note(watched)


def remember_source(file: str, source: str) -> None:
    """Lets tracebacks and `inspect` show the lines of code that is in no file."""
    linecache.cache[file] = (len(source), None, [line + "\n" for line in source.split("\n")], file)


def bindings(statements: list[Any]) -> Iterator[tuple[str, ast.stmt]]:
    for node in statements:
        if isinstance(node, DEFINERS):
            yield node.name, node
        elif isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], ast.Import([alias])
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, ast.ImportFrom(node.module, [alias], node.level)
        elif isinstance(node, ast.Assign):
            if len(node.targets) == 1 and isinstance(node.targets[0], ast.Name) and defines(node.value):
                yield node.targets[0].id, node
        else:
            for block in ("body", "handlers", "orelse", "finalbody"):
                yield from bindings(getattr(node, block, []))


def defines(value: ast.expr) -> bool:
    called = value.func if isinstance(value, ast.Call) else None
    return isinstance(value, ast.Lambda) or getattr(called, "attr", getattr(called, "id", "")) in TYPE_MAKERS


def made(node: Any, value: Any, is_new: bool) -> bool:
    """Whether `value` came from this statement, and not from another branch or a later assignment."""
    if isinstance(node, ast.Import):
        alias = node.names[0]
        return alias.name in sys.modules and value is sys.modules.get(
            alias.name if alias.asname else alias.name.partition(".")[0]
        )
    if isinstance(node, ast.ImportFrom):
        module = sys.modules.get(node.module or "")
        return module is not None and vars(module).get(node.names[0].name, UNBOUND) is value
    if not is_new:
        return False
    if getattr(node, "decorator_list", None):
        return True
    if type(value) is type(made):
        return bool(value.__code__.co_firstlineno == getattr(node, "value", node).lineno)
    if isinstance(node, ast.ClassDef):
        return isinstance(value, type) and value.__name__ == node.name
    return isinstance(node, ast.Assign) and (isinstance(value, type) or type(value).__module__ == "typing")


def adds_to(old: ast.stmt, new: ast.stmt) -> bool:
    return (
        isinstance(old, ast.Import) and isinstance(new, ast.Import) and old.names[0].name != new.names[0].name
    )
