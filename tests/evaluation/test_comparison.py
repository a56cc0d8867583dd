import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

import drim_dist
from drim_dist import InputError, config
from drim_dist.cli import main
from drim_dist.cli.comparison import show_comparison
from drim_dist.evaluation import comparison, figures
from drim_dist.evaluation.diagnostics import overlap
from drim_dist.evaluation.options import MODELS

RECIPE = {"epochs": 1, "dimension": 16, "batch_size": 256, "negatives": 32, "history_length": 12}
MARKUP = '<script>alert("$x^$")</script>{{ 7 }}'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.addresses, self.pieces = [], [], []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)


def small_shop(folder, name=str, split="leave-one-out", **options):
    baskets = np.random.default_rng(0).integers(30, size=(12, 9))
    events = [
        {"user_id": name(user), "item_id": name(item), "timestamp": time}
        for user, items in enumerate(baskets)
        for time, item in enumerate(items)
    ]
    drim_dist.prepare(pa.Table.from_pylist(events), folder, min_count=1, split=split, **options)
    return folder


@pytest.fixture(scope="module")
def compared(shop_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared") / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "MAPPED_USERS", 20)
        return out, drim_dist.compare(shop_data, out, **RECIPE)


def test_all_eight_models_are_ordinary_runs_with_the_scores_of_evaluate(compared, shop_data):
    out, result = compared
    assert len(result["models"]) == 8
    for name, row in result["models"].items():
        scores = drim_dist.evaluate(out / "runs" / name, shop_data, top_n="50,100")
        assert scores["model"]["name"] == name
        for metric in scores["popularity"]:
            low, high = row["intervals"][metric]
            assert low < row[metric] == scores[metric] < high
        assert row["overlap"] == overlap(out / "runs" / name, shop_data)
        assert (row["overlap"] is None) == (name in ("popular", "youtube-dnn"))


def test_the_tables_agree(compared, capsys):
    out, result = compared
    assert json.loads((out / "table.json").read_text(encoding="utf-8")).items() <= result.items()
    lines = (out / "table.md").read_text(encoding="utf-8").splitlines()
    best = max(row["hit_rate@50"] for row in result["models"].values())
    for name, line in zip(MODELS, lines[2:10], strict=True):
        row, cells = result["models"][name], line.split("|")[1:-1]
        assert len(cells) == 8
        assert float(cells[1].split()[0].strip("*")) == round(100 * row["hit_rate@50"], 2)
        assert row["gap"] == pytest.approx(row["hit_rate@50"] - best)
        bands = row["by_history_length"]
        hits = sum(band["users"] * band["hit_rate@50"] for band in bands)
        assert hits / result["users"] == pytest.approx(row["hit_rate@50"])
    show_comparison(result)
    assert f"{best:.4f}" in capsys.readouterr().out


def test_the_report_holds_every_figure_and_needs_no_other_file(compared):
    page = Page(compared[0])
    assert (page.tags.count("img"), page.tags.count("details")) == (6, 8)
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert "K=4, so each line joins the user's two strongest" in page.text
    assert "Category diversity is" in page.text


@pytest.mark.parametrize("change", [{"seed": 1}, {"preset": "paper-ours"}, {"interests": 2}])
def test_other_settings_are_refused(compared, shop_data, change):
    with pytest.raises(InputError, match="holds other work"):
        drim_dist.compare(shop_data, compared[0], **RECIPE | change)


def test_other_data_is_refused(compared, tmp_path):
    with pytest.raises(InputError, match="holds other work: its data is"):
        drim_dist.compare(small_shop(tmp_path / "data"), compared[0], **RECIPE)


def test_a_rerun_keeps_finished_work_and_adds_models(tmp_path, monkeypatch):
    data, out = small_shop(tmp_path / "data"), tmp_path / "out"
    first = drim_dist.compare(data, out, models="youtube-dnn", **RECIPE)
    assert list(first["baselines"]) == ["popularity"]
    text = Page(out).text
    assert "No user has two active interests" in text
    assert "have no categories" in text
    assert first["models"]["youtube-dnn"]["category_diversity"] is None
    kept = [*(out / "runs/youtube-dnn/model").iterdir(), *(out / "scores").iterdir()]
    written = [file.stat().st_mtime_ns for file in kept]

    with monkeypatch.context() as patch:
        patch.setattr(comparison, "evaluate_users", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            drim_dist.compare(data, out, models=["mind"], **RECIPE)
    second = drim_dist.compare(data, out, models=["popular"], **RECIPE)
    assert list(second["models"]) == ["popular", "youtube-dnn", "mind"]
    assert not second["baselines"]
    assert [file.stat().st_mtime_ns for file in kept] == written


def test_ids_and_names_stay_text(tmp_path):
    items = pa.table(
        {
            "item_id": [f"{MARKUP}{item}" for item in range(30)],
            "category": [f"<i>{item % 2}" for item in range(30)],
        }
    )
    data = small_shop(tmp_path / "data", lambda number: f"{MARKUP}{number}", items=items)
    data = shutil.move(data, tmp_path / "<u>shop")
    drim_dist.compare(data, tmp_path / "out", models="drim-div", interests=2, **RECIPE)
    page = Page(tmp_path / "out")
    assert not {"script", "i", "u"} & set(page.tags)
    for text in (f"User {MARKUP}", "<i>1", "<u>shop", "trained with K=2"):
        assert text in page.text


def test_the_command_takes_the_flags_of_train(tmp_path, monkeypatch, capsys):
    data = small_shop(tmp_path / "data")
    flags = "--models popular --preset paper-books --set dimension=8 --keep-seen --max-users 5"
    arguments = ["compare", str(data), "--out", str(tmp_path / "out"), *flags.split(), "--json"]
    monkeypatch.setattr(sys, "argv", ["drim-dist", *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    result = json.loads(capsys.readouterr().out)
    assert (result["settings"]["dimension"], result["settings"]["negatives"]) == (8, 5)
    assert (result["users"], result["held_out_users"]) == (5, 12)
    assert list(result["baselines"]) == ["past_purchases"]


@pytest.mark.parametrize(
    ("split", "choices", "message"),
    [
        ("none", {}, "no test events.*another --split"),
        ("paper", {"models": "mind,drim"}, "'drim' is not valid"),
        ("paper", {"models": []}, "at least 1"),
        ("paper", {"set": ["model=mind"]}, "choose with --models"),
        ("paper", {"warm_start": "run"}, "no setting 'warm_start'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, split, choices, message):
    with pytest.raises(InputError, match=message):
        drim_dist.compare(small_shop(tmp_path / "data", split=split), tmp_path / "out", **choices)
    assert not (tmp_path / "out").exists()


def test_the_command_imports_nothing_heavy():
    code = "import sys, drim_dist.cli.comparison; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_large_log_gets_the_defaults_that_train_gives_it(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "LARGE_LOG_EVENTS", 10)
    result = drim_dist.compare(small_shop(tmp_path / "data"), tmp_path / "out", models="popular")
    assert config.LARGE_LOG.items() <= result["settings"].items()
    assert "Every model has the default settings." in Page(tmp_path / "out").text
