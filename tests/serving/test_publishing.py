import json
import shutil
import subprocess
import sys

import pytest

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.retrieval import catalogue, partitioning
from drim_dist.serving import publishing
from drim_dist.serving.options import GateRefused
from drim_dist.storage import Location
from tests.serving.nights import damage, eventually, fingerprint, outcomes
from tests.storage.s3_server import bucket, s3_server  # noqa: F401


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def lists(run):
    return Recommender.load(run).recommend({"u": [1, 2, 3]})


def test_a_published_folder_outlives_its_run(shop_run, shop_data, tmp_path):
    run = shutil.copytree(shop_run, tmp_path / "run")
    result = drim_dist.publish(run, shop_data, to=tmp_path / "shop")
    shutil.rmtree(run)
    assert list(outcomes(result).values()) == ["passed", "passed", "skipped", "skipped"]
    assert lists(tmp_path / "shop") == lists(shop_run)
    assert drim_dist.export(tmp_path / "shop", shop_data, tmp_path / "out")["users"] == 600


def test_the_approximate_index_is_published_built(shop_run, shop_data, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "LARGE_CATALOGUE", 1)
    monkeypatch.setattr(catalogue, "WORTHWHILE_SHARE", 1)
    drim_dist.publish(shutil.copytree(shop_run, tmp_path / "run"), shop_data, to=tmp_path / "shop")
    monkeypatch.delattr(partitioning, "build_partition")
    assert Recommender.load(tmp_path / "shop").catalogue.description["kind"] == "approximate"


def test_publishing_the_live_model_again_changes_nothing(published, shop_run, shop_data):
    before = contents(published)
    assert drim_dist.publish(shop_run, shop_data, to=published)["status"] == "unchanged"
    assert contents(published) == before
    damage(published / "versions" / fingerprint(shop_run))
    drim_dist.publish(shop_run, shop_data, to=published)
    assert contents(published) == before


def test_a_model_no_better_than_popularity_needs_force(published, popular_run, shop_data):
    before = contents(published)
    with pytest.raises(GateRefused, match=r"for popularity.*--force"):
        drim_dist.publish(popular_run, shop_data, to=published)
    assert contents(published) == before
    assert drim_dist.publish(popular_run, shop_data, to=published, force=True)["status"] == "forced"
    assert fingerprint(published) == fingerprint(popular_run)


@pytest.mark.parametrize("part", ["model", "fresh"])
@pytest.mark.parametrize(
    "harm",
    [
        damage,
        lambda folder: (folder / "encoder.safetensors").unlink(),
        lambda folder: (folder / "manifest.json").write_text('{"format'),
    ],
)
def test_a_damaged_model_is_refused_even_by_force(
    published, other_run, shop_data, tmp_path, part, harm
):
    run, before = shutil.copytree(other_run, tmp_path / "run"), contents(published)
    shutil.copytree(run / "model", run / "fresh")
    harm(run / part)
    with pytest.raises(GateRefused, match=f"files: .*run/{part}"):
        drim_dist.publish(run, shop_data, to=published, force=True)
    assert contents(published) == before


def test_a_damaged_live_model_can_be_replaced(published, shop_run, other_run, shop_data):
    damage(published / "versions" / fingerprint(shop_run))
    assert outcomes(drim_dist.publish(other_run, shop_data, to=published))["live"] == "skipped"
    assert lists(published) == lists(other_run)


def test_a_publish_that_is_cut_short_leaves_the_old_model_live(
    published, shop_run, other_run, shop_data, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "switch", interrupt)
        with pytest.raises(KeyboardInterrupt):
            drim_dist.publish(other_run, shop_data, to=published)
    assert lists(published) == lists(shop_run)
    assert drim_dist.publish(other_run, shop_data, to=published)["status"] == "published"


def test_rollback_steps_back_until_no_version_is_left(
    published, shop_run, other_run, popular_run, shop_data
):
    for run in (other_run, popular_run):
        drim_dist.publish(run, shop_data, to=published, force=True)
    for run in (other_run, shop_run):
        assert drim_dist.rollback(published)["live"] == fingerprint(run) == fingerprint(published)
    with pytest.raises(InputError, match="stays live"):
        drim_dist.rollback(published)
    assert lists(published) == lists(shop_run)


def test_rollback_passes_over_a_damaged_version(
    published, shop_run, other_run, popular_run, shop_data
):
    for run in (other_run, popular_run):
        drim_dist.publish(run, shop_data, to=published, force=True)
    damage(published / "versions" / fingerprint(other_run))
    assert drim_dist.rollback(published)["live"] == fingerprint(shop_run)


def test_only_the_newest_versions_are_kept(published, other_run, popular_run, shop_data):
    for run in (other_run, popular_run):
        drim_dist.publish(run, shop_data, to=published, force=True, keep=2)
    kept = {each.name for each in (published / "versions").iterdir()}
    assert kept == {fingerprint(other_run), fingerprint(popular_run)}


def test_other_folders_and_other_writers_are_left_alone(published, other_run, shop_data, tmp_path):
    (notes := tmp_path / "mine" / "versions").mkdir(parents=True)
    (notes / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        drim_dist.publish(other_run, shop_data, to=notes.parent)
    with pytest.raises(InputError, match="Nothing is published"):
        drim_dist.rollback(notes.parent)
    assert contents(notes.parent) == {notes / "notes.txt": b"mine"}
    with Location(published).locked(), pytest.raises(InputError, match="Another process"):
        drim_dist.publish(other_run, shop_data, to=published)


def test_the_loop_works_on_an_object_store(bucket, serve, shop_run, other_run, shop_data):  # noqa: F811
    drim_dist.publish(shop_run, shop_data, to=bucket)
    drim_dist.publish(other_run, shop_data, to=bucket)
    client = serve(bucket)

    def served():
        return client.post("/recommend", json={"history": [1]}).json()["model"]["fingerprint"]

    assert served() == fingerprint(other_run)
    drim_dist.rollback(bucket)
    eventually(lambda: served() == fingerprint(shop_run))


def test_a_refusal_exits_3_and_still_prints_its_verdicts(published, popular_run, shop_data):
    command = ["-m", "drim_dist", "publish", popular_run, shop_data, "--to", published, "--json"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (3, "refused")
    assert outcomes(result)["popularity"] == "failed"
    assert "Traceback" not in done.stderr
