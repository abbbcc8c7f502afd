"""As much of the Hub's HTTP interface as uploading and downloading a model use, served on loopback."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in"
USER = "user"  # the only namespace that the token may write to
REPO = r"([\w.-]+/[\w.-]+)"


@dataclass
class Repository:
    private: bool = False
    files: dict[str, bytes] = field(default_factory=dict)
    earlier: dict[str, "Repository"] = field(default_factory=dict)  # by commit or tag

    @property
    def sha(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repository] = {}
        self.blobs: dict[str, bytes] = {}
        self.refuse_commits = self.needs_base_model_id = False


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        path = unquote(urlsplit(self.path).path)
        if path == "/api/repos/create":
            return self.create(json.loads(self.body))
        if path == "/api/validate-yaml":
            return self.validate(json.loads(self.body)["content"])
        if path.startswith("/blobs/"):
            self.server.blobs[path.removeprefix("/blobs/")] = self.body
            return self.reply({})
        for pattern, action, writes in [
            (rf"/api/models/{REPO}/auth-check/write", lambda: self.reply({}), True),
            (rf"/api/models/{REPO}/preupload/main", self.preupload, True),
            (rf"/{REPO}\.git/info/lfs/objects/batch", self.offer_uploads, True),
            (rf"/api/models/{REPO}/commit/main", self.commit, True),
            (rf"/api/models/{REPO}(?:/revision/\w+)?", self.describe, False),
            (rf"/api/models/{REPO}/tree/\w+", self.list_files, False),
            (rf"/{REPO}/resolve/(\w+)/(.+)", self.download, False),
        ]:
            if match := re.fullmatch(pattern, path):
                self.name, self.repo = match[1], self.server.repos.get(match[1])
                if self.repo is None or (self.repo.private and not self.signed_in):
                    return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
                if writes and not (self.signed_in and self.name.startswith(f"{USER}/")):
                    return self.reply({"error": "No write access"}, 403)
                return action(*match.groups()[1:])
        self.reply({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = do_PUT = route

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def create(self, request):
        if not self.signed_in:
            return self.reply({"error": "Invalid token"}, 401)
        if (request.get("organization") or USER) != USER:
            return self.reply({"error": "No rights in this namespace"}, 403)
        name = f"{USER}/{request['name']}"
        status = 409 if name in self.server.repos else 200
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.server.repos.setdefault(name, Repository(private))
        self.reply({"url": f"{self.server.url}/{name}"}, status)

    def validate(self, card):
        if re.search(r"(?m)^license: (?!(mit|cc-by-4.0|other)$)", card):
            return self.reply(
                {"errors": [{"message": '"license" must be one of [mit, cc-by-4.0, other]'}]}, 400
            )
        if self.server.needs_base_model_id and re.search(r"(?m)^base_model: [^/\n]*$", card):
            return self.reply({"errors": [{"message": '"base_model" is not valid'}]}, 400)
        self.reply({})

    def preupload(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".bin")) else "regular" for path in paths}
        self.reply({"files": [{"path": p, "uploadMode": modes[p], "shouldIgnore": False} for p in paths]})

    def offer_uploads(self):
        blobs = json.loads(self.body)["objects"]
        for blob in blobs:
            blob["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}
        self.reply({"transfer": "basic", "objects": blobs})

    def commit(self):
        if self.server.refuse_commits:
            return self.reply({"error": "Storage is full"}, 400)
        self.repo.earlier[self.repo.sha] = Repository(files=dict(self.repo.files))
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                self.repo.files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                self.repo.files[value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del self.repo.files[value["path"]]
        sha = self.repo.sha
        self.reply({"commitUrl": f"{self.server.url}/{self.name}/commit/{sha}", "commitOid": sha})

    def describe(self):
        siblings = [{"rfilename": name} for name in self.repo.files]
        about = {"id": self.name, "sha": self.repo.sha, "private": self.repo.private, "tags": []}
        self.reply(about | {"siblings": siblings})

    def list_files(self):
        files = self.repo.files.items()
        self.reply([{"type": "file", "path": p, "size": len(data), "oid": digest(data)} for p, data in files])

    def download(self, revision, name):
        if revision not in ("main", self.repo.sha):
            if revision not in self.repo.earlier:
                return self.reply({"error": "No such revision"}, 404, {"X-Error-Code": "RevisionNotFound"})
            self.repo = self.repo.earlier[revision]
        headers = {"X-Repo-Commit": self.repo.sha}
        if name not in self.repo.files:
            return self.reply({"error": "Not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        self.reply(self.repo.files[name], 200, headers | {"ETag": f'"{digest(self.repo.files[name])}"'})


def digest(data):
    return hashlib.sha1(data).hexdigest()
