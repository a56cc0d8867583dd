"""`evaluate`, `export` and `recommend`."""

from typing import Annotated

import typer

import drim_dist
from drim_dist.cli.app import DataArgument, OutOption, Result, RunArgument, command
from drim_dist.errors import InputError
from drim_dist.progress import say
from drim_dist.retrieval.options import (
    EvaluateOptions,
    ExportOptions,
    RecommendOptions,
    SearchOptions,
)

HistoryOption = Annotated[str, typer.Option(metavar="ID,ID,...", help="Item ids, oldest first.")]
ExcludeOption = Annotated[str, typer.Option(metavar="ID,ID,...", help="Items to leave out.")]
UserOption = Annotated[str | None, typer.Option(metavar="ID", help="The user's own id.")]
ProfileOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="A column of --users. Repeatable.")
]


def show_scores(result: Result) -> None:
    rankers = {result["model"]["name"]: result}
    rankers |= {name: result[name] for name in ("popularity", "past_purchases") if name in result}
    metrics = sorted(result["popularity"], key=lambda name: int(name.partition("@")[2]))
    rows = [[metric, *(f"{each[metric]:.4f}" for each in rankers.values())] for metric in metrics]
    _print_columns([["", *rankers], *rows])
    print(
        f"{result['users']:,} of {result['held_out_users']:,} {result['part']} users, "
        f"{_search_used(result)}, model {result['model']['folder']}"
    )


def show_export(result: Result) -> None:
    print(f"{result['rows']:,} candidates for {result['users']:,} users in {result['out']}")
    print(f"{_search_used(result)}, model {result['model']['folder']}")
    if result["fallback_users"]:
        print(f"{result['fallback_users']:,} users have no known item, and got popular ones")


def show_items(result: Result) -> None:
    rows = [
        {"rank": rank} | item | {"score": f"{item['score']:.4f}"}
        for rank, item in enumerate(result["items"], 1)
    ]
    if rows:
        _print_columns([list(rows[0]), *([str(value) for value in row.values()] for row in rows)])


@command(show_scores)
def evaluate(run: RunArgument, data: DataArgument, options: EvaluateOptions) -> Result:
    """Score a model on held-out events, beside popularity."""
    return drim_dist.evaluate(run, data, **options.given)


@command(show_export)
def export(run: RunArgument, data: DataArgument, out: OutOption, options: ExportOptions) -> Result:
    """Write every user's candidates as Parquet. Run it again to resume."""
    return drim_dist.export(run, data, out, **options.given)


@command(show_items)
def recommend(
    run: RunArgument,
    history: HistoryOption,
    options: RecommendOptions,
    search: SearchOptions,
    user_id: UserOption = None,
    profile: ProfileOption = None,
    exclude: ExcludeOption = "",
) -> Result:
    """Show the candidates for one history."""
    from drim_dist.recommender import Recommender, Request, model_label

    request = Request(_ids(history), user_id, _profile(profile or []), _ids(exclude))
    recommender = Recommender.load(run, **search.given)
    rows = recommender.vocabulary.items.rows(request.history)
    unknown = [item for item, row in zip(request.history, rows, strict=True) if row < 0]
    fallback = len(unknown) == len(rows)
    if unknown:
        say(f"The model does not know these items: {', '.join(unknown)}.")
    if fallback:
        say("With no known item in the history, these are the popular items.")
    return {
        "items": recommender.answer([request], options)[0],
        "fallback": fallback,
        "unknown_items": unknown,
        "model": model_label(recommender.model),
    }


def _ids(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _profile(pairs: list[str]) -> dict[str, list[str]]:
    profile: dict[str, list[str]] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--profile {pair} has no value. Write it as KEY=VALUE.")
        profile.setdefault(column, []).append(value)
    return profile


def _search_used(result: Result) -> str:
    index = result["index"]
    recall = f" at recall {index['recall']:.3f}" if index["kind"] == "approximate" else ""
    return f"{index['kind']} search{recall}"


def _print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
