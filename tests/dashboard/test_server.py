import http.client
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from ratchet.dashboard.server import is_writable
from tests.dashboard.traces import write_long
from tests.support.browser import dashboard

# Runs inside the server. It notes any attempt to reach beyond loopback, and stops it before it is made.
WATCH = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in ("127.0.0.1", "localhost"):
            with open("outside.txt", "a") as file:
                print(host, file=file)
            raise OSError("stopped by the test")

sys.addaudithook(watch)
open("watching.txt", "w").close()
"""


def test_only_loopback_is_writable_unless_told_otherwise():
    assert is_writable("127.0.0.1", False) and is_writable("::1", False)
    assert not any(is_writable(address, False) for address in ("0.0.0.0", "::", "192.0.2.1"))
    assert is_writable("0.0.0.0", True)


@pytest.mark.slow
def test_a_port_in_use_gets_a_message(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "-m", "ratchet", "dashboard", "--port", str(port)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (
        2,
        f"Error: Port {port} is in use. Choose another with --port.\n",
    )


@pytest.mark.slow
def test_ctrl_c_during_an_analysis_stops_it_quietly(store):
    write_long(store)
    command = [sys.executable, "-m", "ratchet", "dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        printed = server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=60)[1], server.returncode) == ("", 0)
    assert printed.startswith("Dashboard: http://127.0.0.1:")
    assert len(store.episode("long").steps) == 501


@pytest.mark.slow
def test_the_server_ignores_the_projects_modules_and_settings_and_calls_nobody(folder, write):
    for module in ("streamlit", "uvicorn", "duckdb", "app", "ratchet"):
        write(f"{module}.py", "raise SystemExit('shadowed')")
    write(".streamlit/config.toml", '[server]\nbaseUrlPath = "moved"\nenableCORS = false\n')
    write("watch/sitecustomize.py", WATCH)
    env = os.environ | {"PYTHONPATH": str(folder / "watch"), "STREAMLIT_SERVER_BASE_URL_PATH": "moved"}
    with dashboard(folder, env=env) as address:
        port = urlsplit(address).port

        def get(path, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            connection.close()
            return response

        def opens(origin, host):
            upgrade = {"Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Version": "13"}
            upgrade |= {"Connection": "Upgrade", "Upgrade": "websocket"}
            return get("/_stcore/stream", Origin=f"http://{origin}", Host=host, **upgrade).status == 101

        health = get("/_stcore/health", Origin="http://127.0.0.2:9")
        assert health.status == 200
        assert health.getheader("Access-Control-Allow-Origin") is None
        assert "default-src 'self'" in get("/").getheader("Content-Security-Policy")
        own = f"127.0.0.1:{port}"
        assert opens(own, own)
        assert not opens("localhost:9", own)
        assert not opens(f"other.localhost:{port}", f"other.localhost:{port}")
    assert (folder / "watching.txt").exists()
    assert not (folder / "outside.txt").exists()
