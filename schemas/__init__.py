"""JSON Schemas: the files in this folder, and those that are generated from typed records.

`verify` checks events by `event.schema.json`. A suite may have the keys that `suite.schema.json`
and `case.schema.json` list, and their values are checked by hand, for better messages.
"""

import ast
import inspect
import json
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

Schema = dict[str, Any]

FOLDER = Path(__file__).parent
SUFFIX = ".schema.json"

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@cache
def load(name: str, folder: Path = FOLDER) -> Schema:
    """The schema in the file `<name>.schema.json`. Callers share it, and must not change it."""
    schema: Schema = json.loads((folder / f"{name}{SUFFIX}").read_bytes())
    return schema


def of_type(hint: Any, defs: dict[str, Schema], prefix: str = "#/$defs/") -> Schema:
    """The JSON Schema of a type. Each TypedDict is added to `defs`, and named under `prefix`.

    Objects are open to later keys. The docstrings of classes and fields become descriptions.
    """
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return {}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if origin is Literal:
        return {"type": "string", "enum": list(inner)}
    if is_typeddict(hint):
        if hint.__name__ not in defs:
            defs[hint.__name__] = _of_record(hint, defs, prefix)
        return {"$ref": prefix + hint.__name__}
    if origin is Annotated:
        keywords = {k: list(v) if isinstance(v, tuple) else v for k, v in inner[1:]}
        return of_type(inner[0], defs, prefix) | keywords
    parts = [of_type(each, defs, prefix) for each in inner]
    if origin is list:
        return {"type": "array", "items": parts[0]}
    if origin is dict:
        keys = {} if inner[0] is str else {"propertyNames": parts[0]}
        return {"type": "object", **keys, "additionalProperties": parts[1]}
    # What is left is a union, or a field's `Required` or `NotRequired`.
    return {"anyOf": parts} if len(parts) > 1 else parts[0]


def _of_record(record: Any, defs: dict[str, Schema], prefix: str) -> Schema:
    docs = _field_docs(record)
    fields = get_type_hints(record, include_extras=True)
    return {
        **_described(record.__doc__),
        "type": "object",
        "properties": {
            name: _described(docs.get(name)) | of_type(hint, defs, prefix)
            for name, hint in fields.items()
        },
        "required": [name for name in fields if name in record.__required_keys__],
    }


def _described(doc: str | None) -> Schema:
    return {"description": inspect.cleandoc(doc)} if doc else {}


def _field_docs(record: Any) -> dict[str, str]:
    """The string under each field of a class or its bases. Python keeps those only in source."""
    docs: dict[str, str] = {}
    if node := _classes(record.__module__).get(record.__name__):
        for base in map(ast.unparse, node.bases):
            if is_typeddict(parent := vars(sys.modules[record.__module__]).get(base)):
                docs |= _field_docs(parent)
        for pair in pairwise(node.body):
            match pair:
                case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(doc))):
                    docs[field] = doc
    return docs


@cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
