"""An HTTP proxy on loopback that delays each request to S3, and prices it."""

import http.client
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# S3's, in dollars a request. Deleting is free.
READ, WRITE = 0.4e-6, 5e-6


class SlowLink(ThreadingHTTPServer):
    def __init__(self, upstream_port: int, delay_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream_port, self.delay_seconds = upstream_port, delay_seconds
        self.prices: list[float] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A daemon that stops hangs up in the middle of a request."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowLink

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        is_free = self.command == "DELETE" or self.path.endswith("?delete")
        is_read = self.command in ("GET", "HEAD") and "list-type=" not in self.path
        self.server.prices.append(0 if is_free else READ if is_read else WRITE)
        time.sleep(self.server.delay_seconds)

        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if answer.getheader("content-length") is None:
            self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
