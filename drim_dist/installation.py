"""The optional libraries, the versions that fit together, and the commands that install them."""

import shutil
import sys
from importlib import import_module
from importlib.util import find_spec

from drim_dist.errors import InputError

TORCHREC_SET = {"torch": "2.13.0", "torchrec": "1.8.0", "fbgemm-gpu": "1.8.0"}
"""FBGEMM's binaries are built for one release of torch. `pyproject.toml` pins the same."""


def remedy(module: str) -> str:
    """The command that installs `module`, for this Python and this machine."""
    pip = f"{sys.executable} -m pip install"
    if shutil.which("nvidia-smi"):
        return f'{pip} "drim-dist[gpu]"'
    if module not in ("torchrec", "ray"):
        return f'{pip} "drim-dist[cpu]"'
    # TorchRec requires FBGEMM's GPU build, which cannot be imported without an NVIDIA driver.
    return f'{pip} "drim-dist[cpu]" && {pip} --no-deps torchrec=={TORCHREC_SET["torchrec"]}'


def require(module: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"Work on Ray (--workers, and the jobs) needs {module}, which is not installed. "
            f"Run: {remedy(module)}"
        )


def load_torchrec() -> None:
    """Import TorchRec, or say which versions fit. A mismatch fails in many obscure ways."""
    require("torchrec")
    try:
        import_module("torchrec.distributed")
    except Exception as error:
        versions = ", ".join(f"{name} {version}" for name, version in TORCHREC_SET.items())
        raise InputError(
            f"TorchRec cannot be loaded ({error}). These versions fit together: {versions}, "
            f"with fbgemm-gpu-cpu where there is no GPU. Run: {remedy('torchrec')}"
        ) from None
