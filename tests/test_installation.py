import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from drim_dist import doctor, installation
from drim_dist.errors import InputError

ROOT = Path(__file__).parents[1]
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["ray", "torchrec", "fbgemm_gpu", "faiss", "triton"]))
from drim_dist.cli import main
main()
"""


def bare(*words):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_demo_needs_no_extras(tmp_path):
    done = bare("demo", "--out", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["evaluate"]["hit_rate@10"] > result["evaluate"]["popularity"]["hit_rate@10"]
    assert result["export"]["users"] == result["prepare"]["users"]


def test_workers_without_the_extras_get_the_command(shop_data, tmp_path):
    done = bare("train", shop_data, "--out", tmp_path / "run", "--workers", "2")
    assert done.returncode == 2
    assert "-m pip install" in done.stderr
    assert "Traceback" not in done.stderr


def test_mismatched_binaries_are_explained(monkeypatch):
    def fail(module):
        raise OSError("undefined symbol: _ZN3c10")

    monkeypatch.setattr(installation, "import_module", fail)
    with pytest.raises(InputError, match=r"torch 2\.13\.0, torchrec 1\.8\.0.* pip install"):
        installation.load_torchrec()


def test_the_pins_agree():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    pins = {name: f"{name}=={version}" for name, version in installation.TORCHREC_SET.items()}
    assert set(pins.values()) <= set(extras["gpu"])
    assert {pins["torch"], pins["fbgemm-gpu"].replace("gpu", "gpu-cpu")} <= set(extras["cpu"])
    for name in ("Makefile", "Dockerfile"):
        assert pins["torchrec"] in (ROOT / name).read_text()


def test_the_doctor_tells_sound_from_missing_and_broken(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(doctor, "_faiss_search", lambda: 1 / 0)
    result = doctor.examine()
    statuses = [check["status"] for check in result["checks"]]
    assert statuses == ["ok", "ok", "ok", "broken", "ok", "missing"]
    assert not result["ok"]
    assert "pip install" in result["checks"][-1]["remedy"]
