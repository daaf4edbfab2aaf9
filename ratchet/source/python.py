"""The strings, named constants and imports of a Python file."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import groupby

from ratchet.source.literals import Atom, Constant, Literal, Quoting

_PIECE = re.compile(
    r"""\#[^\n]*|(?P<prefix>[rRuUfF]{0,2})(?P<quote>\"\"\"|'''|"|')(?P<body>(?:\\.|[^\\])*?)(?P=quote)""",
    re.DOTALL,
)
_ESCAPE = r"\\(?:\r\n|N\{[^}]*\}|x\w\w|u\w{4}|U\w{8}|[0-7]{1,3}|[\n\\'\"abfnrtv])|"
_FIELD = r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}|"


class _Parsed:
    """A parsed file. `ast` counts columns in bytes, and everything else here counts characters."""

    def __init__(self, source: str) -> None:
        self.source = source
        with warnings.catch_warnings(action="ignore"):  # about the user's escapes
            self.tree = ast.parse(source.removeprefix("\ufeff"))
        self._lines = [int(source.startswith("\ufeff")), *(m.end() for m in re.finditer("\r\n?|\n", source))]

    def span(self, node: ast.expr) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            start = self._lines[line - 1]
            return start + len(self.source[start : start + column].encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)

    def atoms(self, node: ast.expr) -> Iterator[Atom]:
        start, end = self.span(node)
        if not _is_string(node):
            yield Atom(f"{{{ast.unparse(node)}}}", start, end, None)
        elif isinstance(node, ast.BinOp):
            yield from self.atoms(node.left)
            yield from self.atoms(node.right)
        else:
            for piece in _PIECE.finditer(self.source, start, end):
                if piece["quote"]:
                    yield from _atoms(piece)


def _atoms(piece: re.Match[str]) -> Iterator[Atom]:
    quoting = Quoting(piece["prefix"], piece["quote"])
    escape = "" if "r" in quoting.prefix.lower() else _ESCAPE
    field = _FIELD if "f" in quoting.prefix.lower() else ""
    for found in re.compile(rf"{escape}{field}\r\n|.", re.DOTALL).finditer(piece.string, *piece.span("body")):
        text = found[0].replace("\r\n", "\n")
        if text in ("{{", "}}"):
            text = text[0]
        elif text.startswith("\\") and len(text) > 1:
            text = ast.literal_eval(f'"{text}"')
        if text:
            yield Atom(text, found.start(), found.end(), quoting)


def _is_string(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Add) and (_is_string(node.left) or _is_string(node.right))
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _strings(
    node: ast.AST, path: tuple[str, ...] = (), cleaner: str = ""
) -> Iterator[tuple[str, ast.expr, str]]:
    """Each string, the names that lead to it, and the function that takes its indentation off, if any."""
    match node:
        case ast.expr() if _is_string(node):
            yield ".".join(path), node, cleaner
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            for child in ast.iter_child_nodes(node):
                if child is node.body[0] and ast.get_docstring(node) is not None:
                    yield from _strings(child, (*path, node.name, "__doc__"), "cleandoc")
                else:
                    yield from _strings(child, (*path, node.name))
        case (
            ast.Assign(targets=[ast.Name(id=name) | ast.Attribute(attr=name), *_], value=value)
            | ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(attr=name), value=ast.expr() as value)
            | ast.keyword(arg=str(name), value=value)
        ):
            yield from _strings(value, (*path, name))
        case ast.Dict():
            for key, item in zip(node.keys, node.values, strict=True):
                named = isinstance(key, ast.Constant) and str(key.value).isidentifier()
                yield from _strings(item, (*path, str(getattr(key, "value", ""))) if named else path)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[value]) if name in (
            "dedent",
            "cleandoc",
        ):
            yield from _strings(value, path, name)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _strings(child, path, cleaner)


def _dedented(atoms: list[Atom], cleaner: str) -> tuple[list[Atom], str]:
    """The atoms without the lines' common indentation, and that indentation."""
    lines: list[list[Atom]] = [[]]
    for atom in atoms:
        lines[-1].append(atom)
        if atom.text == "\n":
            lines.append([])
    texts = ["".join(atom.text for atom in line) for line in lines]
    first = int(cleaner == "cleandoc")  # which leaves the first line out of account
    indents = [text[: len(text) - len(text.lstrip(" \t"))] for text in texts[first:] if text.strip()]
    margin = min(indents, key=len, default="")
    kept = [atom for line in lines[:first] for atom in line]
    for line, text in zip(lines[first:], texts[first:], strict=True):
        cut = len(margin) if text.strip() else len(text.removesuffix("\n"))
        if kept and cut:  # what is taken off counts as part of the line break before it
            kept[-1] = kept[-1]._replace(end=line[cut - 1].end)
        kept += line[cut:]
    return kept, margin


def _named(file: _Parsed) -> Iterator[tuple[str, ast.expr, str]]:
    """Strings that share a name are told apart by their order: name[1], name[2]."""
    found = sorted(_strings(file.tree), key=lambda item: (item[0], item[1].lineno, item[1].col_offset))
    for name, group in groupby(found, key=lambda item: item[0]):
        same = list(group)
        for number, (_, node, cleaner) in enumerate(same, 1):
            yield name if name and len(same) == 1 else f"{name}[{number}]", node, cleaner


@lru_cache(maxsize=64)
def literals(source: str) -> list[Literal]:
    file, found = _Parsed(source), []
    for name, node, cleaner in _named(file):
        atoms, margin = list(file.atoms(node)), ""
        if cleaner:
            atoms, margin = _dedented(atoms, cleaner)
        found.append(Literal(name, *file.span(node), atoms, margin))
    return found


def without(source: str, names: Collection[str]) -> str:
    """The code with these strings blanked. It stays the same however they are rewritten."""
    file = _Parsed(source)
    blanked = {node for name, node, _ in _named(file) if name in names}

    class Blank(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.Constant("") if node in blanked else self.generic_visit(node)

    return ast.unparse(Blank().visit(file.tree))


def constants(source: str) -> Iterator[Constant]:
    file = _Parsed(source)
    for node in ast.walk(file.tree):
        pairs: list[tuple[object, ast.expr]] = []
        match node:
            case ast.keyword():
                pairs = [(node.arg, node.value)]
            case ast.Dict():
                pairs = [(getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)]
            case ast.Assign(targets=[ast.Name(id=name)]):
                pairs = [(name.lower(), node.value)]
        for key, value in pairs:
            if isinstance(key, str) and isinstance(value, ast.Constant):
                yield Constant(key, value.value, *file.span(value))


@lru_cache(maxsize=1024)
def imports(source: str) -> list[tuple[int, str]]:
    """Each module that the code may import: its number of leading dots, and its dotted name."""
    found = []
    for node in ast.walk(_Parsed(source).tree):
        match node:
            case ast.Import():
                found += [(0, alias.name) for alias in node.names]
            case ast.ImportFrom():
                found += [(node.level, f"{node.module or ''}.{a.name}".lstrip(".")) for a in node.names]
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                found.append((0, name))
    return found
