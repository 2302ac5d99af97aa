"""The benchmark: python -m tests.benchmarks --help. docs/design/performance.md gives the method."""

import os
import platform
import sqlite3
import tempfile
from pathlib import Path

import click

from tests.benchmarks import (
    bulk,
    evaluation,
    large,
    logs,
    lookups,
    mirrors,
    nightly,
    postgres,
    publishing,
    receipts,
    stalls,
    startup,
    tasks,
    tenfold,
    witnesses,
)
from tests.benchmarks.figures import HEADING, Settings

PARTS = {
    "receipts": receipts.beside_flask,
    "mlflow": receipts.beside_mlflow,
    "postgres": postgres.beside_flask,
    "postgres-growth": postgres.growth,
    "import": bulk.imports,
    "replay": bulk.replay,
    "mirror": mirrors.passes,
    "witnesses": witnesses.reports,
    "gsm8k": tasks.scoring,
    "humaneval": tasks.grading,
    "publish": publishing.site,
    "evaluation": evaluation.beside_rivals,
    "slow-evaluation": evaluation.beside_the_limit,
    "startup": startup.beside_the_release,
    "stalls": stalls.beside_the_server,
    "served-stalls": stalls.in_the_server,
    "mixed": stalls.together,
    "postgres-stalls": stalls.on_postgres,
    "lookups": lookups.growth,
    "commands": large.beside_the_release,
    "growth": large.growth,
    "nightly": nightly.growth,
    "nightly-judged": nightly.judged,
    "judged": tenfold.judged,
    "study": tenfold.study,
    "logs": logs.adoption,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--scale", type=click.FloatRange(0, 2), default=1.0, help="Multiplies every size.")
@click.option("--rounds", type=click.IntRange(1, 50), default=5, help="Turns for each side.")
@click.option(
    "--rivals",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python that has the rivals, as `make bench` installs them.",
)
def main(parts, scale, rounds, rivals):
    """Measure the named parts, or all of them, on the disk that holds TMPDIR."""
    click.echo(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"load average {os.getloadavg()[0]:.2f}"
    )
    if rivals is None:
        click.echo("Without --rivals, no other project is measured.")
    click.echo(f"\n{HEADING}")
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="evidence-ledger-bench-") as folder:
            settings = Settings(Path(folder), scale, rounds, rivals and rivals.absolute())
            for figure in PARTS[part](settings):
                click.echo(figure)


if __name__ == "__main__":
    main()
