"""Who the server answers, and the commands around it. Every connection here is to the test's own viewer."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import webbrowser
from urllib.parse import urlsplit

import pytest
import signposts
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import splatworks
from splatworks import SplatworksError
from splatworks.cli import main


@pytest.fixture
def scene(tmp_path):
    splatworks.write_ply(tmp_path / "a.ply", signposts.signpost())
    return tmp_path / "a.ply"


def get(url, path="/", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read(), response.headers


def test_only_its_own_page_is_answered(scene, serve):
    url = serve(scene).url
    port = urlsplit(url).port

    def first_message(origin):
        address, protocols = url.replace("http", "ws"), [f"viser-v{viser.__version__}"]
        with connect(address, origin=origin, subprotocols=protocols, proxy=None) as page:
            return page.recv(60)

    assert url.startswith("http://127.0.0.1:") and first_message(url[:-1])
    for origin in "https://other.example", f"http://127.0.0.1:{port + 1}", "null":
        with pytest.raises(InvalidStatus, match="403"):
            first_message(origin)
    assert get(url, Host="localhost:9000")[0] == 200  # through a tunnel
    assert get(url, Host=f"other.example:{port}")[0] == 403
    for query in "websocket=elsewhere", "fixedDpr=1&playbackPath=elsewhere":
        status, _, headers = get(url, f"/?{query}")
        assert (status, headers["Location"]) == (303, "/")
    assert get(url, "/video")[0] == get(url, "/a.ply")[0] == 404


def test_the_video_comes_in_ranges(tmp_path, serve):
    url = serve(signposts.write_steady_run(tmp_path / "steady.mp4")).url
    data = (tmp_path / "steady.mp4").read_bytes()
    status, body, headers = get(url, "/video", Range="bytes=10-19")
    assert (status, body, headers["Content-Range"]) == (206, data[10:20], f"bytes 10-19/{len(data)}")
    assert get(url, "/video", Range="bytes=100-")[1] == data[100:]
    assert get(url, "/video", Range=f"bytes={len(data)}-")[0] == 416


def test_a_port_is_refused_while_it_is_taken_and_free_after_closing(scene, serve):
    viewer = serve(scene)
    port = urlsplit(viewer.url).port
    with pytest.raises(SplatworksError, match=f"cannot listen on 127.0.0.1, port {port}"):
        splatworks.view(scene, port=port, browser=False)
    viewer.close()
    socket.create_server(("127.0.0.1", port)).close()
    for options in {"port": 70000}, {"host": ""}:
        with pytest.raises(SplatworksError, match=r"port|host"):
            splatworks.view(scene, browser=False, **options)


def test_the_browser_opens_where_there_is_one(scene, monkeypatch):
    opened, called = [], threading.Event()
    monkeypatch.setattr(webbrowser, "open", lambda url: (opened.append(url), called.set()))
    monkeypatch.setattr(sys, "platform", "linux")
    for name in "BROWSER", "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    splatworks.view(scene, port=0).close()
    monkeypatch.setenv("DISPLAY", ":0")
    with splatworks.view(scene, port=0) as viewer:
        assert called.wait(60) and opened == [viewer.url]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_the_command_prints_its_address_and_ends_on_ctrl_c(scene):
    command = [sys.executable, "-m", "splatworks", "view", scene, "--port=0", "--no-browser", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            assert get(json.loads("".join(process.stdout.readline() for _ in range(3)))["url"])[0] == 200
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
        finally:
            process.kill()


def test_the_viewers_options_need_view(capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--port=0"])
    assert "Add --view" in capsys.readouterr().err
