"""Print what the installed version offers a program, given the folder of a release's docs.

`offers` has a line for each command, flag, variable, Python name and parameter. `demands` has,
for each command and function, what a caller must give.
"""

import ast
import inspect
import json
import pkgutil
import re
import sys
from importlib import import_module, metadata
from pathlib import Path

import click

PACKAGE = "evidence_ledger"
PLAIN = (str, int, float, bool, type(None))
offers, demands = set(), {}


def add_command(command, name):
    offers.add(f"command {name}")
    context = click.Context(command)
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            add_command(command.get_command(context, each), f"{name} {each}")
    demands[name] = []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        told = parameter.to_info_dict()
        words = parameter.opts + parameter.secondary_opts
        if parameter in arguments:
            words = [f"argument {arguments.index(parameter) + 1}"]
        demands[name] += words[:1] * parameter.required
        facts = ["alone" if told.get("is_flag") else "with a value"]
        facts += ["repeated"] * (parameter.multiple or parameter.nargs < 0)
        facts += [f"as {choice}" for choice in told["type"].get("choices", ())]
        if isinstance(told["default"], PLAIN) and told["default"]:
            facts.append(f"by default {told['default']}")
        offers.update(f"flag {name} {word} {fact}" for word in words for fact in facts)


def root_command():
    """The group that the installed script runs, wherever it is kept."""
    (script,) = metadata.entry_points(group="console_scripts", name="evidence-ledger")
    found = []
    click.Group.main = lambda group, *_, **__: found.append(group)
    script.load()([])
    return found[0]


def add_signature(function, name):
    demands[name] = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name.startswith("_") or each.name == "self":
            continue
        offers.add(f"parameter {name}({each.name})")
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            offers.add(f"parameter {name}({each.name}) in place {position}")
        if isinstance(each.default, PLAIN):
            offers.add(f"parameter {name}({each.name}={each.default!r})")
        elif each.default is each.empty and each.kind not in (
            each.VAR_KEYWORD,
            each.VAR_POSITIONAL,
        ):
            demands[name].append(each.name)


def add_name(name):
    try:
        thing = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return
    offers.add(f"name {name}")
    if inspect.ismodule(thing):
        errors = [key for key, each in vars(thing).items() if is_error(each)]
        for member in getattr(thing, "__all__", errors):
            add_name(f"{name}.{member}")
    elif inspect.isclass(thing):
        add_class(thing, name)
    elif callable(thing):
        add_signature(thing, name)


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def add_class(kind, name):
    add_signature(kind.__init__, name)
    offers.update(f"name {name} is a {base.__name__}" for base in kind.__mro__ if is_error(base))
    for key, member in inspect.getmembers(kind):
        if key.startswith("_") and key not in ("__enter__", "__exit__"):
            continue
        offers.add(f"name {name}.{key}")
        if isinstance(member, PLAIN):
            offers.add(f"name {name}.{key} = {member!r}")
        elif inspect.isfunction(member) or inspect.ismethod(member):
            add_signature(member, f"{name}.{key}")
    offers.update(f"name {name}.{key}" for key in getattr(kind, "__dataclass_fields__", ()))


def documented_names(docs):
    yield from re.findall(rf"\b{PACKAGE}(?:\.\w+)*\b", docs)
    for module, names in re.findall(rf"from ({PACKAGE}[\w.]*) import ([\w, ]+)", docs):
        yield from (f"{module}.{name.strip()}" for name in names.split(","))


def add_variables(docs):
    """Variables and entry point groups: those in the docs that the source holds as a string."""
    named = set(re.findall(rf"\b[A-Z]+(?:_[A-Z]+)+\b|\b{PACKAGE}\.\w+", docs))
    for folder in ("", ".api"):
        for path in Path(import_module(PACKAGE + folder).__file__).resolve().parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    whole = {node.value, f"EVIDENCE_LEDGER_{node.value}"} & named
                    offers.update(f"variable {name}" for name in whole)


if __name__ == "__main__":
    pages = "\n".join(path.read_text() for path in Path(sys.argv[1]).rglob("*.md"))
    add_command(root_command(), "evidence-ledger")
    for documented in set(documented_names(pages)):
        add_name(documented)
    add_variables(pages)
    print(json.dumps({"offers": sorted(offers), "demands": demands}))
