"""As much of a Schema Registry's REST API as Confluent's Python client uses, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class StandInRegistry:
    def __init__(self):
        self.schemas = []
        self.subjects = {}
        self.failing_with = None
        """An HTTP status to answer every request with."""
        self.failures = 0
        self._lock = threading.Lock()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = [unquote(each) for each in urlsplit(self.path).path.split("/")[1:]]
                with registry._lock:
                    status, answer = registry._answer(path, json.loads(body) if body else None)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, body):
        if self.failing_with:
            self.failures += 1
            return self.failing_with, {"error_code": self.failing_with, "message": "Not now"}
        match path:
            case ["schemas", "ids", number] if 1 <= int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["subjects", subject, "versions"] if body:
                if body not in self.schemas:
                    self.schemas.append(body)
                if body not in self.subjects.setdefault(subject, []):
                    self.subjects[subject].append(body)
                return 200, {"id": self.schemas.index(body) + 1}
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                return 200, self._version(subject, self.subjects[subject][int(version) - 1])
            case ["subjects", subject] if body in self.subjects.get(subject, []):
                return 200, self._version(subject, body)
            case ["schemas" | "subjects", *_]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _version(self, subject, schema):
        version, number = self.subjects[subject].index(schema) + 1, self.schemas.index(schema) + 1
        return schema | {"subject": subject, "version": version, "id": number}
