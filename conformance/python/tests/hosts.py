"""Another site, on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def other_site():
    """Serves its `files` by path, and elsewhere whatever its `html` is set to."""
    site = SimpleNamespace(html="", files={})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            page = f'<!doctype html><meta name="viewport" content="width=390">{site.html}'
            self.wfile.write(site.files.get(self.path, page).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        site.origin = f"http://127.0.0.1:{server.server_port}"
        try:
            yield site
        finally:
            server.shutdown()


def frame(phone, site, url):
    site.html = f'<iframe src="{url}" allow="publickey-credentials-get" width="370" height="800"></iframe>'
    phone.page.goto(site.origin)
    return phone.page.frame_locator("iframe")


def assert_cannot_frame(phone, site, url):
    with phone.page.expect_console_message(lambda line: "frame-ancestors" in line.text):
        framed = frame(phone, site, url)
    assert framed.get_by_role("main").count() == 0
