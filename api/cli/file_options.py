"""The options of the commands that read people's files."""

import click

from evidence_ledger.records.errors import quoted

from .options import Command


def _columns(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in given:
        field, _equals, name = pair.partition("=")
        if not (field and name):
            raise click.BadParameter(f"{quoted(pair)} must be FIELD=NAME, as in text=output.")
        if field in columns and field != "ignore":
            raise click.BadParameter(f"{quoted(field)} is given twice.")
        columns[field] = f"{columns[field]},{name}" if field in columns else name
    return columns


def file_options(command: Command) -> Command:
    """Add --column and --encoding, and pass them on as `columns` and `encoding`."""
    column = click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_columns,
        metavar="FIELD=NAME",
        help="Read FIELD from your column or key NAME; ignore=NAME leaves one out. Repeatable.",
    )
    encoding = click.option(
        "--encoding",
        metavar="NAME",
        help="The encoding of the file of cases or responses, such as cp1252. [default: Unicode]",
    )
    return column(encoding(command))
