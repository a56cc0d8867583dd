import gzip
import json

import pyarrow.parquet as pq
from typer.testing import CliRunner

from drim_dist.data.generate import generate_log
from drim_dist.models.saved import SavedModel
from jobs.train_amazon import app


def test_the_books_experiment_on_a_small_file_of_reviews(tmp_path):
    generate_log(tmp_path, 200, 150, mean_length=60)
    with gzip.open(tmp_path / "reviews_Books_5.json.gz", "wt") as file:
        for user, item, time in pq.read_table(tmp_path / "events.parquet").to_pandas().to_numpy():
            review = {"reviewerID": f"A{user}", "asin": f"{item:010}", "reviewerName": "N"}
            dates = {"unixReviewTime": int(time.timestamp()), "reviewTime": f"{time:%m %d, %Y}"}
            print(json.dumps(review | {"helpful": [0, 0], "overall": 5.0} | dates), file=file)
    flags = ["--out", str(tmp_path / "out"), "--models", "popular,drim-div", "--epochs", "1"]
    result = CliRunner().invoke(app, [file.name, *flags, "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)

    assert report["prepare"]["history_length"]["min"] >= 20
    assert report["prepare"]["dropped"]["min_count"] > 0
    assert set(report["models"]) == {"popular", "drim-div"}
    assert all(
        0 < each["hit_rate@50"] <= each["hit_rate@100"] for each in report["models"].values()
    )
    model = SavedModel.of_run(tmp_path / "out/study/runs/drim-div")
    assert (model.manifest.dimension, model.settings.history_length) == (36, 10)
    table = (tmp_path / "out/study/table.md").read_text()
    assert "HR@100" in table
