"""The checkout rules, in front of a shop that speaks only MCP, through the official SDK's server."""

import json
import re
import socket
import threading
import time
import uuid
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import pytest
import uvicorn
from joserfc import jws
from joserfc.jwk import ECKey
from joserfc.util import urlsafe_b64encode
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse

from agent import UCP_VERSION, Agent
from deal import SandboxSeller, Stage
from records import digest, jcs
from sandbox import running
from sd import issue, key_of
from sdks import Mcp

PATH = "/ucp/mcp"
AP2 = {"dev.ucp.common.payment.ap2_mandate": [{"version": UCP_VERSION}]}
KEY = ECKey.generate_key("P-256")


def record_requests(app, state):
    """Records each MCP request. With `state.is_legacy`, the server appears to predate MCP 2026-07-28."""

    async def handle_request(scope, receive, send):
        if scope["type"] != "http" or scope["path"] != PATH or scope["method"] != "POST":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        state.requests.append((request.headers, body))
        if state.is_legacy and request.headers.get("mcp-protocol-version") == "2026-07-28":
            return await JSONResponse({"error": "unsupported version"}, 400)(scope, receive, send)
        pending = [{"type": "http.request", "body": body}]

        async def replay_body():
            return pending.pop() if pending else await receive()

        return await app(scope, replay_body, send)

    return handle_request


def shop_app(sessions):
    server = MCPServer("shop", log_level="ERROR")

    @server.custom_route("/.well-known/ucp", methods=["GET"])
    async def profile(_):
        service = {"version": UCP_VERSION, "transport": "mcp", "endpoint": f"https://shop.example{PATH}"}
        ucp = {"version": UCP_VERSION, "services": {"dev.ucp.shopping": [service]}, "capabilities": AP2}
        return JSONResponse({"ucp": ucp, "keys": [KEY.as_dict(private=False, kid="shop")]})

    @server.tool()
    def create_checkout(meta: dict, checkout: dict, context: Context) -> dict[str, Any]:
        agreed = re.search(r"price=(\d+)", context.request_context.request.headers.get("rctp-deal", ""))
        price = int(agreed[1]) if agreed and not checkout.get("misprice") else 2500
        item = checkout.get("cart_id") or checkout["line_items"][0]["item"]["id"]
        lines = [{"item": {"id": item, "price": price}, "quantity": 1}]
        new = {"id": uuid.uuid4().hex, "status": "ready_for_complete", "currency": "SGD", "line_items": lines}
        if checkout.get("sign"):
            signed = jws.serialize_compact({"alg": "ES256", "kid": "shop"}, jcs(new), KEY)
            new["ap2"] = {"merchant_authorization": jws.detach_content(signed)}
        return sessions.setdefault(new["id"], new)

    @server.tool()
    def get_checkout(meta: dict, id: str) -> dict[str, Any]:
        return sessions[id]

    @server.tool()
    def complete_checkout(meta: dict, id: str, checkout: dict) -> dict[str, Any]:
        sessions[id]["status"] = "completed"
        return sessions[id]

    @server.tool()
    def cancel_checkout(meta: dict, id: str) -> dict[str, Any]:
        sessions[id]["status"] = "canceled"
        return sessions[id]

    @server.tool()
    def search_catalog(query: str) -> dict[str, Any]:
        return {"products": [query]}

    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return server.streamable_http_app(
        streamable_http_path=PATH, stateless_http=True, transport_security=any_host
    )


@pytest.fixture(scope="module")
def market(request):
    sessions = {}
    state = SimpleNamespace(is_legacy=getattr(request, "param", False), requests=[])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(record_requests(shop_app(sessions), state), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        upstream = ["--upstream", f"http://127.0.0.1:{listener.getsockname()[1]}"]
        with running(arguments=upstream) as sandbox, closing(Agent(sandbox.url, "Selling")) as selling:
            seller = SandboxSeller(sandbox.dir)
            selling.connect(seller.consent)
            yield SimpleNamespace(
                sandbox=sandbox, sessions=sessions, state=state, selling=selling, seller=seller
            )
        server.should_exit = True
        thread.join()


@pytest.fixture
def agreed(market, new_agent, request):
    buying = new_agent(at=market.sandbox)
    buying.extensions = getattr(request, "param", {})
    deal = Stage(market.selling, buying, market.seller, print).take("Phone", "goods.small/1")
    basket = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]}
    meta = {"rctp-checkout": deal["checkout"]["token"], "idempotency-key": "one"}
    return SimpleNamespace(buying=buying, deal=deal, basket=basket, meta=meta)


def code(result):
    assert result.is_error
    return result.structured_content["messages"][0]["code"]


@pytest.mark.parametrize(("path", "mode"), [(PATH, "auto"), (PATH, "legacy"), ("/rctp/mcp", "auto")])
def test_a_deals_checkout_is_single_use_and_the_buyers_alone(market, agreed, new_agent, path, mode):
    with Mcp(agreed.buying, path, mode) as buyer, Mcp(new_agent(at=market.sandbox), path, mode) as thief:
        assert code(thief.result("create_checkout", meta={}, checkout=agreed.basket)) == "checkout_required"
        cart = {"cart_id": agreed.deal["item_id"]}
        assert code(thief.result("create_checkout", meta={}, checkout=cart)) == "checkout_required"
        mispriced = buyer.result(
            "create_checkout", meta=agreed.meta, checkout=agreed.basket | {"misprice": True}
        )
        assert code(mispriced) == "upstream_mismatch"
        assert [session["status"] for session in market.sessions.values()][-2:] == ["canceled"] * 2

        made, again = (
            buyer.result("create_checkout", meta=agreed.meta, checkout=agreed.basket) for _ in "12"
        )
        session = made.structured_content
        assert (session["line_items"][0]["item"]["price"], again.structured_content) == (50000, session)
        second = buyer.result(
            "create_checkout", meta=agreed.meta | {"idempotency-key": "two"}, checkout=agreed.basket
        )
        assert code(second) == "checkout_redeemed"
        on_it = {"meta": {}, "id": session["id"]}
        assert code(thief.result("get_checkout", **on_it)) == "not_found"
        assert code(thief.result("complete_checkout", **on_it, checkout={})) == "not_found"
        assert (
            buyer.result("complete_checkout", **on_it, checkout={}).structured_content["status"]
            == "completed"
        )


@pytest.mark.parametrize("agreed", [AP2], indirect=True)
@pytest.mark.parametrize("shop_signs", [True, False])
def test_a_shop_with_its_own_ap2_keeps_its_signature_and_its_plain_checkouts(agreed, shop_signs):
    with Mcp(agreed.buying, PATH) as buyer:
        plain = buyer.result("create_checkout", meta={}, checkout={"cart_id": "shelf"}).structured_content
        paid = buyer.result("complete_checkout", meta={}, id=plain["id"], checkout={}).structured_content
        assert (paid["status"], "ap2" in paid) == ("completed", False)

        basket = agreed.basket | {"sign": shop_signs}
        session = buyer.result("create_checkout", meta=agreed.meta, checkout=basket).structured_content
        header, _, signature = session.pop("ap2")["merchant_authorization"].split(".")
        signed = f"{header}.{urlsafe_b64encode(jcs(session)).decode()}.{signature}"
        assert (jws.extract_compact(signed.encode()).protected["kid"] == "shop") == shop_signs

        on_it = {"meta": {}, "id": session["id"]}
        assert code(buyer.result("complete_checkout", **on_it, checkout={})) == "mandate_required"
        content = {
            "vct": "mandate.checkout.1",
            "checkout_jwt": signed,
            "checkout_hash": digest(signed.encode()),
        }
        mandate = {"ap2": {"checkout_mandate": issue(content, key_of(agreed.buying))}}
        paid = buyer.result("complete_checkout", **on_it, checkout=mandate).structured_content
        assert (paid["status"], "checkout_receipt" in paid["ap2"]) == ("completed", True)


@pytest.mark.parametrize("market", [False, True], ids=["stateless", "legacy"], indirect=True)
def test_the_gateway_cancels_an_unpaid_session_over_mcp(market, agreed):
    with Mcp(agreed.buying, PATH) as buyer:
        assert buyer.result("search_catalog", query="create_checkout").structured_content["products"]
        session = buyer.result("create_checkout", meta=agreed.meta, checkout=agreed.basket).structured_content
    market.seller.advance(7 * 3600)
    for _ in range(300):
        if agreed.buying.call(f"/rctp/v1/deals/{agreed.deal['id']}").json()["deal"]["status"] == "lapsed":
            break
        time.sleep(0.1)
    else:
        pytest.fail("the deal never lapsed")
    assert market.sessions[session["id"]]["status"] == "canceled"

    own = [
        (json.loads(body)["method"], headers.get("mcp-protocol-version"), headers.get("mcp-name"))
        for headers, body in market.state.requests
        if market.sandbox.url in headers["ucp-agent"]
    ]
    handshake = [("initialize", None, None), ("notifications/initialized", "2025-11-25", None)]
    assert own[0] == ("server/discover", "2026-07-28", None)
    if market.state.is_legacy:
        assert own[1:4] == [*handshake, ("tools/call", "2025-11-25", None)]
    else:
        assert own[-1] == ("tools/call", "2026-07-28", "cancel_checkout")


def test_a_call_that_the_shop_might_read_another_way_is_refused(market, agreed):
    params = {"name": "create_checkout", "arguments": {"meta": {}, "checkout": agreed.basket}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    before = len(market.sessions)

    def decision(body, path=PATH, kind="application/json"):
        request = agreed.buying.signed("POST", market.sandbox.url + path, body, {"Content-Type": kind})
        return agreed.buying.http.send(request).headers["RCTP-Decision"].split("reason=")[-1]

    respelled = call.replace("create_checkout", "create\\u005fcheckout")
    assert [decision(respelled.encode()), decision(call.encode(), "/unlisted")] == ["checkout_required"] * 2
    unclear = [
        f"[{call}]".encode(),
        call.encode("utf-16"),
        call.encode("utf-8-sig"),
        call.replace('"method"', '"Method"').encode(),
        call.replace('"params"', '"param\u017f"').encode(),
        call.replace('"name":', '"name": "search_catalog", "name":').encode(),
        call.replace('"name":', '"name": "search_catalog", "NAME":').encode(),
        call.replace('"checkout":', '"checkout": {}, "Checkout":').encode(),
    ]
    assert [decision(body) for body in unclear] == ["invalid_request"] * len(unclear)
    assert decision(unclear[0], "/UCP//mcp/more") == "invalid_request"
    assert decision(call.encode(), kind="application/json; charset=utf-7") == "invalid_request"
    assert len(market.sessions) == before
