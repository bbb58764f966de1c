"""docs/rollout.md from end to end: `rctp serve` in front of shop.py, over TLS, with no sandbox."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from agent import TIMEOUT, Agent
from deal import RCTP_BIN, ok, sgd, terms
from deployment import Authority, Deployment, free_ports, postgres, until
from phone import Phone
from shop import SERVICE_FEE, Item, Shop

ACCOUNT, PASSWORD = "u-1001", secrets.token_hex()
LIST_PRICE, PRICE, FLOOR = 50000, 45000, 40000
TOTAL = PRICE + SERVICE_FEE


class Seller(Phone):
    def sign_in(self, url):
        self.page.goto(url)
        self.page.get_by_label("Account").fill(self.name)
        self.page.get_by_label("Password").fill(PASSWORD)
        return self.tap("Sign in")

    def consent_to_accepting(self, url):
        """For a second agent, once the seller is signed in and has a passkey."""
        self.page.goto(url)
        self.choose("Accept an offer", "Without asking me")
        self.tap("Continue")
        self.tap("Allow with passkey")
        return self.page.url


class Market:
    def __init__(self, deployment, shop, seller, asking, accepting, buying):
        self.deployment, self.shop, self.seller = deployment, shop, seller
        self.asking, self.accepting, self.buying = asking, accepting, buying

    def admin(self, *call):
        return ok(self.shop.gateway.admin(*call))

    def propose(self, item_id, agent):
        draft = {"title": "Bicycle", "term_set": "goods.small/1", "list_price": sgd(LIST_PRICE)}
        return agent.call("/rctp/v1/listings", draft | {"item_id": item_id})

    def offer(self, agent):
        """Has `agent` adopt a new item of the shop's. Gives its id, and the path that accepts an offer."""
        item_id = f"item-{len(self.shop.items)}"
        self.shop.items[item_id] = Item(ACCOUNT, LIST_PRICE)
        proposed = ok(self.propose(item_id, agent))
        self.seller.approve(proposed["approval"]["continue_url"], FLOOR)
        offer = {"listing_id": proposed["listing"]["id"], "deal_terms": terms(PRICE)}
        return (
            item_id,
            f"/rctp/v1/offers/{ok(self.buying.call('/rctp/v1/offers', offer))['offer']['id']}/accept",
        )

    def deals(self, item_id):
        return self.admin("GET", f"deals?item_id={item_id}")["deals"]

    def pay(self, deal):
        token = ok(self.buying.call(f"/rctp/v1/deals/{deal['id']}"))["deal"]["checkout"]["token"]
        basket = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]}
        session = ok(self.buying.call("/checkout-sessions", basket, {"RCTP-Checkout": token}))
        ok(self.buying.call(f"/checkout-sessions/{session['id']}/complete", {"payment": {"instruments": []}}))

    def buy_now(self, item_id):
        return requests.post(f"{self.shop.url}/app/buy/{item_id}", timeout=TIMEOUT)

    def prices_paid(self, item_id):
        """Pays for any deal first, since the shop would sell a deal's item whatever its own app had done."""
        for deal in self.deals(item_id):
            self.pay(deal)
        return [price for sold, price in self.shop.orders if sold == item_id]

    def list_payouts(self, deal_id):
        return [(payee, amount) for deal, payee, amount in self.shop.payouts.values() if deal == deal_id]

    def told(self, kind, noun, **members):
        def find():
            events = [event for event in list(self.shop.events.values()) if event["type"] == kind]
            return next((event for event in events if members.items() <= event[noun].items()), None)

        return until(find, f"{kind} with {members}")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("authority"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REQUESTS_CA_BUNDLE", str(authority.ca))
        yield authority


@pytest.fixture(scope="module")
def admin_answers():
    return []


@pytest.fixture(scope="module")
def market(tmp_path_factory, authority, browser, admin_answers):
    with postgres() as database, closing(Shop(authority.server_context())) as shop:
        deployment = Deployment(tmp_path_factory.mktemp("gateway"), database, authority, shop.url)
        shop.gateway, shop.passwords[ACCOUNT] = deployment.gateway, PASSWORD
        admin = shop.gateway.admin

        def keep(*call):
            admin_answers.append(answer := admin(*call))
            return answer

        shop.gateway.admin = keep
        deployment.rctp("migrate")
        deployment.rctp("check")
        with (
            deployment.serving(),
            # Chromium has no option to trust an authority. The agents and the shop do verify the gateway.
            closing(Seller(browser, ACCOUNT, ignore_https_errors=True)) as seller,
            closing(Agent(deployment.url, "Asking agent")) as asking,
            closing(Agent(deployment.url, "Accepting agent")) as accepting,
            closing(Agent(deployment.url, "Buying agent")) as buying,
        ):
            market = Market(deployment, shop, seller, asking, accepting, buying)
            market.admin("PATCH", "rollout", {"chosen_sellers_only": True})
            market.admin("PUT", "sellers", {"account": ACCOUNT, "chosen": True})
            asking.connect(seller.consent)
            accepting.connect(seller.consent_to_accepting)
            yield market


@pytest.fixture(scope="module")
def closed(market):
    """A deal on an adopted item, played to its end."""
    item_id, accept = market.offer(market.asking)
    ask = ok(market.asking.call(accept, {}))["approval"]
    market.seller.approve(ask["continue_url"])
    [deal] = market.deals(item_id)
    market.pay(deal)
    for kind in ("shipped", "delivered"):
        ok(market.shop.relay(deal["id"], kind))
    assert market.shop.relay(deal["id"], "released").status_code == 409
    held = dict(market.shop.escrow)
    receipt = market.buying.report(deal["id"], "accepted").headers["RCTP-Receipt"]
    market.told("deal.updated", "deal", id=deal["id"], status="released")
    return SimpleNamespace(deal=deal, ask=ask, held=held, receipt=receipt)


def test_a_deal_is_released_and_its_money_moves_once(market, closed):
    deal_id = closed.deal["id"]
    assert closed.held[deal_id] == TOTAL
    assert market.list_payouts(deal_id) == [("seller", PRICE)]

    # The escrow sends everything again, as it would after lost responses.
    ok(market.shop.relay(deal_id, "funds_held", amount=sgd(TOTAL)))
    market.shop.settle(market.told("deal.updated", "deal", id=deal_id, status="release_due")["deal"])
    assert market.shop.relay(deal_id, "refund").status_code == 409
    deal = market.admin("GET", f"deals/{deal_id}")["deal"]
    assert deal["status"] == "released"
    assert [(hold["amount"], hold["status"]) for hold in deal["holds"]] == [(sgd(TOTAL), "released")]
    assert market.list_payouts(deal_id) == [("seller", PRICE)]


def test_the_shop_settles_a_split_ruling_once_the_deal_is_unfrozen(market):
    item_id, accept = market.offer(market.accepting)
    deal = ok(market.accepting.call(accept, {}))["deal"]
    market.pay(deal)
    for act in ("freeze", "dispute"):
        market.admin("POST", f"deals/{deal['id']}/{act}")
    ok(market.shop.relay(deal["id"], "ruling", status="refund", amount=sgd(10000)))
    market.told("deal.updated", "deal", id=deal["id"], status="release_due")
    assert market.list_payouts(deal["id"]) == []
    market.admin("POST", f"deals/{deal['id']}/unfreeze")
    market.told("deal.updated", "deal", item_id=item_id, status="released")
    assert market.list_payouts(deal["id"]) == [("seller", PRICE - 10000), ("buyer", 10000)]
    assert market.shop.escrow[deal["id"]] == 0


def test_the_guides_commands_close_a_deal(market, authority, monkeypatch):
    """Runs the guide's `admin` function and every command under "Close a deal", as they are written."""
    guide = (Path(__file__).parents[3] / "docs/rollout.md").read_text()
    section = guide.split("Close a deal\n")[1].split("\n## ")[0]
    script = "".join(
        [
            re.search(r"^admin\(\).*\n", guide, re.MULTILINE)[0],
            *re.findall(r"```sh\n(.*?)```", section, re.DOTALL),
        ]
    )
    [profile_port] = free_ports(1)
    for documented, actual in {
        "https://localhost:8443": market.deployment.url,
        "http://127.0.0.1:8081": market.shop.gateway.admin_url,
        "9000": str(profile_port),
    }.items():
        script = script.replace(documented, actual)
    market.shop.items["bike-7"] = Item(ACCOUNT, LIST_PRICE)
    # In the guide, the reader relays the escrow's events by hand.
    monkeypatch.setattr(market.shop, "settle", lambda deal: None)
    monkeypatch.setattr(
        market.shop, "relay", lambda *args, **claims: market.shop.gateway.admin("GET", "rollout")
    )
    binary_directory = Path(shutil.which(RCTP_BIN) or RCTP_BIN).resolve().parent
    environment = market.deployment.env | {
        "PATH": f"{binary_directory}:{os.environ['PATH']}",
        "SSL_CERT_FILE": str(authority.ca),
        "CURL_CA_BUNDLE": str(authority.ca),
    }
    output = ""
    with subprocess.Popen(
        ["bash", "-eo", "pipefail", "-c", f"trap 'jobs -p | xargs -r kill' EXIT\n{script}"],
        cwd=market.deployment.folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as shell:
        try:
            for line in shell.stdout:
                output += line
                if link := re.match(r"Open this link.*: (\S+)", line):
                    market.seller.consent_to_accepting(link[1])
                elif link := re.match(r"(\S+/rctp/approvals/\S+)", line):
                    market.seller.approve(link[1], FLOOR)
        finally:
            os.killpg(shell.pid, signal.SIGTERM)
    assert "The shares add up to the SGD 453.00 held: seller SGD 450.00" in output, output
    assert "→ released" in output


def test_its_record_verifies(market, closed):
    folder, rctp = market.deployment.folder, market.deployment.rctp
    keys = market.buying.discover(f"{market.deployment.url}/rctp/v1/keys")
    (folder / "public-keys.json").write_text(json.dumps(keys))
    export = market.admin("GET", f"records/{closed.deal['record_id']}")
    verify = ["verify", "record.json", "--keys", "public-keys.json", "--receipt", closed.receipt]
    (folder / "record.json").write_text(json.dumps(export))
    assert "→ released" in rctp(*verify)

    del export["record"]["entries"][1]
    (folder / "record.json").write_text(json.dumps(export))
    rctp(*verify, status=1)


def test_the_shop_is_told_of_the_ask_the_reservation_and_the_money(market, closed):
    ask = market.told("approval.created", "approval", continue_url=closed.ask["continue_url"])
    assert market.admin("GET", f"sellers/{ask['listing']['seller']['id']}")["account"] == ACCOUNT
    reservation = market.told("listing.updated", "listing", item_id=closed.deal["item_id"], status="reserved")
    due = market.told("deal.updated", "deal", id=closed.deal["id"], status="release_due")
    arrived = list(market.shop.events)
    assert arrived.index(ask["id"]) < arrived.index(reservation["id"]) < arrived.index(due["id"])


def test_the_shop_takes_only_events_that_the_gateway_signed(market):
    event = {"id": "made-up", "type": "listing.updated"}
    assert requests.post(f"{market.shop.url}/rctp/webhook", json=event, timeout=TIMEOUT).status_code == 401
    with closing(Agent(market.shop.url, "Not the gateway")) as other:
        assert other.call("/rctp/webhook", event).status_code == 401
    assert "made-up" not in market.shop.events


def test_another_sellers_item_cannot_be_adopted(market):
    market.shop.items["lamp"] = Item("u-1002", LIST_PRICE)
    assert "reason=not_your_listing" in market.propose("lamp", market.asking).headers["RCTP-Decision"]


def test_a_sale_in_the_app_stops_a_later_accept(market):
    item_id, accept = market.offer(market.accepting)
    assert market.buy_now(item_id).status_code == 200
    assert market.accepting.call(accept, {}).status_code == 409
    assert market.prices_paid(item_id) == [LIST_PRICE]


def test_an_accept_stops_a_later_sale_in_the_app(market):
    item_id, accept = market.offer(market.accepting)
    assert market.accepting.call(accept, {}).status_code == 200
    assert market.buy_now(item_id).status_code == 409
    assert market.prices_paid(item_id) == [PRICE]


@pytest.mark.parametrize("head_start", [0, 0.001, 0.003, 0.01])
def test_a_sale_racing_an_accept_sells_the_item_once(market, monkeypatch, head_start):
    item_id, accept = market.offer(market.accepting)
    # The two meet just before each calls the gateway. The app gets a head start, so that either can win.
    start, admin = threading.Barrier(2, timeout=TIMEOUT), market.shop.gateway.admin

    def meet(method, path, body=None):
        if body and body.get("step") == "reserve":
            start.wait()
        return admin(method, path, body)

    def send(request, send=market.accepting.http.send, **options):
        start.wait()
        time.sleep(head_start)
        return send(request, **options)

    monkeypatch.setattr(market.shop.gateway, "admin", meet)
    monkeypatch.setattr(market.accepting.http, "send", send)
    with ThreadPoolExecutor() as pool:
        calls = pool.submit(market.buy_now, item_id), pool.submit(market.accepting.call, accept, {})
    sale, accepted = (call.result().status_code for call in calls)
    assert (sale, accepted, market.prices_paid(item_id)) in [(200, 409, [LIST_PRICE]), (409, 200, [PRICE])]


def test_an_upstream_from_an_untrusted_authority_is_refused(authority, tmp_path_factory, monkeypatch):
    stranger = Authority(tmp_path_factory.mktemp("stranger"))
    with closing(Shop(stranger.server_context())) as shop, postgres() as database:
        deployment = Deployment(tmp_path_factory.mktemp("gateway"), database, authority, shop.url)
        shop.gateway, reached, route = deployment.gateway, [], shop.route
        monkeypatch.setattr(shop, "route", lambda *call: reached.append(call) or route(*call))
        deployment.rctp("migrate")
        failed = re.findall(r"^FAILED +([^:]+):", deployment.rctp("check", status=1), re.MULTILINE)
        assert {"upstream", "item lookup"} <= set(failed)
        with deployment.serving(), closing(Agent(deployment.url, "Buying agent")) as agent:
            answer = agent.call("/checkout-sessions/chk_1")
        assert answer.status_code == 502
        assert "reason=upstream_unavailable" in answer.headers["RCTP-Decision"]
        assert not reached

        # Nothing else was wrong with it.
        deployment.edit(str(authority.ca), str(stranger.ca))
        deployment.rctp("check")
        assert reached


def test_the_admin_answers_match_a_valid_openapi_document(market, closed, admin_answers):
    for path in ("rollout", "parties", "events", "audit", "observations?days=7"):
        market.admin("GET", path)
    market.admin("POST", "sales", {"item_id": "unlisted", "reference": "order-1", "step": "reserve"})
    answers = list(admin_answers)
    document = market.admin("GET", "openapi.json")
    validate(document)

    def validator(answer):
        path = urlsplit(answer.url).path
        [name] = [name for name in document["paths"] if re.fullmatch(name.replace("{id}", "[^/]+"), path)]
        responses = document["paths"][name][answer.request.method.lower()]["responses"]
        schema = responses["200" if answer.ok else "default"]["content"]["application/json"]["schema"]
        return Draft202012Validator(
            schema | {"components": document["components"]},
            format_checker=Draft202012Validator.FORMAT_CHECKER,
        )

    assert {200, 409} <= {answer.status_code for answer in answers}
    for answer in answers:
        validator(answer).validate(answer.json())
        # A schema that says nothing of an answer's members would have passed too.
        if answer.json():
            assert not validator(answer).is_valid(dict.fromkeys(answer.json(), 0.5)), answer.url
