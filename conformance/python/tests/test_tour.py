"""One visit to every kind of page. With RCTP_SCREENSHOTS set to a folder, it saves pictures of each there."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from deal import ok, sgd, terms, wait_for
from phone import HEIGHT, WIDTH
from sandbox import NODE_PROJECT, running
from stall import VEHICLE, Stall

SCREENSHOTS = os.environ.get("RCTP_SCREENSHOTS")
AXE = NODE_PROJECT / "node_modules/axe-core/axe.min.js"
VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .flatMap((rule) => rule.nodes.map((node) => `${rule.id}: ${node.html}`))"""
WEIGHT = """() => performance.getEntries()
    .filter((entry) => "decodedBodySize" in entry)
    .reduce((sum, entry) => sum + entry.decodedBodySize, 0)"""
# Of a radio group, Tab stops only at the chosen one. A control counts once it has shown a focus ring.
WATCH_FOCUS = """() => {
    const controls = [...document.querySelectorAll("a, button, input, select, textarea, summary")];
    window.unreached = new Set(controls.filter((control) =>
        control.checkVisibility() && (control.type !== "radio" || control.checked)));
    addEventListener("keyup", ({target}) =>
        getComputedStyle(target).outlineStyle !== "none" && window.unreached.delete(target));
}"""
POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self' data:",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "frame-ancestors": "'none'",
}


class Tour:
    def __init__(self, phone):
        self.phone, self.page, self.seen = phone, phone.page, {}
        self.page.on("response", self.note)

    def note(self, response):
        if response.request.is_navigation_request():
            self.headers = response.headers

    def see(self, name, heading):
        expect(self.phone.heading).to_have_text(heading)
        self.page.wait_for_load_state()
        seen = self.seen[name] = SimpleNamespace(headers=self.headers, violations={})
        seen.weight = self.page.evaluate(WEIGHT)
        seen.width = self.page.evaluate("document.documentElement.scrollWidth")
        self.page.evaluate(AXE.read_text())
        for scheme in ("dark", "light"):
            self.page.emulate_media(color_scheme=scheme)
            seen.violations[scheme] = self.page.evaluate(VIOLATIONS)
            self.photograph(f"{name}-phone" + ("-dark" if scheme == "dark" else ""))
        if SCREENSHOTS:
            self.page.set_viewport_size({"width": 1280, "height": 800})
            self.photograph(f"{name}-desktop")
            self.page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
        seen.unreached = self.tab_through()

    def tab_through(self):
        self.page.evaluate(WATCH_FOCUS)
        for _ in range(100):
            self.page.keyboard.press("Tab")
            unreached = self.page.evaluate("[...window.unreached].map((control) => control.outerHTML)")
            if not unreached:
                break
        return unreached

    def photograph(self, name):
        if SCREENSHOTS:
            self.page.screenshot(path=Path(SCREENSHOTS, f"{name}.png"), full_page=True, caret="initial")


def connect(stall, see):
    phone = stall.phone

    def consent(url):
        phone.page.goto(stall.sandbox.url)
        see("sandbox-start", "RCTP sandbox")
        phone.page.goto(url)
        see("sandbox-sign-in", re.compile("Sign in"))
        phone.page.goto(stall.sandbox.sign_in_link(phone.name))
        see("home-empty", "Your agents and requests")
        phone.page.goto(url)
        see("passkey-first", "Add a passkey")
        phone.tap("Add a passkey")
        see("consent", "Let Selling agent sell for you?")
        phone.tap("Continue")
        see("consent-review", "Check, and confirm")
        phone.tap("Allow with passkey")
        return phone.page.url

    stall.selling.connect(consent)
    phone.page.goto(f"{stall.sandbox.url}/rctp/sandbox/connected")
    see("sandbox-connected", re.compile("Connected"))


def sell(stall, see):
    phone, page = stall.phone, stall.page
    ask = stall.propose(description="Two years old, and always kept in a case.", facts={"condition": "good"})
    page.goto(ask["continue_url"])
    see("approval-terms", "List this item?")
    phone.type_floor(ask["continue_url"], "600")
    see("approval-terms-error", "List this item?")
    phone.type_floor(ask["continue_url"], "400")
    see("approval-terms-review", "Check, and confirm")
    phone.tap("Approve with passkey")
    listing = stall.reread(ask)["result"]["listing"]

    offer = stall.offer(listing, by="meetup")
    accept = stall.ask_to_accept(offer)
    page.goto(accept["continue_url"])
    see("approval-offer", "Accept this offer?")
    stall.open(f"/offers/{offer['id']}")
    see("offer", "Accept this offer?")
    stall.propose(title="Road bicycle", list_price=sgd(150000))
    stall.open()
    see("home", "Your agents and requests")
    stall.open(f"/listings/{listing['id']}")
    see("listing", "On sale")
    phone.follow("Change the terms")
    see("listing-terms", "Change this listing's terms?")

    phone.approve(accept["continue_url"])
    see("approval-approved", "Approved")
    phone.follow("Follow this deal")
    see("deal-unpaid", "Not paid yet")
    deal = stall.reread(accept)["result"]["deal"]
    stall.pay(deal)
    expect(phone.heading).to_have_text("Paid, and the money is held")
    page.get_by_text("Something is wrong").tap()
    see("deal-meetup", "Paid, and the money is held")
    ok(stall.buying.report(deal["id"], "accepted"))
    see("deal-released", "Paid out to you")


def sell_a_vehicle(stall, see):
    listing = stall.listing(4_000_000, **VEHICLE)
    first = stall.offer(listing, 4_200_000)
    stall.open(f"/offers/{first['id']}")
    stall.phone.tap("Decline")
    see("offer-declined", "Declined")
    deal = stall.accept(stall.offer(listing, 4_500_000))
    see("deal-deposit", "Not paid yet")
    stall.page.goto(stall.ask(f"deals/{deal['id']}/accept-deposit")["continue_url"])
    see("approval-deposit", "Take this deposit?")


def haggle(stall, see):
    """The other asks, and the ways that one ends without a yes."""
    phone, page = stall.phone, stall.page
    listing = stall.listing()
    path = f"listings/{listing['id']}"
    question = ok(stall.buying.call(f"/rctp/v1/{path}/questions", {"fact": "has_receipt"}))["question"]
    page.goto(stall.ask(f"{path}/questions/{question['id']}/answer", {"value": True})["continue_url"])
    see("approval-answer", "Tell a buyer this?")
    phone.tap("Decline")
    see("approval-declined", "Declined")

    overtaken = stall.ask_to_accept(stall.offer(listing, 41000))
    phone.approve(stall.ask(f"{path}/terms")["continue_url"], 42000)
    page.goto(overtaken["continue_url"])
    see("approval-under-floor", "Accept this offer?")
    deal = stall.accept(stall.offer(listing, by="meetup"))
    page.goto(overtaken["continue_url"])
    see("approval-refused", "This request no longer applies")

    stall.pay(deal)
    wait_for(stall.buying, deal["id"], "funded")
    page.goto(stall.ask(f"deals/{deal['id']}/commit-to-ship")["continue_url"])
    see("approval-commit", "Promise to hand this over?")
    page.goto(stall.ask(f"deals/{deal['id']}/disclose-passport")["continue_url"])
    see("approval-passport", "Show this buyer the item's reports?")
    ok(stall.buying.report(deal["id"], "rejected", reason="not_received"))
    stall.open(f"/deals/{deal['id']}")
    see("deal-rejected", "The buyer has a complaint")
    phone.tap("I handed it over")
    see("deal-disputed", "In dispute")
    phone.follow("Offer a partial refund")
    see("refund-form", "Offer a partial refund")
    page.get_by_label("The amount").fill("50")
    phone.tap("Continue")
    see("refund-review", "Offer this much back?")


def ask_about_prices(stall, see):
    stall.open()
    stall.phone.follow("Selling agent")
    for verb in ("Change a list price", "Counter an offer"):
        stall.phone.choose(verb, "Ask me each time")
    stall.phone.tap("Continue")
    stall.phone.tap("Allow with passkey")
    offer = stall.offer()
    reprice = stall.ask(f"listings/{offer['listing_id']}/reprice", {"list_price": sgd(48000)})
    stall.page.goto(reprice["continue_url"])
    see("approval-reprice", "Change the list price?")
    stall.page.goto(stall.ask(f"offers/{offer['id']}/counter", {"deal_terms": terms(47000)})["continue_url"])
    see("approval-counter", "Make this counter-offer?")


def respond_to_a_guard_ask(stall, see):
    listing = stall.listing()
    stall.offer(listing, 41000)
    url = ok(stall.bid(listing, 39500))["approval"]["continue_url"]
    stall.page.goto(url)
    see("approval-under-floor", "Accept this offer?")
    stall.phone.follow("Make a counter-offer")
    see("counter-form", "Make a counter-offer")
    stall.page.goto(url)
    stall.phone.follow("Lower your lowest price")
    see("lower-floor-form", "Lower your lowest price and approve")
    stall.phone.tap("Continue")
    see("lower-floor-review", "Accept this offer?")


def manage(stall, see):
    phone = stall.phone
    stall.open("?list=listings")
    see("home-list", "Your agents and requests")
    stall.open()
    phone.follow("Selling agent")
    see("agent", "What may Selling agent do?")
    phone.tap("Continue")
    see("agent-review", "Check, and confirm")
    stall.open("/passkeys")
    phone.swap_authenticator()
    phone.tap("Add a passkey")
    see("passkeys", "Your passkeys")
    phone.follow("Passkey 1")
    see("passkey-remove", "Remove this passkey?")
    stall.open("/approvals/none")
    see("not-found", "Nothing here")
    stall.open()
    phone.tap("Sign out")
    see("signed-out", "You are signed out")
    stall.open("/sign-in?link=used")
    see("problem", "That did not work")


def sell_as_posted_and_bid(stall, see):
    phone, page = stall.phone, stall.page
    page.goto(
        stall.propose(posted={"format": "fixed_price", "invited": [stall.buying.profile_url]})["continue_url"]
    )
    see("approval-fixed-price", "List this item?")
    expect(page.get_by_text(stall.buying.profile_url)).to_be_visible()

    items = [
        {"sku": f"{n}", "label": f"Repair, size {n}", "price": sgd(50000 + n), "unit": "job"}
        for n in range(12)
    ]
    ask = stall.propose(title="Repairs", posted={"format": "menu", "items": items})
    phone.type_floor(ask["continue_url"], "400")
    see("approval-menu", "Check, and confirm")
    expect(page.get_by_text("SGD 500.11 per job")).to_be_visible()
    phone.tap("Approve with passkey")
    menu = stall.reread(ask)["result"]["listing"]
    job = {"to": stall.buying.profile_url, "title": "A new screen", "price": sgd(60000)}
    page.goto(stall.ask(f"listings/{menu['id']}/bespoke", job)["continue_url"])
    see("approval-bespoke", "Do this job at this price?")

    choices = terms(50000)
    need = {"format": "sealed_bid", "term_set": "goods.small/1", "max_price": choices.pop("price"), **choices}
    request = ok(stall.buying.call("/rctp/v1/requests", need))["request"]
    committed, opening = stall.selling.commit(request, menu, sgd(45000))
    stall.sandbox.control("advance", "3600")
    page.goto(stall.ask(f"bids/{ok(committed)['bid']['id']}/reveal", opening)["continue_url"])
    see("approval-bid", "Bid this price?")
    phone.tap("Approve with passkey")
    stall.sandbox.control("advance", "3600")
    won = ok(stall.buying.call(f"/rctp/v1/requests/{request['id']}"))["request"]
    page.goto(stall.deal(won["deal_id"])["timeline_url"])
    see("timeline", "The deal, step by step")


def let_an_ask_expire(stall, see):
    ask = stall.propose()
    stall.sandbox.control("advance", str(6 * 24 * 3600))
    stall.page.goto(ask["continue_url"])
    see("approval-expired", "This request ran out of time")


@pytest.fixture(scope="module")
def pages(sandbox, new_phone, new_agent, new_stall):
    stall = Stall(sandbox, new_phone(), new_agent("Selling agent"), new_agent("Buying agent"))
    tour = Tour(stall.phone)
    for leg in (connect, sell, sell_a_vehicle, haggle, ask_about_prices, respond_to_a_guard_ask, manage):
        leg(stall, tour.see)
    # Moving the clock would age every other test's listings and deals.
    with running() as own:
        late = new_stall(at=own)
        late_tour = Tour(late.phone)
        sell_as_posted_and_bid(late, late_tour.see)
        let_an_ask_expire(late, late_tour.see)
    return tour.seen | late_tour.seen


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_violation(pages, scheme):
    assert {name: page.violations[scheme] for name, page in pages.items() if page.violations[scheme]} == {}


def test_tab_reaches_every_control_and_shows_where_it_is(pages):
    assert {name: page.unreached for name, page in pages.items() if page.unreached} == {}


def test_each_page_with_its_assets_is_under_50_kb(pages):
    assert {name: page.weight for name, page in pages.items() if not 0 < page.weight < 50_000} == {}


def test_each_page_fits_a_phone(pages):
    assert {name: page.width for name, page in pages.items() if page.width > WIDTH} == {}


def test_each_page_has_a_strict_policy_and_is_never_stored(pages):
    for name, page in pages.items():
        directives = page.headers["content-security-policy"].split(";")
        assert dict(directive.strip().split(" ", 1) for directive in directives) == POLICY, name
        assert page.headers["cache-control"] == "no-store", name
