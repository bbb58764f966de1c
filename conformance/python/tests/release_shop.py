"""A shop at one UCP release, which rejects the requests that its release allows it to reject."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, KeySet

from agent import TIMEOUT

BASE_PATH = "/api/ucp"
SHOP_KEY = ECKey.generate_key("P-256").as_dict(private=False, kid="shop")


def build_profile(release):
    site = f"https://ucp.dev/{release}"
    common = {"version": release, "spec": f"{site}/specification/overview"}
    bindings = {
        transport: {"schema": f"{site}/services/shopping/{schema}", "endpoint": f"http://shop.invalid{path}"}
        for transport, schema, path in [
            ("rest", "rest.openapi.json", BASE_PATH),
            ("mcp", "mcp.openrpc.json", "/api/mcp/"),
        ]
    }
    checkout = common | {"schema": f"{site}/schemas/shopping/checkout.json"}
    if release == "2026-01-11":
        ucp = {
            "services": {"dev.ucp.shopping": common | bindings},
            "capabilities": [{"name": "dev.ucp.shopping.checkout", **checkout}],
        }
    else:
        service = [common | {"transport": transport, **binding} for transport, binding in bindings.items()]
        ucp = {
            "services": {"dev.ucp.shopping": service},
            "capabilities": {"dev.ucp.shopping.checkout": [checkout]},
            "payment_handlers": {},
        }
    keys_member = "keys" if release >= "2026-08-25" else "signing_keys"
    return {"ucp": {"version": release, **ucp}, keys_member: [SHOP_KEY]}


class ReleaseShop(ThreadingHTTPServer):
    def __init__(self, release):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.release, self.sessions = release, {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/.well-known/ucp":
            status, response = 200, build_profile(self.server.release)
        elif error := self.find_error(body):
            status, response = 400, {"error": error}
        else:
            status, response = self.handle_checkout(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def do_POST(self):
        self.do_GET()

    def find_error(self, body):
        release = self.server.release
        if "Request-Id" not in self.headers:
            return "Request-Id is missing"
        platform = requests.get(re.search('"(.+?)"', self.headers["UCP-Agent"])[1], timeout=TIMEOUT).json()
        if platform["ucp"]["version"] != release:
            return "version_unsupported"
        if release >= "2026-04-08":
            return None
        # The gateway signs the requests that it builds for an agent's tool call.
        gateway = requests.get(f"http://{self.headers['Host']}/.well-known/ucp", timeout=TIMEOUT).json()
        keys = KeySet.import_key_set({"keys": platform["signing_keys"] + gateway["signing_keys"]})
        try:
            jws.deserialize_compact(self.headers.get("Request-Signature", ""), keys, payload=body)
        except (JoseError, ValueError) as error:
            return f"Request-Signature is invalid: {error!r}"
        return None

    def handle_checkout(self, body):
        sessions = self.server.sessions
        deal = dict(re.findall(r'(\w+)="?([^",]+)', self.headers.get("RCTP-Deal", "")))
        match self.command, self.path.removeprefix(f"{BASE_PATH}/").split("/"):
            case "POST", ["checkout-sessions"]:
                request = json.loads(body)
                if self.server.release == "2026-01-11" and not {"currency", "payment"} <= request.keys():
                    return 400, {"error": "currency and payment are required"}
                price = int(deal.get("price", 2500))
                session = {
                    "id": uuid.uuid4().hex,
                    "status": "ready_for_complete",
                    "currency": "SGD",
                    "line_items": [
                        {"item": request["line_items"][0]["item"] | {"price": price}, "quantity": 1}
                    ],
                    "totals": [{"type": "subtotal", "amount": price}, {"type": "total", "amount": price}],
                }
                return 201, sessions.setdefault(session["id"], session)
            case "GET", ["checkout-sessions", session_id]:
                return 200, sessions[session_id]
            case "POST", ["checkout-sessions", session_id, "complete"]:
                sessions[session_id]["status"] = "completed"
                return 200, sessions[session_id]
        return 404, {"error": "not found"}

    def log_message(self, format, *args):
        """Logs nothing."""


@contextmanager
def run_shop(release):
    with ReleaseShop(release) as shop:
        threading.Thread(target=shop.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield shop
        finally:
            shop.shutdown()
