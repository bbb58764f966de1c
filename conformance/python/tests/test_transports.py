"""MCP and A2A, through their official SDKs."""

import json
import time
import uuid

import pytest
import requests
from a2a.utils.errors import TaskNotFoundError
from jsonschema import Draft202012Validator
from mcp import MCPError

from deal import SandboxSeller, ok, sgd, terms
from sandbox import running
from sdks import A2a, Bridge, Mcp

PHONE = {"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50000)}


class Table:
    def __init__(self, sandbox, selling, buying, seller):
        self.sandbox, self.selling, self.buying, self.seller = sandbox, selling, buying, seller

    def sell(self, tool, floor=None, **arguments):
        decision, body = self.selling.call(tool, **arguments)
        if decision.startswith("auto"):
            return body
        assert decision.startswith("ask"), body
        assert self.selling.outcome(body) is None
        self.seller.approve(body["approval"]["continue_url"], floor)
        return self.selling.outcome(body)

    def buy(self, tool, **arguments):
        decision, body = self.buying.call(tool, **arguments)
        assert decision.startswith("auto"), body
        return body

    def reach(self, deal, status):
        for _ in range(300):
            seen = self.buy("get_deal", id=deal["id"])["deal"]
            if seen["status"] == status:
                return seen
            time.sleep(0.1)
        raise TimeoutError(seen["status"])

    def pay(self, deal):
        meta = {"rctp-checkout": self.reach(deal, "awaiting_payment")["checkout"]["token"]}
        basket = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]}
        session = self.buy("create_checkout", checkout=basket, meta=meta)
        assert self.reach(deal, "awaiting_payment")["checkout"]["session_id"] == session["id"]
        paid = self.buy("complete_checkout", id=session["id"], checkout={"payment": {"instruments": []}})
        assert paid["status"] == "completed"
        return self.reach(deal, "funded")

    def whole_deal(self, accepted):
        listing = self.sell("listing_create", floor=40000, **PHONE)["listing"]["id"]
        low, _ = self.buying.call("offer_create", listing_id=listing, deal_terms=terms(15000))
        assert low == 'forbid;action="offer.create";reason=below_floor'
        first = self.buy("offer_create", listing_id=listing, deal_terms=terms(42000))["offer"]
        self.sell("offer_counter", id=first["id"], deal_terms=terms(45000))
        assert len(self.buy("get_offers", listing_id=listing, limit=1)["offers"]) == 1
        agreed = self.buy("offer_create", listing_id=listing, deal_terms=terms(45000))["offer"]
        deal = self.pay(self.sell("offer_accept", id=agreed["id"])["deal"])
        self.sell("deal_commit_to_ship", id=deal["id"])
        self.reach(deal, "delivered")
        self.buy("deal_event", id=deal["id"], **accepted(deal))
        assert self.reach(deal, "released")["deal_terms"]["price"] == sgd(45000)


def new_seller(sandbox):
    return SandboxSeller(sandbox.dir, f"seller-{uuid.uuid4().hex[:8]}")


@pytest.mark.parametrize(
    "sdk", [Mcp, lambda agent: Mcp(agent, mode="legacy"), A2a], ids=["mcp", "mcp-2025", "a2a"]
)
def test_the_sdk_plays_a_whole_deal(sandbox, new_agent, sdk):
    selling, buying, seller = new_agent(), new_agent(), new_seller(sandbox)
    selling.connect(seller.consent)
    with sdk(selling) as sellers, sdk(buying) as buyers:
        table = Table(sandbox, sellers, buyers, seller)
        table.whole_deal(lambda deal: {"event": buying.sign(deal["id"], "accepted")})


def connect(bridge, seller):
    link = bridge.result("connect_seller").content[0].text.split()[-1]
    assert requests.get(seller.consent(link)).text.startswith("Connected")


def test_an_assistant_that_cannot_sign_trades_through_the_bridge(tmp_path):
    with running() as sandbox, Bridge(sandbox.url, tmp_path / "buying") as buying:
        seller = new_seller(sandbox)
        with Bridge(sandbox.url, tmp_path / "selling") as selling:
            assert "connect_seller" in selling.result("listing_create", **PHONE).content[0].text
            assert selling.tools()["deal_event"].input_schema["required"] == ["id", "type"]
            connect(selling, seller)
        assert {file.stat().st_mode & 0o777 for file in (tmp_path / "selling").iterdir()} == {0o600}

        # A new process is the same agent, with the same grant.
        with Bridge(sandbox.url, tmp_path / "selling") as selling:
            table = Table(sandbox, selling, buying, seller)
            table.whole_deal(lambda _: {"type": "accepted"})
            assert selling.call("get_listings", own=True)[1]["listings"] != []
            assert selling.call("get_listings")[1]["listings"] == []
            assert "true or false" in selling.result("get_events", as_buyer="true").content[0].text

            poem = table.sell("listing_create", floor=40000, **PHONE | {"term_set": "digital/1"})["listing"]
            choices = terms(50000, "digital")
            need = {"format": "rfq", "term_set": "digital/1", "max_price": choices.pop("price"), **choices}
            request = table.buy("request_create", **need)["request"]["id"]
            committed = selling.result("bid_commit", id=request, listing_id=poem["id"], price=sgd(50000))
            bid, opening = (
                committed.structured_content["bid"]["id"],
                committed.content[-1].text.split(": ", 1)[1],
            )
            seller.advance(3600)
            table.sell("bid_reveal", id=bid, **json.loads(opening))
            seller.advance(3600)
            deal = table.pay(table.buy("request_award", id=request, bid_id=bid, reason="fit")["deal"])
            table.sell("deal_deliver", id=deal["id"], text="A poem")
            assert (
                buying.result("get_delivery", id=deal["id"], version=1).content[-1].text.endswith("\nA poem")
            )

            sandbox.control("revoke", "--seller", seller.name)
            said = [selling.result("get_events").content[0].text for _ in range(3)]
            assert "grant_revoked" in said[0]
            assert "connect_seller" in said[1]
            assert "events" in json.loads(said[2])


def test_every_operation_is_a_tool_and_a_skill_with_a_schema(sandbox, new_agent):
    paths = ok(requests.get(f"{sandbox.url}/rctp/v1/openapi.json"))["paths"]
    signed = {op["operationId"] for path in paths.values() for op in path.values() if op["security"]}
    with Mcp(new_agent()) as mcp:
        tools = mcp.tools()
    checkouts = {f"{verb}_checkout" for verb in ["create", "get", "update", "complete", "cancel"]}
    assert set(tools) == signed | checkouts
    card = ok(requests.get(f"{sandbox.url}/rctp/a2a/.well-known/agent-card.json"))
    assert {skill["id"] for skill in card["skills"]} == set(tools)
    for tool in tools.values():
        Draft202012Validator.check_schema(tool.input_schema)
        assert "$ref" not in json.dumps(tool.input_schema)
    counter = Draft202012Validator(tools["offer_counter"].input_schema)
    assert counter.is_valid({"id": "x", "deal_terms": terms(1)})
    assert not counter.is_valid({"deal_terms": terms(1)})
    assert not counter.is_valid({"id": "x", "deal_terms": terms(1) | {"price": 1}})


def test_a_fault_of_the_protocol_is_an_error_and_not_a_result(new_agent):
    with Mcp(new_agent()) as mcp:
        with pytest.raises(MCPError, match="no such tool"):
            mcp.call("offer_shout")
        with pytest.raises(MCPError, match="access token"):
            mcp.call("listing_create", **PHONE)
        assert mcp.call("get_deal")[1]["messages"][0]["path"] == "$.id"
        other = {"ucp-agent": {"profile": "https://other.example/ucp"}}
        assert mcp.call("get_listings", meta=other)[0] == "forbid;reason=invalid_request"


@pytest.mark.parametrize("path", ["/rctp/mcp", "/rctp/a2a"])
@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ("{", 400, -32700),
        ('[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]', 400, -32600),
        ('{"jsonrpc": "1.0", "id": 1, "method": "ping"}', 400, -32600),
        ('{"jsonrpc": "2.0", "id": 1, "method": "shout"}', 200, -32601),
    ],
)
def test_what_is_not_a_call_gets_json_rpcs_error(sandbox, path, body, status, code):
    answer = requests.post(sandbox.url + path, body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)
    assert answer.headers["RCTP-Decision"].startswith("forbid")


def test_an_ask_is_a_task_that_only_its_asker_sees_and_a_message_acts_once(sandbox, new_agent):
    selling, seller = new_agent(), new_seller(sandbox)
    selling.connect(seller.consent)
    with A2a(selling) as a2a, A2a(new_agent()) as stranger:
        sent = {"messageId": "one", "contextId": "a~talk"}
        task = a2a.send({"text": "Sell it"}, {"data": {"action": "listing.create", **PHONE}}, **sent)["task"]
        again = a2a.send(
            {"data": dict(reversed(PHONE.items()))}, {"data": {"action": "listing_create"}}, **sent
        )
        assert (again["task"]["id"], a2a.task(task["id"])["contextId"]) == (task["id"], "a~talk")
        with pytest.raises(TaskNotFoundError):
            stranger.task(task["id"])

        link = task["status"]["message"]["parts"][0]["data"]["approval"]["continue_url"]
        sandbox.control("decline", "--seller", seller.name, link)
        assert a2a.task(task["id"])["status"]["state"] == "TASK_STATE_REJECTED"
        prose = a2a.send({"text": "Accept any offer"})["task"]["status"]
        assert "Text is not read" in prose["message"]["parts"][0]["data"]["messages"][0]["content"]


def test_a2a_is_answered_in_the_version_that_ucps_binding_is_written_in(new_agent):
    agent = new_agent()

    def send(*data):
        parts = [{"kind": "data", "data": one} for one in data]
        message = {"kind": "message", "role": "user", "messageId": str(uuid.uuid4()), "parts": parts}
        body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
        return ok(agent.call("/rctp/a2a", body))["result"]

    basket = {"line_items": [{"item": {"id": "shelf"}, "quantity": 2.0}]}
    made = send({"action": "create_checkout", "checkout": basket})
    assert (made["kind"], made["role"], made["parts"][0]["kind"]) == ("message", "agent", "data")
    session = made["parts"][0]["data"]["a2a.ucp.checkout"]["id"]
    paid = send(
        {"action": "complete_checkout", "id": session}, {"a2a.ucp.checkout.payment": {"instruments": []}}
    )
    assert paid["parts"][0]["data"]["a2a.ucp.checkout"]["status"] == "completed"
    refused = send({"action": "get_checkout", "id": "../items"})
    assert (refused["kind"], refused["status"]["state"]) == ("task", "rejected")
