"""What the job settles before it starts Ray. tests/cluster runs it."""

import pytest
from typer.testing import CliRunner

from drim_dist.errors import InputError
from drim_dist.job import JobDataOptions, JobOptions, _run_stages, check_paths
from drim_dist.retrieval.options import EvaluateOptions, ExportOptions
from drim_dist.serving.options import GateRefused
from drim_dist.storage import Location
from jobs import train_ours


def test_defaults_and_each_stages_list_lengths():
    job = JobOptions.parse(top_n="20,5")
    assert (JobDataOptions().min_count, job.workers, job.refresh) == (10, "1", True)
    assert EvaluateOptions.parse(**job.of(EvaluateOptions)).top_n == (5, 10, 20, 50, 100)
    assert ExportOptions.parse(**job.of(ExportOptions)).top_n == 20


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set=dimensions=8", "no setting 'dimensions'"),
        ("--workers=0", "workers='0'"),
        ("--layout=wide", "layout='wide'"),
        ("--split=half", "split='half'"),
        ("--block=absent.txt", "absent.txt"),
    ],
)
def test_a_bad_flag_of_any_stage_stops_the_job_before_the_first(tmp_path, flag, message):
    result = CliRunner().invoke(train_ours.app, ["log.csv", "--out", str(tmp_path / "out"), flag])
    assert isinstance(result.exception, InputError)
    assert message in str(result.exception)
    assert not (tmp_path / "out").exists()


def test_an_occupied_folder_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    result = CliRunner().invoke(train_ours.app, ["log.csv", "--out", str(tmp_path)])
    assert "already holds other files" in str(result.exception)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_relative_paths_in_a_submitted_copy(tmp_path, monkeypatch):
    copy = tmp_path / "working_dir_files" / "package"
    copy.mkdir(parents=True)
    (copy / "uploaded.csv").touch()
    monkeypatch.chdir(copy)
    check_paths(["uploaded.csv", "*.csv", "s3://shop/log", None], ["/data/out", None])
    with pytest.raises(InputError, match=r"ignored\.csv is a relative path"):
        check_paths(["ignored.csv"], [])
    with pytest.raises(InputError, match="out is a relative path"):
        check_paths([], ["out"])


def test_a_rerun_publishes_again_only_after_a_refusal_or_for_another_request(tmp_path):
    folder, calls = Location(tmp_path), []

    def run(publish, request):
        stages = {"prepare": lambda: calls.append("prepare"), "publish": publish}
        return _run_stages(stages, folder, request)

    def refuse():
        raise GateRefused("Too weak.", {"status": "refused"})

    def publish():
        calls.append("publish")
        return {"status": "published"}

    with pytest.raises(GateRefused) as refusal:
        run(refuse, {"top_n": (5,)})
    assert refusal.value.result["publish"] == {"status": "refused"}
    assert (folder / "job.json").read_json() == refusal.value.result
    assert run(publish, {"top_n": (5,)}) == run(publish, {"top_n": (5,)})
    assert (calls.count("prepare"), calls.count("publish")) == (3, 1)
    run(publish, {"top_n": (6,)})
    assert calls.count("publish") == 2
