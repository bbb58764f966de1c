"""An RCTP agent made of ordinary libraries. Copy it, keep its key, and publish its profile over HTTPS."""

import base64
import hashlib
import json
import secrets
import threading
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import requests
from authlib.integrations.requests_client import OAuth2Session
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from authlib.oauth2.rfc8414 import get_well_known_url
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver, algorithms
from joserfc import jwk, jws

Json = dict[str, Any]

UCP_VERSION, RCTP_VERSION = "2026-08-25", "2026-11-01"
# Releases before this one require Request-Signature on each checkout request.
FIRST_RFC_9421_VERSION = "2026-04-08"
TIMEOUT = 30
# For each JOSE algorithm, its RFC 9421 twin and how to make a key.
ALGORITHMS: dict[
    str, tuple[type[algorithms.HTTPSignatureAlgorithm], Callable[[], jwk.ECKey | jwk.OKPKey]]
] = {
    "ES256": (algorithms.ECDSA_P256_SHA256, lambda: jwk.ECKey.generate_key("P-256")),
    "ES384": (algorithms.ECDSA_P384_SHA384, lambda: jwk.ECKey.generate_key("P-384")),
    "Ed25519": (algorithms.ED25519, lambda: jwk.OKPKey.generate_key("Ed25519")),
}
SIGNED_HEADERS = ("ucp-agent", "idempotency-key", "content-type", "authorization", "rctp-checkout")


class Agent:
    def __init__(self, gateway: str, name: str, alg: str = "ES256", webhook_url: str | None = None) -> None:
        self.gateway, self.alg = gateway, alg
        # What the gateway adds to RCTP is named under its own reverse domain.
        self.namespace = ".".join(reversed(str(urlsplit(gateway).hostname).split(".")))
        http_algorithm, make_key = ALGORITHMS[alg]
        self.key = make_key()
        self.kid = self.key.thumbprint()
        keys = MappingKeyResolver(public_keys={}, private_keys={self.kid: self.key.as_pem(private=True)})
        self.signer = HTTPMessageSigner(signature_algorithm=http_algorithm, key_resolver=keys)
        self.http = requests.Session()
        self.oauth: OAuth2Session | None = None
        # More entries for its profile, such as AP2's.
        self.extensions: Json = {}
        # `discover_marketplace` replaces both.
        self.ucp_version, self.checkout_path = UCP_VERSION, "/checkout-sessions"

        self.server = serve(lambda: self.profile(name, webhook_url))
        origin = f"http://127.0.0.1:{self.server.server_port}"
        self.profile_url, self.redirect_uri = f"{origin}/profile.json", f"{origin}/callback"

    def profile(self, name: str, webhook_url: str | None) -> Json:
        """The UCP profile, from which the gateway learns this agent's key and who answers for it."""

        def rctp(capability: str, **config: object) -> list[Json]:
            schema = f"https://rctp.dev/schemas/{capability}.json"
            return [
                {"version": RCTP_VERSION, "spec": "https://rctp.dev/", "schema": schema, "config": config}
            ]

        version = self.ucp_version
        spec_path = "shopping/checkout" if version >= UCP_VERSION else "checkout"
        checkout = {
            "version": version,
            "spec": f"https://ucp.dev/{version}/specification/{spec_path}",
            "schema": f"https://ucp.dev/{version}/schemas/shopping/checkout.json",
        }
        capabilities = {
            "dev.ucp.shopping.checkout": [checkout],
            "dev.rctp.listing": rctp("listing"),
            "dev.rctp.deal": rctp("deal", webhook_url=webhook_url) if webhook_url else rctp("deal"),
            "dev.rctp.operator": rctp(
                "operator",
                name=name,
                legal_entity="Example operator",
                jurisdiction="SG",
                incident_contact="mailto:incidents@example.com",
                redirect_uris=[self.redirect_uri],
            ),
        }
        capabilities |= self.extensions
        ucp: Json = {"version": version, "services": {}}
        if version == "2026-01-11":
            ucp["capabilities"] = [
                {"name": name, **entry} for name, entries in capabilities.items() for entry in entries
            ]
        else:
            ucp |= {"payment_handlers": {}, "capabilities": capabilities}
        keys_member = "keys" if version >= UCP_VERSION else "signing_keys"
        return {"ucp": ucp, keys_member: [self.key.as_dict(private=False, kid=self.kid)]}

    def discover_marketplace(self) -> None:
        """Adopts the shop's UCP release and checkout path. Call it first: the gateway caches profiles."""
        ucp = self.discover(f"{self.gateway}/.well-known/ucp")["ucp"]
        self.ucp_version, service = ucp["version"], ucp["services"].get("dev.ucp.shopping", [])
        if isinstance(service, list):
            rest = next((entry for entry in service if entry["transport"] == "rest"), None)
        else:
            rest = service.get("rest")
        if not rest:
            raise ValueError("dev.ucp.shopping has no REST endpoint: use the checkout tools at /rctp/mcp")
        self.checkout_path = urlsplit(rest["endpoint"]).path.rstrip("/") + "/checkout-sessions"

    def connect(self, ask_seller: Callable[[str], str]) -> None:
        """Gets a seller's grant. `ask_seller` shows them a URL, and returns where they were sent back."""
        resource = self.discover(f"{self.gateway}/.well-known/oauth-protected-resource/rctp/v1")
        issuer = resource["authorization_servers"][0]
        server = self.discover(get_well_known_url(issuer, external=True))
        if server["issuer"] != issuer:
            raise ValueError(f"the metadata of {issuer} names another issuer")
        oauth = OAuth2Session(
            self.profile_url,
            self.key.as_pem(private=True).decode(),
            token_endpoint_auth_method=PrivateKeyJWT(issuer, alg=self.alg, expires_in=60),
            token_endpoint=server["token_endpoint"],
            scope=resource["scopes_supported"],
            redirect_uri=self.redirect_uri,
            code_challenge_method="S256",
            default_timeout=TIMEOUT,
        )
        verifier = secrets.token_urlsafe(48)
        url, state = oauth.create_authorization_url(server["authorization_endpoint"], code_verifier=verifier)
        redirect = ask_seller(url)
        # Authlib checks `state`, and leaves RFC 9207's `iss` to its caller.
        if parse_qs(urlsplit(redirect).query).get("iss") != [issuer]:
            raise ValueError(f"the redirect did not come from {issuer}")
        oauth.fetch_token(authorization_response=redirect, state=state, code_verifier=verifier)
        self.oauth = oauth

    def discover(self, url: str) -> Any:
        answer = self.http.get(url, timeout=TIMEOUT)
        answer.raise_for_status()
        return answer.json()

    def call(self, path: str, body: Json | None = None, headers: Json | None = None) -> requests.Response:
        """A signed GET, or with a body a POST. To be able to retry, pass your own `Idempotency-Key`."""
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        request = self.signed(method, self.gateway + path, data, headers or {})
        # By itself `send` ignores REQUESTS_CA_BUNDLE, which is how to trust an authority of your own.
        settings = self.http.merge_environment_settings(request.url, {}, None, None, None)
        return self.http.send(request, timeout=TIMEOUT, **settings)

    def signed(self, method: str, url: str, data: bytes | None, headers: Json) -> requests.PreparedRequest:
        """Its headers can be copied to any other HTTP client, such as that of an MCP or A2A SDK."""
        fields = {"UCP-Agent": f'profile="{self.profile_url}"', "Request-Id": str(uuid.uuid4())}
        if data:
            fields |= {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
        if self.ucp_version < FIRST_RFC_9421_VERSION:
            header = {"alg": self.alg, "kid": self.kid, "b64": False, "crit": ["b64"]}
            signed = jws.serialize_compact(header, data or b"", self.key, algorithms=[self.alg])
            fields["Request-Signature"] = jws.detach_content(signed)
        if self.oauth and self.oauth.token:
            self.oauth.ensure_active_token()
            fields["Authorization"] = f"Bearer {self.oauth.token['access_token']}"
        request = requests.Request(method, url, fields | headers, data=data).prepare()

        covered = ["@method", "@authority", "@path", *(["@query"] if "?" in url else [])]
        covered += [name for name in SIGNED_HEADERS if name in request.headers]
        # Given the body, the library adds Content-Digest and covers it.
        self.signer.sign(request, key_id=self.kid, covered_component_ids=covered, body=data or None)
        return request

    def report(self, deal_id: str, kind: str, **members: object) -> requests.Response:
        """Signs what this agent observed, such as `accepted`, into the deal's record."""
        return self.call(f"/rctp/v1/deals/{deal_id}/events", {"event": self.sign(deal_id, kind, **members)})

    def deliver(self, deal: Json, content: bytes) -> requests.Response:
        """Sends a digital item, or a revision that answers the buyer's complaint."""
        members = {"sha256": hashlib.sha256(content).hexdigest()}
        if "deliveries" in deal:
            members["revises"] = deal["deliveries"][-1]["sha256"]
            members |= {"answers": deal["complaint"]["id"]} if "complaint" in deal else {}
        event = self.sign(deal["id"], f"{self.namespace}:delivery", **members)
        body = {"event": event, "content": base64.b64encode(content).decode()}
        return self.call(f"/rctp/v1/deals/{deal['id']}/deliveries", body)

    def commit(self, request: Json, listing: Json, price: Json) -> tuple[requests.Response, Json]:
        """Bids by a hash. Keep the second value, which is the body that reveals it."""
        salt = secrets.token_urlsafe(32)
        parts = [
            request["id"],
            listing["seller"]["id"],
            listing["id"],
            price["amount"],
            price["currency"],
            salt,
        ]
        commitment = hashlib.sha256(" ".join(map(str, ["bid/1", *parts])).encode()).hexdigest()
        body = {"listing_id": listing["id"], "commitment": commitment}
        opening = {"listing_id": listing["id"], "price": price, "salt": salt}
        return self.call(f"/rctp/v1/requests/{request['id']}/bids", body), opening

    def award(self, bid: Json, reason: str) -> requests.Response:
        award = self.state("award+jwt", {"bid_id": bid["id"], "reason": reason})
        return self.call(f"/rctp/v1/requests/{bid['request_id']}/award", {"award": award})

    def sign(self, deal_id: str, kind: str, **members: object) -> str:
        event = {
            "jti": str(uuid.uuid4()),
            "deal_id": deal_id,
            "type": kind,
            "occurred_at": datetime.now(UTC).isoformat(),
            **members,
        }
        return self.state("rctp-event+jwt", event)

    def state(self, typ: str, claims: Json) -> str:
        header = {"alg": self.alg, "typ": typ, "kid": self.kid}
        payload = json.dumps({"iss": self.profile_url, "aud": self.gateway, **claims})
        return jws.serialize_compact(header, payload, self.key, algorithms=[self.alg])

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
        self.http.close()


def serve(profile: Callable[[], Json]) -> ThreadingHTTPServer:
    """Serves the profile on loopback, which only a gateway that is itself on loopback will fetch."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_profile = self.path == "/profile.json"
            self.send_response(200)
            self.send_header("Content-Type", "application/json" if is_profile else "text/plain")
            self.end_headers()
            self.wfile.write(json.dumps(profile()).encode() if is_profile else b"Go back to your agent.")

        def log_message(self, format: str, *args: object) -> None:
            """Logs nothing, since the callback's URL holds an authorization code."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
