"""RFC 9421 in both directions, with the outside library at one end."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from http_message_signatures import HTTPMessageVerifier, InvalidSignature, MappingKeyResolver, algorithms
from joserfc import jwk

from deal import SandboxSeller, ok, play, sgd

WEBHOOK_COMPONENTS = ["@method", "@authority", "@path", "ucp-agent", "content-digest", "content-type"]


@pytest.mark.parametrize("alg", ["Ed25519", "ES384"])
def test_other_algorithms_sign_calls_assertions_and_events(sandbox, new_agent, alg):
    deal = play(new_agent(alg=alg), new_agent(alg=alg), SandboxSeller(sandbox.dir))
    assert deal["status"] == "released"


@pytest.mark.parametrize("alg", ["ES256", "Ed25519", "ES384"])
def test_a_signature_holds_only_for_its_query(new_agent, alg):
    agent = new_agent(alg=alg)
    answer = agent.call("/rctp/v1/listings?limit=1")
    assert answer.status_code == 200
    answer.request.url = answer.request.url.replace("limit=1", "limit=2")
    changed = agent.http.send(answer.request)
    assert (changed.status_code, changed.json()["code"]) == (401, "signature_invalid")


def test_authlib_refreshes_an_expired_token(sandbox, new_agent):
    agent = new_agent()
    agent.connect(SandboxSeller(sandbox.dir).consent)
    old = agent.oauth.token["access_token"]
    agent.oauth.token["expires_at"] = 1
    assert agent.call("/rctp/v1/listings").status_code == 200
    assert agent.oauth.token["access_token"] != old


@pytest.fixture
def receiver():
    received = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()
            received.put(requests.Request("POST", url, dict(self.headers), data=body).prepare())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url, received
        server.shutdown()


def test_a_webhook_verifies_against_the_published_key(sandbox, new_agent, receiver):
    url, received = receiver
    agent, seller = new_agent(webhook_url=url), SandboxSeller(sandbox.dir)
    agent.connect(seller.consent)
    draft = {"title": "Lamp", "term_set": "goods.small/1", "list_price": sgd(5000)}
    ask = ok(agent.call("/rctp/v1/listings", draft))["approval"]
    seller.approve(ask["continue_url"], floor=4000)

    event = {}
    while event.get("type") != "approval.resolved":
        hook = received.get(timeout=30)
        event = json.loads(hook.body)
    assert (event["approval"]["id"], event["approval"]["status"]) == (ask["id"], "approved")
    assert hook.headers["Webhook-Id"] == event["id"]
    assert hook.headers["UCP-Agent"] == f'profile="{sandbox.url}/.well-known/ucp"'

    published = agent.discover(f"{sandbox.url}/.well-known/ucp")["keys"]
    pems = {key["kid"]: jwk.import_key(key).as_pem() for key in published}
    keys = MappingKeyResolver(public_keys=pems, private_keys={})
    verifier = HTTPMessageVerifier(signature_algorithm=algorithms.ECDSA_P256_SHA256, key_resolver=keys)
    [result] = verifier.verify(hook, require_components=WEBHOOK_COMPONENTS, body=hook.body)
    assert result.body == hook.body
    with pytest.raises(InvalidSignature):
        verifier.verify(hook, body=hook.body + b" ")
    hook.url += "/elsewhere"
    with pytest.raises(InvalidSignature):
        verifier.verify(hook, body=hook.body)
