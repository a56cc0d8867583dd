"""`publish`, `rollback` and `serve`."""

from typing import Annotated

import typer

import drim_dist
from drim_dist.cli.app import DataArgument, Result, RunArgument, command, report
from drim_dist.serving.options import PublishOptions, ServeOptions

ToOption = Annotated[str, typer.Option(metavar="DIR", help="The folder that servers watch.")]
Published = Annotated[str, typer.Argument(metavar="DIR", help="The --to of `publish`.")]
Source = Annotated[
    str, typer.Argument(metavar="RUN_OR_PUBLISHED_DIR", help="A run, or the --to of `publish`.")
]


def show_versions(result: Result) -> None:
    for verdict in result["verdicts"]:
        print(f"{verdict['outcome']:9}{verdict['test']:12}{verdict['detail']}")
    print(f"{result['status']}: {result['live'] or 'no model'} is live in {result['folder']}")


def show_address(result: Result) -> None:
    print(f"Serving {result['model']['name']} {result['model']['fingerprint']} at {result['url']}")


@command(show_versions)
def publish(run: RunArgument, data: DataArgument, to: ToOption, options: PublishOptions) -> Result:
    """Put a model through the gate, then make it live in one step. A refusal exits 3."""
    return drim_dist.publish(run, data, to=to, **options.given)


@command(show_versions)
def rollback(published: Published) -> Result:
    """Make the version before the live one live again."""
    return drim_dist.rollback(published)


@command()
def serve(context: typer.Context, source: Source, options: ServeOptions) -> Result:
    """Answer requests over HTTP, and take up each newly published model with no restart."""
    import torch

    from drim_dist.serving.answering import label
    from drim_dist.serving.server import Server

    server = Server(source, options)
    torch.set_num_threads(1)  # A request's tensors are too small to share among threads.
    address = {"url": server.url, "model": label(server.live.recommender)}
    report(address, show_address, context.params["as_json"])
    server.run()
    raise typer.Exit
