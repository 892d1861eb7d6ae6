"""A Hub data set, through the real client and a stand-in on loopback."""

import json
import os
import subprocess
import sys
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.builders import OSLO, read_lines, record

COMMIT = "c" * 40
FILES = {
    f"data/{split}.jsonl": json.dumps(record(split, OSLO)).encode() for split in ("train", "test")
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, headers = self.path.partition("?")[0], {}
        if path.startswith("/api/datasets/me/calls/tree/"):
            listed = [
                {"type": "file", "path": n, "size": len(b), "oid": COMMIT} for n, b in FILES.items()
            ]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/datasets/me/calls"):
            siblings = [{"rfilename": name} for name in FILES]
            body = json.dumps({"id": "me/calls", "sha": COMMIT, "siblings": siblings}).encode()
        elif body := FILES.get(path.removeprefix(f"/datasets/me/calls/resolve/{COMMIT}/"), b""):
            headers = {"ETag": sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        else:
            headers = {"X-Error-Code": "RepoNotFound"}
        self.send_response(200 if body else 404)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def prepare(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever).start()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"HF_HOME": str(tmp_path / "cache"), "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, "-m", "feasible_mass", "prepare", "--out", "out.jsonl"]
        yield lambda name: subprocess.run(
            [*command, name], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        server.shutdown()


def test_a_split_of_a_hub_data_set_is_read_and_a_mistyped_name_is_named(prepare, tmp_path):
    mistyped = prepare("me/cals")
    assert mistyped.returncode == 2 and "me/cals is not a local file or folder" in mistyped.stderr
    done = prepare("me/calls:test")
    assert done.returncode == 0, done.stderr
    assert read_lines(tmp_path / "out.jsonl") == [record("test", OSLO)]
