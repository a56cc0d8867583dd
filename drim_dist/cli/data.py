"""`drim-dist prepare`."""

from typing import Annotated

import typer

import drim_dist
from drim_dist.cli.app import OutOption, Result, command
from drim_dist.data.account import account_lines
from drim_dist.data.options import PrepareOptions

EventsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="EVENTS...", help="Files, folders or globs of Parquet, CSV or JSON lines."
    ),
]


def show_account(result: Result) -> None:
    print("\n".join(account_lines(result)))


@command(show_account)
def prepare(events: EventsArgument, out: OutOption, options: PrepareOptions) -> Result:
    """Turn an event log into a dataset, and account for every row."""
    return drim_dist.prepare(events, out, **options.given)
