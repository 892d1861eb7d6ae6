"""The routes of the Hub that an upload and a download use."""

import json
import re
from base64 import b64decode
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_standInToken1234567890"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private, self.files, self.commits_fail = {}, {}, False
        self.read_only, self.card_error = False, None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if (given := self.headers["Authorization"]) != f"Bearer {TOKEN}":
            return self._send(401, {"error": f"Invalid credentials: {given}"})
        if hub.read_only:
            return self._send(403, {"error": "You need a write token"})
        if self.path == "/api/validate-yaml" and hub.card_error:
            return self._send(400, {"errors": [{"message": hub.card_error}]})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            status = 409 if name in hub.private else 200
            hub.private.setdefault(name, asked.get("visibility") == "private")
            return self._send(status, {"url": f"{hub.url}/{name}"})
        if self.path == "/api/validate-yaml":
            return self._send(200, {})
        name, action = re.match(r"/api/models/(.+)/(preupload|commit)/main", self.path).groups()
        if action == "preupload":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return self._send(200, {"files": [f | regular for f in json.loads(body)["files"]]})
        if hub.commits_fail:
            return self._send(400, {"error": "Storage limit reached"})
        files = [line["value"] for line in map(json.loads, body.splitlines()[1:])]
        hub.files.setdefault(name, {}).update({f["path"]: b64decode(f["content"]) for f in files})
        return self._send(200, {"commitUrl": f"{hub.url}/{name}/commit/1", "commitOid": "1"})

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name = "/".join(path.removeprefix("/api/models").split("/")[1:3])
        files = hub.files.get(name, {})
        commit = sha1(b"".join(files.values())).hexdigest()
        if name not in hub.private:
            return self._send(404, {}, {"X-Error-Code": "RepoNotFound"})
        if path.endswith((name, "/revision/main")):
            listed = [{"rfilename": each} for each in files]
            about = {"id": name, "private": hub.private[name], "sha": commit, "siblings": listed}
            return self._send(200, about)
        if "/resolve/" in path and (content := files.get(path.split("/", 5)[5])):
            headers = {"ETag": sha1(content).hexdigest(), "X-Repo-Commit": commit}
            return self._send(200, content, headers)
        return self._send(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
