"""`drim-dist compare`."""

import drim_dist
from drim_dist.cli.app import DataArgument, OutOption, Result, command
from drim_dist.evaluation.options import CompareOptions, RecipeOptions
from drim_dist.hardware import Hardware


def show_comparison(result: Result) -> None:
    rankers = result["baselines"] | result["models"]
    metrics = [name for name in rankers[result["leader"]] if "@" in name]
    print(" " * 14, *(f"{metric:>13}" for metric in metrics))
    for name, row in rankers.items():
        print(f"{name:<14}", *(f"{row[metric]:>13.4f}" for metric in metrics))
    print(f"{result['users']:,} of {result['held_out_users']:,} test users")
    print(f"table: {result['table']}\nreport: {result['report']}")


@command(show_comparison)
def compare(
    data: DataArgument,
    out: OutOption,
    options: CompareOptions,
    recipe: RecipeOptions,
    hardware: Hardware,
) -> Result:
    """Train several models alike, and write a table and a report. Run it again to resume."""
    flags = options.given | recipe.given | hardware.given
    return drim_dist.compare(data, out, **flags)
