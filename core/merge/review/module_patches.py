"""Recognises test code that changes an imported module for the rest of the process, and so for other tests."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

_MUTATING_METHODS = frozenset(
    {
        "update",
        "setdefault",
        "pop",
        "clear",
        "remove",
        "add",
        "append",
        "extend",
        "insert",
        "__setattr__",
        "__setitem__",
    }
)
_DYNAMIC_IMPORTS = frozenset({"__import__", "import_module", "importorskip"})
_MOCK_ATTRIBUTES = frozenset({"return_value", "side_effect"})  # their owner is a mock, which its patcher removes
_LONG_FIXTURE_SCOPES = ("session", "package")
_SCRIPT_BINDING_PATTERN = re.compile(r"(\w+) *= *(?:require|await import)\(|\bimport +(?:\* +as +)?(\w+)")
_GO_PATCH_PATTERN = re.compile(r"(?m)^func init\(|^[ \t]*[\w.]+ = func\(")


def patches_modules(path: str, text: str) -> bool:
    """Return whether the test file `path`, whose content is `text`, may leave a module changed."""
    if path.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return True  # the project's interpreter may be newer than ours
        return has_persistent_patch(module, module.body)
    if path.endswith(".go"):
        return bool(_GO_PATCH_PATTERN.search(text))
    names = "|".join(["global", "globalThis", *map("".join, _SCRIPT_BINDING_PATTERN.findall(text))])
    return bool(re.search(rf"(?:(?<![\w.])(?:{names})|\brequire\([^()]*\))(?:\.\w+)+ *=(?![=>])", text))


def has_persistent_patch(module: ast.Module, statements: Iterable[ast.stmt]) -> bool:
    """Return whether `statements` of `module` change something imported, other than with a self-reverting patch."""
    names = set(_list_imported_names(module))
    patchers, reverted = set[str](), set[str]()  # as source text
    has_stopall = False
    for node in ast.walk(module):
        match node:
            case ast.Assign(targets, value) if _is_imported(value, names):  # an alias, as in `target = app.settings`
                names.update(each.id for each in targets if isinstance(each, ast.Name))
            case ast.Assign(targets, value) if _is_patcher(value):
                patchers.update(map(ast.unparse, targets))
            case ast.Attribute(value, "stop" | "context"):
                reverted.add(ast.unparse(value))
            case ast.Attribute(_, "stopall"):
                has_stopall = True

    def is_persistent(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(value, "start" | "__enter__")):
                source = ast.unparse(value)
                is_patch = source in patchers or "patch" in source or _is_imported(value, names)
                return is_patch and not has_stopall and source not in reverted
            case ast.Call(ast.Attribute(_, "MonkeyPatch") | ast.Name("MonkeyPatch")):
                return ast.unparse(node) not in reverted
        return _is_persistent_mutation(node, names)

    return any(is_persistent(node) for statement in statements for node in ast.walk(statement))


def _list_imported_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((alias.asname or alias.name).partition(".")[0] for alias in node.names)


def _is_persistent_mutation(node: ast.AST, names: set[str]) -> bool:
    match node:
        case ast.Attribute(value, _, ast.Store() | ast.Del()) | ast.Subscript(value, _, ast.Store() | ast.Del()):
            return _is_imported(value, names) and _MOCK_ATTRIBUTES.isdisjoint(ast.unparse(node).split("."))
        case ast.Call(ast.Name("setattr" | "delattr"), [target, *_]):
            return _is_imported(target, names)
        case ast.Call(ast.Attribute(ast.Attribute() | ast.Call() as value, method)) if method in _MUTATING_METHODS:
            return _is_imported(value, names) and ast.unparse(value) != "sys.path"
        case ast.keyword("scope", ast.Constant(scope)):
            return scope in _LONG_FIXTURE_SCOPES
    return False


def _is_imported(node: ast.expr, names: set[str]) -> bool:
    """Return whether `node` is one of `names`, a dynamically imported module, or a member of either."""
    match node:
        case ast.Name(name):
            return name in names
        case ast.Attribute(value) | ast.Subscript(value) | ast.Call(ast.Name("vars" | "getattr"), [value, *_]):
            return _is_imported(value, names)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in _DYNAMIC_IMPORTS
    return False


def _is_patcher(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and "patch" in ast.unparse(node.func)
