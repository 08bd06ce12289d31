"""Which statements of a sweep file are the task's code, and which only say what to ask of it.

Every statement that runs when a worker imports the file counts, unless it is shown to serve only the grid
and the question, or to do nothing.
"""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

MUTATORS = {"update", "append", "extend", "insert", "add", "pop", "remove", "clear", "setdefault", "discard"}
LIBRARY_SETTER = re.compile(r"_?(set|enable|disable|use)_\w+|putenv")
DYNAMIC = {"globals", "vars", "eval", "exec", "__name__"}  # with these, code can reach any global
CHANGING = {
    *DYNAMIC,
    "setattr",
    "delattr",
    "open",
    "__import__",
}  # the builtins whose call can have an effect
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Target = tuple[str, ...]  # a global, and attributes of it


def relevant(module: ast.Module, roots: Iterable[str]) -> list[ast.stmt]:
    """Return the statements of a sweep file that can affect the functions named in `roots`."""
    statements = [part for statement in module.body for part in one_name_each(statement)]
    imports = [s for s in statements if isinstance(s, ast.Import | ast.ImportFrom)]
    engine = {name for s in imports if "orchestrator" in ast.unparse(s) for name in touched(s)}
    libraries = {name for s in imports for name in touched(s)} - engine
    definitions = [s for s in statements if isinstance(s, DEFINITIONS)]
    own = {s.name for s in definitions}
    asking = asking_statements(statements)
    rest = [s for s in statements if s not in asking]
    of_question = reach({name for s in asking for name in names(s)}, rest)
    harmless = (engine | {"grid", "zipped", "plot"} | set(dir(builtins)) - CHANGING) - own

    def has_effect(statement: ast.stmt) -> bool:
        bound = touched(statement)
        if statement in imports:
            return not bound <= of_question | engine
        if bound and bound <= of_question - libraries - own:
            return False
        return not (bound <= of_question and isinstance(statement, DEFINITIONS)) and acts(statement, harmless)

    kept = {s for s in rest if has_effect(s)}
    needed = set(roots).union(*map(names, kept))
    while True:
        is_dynamic = not DYNAMIC.isdisjoint(needed)
        needed |= {name for s in rest if is_dynamic for name in touched(s)} - of_question
        changers = {s.name for s in definitions if any(target[0] in needed for target, _ in written(s))}
        changers |= {s.name for s in definitions if reach({s.name}, definitions) & changers}
        more = {s for s in rest if s not in kept and affects(s, needed - engine, changers)}
        more |= {s for s in asking if isinstance(s, DEFINITIONS) and s.name in needed} - kept
        if not more:
            return [s for s in statements if s in kept]
        kept |= more
        needed = needed.union(*map(names, more), *map(touched, more))


def asking_statements(statements: Sequence[ast.stmt]) -> set[ast.stmt]:
    """Return those that make a sweep or use one, and the block that only the driver runs."""
    found = {s for s in statements if is_main_guard(s)}
    sweeps = {"Sweep"}
    for statement in statements:
        attributes = {node.attr for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        if "Sweep" in attributes or not sweeps.isdisjoint(names(statement) - local_names(statement)):
            found.add(statement)
            if isinstance(statement, (ast.Assign, ast.AnnAssign, *DEFINITIONS)):
                sweeps |= touched(statement)
    return found


def reach(roots: set[str], statements: Sequence[ast.stmt]) -> set[str]:
    """Return these globals, and all that their values are made from."""
    while more := {n for s in statements if touched(s) & roots for n in names(s) | touched(s)} - roots:
        roots = roots | more
    return roots


def acts(statement: ast.stmt, harmless: set[str]) -> bool:
    """Return whether running a statement may do more than bind a name."""
    if isinstance(statement, DEFINITIONS):
        is_class = isinstance(statement, ast.ClassDef)
        runs_code = is_class and any(acts(part, harmless) for part in statement.body)
        return bool(statement.decorator_list or getattr(statement, "bases", None) or runs_code)
    nodes = list(ast.walk(statement))
    calls = any(isinstance(node, ast.Call) and root_of(node) not in harmless for node in nodes)
    return calls or any(is_written(node) and not isinstance(node, ast.Name) for node in nodes)


def affects(statement: ast.stmt, needed: set[str], changers: set[str]) -> bool:
    """Return whether a statement binds a global that is needed, gives it another name, or calls a changer."""
    if not touched(statement).isdisjoint({*needed, "*"}):
        return True
    if isinstance(statement, DEFINITIONS):
        return False
    value = getattr(statement, "value", None)
    is_alias = isinstance(value, ast.Name | ast.Attribute | ast.Subscript) and root_of(value) in needed
    return is_alias or not changers.isdisjoint(names(statement))


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def one_name_each(statement: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
    elif isinstance(statement, ast.Import):
        yield from (ast.Import([alias]) for alias in statement.names)
    else:
        yield statement


def names(node: ast.AST) -> set[str]:
    """Return the globals that a statement names."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)} - local_names(node)


def local_names(statement: ast.AST) -> set[str]:
    """Return the names that mean something else inside a definition or a lambda than outside it."""
    nodes = list(ast.walk(statement))
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return set()
    local = {node.id for node in nodes if isinstance(node, ast.Name) and is_written(node)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    outer = [*statement.decorator_list, *statement.args.defaults, *filter(None, statement.args.kw_defaults)]
    local -= {node.id for part in outer for node in ast.walk(part) if isinstance(node, ast.Name)}
    return local - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def is_written(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def root_of(node: Any) -> str | None:
    """Return the name that `a.b(1)[2]` begins with."""
    while isinstance(node, ast.Expr | ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def touched(node: ast.AST) -> set[str]:
    """Return the globals that running `node` binds, or may change through a method or an attribute."""
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.split(".")[0]}
    if isinstance(node, ast.comprehension | ast.Lambda):
        return set()
    if (isinstance(node, ast.Expr) or is_written(node)) and (root := root_of(node)):
        return {root}
    return set().union(*map(touched, ast.iter_child_nodes(node)))


def written(statement: ast.stmt) -> Iterator[tuple[Target, int]]:
    """Yield the globals, and attributes of globals, that `statement` changes, each with its line."""
    local = local_names(statement)
    if isinstance(statement, ast.ClassDef):
        local = set().union(*map(local_names, statement.body), *map(touched, statement.body))
    for node in ast.walk(statement):
        changed: ast.expr | None = None
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in MUTATORS:
                changed = node.func.value
            elif LIBRARY_SETTER.fullmatch(node.func.attr):
                changed = node.func
        elif isinstance(node, ast.expr) and is_written(node):
            changed = node
        if changed and (target := target_of(changed)) and target[0] not in local:
            yield target, changed.lineno


def target_of(node: ast.expr) -> Target:
    """Return `a.b[0].c` as ("a", "b"): the whole container is what changes."""
    steps: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        steps = [node.attr, *steps] if isinstance(node, ast.Attribute) else []
        node = node.value
    return (node.id, *steps) if isinstance(node, ast.Name) else ()
