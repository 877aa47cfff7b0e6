"""`fastchan view`: a report in the browser, from an address that OpenStreetMap's tile servers accept."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastchan.cli import options as o


def run(
    report: Annotated[Path, Argument(help="An .html file from `map` or `compare`.")],
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1; by default any free one.")] = 0,
    browser: Annotated[bool, Option(help="Open it in the browser, or only print its address.")] = True,
) -> None:
    """Serve a report to this machine alone, so that it can show streets, until Ctrl-C."""
    import secrets
    import threading
    import webbrowser
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    if report.suffix.lower() != ".html" or not report.is_file():
        raise ValueError(f"{report} is no report: write one with `fastchan map LOG -o report.html`")
    path = f"/{secrets.token_urlsafe(12)}"  # other accounts and other sites can reach the port too

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                page = report.read_bytes() if self.path == path else b""
            except OSError:
                page = b""
            if not page:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(page)
            return None

        def log_message(self, *_: Any) -> None:
            pass

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise OSError(f"cannot serve on port {port}: {error.strerror}; leave --port out for a free one") from None
    with server, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{server.server_port}{path}"
        o.say(f"Serving {report} at {address} until Ctrl-C", flush=True)
        if browser:  # one in a terminal would otherwise wait for the page before it is served
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever()
