"""A monitor's port: the live page, /metrics and /healthz."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from fourfold import Accumulator
from fourfold._errors import needs_extra
from fourfold.monitor.snapshots import in_words
from fourfold.reporting import report

with needs_extra("monitor"):
    from prometheus_client import generate_latest

_REFRESH_SECONDS = 10


class Content(NamedTuple):
    """Where the server gets what it shows."""

    collector: Any
    snapshot: Callable[[], tuple[Accumulator, dict[str, Any]]]
    """The windows and the status of one moment."""
    is_healthy: Callable[[], bool]


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, content: Content, host: str, port: int) -> None:
        self.content = content
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise OSError(f"cannot serve on port {port} of {host}: {error}") from None
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        code, kind, body = self._answer(self.path.partition("?")[0], self.server.content)
        with suppress(ConnectionError):
            self.send_response(code)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path: str, content: Content) -> tuple[int, str, bytes]:
        if path == "/healthz":
            return (200, "text/plain", b"ok\n") if content.is_healthy() else (503, "text/plain", b"failed\n")
        if path == "/metrics":
            return 200, "text/plain; version=0.0.4", generate_latest(content.collector)
        if path != "/":
            return 404, "text/plain", b"There are /, /metrics and /healthz.\n"
        windows, status = content.snapshot()
        counters, alerts = in_words(status)
        page = report(windows)._page(refresh=_REFRESH_SECONDS, counters=counters, alerts=alerts)
        return 200, "text/html", page.encode()

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error is for the monitor's JSON lines."""
