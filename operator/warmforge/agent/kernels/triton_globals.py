"""Tells whether Triton's key covers all that a compiled kernel was made from.

The key has the source of the kernel and of the jit functions that it calls. It omits a value such as `config.BLOCK`,
a global dtype, a helper's default argument, and the body of an `extern` function. Of an object that is passed as a
`tl.constexpr`, it has only the printed form. A kernel that reads more would be served stale after that changes.
"""

import ast
import builtins
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from warmforge.agent.kernels.fingerprint import FileVersion

_LOCATION = re.compile(r'loc\("([^"]+)":(\d+):\d+\)')
_PRINTS_WHILE_COMPILING = "static_print"
_OF_A_DTYPE = re.compile(
    r"is_(?:fp|bf|u?int|floating|bool|ptr)\w*|\w+_bitwidth|itemsize|fp_mantissa_width|exponent_bias"
)
_OF_A_TENSOR = frozenset(("dtype", "type", "element_ty", "scalar", "shape", "block_shape", "strides", "numel", "T"))


def key_covers_kernel(ir: str, compiled: int, covered: tuple[str, ...], *, hashes_constants: bool) -> bool:
    """`ir` is the kernel's first IR, which names the lines that it came from, and `compiled` is that file's time.

    Sources under the folders `covered` need no check. Recent versions of Triton hash a global `tl.constexpr`.
    """
    lines = defaultdict(set)
    for path, line in _LOCATION.findall(ir):
        lines[path].add(int(line))
    try:
        files = {path: FileVersion.of(path, os.stat(path)) for path in lines}
        used = [
            (module, function)
            for path, file in files.items()
            if not path.startswith(covered)
            for module in [_read_module(file)]
            for function in module.functions_at(lines[path])
        ]
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False
    if not files or any(file.changed > compiled for path, file in files.items() if not path.startswith(covered)):
        return False
    called = frozenset(function.name for _, function in used)
    return all(module.is_covered(function, called, hashes_constants, set()) for module, function in used)


@functools.cache
def hashes_constants(package: str) -> bool:
    try:
        with open(f"{package}/runtime/jit.py", "rb") as file:
            return re.search(rb"self\.hash \+= [^=]{0,200}used_global_vals", file.read()) is not None
    except OSError:
        return False


class _SourceModule:
    def __init__(self, tree: ast.Module) -> None:
        self._kernels = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and _is_jit(node)]
        self._bindings: dict[str, list[ast.AST]] = defaultdict(list)
        for name, node in _bindings(tree):
            self._bindings[name].append(node)
        self._constants = {name for name, nodes in self._bindings.items() if any(map(_is_constant, nodes))}

    def functions_at(self, lines: set[int]) -> list[ast.FunctionDef]:
        found = {}
        for line in lines:
            around = [kernel for kernel in self._kernels if kernel.lineno <= line <= (kernel.end_lineno or 0)]
            if not around:
                raise ValueError("the line is in no jit function")
            found[around[0].lineno] = around[0]
        return list(found.values())

    def is_covered(self, function: ast.FunctionDef, called: frozenset[str], constants: bool, seen: set[int]) -> bool:
        if function.lineno in seen:
            return True
        seen.add(function.lineno)
        nodes = [node for part in (function.args, *function.body) for node in ast.walk(part)]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        if any(node.attr == _PRINTS_WHILE_COMPILING for node in attributes):
            return False
        if _looks_into_object(nodes, own, self._constants):
            return False
        defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
        if any(
            isinstance(node, ast.Name) and node.id in self._constants for each in defaults for node in ast.walk(each)
        ):
            return False
        leads_to_jit = {part for node in attributes if node.attr in called for part in ast.walk(node)}
        names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in leads_to_jit} - own
        for name in names:
            bindings = self._bindings.get(name, [])
            if name == _PRINTS_WHILE_COMPILING or not (bindings or hasattr(builtins, name)):
                return False
            for node in bindings:
                if isinstance(node, ast.FunctionDef):
                    is_fine = _is_jit(node) and self.is_covered(node, called, constants, seen)
                else:
                    is_fine = _is_from_triton(node, name) or name in called or (constants and _is_constant(node))
                if not is_fine:
                    return False
        return True


@functools.lru_cache(maxsize=64)
def _read_module(file: FileVersion) -> _SourceModule:
    with open(file.path, "rb") as source:
        return _SourceModule(ast.parse(source.read()))


def _bindings(scope: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each name that is bound where a kernel may find it, with the statement that binds it."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
            if isinstance(node, ast.FunctionDef) and not any(_is_jit(inner) for inner in list(ast.walk(node))[1:]):
                continue
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((alias.asname or alias.name.partition(".")[0], node) for alias in node.names)
        elif isinstance(node, ast.arg):
            yield node.arg, node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, scope
        yield from _bindings(node)


def _looks_into_object(nodes: list[ast.AST], own: set[str], global_constants: set[str]) -> bool:
    """Whether a function calls a value, or reads an attribute of one that may be neither a tensor nor a dtype."""
    arguments = (node for node in nodes if isinstance(node, ast.arg))
    constants = global_constants | {
        node.arg for node in arguments if node.annotation and "constexpr" in ast.unparse(node.annotation)
    }
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        root = node
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if not isinstance(root, ast.Name) or not (root.id in own or root.id in constants):
            continue
        if isinstance(node, ast.Attribute):
            fits_tensor = root.id not in constants and (node in callees or node.attr in _OF_A_TENSOR)
            if not (fits_tensor or _OF_A_DTYPE.fullmatch(node.attr)):
                return True
        elif node in callees:
            return True
    return False


def _is_jit(node: ast.AST) -> bool:
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    return any(_last_name(each.func if isinstance(each, ast.Call) else each) == "jit" for each in decorators)


def _is_from_triton(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Import):
        roots = [(each.asname, each.name.partition(".")[0]) for each in node.names]
        return all(root in ("triton", "math") for alias, root in roots if (alias or root) == name)
    # Under another name, `float16 as DTYPE` could become `bfloat16 as DTYPE` with no change to the key.
    return (
        isinstance(node, ast.ImportFrom)
        and not node.level
        and (node.module or "").partition(".")[0] == "triton"
        and all(each.asname != name or each.name == "language" for each in node.names)
    )


def _is_constant(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
    return isinstance(value, ast.Call) and _last_name(value.func) == "constexpr"


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
