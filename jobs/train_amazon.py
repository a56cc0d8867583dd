"""The paper's Amazon Books experiment, for someone who has downloaded reviews_Books_5.json.gz.

ray job submit --working-dir . -- python jobs/train_amazon.py REVIEWS --out DIR
"""

from pydantic import Field

import drim_dist
from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.cli.comparison import show_comparison
from drim_dist.cli.data import EventsArgument
from drim_dist.data.options import PrepareOptions
from drim_dist.evaluation.options import CompareOptions, RecipeOptions
from drim_dist.hardware import Hardware
from drim_dist.job import check_paths

app = new_app()


class BooksData(PrepareOptions):
    min_count: int = Field(20, ge=1, title="N")
    """Drop users and items with fewer reviews, until none is left to drop."""


class BooksRecipe(RecipeOptions):
    preset: str = Field("paper-books", title="NAME")
    """The paper's settings, or `default` for our recipe."""


@command(show_comparison, into=app)
def train_amazon(
    reviews: EventsArgument,
    out: OutOption,
    data: BooksData,
    study: CompareOptions,
    recipe: BooksRecipe,
    hardware: Hardware,
) -> Result:
    """Prepare DIR/data, then compare the paper's models in DIR/study. Run it again to resume."""
    check_paths([*reviews, data.items, data.users], outputs=[out])
    account = drim_dist.prepare(reviews, f"{out}/data", **dict(data))
    flags = study.given | recipe.given | hardware.given | {"preset": recipe.preset}
    return drim_dist.compare(f"{out}/data", f"{out}/study", **flags) | {"prepare": account}


if __name__ == "__main__":
    run(app)
