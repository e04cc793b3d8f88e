"""A proxy on loopback that gives some of a server's answers in its place."""

import contextlib
import http.client
import http.server
import json
import threading

from rlplat.tracking.ui import HOST


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault(self.path, body):
            status, code, message = fault
            reply = json.dumps({"error_code": code, "message": message}).encode()
        else:
            with contextlib.closing(http.client.HTTPConnection(HOST, self.server.behind)) as real:
                real.request(self.command, self.path, body, dict(self.headers))
                response = real.getresponse()
                status, reply = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def faulty_proxy(port):
    """Yields a proxy with a `uri`, in front of the server at `port`.

    Set its `fault` to a function of a request's path and body. That returns a status, an error
    code and a message to answer with, or None to pass the request on.
    """
    with http.server.ThreadingHTTPServer((HOST, 0), _Handler) as proxy:
        proxy.behind, proxy.fault = port, lambda path, body: None
        proxy.uri = f"http://{HOST}:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
