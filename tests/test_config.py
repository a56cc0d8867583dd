from pathlib import Path

import pytest

from docs import make_settings
from drim_dist.config import TrainOptions
from drim_dist.errors import InputError


def settings(**flags):
    return TrainOptions.parse(**flags).settings()


@pytest.mark.parametrize(("preset", "length"), [("paper-books", 10), ("paper-ours", 50)])
def test_presets_hold_the_papers_settings(preset, length):
    paper = settings(preset=preset)
    assert (paper.dimension, paper.history_length, paper.negatives) == (36, length, 5)
    assert paper.table_optimiser == "adam"
    assert paper.learning_rate == paper.table_learning_rate == 0.001
    assert paper.user_vectors
    assert not paper.share_negatives


def test_flags_override_pairs_then_the_file_then_the_preset(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("\ufeffdimension: 8\r\nseed: 1\r\nnegatives: 9\r\nlearning_rate: 1e-2\r\n")
    chosen = settings(preset="paper-books", config=str(file), set=["seed=2", "negatives=7"], seed=3)
    assert (chosen.history_length, chosen.dimension, chosen.negatives, chosen.seed) == (10, 8, 7, 3)
    assert chosen.learning_rate == 0.01


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"set": ["dimention=8"]}, "no setting 'dimention'.*dimension"),
        ({"set": ["dimension"]}, "needs a value"),
        ({"set": ["dropout=nan"]}, "dropout='nan'"),
        ({"set": ["share_negatives=false", "negatives=60000"]}, "Lower negatives"),
        ({"interests": 0}, "num_interests=0"),
        ({"model": "drim"}, "drim-div"),
        ({"config": "missing.yaml"}, "missing.yaml cannot be read"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        settings(**flags)


def test_the_reference_page_is_current():
    assert Path(make_settings.__file__).with_name("settings.md").read_text() == make_settings.page()
