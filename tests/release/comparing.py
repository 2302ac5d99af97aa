"""What a later reply has lost. It may gain keys."""

import re

RANDOM_ID = re.compile("[0-9a-f]{16,}")


def shape(value, path=""):
    """Every path into a JSON value, with its type. The items of a list share their paths."""
    if isinstance(value, dict):
        paths = [(each, f"{path}.{RANDOM_ID.sub('ID', key)}") for key, each in value.items()]
        return {path}.union(*(shape(*pair) for pair in paths))
    if isinstance(value, list):
        return {path}.union(*(shape(each, f"{path}[]") for each in value))
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path} if value is None else {path, f"{path}: {kind}"}


def lost(then, now):
    """The keys of `then` that `now` lacks, or holds with another type."""
    return sorted(shape(then) - shape(now))


def changed(then, now, path=""):
    """The values of `then` that `now` lacks, or holds otherwise."""
    if isinstance(then, dict) and isinstance(now, dict):
        pairs = [(f".{key}", each, now.get(key, "(absent)")) for key, each in then.items()]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = [(f"[{n}]", each, now[n]) for n, each in enumerate(then)]
    else:
        return [] if then == now else [f"{path}: {then!r:.200} became {now!r:.200}"]
    return [line for step, old, new in pairs for line in changed(old, new, path + step)]
