"""A loopback server with the two Hugging Face endpoints that a download uses: `tree` and `resolve`."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from rcalab.datasets.download import REPOSITORY_ID, REVISION

TREE_PATH = f"/api/datasets/{REPOSITORY_ID}/tree/{REVISION}"
RESOLVE_PREFIX = f"/datasets/{REPOSITORY_ID}/resolve/{REVISION}/"
PAGE_SIZE = 5
MIN_LFS_BYTES = 100


class FakeHub(ThreadingHTTPServer):
    """Serves `files`, which maps paths to bytes. Tests set the other attributes to inject faults."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.listing_status = 200
        self.listing_body = None  # Replaces the list of files.
        self.corrupt_contents = {}  # By path.
        self.truncated_paths = set()  # Their connections close in the middle of the body.
        self.downloaded_paths = []
        self.request_headers = []


def build_tree_entry(path, content):
    git_hash = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": path, "size": len(content), "oid": git_hash}
    if len(content) >= MIN_LFS_BYTES:
        entry["oid"] = "0" * 40  # For an LFS file, this is the hash of its pointer.
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_headers.append(self.headers)
        url = urlsplit(self.path)
        if url.path == TREE_PATH:
            self.send_tree_page(int(parse_qs(url.query).get("cursor", [0])[0]))
        elif url.path.startswith(RESOLVE_PREFIX):
            self.send_file(url.path.removeprefix(RESOLVE_PREFIX))
        else:
            self.send_error(404)

    def do_HEAD(self):
        self.do_GET()

    def send_tree_page(self, start):
        hub = self.server
        directories = sorted({path.partition("/")[0] for path in hub.files if "/" in path})
        entries = [{"type": "directory", "path": path, "oid": "0" * 40} for path in directories]
        entries += [build_tree_entry(path, content) for path, content in hub.files.items()]
        end = start + PAGE_SIZE
        headers = {"Link": f'<{hub.url}{TREE_PATH}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        body = hub.listing_body or json.dumps(entries[start:end]).encode()
        self.send_headers(hub.listing_status, headers, len(body))
        self.wfile.write(body)

    def send_file(self, path):
        hub = self.server
        entry = build_tree_entry(path, hub.files[path])
        body = hub.corrupt_contents.get(path, hub.files[path])
        self.send_headers(200, {"ETag": f'"{entry.get("lfs", entry)["oid"]}"', "X-Repo-Commit": REVISION}, len(body))
        if self.command == "GET":
            hub.downloaded_paths.append(path)
            self.wfile.write(body[: len(body) // 2] if path in hub.truncated_paths else body)

    def send_headers(self, status, headers, content_length):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(content_length))
        self.end_headers()

    def log_message(self, *args):
        pass
