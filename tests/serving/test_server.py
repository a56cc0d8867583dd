import json
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from drim_dist import InputError
from drim_dist.serving.access import check_exposure, read_token
from drim_dist.serving.options import TOKEN_VARIABLE, ServeOptions
from drim_dist.serving.server import MAX_HEAD_BYTES, Server

WITHOUT_THE_CLUSTER_STACK = (
    "import sys; sys.modules.update(ray=None, torchrec=None, fbgemm_gpu=None);"
    "from drim_dist.cli import main; main()"
)


def first_line(client, request):
    with socket.create_connection((client.base_url.host, client.base_url.port), 120) as connection:
        with suppress(ConnectionError):
            connection.sendall(request)
        return connection.recv(100).partition(b"\r\n")[0]


def test_the_command_serves_on_loopback_without_ray_or_torchrec(published, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "sesame")
    command = ["-c", WITHOUT_THE_CLUSTER_STACK, "serve", published, "--port", "0", "--json"]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                assert client.post("/recommend", json={"history": [1]}).status_code == 401
                client.headers["Authorization"] = "Bearer sesame"
                assert len(client.post("/recommend", json={"history": [1]}).json()["items"]) == 10
        finally:
            process.terminate()
        assert process.stdout.read() == b""
    assert process.returncode == -signal.SIGTERM


def test_a_token_guards_all_but_health(serve, shop_run, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    client = serve(shop_run, token_file=str(tmp_path / "token"))
    assert client.get("/health").json()["status"] == "ok"
    for path in ("/recommend", "/recommend/batch", "/metrics", "/openapi.json"):
        for given in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", "Bearer é".encode()):
            assert client.get(path, headers={"Authorization": given}).status_code == 401
    assert client.get("/metrics", headers={"Authorization": "bearer sesame"}).status_code == 200


def test_only_loopback_may_go_without_a_token():
    for address in ("127.0.0.1", "::1"):
        check_exposure(address, None)
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        check_exposure(address, b"sesame")
        with pytest.raises(InputError, match="needs a token"):
            check_exposure(address, None)


def test_an_empty_or_missing_token_is_a_mistake(monkeypatch, tmp_path):
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(InputError, match="one word"):
        read_token(None)
    with pytest.raises(InputError, match="cannot be read"):
        read_token(str(tmp_path / "missing"))


def test_a_port_in_use_is_reported_before_the_model_loads(serve, shop_run, tmp_path):
    with pytest.raises(InputError, match="another --host or --port"):
        Server(tmp_path / "nothing", ServeOptions(port=serve(shop_run).base_url.port))


def test_an_oversized_request_is_answered_before_it_ends(serve, shop_run):
    client, start = serve(shop_run), b"POST /recommend HTTP/1.1\r\nHost: shop\r\n"
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    for rest, status in [
        (b"Content-Length: 99999999999\r\n\r\n", b" 413 "),
        (b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 17, b" 413 "),
        (b"Transfer-Encoding: chunked\r\n\r\nnonsense\r\n", b" 400 "),
        (b"Content-Length: -1\r\n\r\n", b" 400 "),
        (b"Cookie: " + b"x" * MAX_HEAD_BYTES, b" 400 "),
    ]:
        assert status in first_line(client, start + rest)
    assert 'status="500"' not in client.get("/metrics").text
