"""A static file server in a subprocess, since pyogrio holds the GIL while GDAL fetches."""

import re
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serve_directory(root):
    """Yield the host and port. Files are matched by base name, ignoring the directories and the query."""
    with subprocess.Popen([sys.executable, "-I", __file__], cwd=root, stdout=subprocess.PIPE) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        file = Path(Path(path).name)
        # GDAL looks for sidecars by adding suffixes to the whole URL, which invalidates a real signature.
        if not file.is_file() or re.search("[.-]", query):
            return self.send_error(404, f"There is no {self.path}")  # Real servers also repeat the request.
        data = file.read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(data)}"))
        body = data[first : last + 1]
        self.send_response(206 if self.headers["Range"] else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
