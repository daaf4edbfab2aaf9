"""Writes the small function that calls an agent which needs more than the user's message."""

import ast
import copy
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ratchet.agents.entry_point import FIELDS, package_home
from ratchet.files import read_text
from ratchet.usercode import source_file

FILE_NAME = "ratchet_entry.py"
_MESSAGE_NAMES = (
    "message",
    "question",
    "query",
    "input",
    "text",
    "request",
    "prompt",
    "task",
    "msg",
    "ticket",
)
_HISTORY_NAMES = ("history", "conversation", "chat_history", "past_messages")
_CONVERSATION_IDS = ("session_id", "thread_id", "chat_id", "conversation_id")
_EMPTY = {"list": "[]", "sequence": "[]", "dict": "{}", "mapping": "{}", "set": "set()", "tuple": "()"}
_HEAD = '"""How Ratchet calls the agent. `ratchet init` wrote this, and you may edit it."""\n\n'

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Wrapper(NamedTuple):
    file: str
    source: str
    reason: str  # why it is needed, and what to check in it

    @property
    def entry(self) -> str:
        return f"{self.file}:answer"


def wrapper_for(root: Path, entry: str) -> Wrapper | None:
    """None if the entry can be called as it is. The agent's code is read, and not run."""
    if not (file := source_file(root, entry)):
        return None
    try:
        tree = ast.parse(read_text(root, file))
    except (SyntaxError, ValueError):  # running it will say so, or a newer Python reads it
        return None
    name, home = entry.partition(":")[2], package_home(root / file, root)
    module = ".".join((root / file).relative_to(home).with_suffix("").parts).removesuffix(".__init__")
    function = next((n for n in reversed(tree.body) if isinstance(n, _Function) and n.name == name), None)
    if function and not _needs_more(function):
        return None
    path = (home / FILE_NAME).relative_to(root).as_posix()
    if source := _from_example(tree, module, name):
        reason = f"It calls {name} as the `__main__` block of {file} does, with the same set-up each time."
        return Wrapper(path, _HEAD + source, reason)
    if function:
        reason = f"{name} needs more than the message. Check the values that it is given there."
        return Wrapper(path, _HEAD + _from_signature(function, module), reason)
    return None


def _parameters(function: _Function) -> tuple[list[ast.arg], list[ast.arg]]:
    """All of them, and those with no default."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    named = [
        one for one, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default
    ]
    return positional + arguments.kwonlyargs, positional[: len(positional) - len(arguments.defaults)] + named


def _needs_more(function: _Function) -> bool:
    every, required = _parameters(function)
    return any(one is not every[0] and one.arg not in FIELDS for one in required) or (
        bool(required) and _message_parameter(every, required) is not every[0]
    )


def _message_parameter(every: list[ast.arg], required: list[ast.arg]) -> ast.arg:
    own = [one for one in required if one is every[0] or one.arg not in FIELDS]
    by_name = (one for word in ("messages", *_MESSAGE_NAMES) for one in own if one.arg.endswith(word))
    texts = (one for one in own if _kind(one) in ("str", "") and not one.arg.endswith("id"))
    return next(by_name, None) or next(texts, own[0])


def _kind(parameter: ast.arg) -> str:
    """The outer name in its annotation, such as `list` for `typing.List[str]`."""
    written = ast.unparse(parameter.annotation).strip("'") if parameter.annotation else ""
    return "None" if "None" in written.split(" | ") else written.partition("[")[0].rpartition(".")[2]


def _from_signature(function: _Function, module: str) -> str:
    every, required = _parameters(function)
    message = _message_parameter(every, required)
    values = {one.arg: "message" if one is message else _value(one, module) for one in required}
    if message.arg.endswith("messages"):
        values[message.arg] = "messages"
    by_position = {one.arg for one in function.args.posonlyargs}
    lines = "".join(f"        {'' if n in by_position else f'{n}='}{value},\n" for n, value in values.items())
    head = f"import {module}\n\n\ndef answer(message, messages, vars, conversation_id):\n"
    about = '    """`vars` are those of the case, and of agent.vars in ratchet.yaml."""\n'
    return f"{head}{about}    return {module}.{function.name}(\n{lines}    )\n"


def _value(parameter: ast.arg, module: str) -> str:
    name, kind = parameter.arg, _kind(parameter)
    if name.endswith(_HISTORY_NAMES) or name == "messages":
        return "messages[:-1]"
    if name in _CONVERSATION_IDS:
        return "conversation_id"
    if kind in ("str", ""):
        return f'vars.get("{name}", "")'
    if kind in ("int", "float"):
        return f'{kind}(vars.get("{name}", 0))'
    if kind == "bool":
        return f'vars.get("{name}", "").lower() == "true"'
    if kind in ("None", "Optional", "Any"):
        return f'vars.get("{name}")'
    assert parameter.annotation
    return _EMPTY.get(kind.lower()) or f"{module}.{ast.unparse(parameter.annotation).strip(chr(39))}()"


def _from_example(tree: ast.Module, module: str, name: str) -> str | None:
    """The module's `__main__` block, up to its first call of the agent with a request and something more."""
    blocks = [
        n for n in tree.body if isinstance(n, ast.If) and ast.unparse(n.test) == "__name__ == '__main__'"
    ]
    if not blocks or not (body := _until_call(copy.deepcopy(blocks[0].body), name)):
        return None
    rest = [node for node in tree.body if node is not blocks[0]]
    own = {found for node in body for found in _names(node, ast.Store)}
    defined = {found for node in rest for found in _defined(node)}
    needed = sorted({found for node in body for found in _names(node, ast.Load)} & defined - own)
    # The block's variables are the module's globals, and its functions may read them.
    shared = own & {found for node in rest for found in _globals_read(node)}
    code = "\n".join(ast.unparse(_Qualifier(module, shared).visit(node)) for node in body)
    imports = [f"import {module}"] * bool(shared) + [f"from {module} import {', '.join(needed)}"]
    return "\n".join([*imports, "", "", "def answer(message):", textwrap.indent(code, "    "), ""])


def _until_call(body: list[ast.stmt], name: str) -> list[ast.stmt] | None:
    for index, statement in enumerate(body):
        if isinstance(statement, ast.With) and (inner := _until_call(statement.body, name)):
            statement.body = inner
            return [*body[:index], statement]
        if isinstance(statement, ast.Expr | ast.Assign) and (call := _with_message(statement, name)):
            return [*body[:index], ast.Return(call)]
    return None


def _with_message(statement: ast.stmt, name: str) -> ast.Call | None:
    """Its call of the agent, with the longest sentence among the arguments replaced by the message."""
    for call in ast.walk(statement):
        if not isinstance(call, ast.Call) or len(arguments := [*call.args, *call.keywords]) < 2:
            continue
        values = [one.value if isinstance(one, ast.keyword) else one for one in arguments]
        texts = [one for one in values if isinstance(one, ast.Constant) and " " in str(one.value)]
        if texts and name in (ast.unparse(call.func).partition(".")[0], ast.unparse(values[0])):
            request, message = max(texts, key=lambda one: len(str(one.value))), ast.Name("message")
            call.args = [message if one is request else one for one in call.args]
            for keyword in call.keywords:
                keyword.value = message if keyword.value is request else keyword.value
            return call
    return None


def _names(node: ast.AST, context: type[ast.expr_context]) -> Iterator[str]:
    return (
        n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(getattr(n, "ctx", 0), context)
    )


def _defined(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, _Function | ast.ClassDef):
        yield statement.name
        return
    yield from _names(statement, ast.Store)
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def _globals_read(statement: ast.stmt) -> Iterator[str]:
    for function in ast.walk(statement):
        if isinstance(function, _Function):
            local = {*_names(function, ast.Store), *(one.arg for one in _parameters(function)[0])}
            yield from set(_names(function, ast.Load)) - local


class _Qualifier(ast.NodeTransformer):
    """Turns each of these names into `module.name`."""

    def __init__(self, module: str, names: set[str]) -> None:
        self._module, self._names = module, names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(f"{self._module}.{node.id}") if node.id in self._names else node
