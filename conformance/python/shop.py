"""A small marketplace behind the gateway, with the three duties of docs/rollout.md.

It keeps everything in memory, and its escrow is a ledger that cannot sign.
"""

import json
import secrets
import ssl
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import http_sf
import requests
from http_message_signatures import HTTPMessageVerifier, InvalidSignature, MappingKeyResolver, algorithms
from joserfc import jwk
from requests.structures import CaseInsensitiveDict

Json = dict[str, Any]
Headers = CaseInsensitiveDict[str]
# A status, with a JSON body, or a page, or for 303 where to go.
Answer = tuple[int, Json | str]

UCP_VERSION, CURRENCY, TIMEOUT = "2026-08-25", "SGD", 30
SERVICE_FEE = 300
WEBHOOK_COMPONENTS = ["@method", "@authority", "@path", "content-digest"]
SIGN_IN_PAGE = """<!doctype html><meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<form method="post"><p><label>Account <input name="account"></label>
<p><label>Password <input name="password" type="password"></label><p><button>Sign in</button></form>"""


@dataclass
class Gateway:
    url: str
    admin_url: str
    admin_token: str
    sign_in_token: str
    upstream_secret: str

    def admin(self, method: str, path: str, body: Json | None = None) -> requests.Response:
        url = f"{self.admin_url}/admin/v1/{path}"
        token = self.sign_in_token if path == "sign-ins" else self.admin_token
        headers = {"Authorization": f"Bearer {token}"}
        return requests.request(method, url, json=body, headers=headers, timeout=TIMEOUT)


@dataclass
class Item:
    owner: str
    price: int
    for_sale: bool = True


@dataclass
class Session:
    id: str
    item_id: str
    price: int
    deal_id: str | None
    status: str = "ready_for_complete"

    @property
    def total(self) -> int:
        return self.price + SERVICE_FEE

    def checkout(self) -> Json:
        totals = {"subtotal": self.price, "fee": SERVICE_FEE, "total": self.total}
        return {
            "id": self.id,
            "status": self.status,
            "currency": CURRENCY,
            "line_items": [{"item": {"id": self.item_id, "price": self.price}, "quantity": 1}],
            "totals": [{"type": name, "amount": amount} for name, amount in totals.items()],
        }


class Shop:
    gateway: Gateway  # Set once the gateway has its settings, which name this shop's URL.

    def __init__(self, tls: ssl.SSLContext, port: int = 0) -> None:
        self.passwords: dict[str, str] = {}
        self.items: dict[str, Item] = {}
        self.sessions: dict[str, Session] = {}
        self.orders: list[tuple[str, int]] = []  # Each item that was paid for, and its price.
        self.escrow: dict[str, int] = {}  # What is held, by deal.
        self.payouts: dict[str, tuple[str, str, int]] = {}  # By jti: the deal, the payee and the amount.
        self.relayed: dict[str, Json] = {}
        self.events: dict[str, Json] = {}  # Those that verified, by id.
        self.lock = threading.Lock()
        self.server = serve(self, tls, port)
        self.url = f"https://localhost:{self.server.server_port}"

    def route(self, method: str, target: str, headers: Headers, body: bytes) -> Answer:
        url = urlsplit(target)
        secret = self.gateway.upstream_secret.encode()
        from_gateway = secrets.compare_digest(headers.get("RCTP-Gateway", "").encode(), secret)
        match method, url.path.split("/")[1:]:
            case "GET", [".well-known", "ucp"]:
                return 200, self.profile()
            case "GET", ["agents", "sign-in"]:
                return 200, SIGN_IN_PAGE
            case "POST", ["agents", "sign-in"]:
                return self.sign_in(dict(parse_qsl(body.decode())), dict(parse_qsl(url.query)))
            case "POST", ["app", "buy", item_id]:
                return self.buy_now(item_id)
            case "POST", ["rctp", "webhook"]:
                return self.webhook(requests.Request(method, self.url + target, headers, data=body).prepare())
            case _ if not from_gateway:
                return 403, {}
            case "POST", ["rctp", "items"]:
                return self.look_up(json.loads(body))
            case "POST", ["checkout-sessions"]:
                return self.create(json.loads(body), headers)
            case "GET", ["checkout-sessions", id] if id in self.sessions:
                return 200, self.sessions[id].checkout()
            case "POST", ["checkout-sessions", id, "complete" | "cancel" as step] if id in self.sessions:
                return self.finish(self.sessions[id], step)
        return 404, {}

    def profile(self) -> Json:
        service = {"version": UCP_VERSION, "transport": "rest", "endpoint": self.url}
        ucp = {
            "version": UCP_VERSION,
            "services": {"dev.ucp.shopping": [service]},
            "capabilities": {"dev.ucp.shopping.checkout": [{"version": UCP_VERSION}]},
            "payment_handlers": {},
        }
        return {"ucp": ucp}

    # Duty 1: price the line from RCTP-Deal.

    def create(self, basket: Json, headers: Headers) -> Answer:
        item_id = basket["line_items"][0]["item"]["id"]
        if "RCTP-Deal" in headers:
            deal: Any = http_sf.parse(headers["RCTP-Deal"].encode(), tltype="dictionary")
            price, deal_id = deal["price"][0], deal["id"][0]
        elif item_id in self.items:
            price, deal_id = self.items[item_id].price, None
        else:
            return 404, {}
        # A caller's Idempotency-Key always gives the same session.
        key = headers.get("Idempotency-Key") or secrets.token_hex()
        id = f"chk_{uuid.uuid5(uuid.NAMESPACE_URL, headers.get('UCP-Agent', '') + key).hex}"
        return 201, self.sessions.setdefault(id, Session(id, item_id, price, deal_id)).checkout()

    # Duty 2: hand the deal's id to the holder of funds, and relay its word.

    def finish(self, session: Session, step: str) -> Answer:
        with self.lock:
            if session.status == "ready_for_complete":
                if step == "cancel":
                    session.status = "canceled"
                elif session.deal_id:
                    self.escrow[session.deal_id] = session.total
                    self.take_payment(session.item_id, session.price)
                    session.status = "completed"
                elif (refusal := self.sell(session.item_id, session.id))[0] == 200:
                    session.status = "completed"
                else:
                    return refusal
        if session.deal_id in self.escrow:
            held = {"amount": session.total, "currency": CURRENCY}
            self.relay(session.deal_id, "funds_held", amount=held).raise_for_status()
        return 200, session.checkout()

    def relay(self, deal_id: str, kind: str, **claims: object) -> requests.Response:
        """A retry must be the same event: the same `jti`, and the same `occurred_at` too."""
        new = {"type": kind, "jti": str(uuid.uuid4()), "occurred_at": datetime.now(UTC).isoformat(), **claims}
        event = self.relayed.setdefault(json.dumps([deal_id, kind, claims], sort_keys=True), new)
        return self.gateway.admin("POST", f"deals/{deal_id}/events", event)

    def settle(self, deal: Json) -> None:
        """Moves each part that is due, only on 200. A retry gets 200 too, so the ledger pays a jti once."""
        for hold in deal["holds"]:
            for kind, member in (("released", "release_due"), ("refund", "refund_due")):
                if member not in hold:
                    continue
                response = self.relay(deal["id"], kind, hold=hold["id"], amount=hold[member])
                # The deal is frozen or has changed. Another deal.updated follows if anything is still due.
                if response.status_code == 409:
                    continue
                response.raise_for_status()
                jti = json.loads(response.request.body or "")["jti"]
                if jti not in self.payouts:
                    self.pay_out(jti, response.json()["deal"], kind, hold[member]["amount"])

    def pay_out(self, jti: str, deal: Json, kind: str, amount: int) -> None:
        """A deal here has one hold, so its release pays the seller's whole share. The shop keeps the rest."""
        self.escrow[deal["id"]] -= amount
        if kind == "refund":
            self.payouts[jti] = (deal["id"], "buyer", amount)
        else:
            self.payouts[jti] = (deal["id"], "seller", deal["settlement"]["seller"])

    # Duty 3: reserve an item before selling it yourself.

    def buy_now(self, item_id: str) -> Answer:
        with self.lock:
            return self.sell(item_id, f"order-{uuid.uuid4()}") if item_id in self.items else (404, {})

    def sell(self, item_id: str, reference: str) -> Answer:
        if not self.items[item_id].for_sale:
            return 409, {}
        sale = {"item_id": item_id, "reference": reference}
        reserved = self.gateway.admin("POST", "sales", sale | {"step": "reserve"})
        if reserved.status_code != 200:
            return reserved.status_code, {}
        # Where a payment can fail, send `release` then: a reservation never lapses by itself.
        self.take_payment(item_id, self.items[item_id].price)
        self.gateway.admin("POST", "sales", sale | {"step": "sold"}).raise_for_status()
        return 200, sale

    def take_payment(self, item_id: str, price: int) -> None:
        self.orders.append((item_id, price))
        if item_id in self.items:
            self.items[item_id].for_sale = False

    # Accounts, items, and being told.

    def sign_in(self, form: dict[str, str], query: dict[str, str]) -> Answer:
        account, password = form.get("account", ""), form.get("password", "").encode()
        known = self.passwords.get(account)
        if not known or not secrets.compare_digest(password, known.encode()):
            return 403, SIGN_IN_PAGE
        person = {"account": account, "name": account, "return_to": query.get("return_to", "/rctp")}
        link = self.gateway.admin("POST", "sign-ins", person)
        return (303, link.json()["url"]) if link.ok else (link.status_code, {})

    def look_up(self, question: Json) -> Answer:
        if item := self.items.get(question["item_id"]):
            return 200, {"owned": item.owner == question["account"], "for_sale": item.for_sale}
        return 200, {"owned": False, "for_sale": False}

    def webhook(self, request: requests.PreparedRequest) -> Answer:
        # Read each time, so that a rotated key is known. A busy shop would cache them.
        published = requests.get(f"{self.gateway.url}/.well-known/ucp", timeout=TIMEOUT).json()["keys"]
        pems = {key["kid"]: jwk.ECKey.import_key(key).as_pem() for key in published}
        keys = MappingKeyResolver(public_keys=pems, private_keys={})
        verifier = HTTPMessageVerifier(signature_algorithm=algorithms.ECDSA_P256_SHA256, key_resolver=keys)
        body = request.body if isinstance(request.body, bytes) else b""
        try:
            verifier.verify(request, require_components=WEBHOOK_COMPONENTS, body=body)
        except InvalidSignature:
            return 401, {}
        event = json.loads(body)
        if event["id"] not in self.events:
            if event["type"] == "deal.updated":
                self.settle(event["deal"])
            self.events[event["id"]] = event
        return 200, {}

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


def serve(shop: Shop, tls: ssl.SSLContext, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, answer = shop.route(self.command, self.path, Headers(self.headers.items()), body)
            except requests.RequestException:
                status, answer = 503, {}
            data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.send_response(status)
            if status == 303:
                self.send_header("Location", str(answer))
            self.send_header("Content-Type", "text/html" if isinstance(answer, str) else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def handle(self) -> None:
            # The gateway's health check connects, and leaves without a handshake.
            with suppress(OSError):
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
