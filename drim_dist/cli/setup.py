"""`demo` and `doctor`: the first commands to run on a new machine."""

import tempfile
from typing import Annotated

import typer

import drim_dist
from drim_dist.cli.app import Result, command
from drim_dist.cli.retrieval import show_export, show_scores
from drim_dist.errors import DrimError
from drim_dist.progress import say

DemoOut = Annotated[str | None, typer.Option(help="The folder to write, or else a temporary one.")]


def show_demo(result: Result) -> None:
    show_scores(result["evaluate"])
    show_export(result["export"])
    print(f"Try: drim-dist recommend {result['train']['run']} --history {result['history']}")


@command(show_demo)
def demo(out: DemoOut = None) -> Result:
    """Generate a shop's log, train on it, score the model and export candidates."""
    from drim_dist.data.generate import generate_log
    from drim_dist.models.saved import SavedModel
    from drim_dist.storage import Location

    folder = Location(out or tempfile.mkdtemp(prefix="drim-dist-demo-"))
    log, data, run = folder / "log", folder / "data", folder / "run"
    result: Result = {"out": str(folder)}
    with folder.claimed("demo.json", {}):
        if not data.exists():
            say(f"Generating a shop's log in {log}.")
            log.remove()
            generate_log(log)
        sides = {name: str(log / f"{name}.parquet") for name in ("users", "items")}
        result["prepare"] = drim_dist.prepare(str(log / "events.parquet"), data, **sides)
        result["train"] = drim_dist.train(data, run, epochs=4)
        result["evaluate"] = drim_dist.evaluate(run, data)
        result["export"] = drim_dist.export(run, data, folder / "candidates")
    some_items = SavedModel.of_run(run).item_ids[:3].to_pylist()
    return result | {"history": ",".join(map(str, some_items))}


def report(result: Result) -> str:
    lines = [", ".join(f"{name} {version}" for name, version in result["versions"].items())]
    for check in result["checks"]:
        lines.append(f"{check['status']:8}{check['name']}")
        lines += [f"{'':8}{check[key]}" for key in ("detail", "remedy") if key in check]
    return "\n".join(lines)


@command(lambda result: print(report(result)))
def doctor() -> Result:
    """Try each part of the installation, and say how to mend what is missing or broken."""
    from drim_dist.doctor import examine

    result = examine()
    if not result["ok"]:
        raise DrimError(f"Part of this installation is broken.\n{report(result)}")
    return result
