"""A deal, as its seller follows it and takes it to its end."""

import json
import subprocess

from joserfc.util import urlsafe_b64decode
from playwright.sync_api import expect

from deal import RCTP_BIN, ok, sgd, wait_for
from records import digest, jcs, verified_entries
from stall import VEHICLE


def sign_tucked(stall, label):
    stall.page.get_by_text("Something is wrong").tap()
    stall.phone.tap(label)


def test_a_deal_shows_its_timeline_and_next_step(stall):
    stall.meetup()
    expect(stall.page.get_by_text("Next, by")).to_contain_text("promise to hand the item over")
    steps = [
        "The buyer made an offer",
        "The seller accepted",
        "began to check out",
        "money is held",
        "next step",
    ]
    expect(stall.page.locator(".timeline li")).to_contain_text(steps)


def test_the_page_tells_a_seller_at_a_meetup_when_to_let_go(stall):
    deal = stall.meetup()
    expect(stall.page.get_by_role("alert")).to_contain_text("keep hold of the item")
    ok(stall.buying.report(deal["id"], "accepted"))
    expect(stall.page.get_by_role("status")).to_contain_text("You can let go of it")
    expect(stall.page.get_by_role("alert")).to_have_count(0)


def test_cancelling_refunds_the_buyer(stall):
    deal = stall.meetup()
    sign_tucked(stall, "Cancel this deal")
    expect(stall.phone.heading).to_have_text("Refunded")
    assert stall.deal(deal["id"])["status"] == "refunded"


def test_a_seller_asks_for_an_arbiter(stall):
    deal = stall.meetup()
    sign_tucked(stall, "Ask a person")
    expect(stall.phone.heading).to_have_text("In dispute")
    assert stall.deal(deal["id"])["status"] == "disputed"


def test_a_seller_gets_a_ruling_against_a_buyer_who_signed_for_the_item(stall):
    deal = stall.meetup()
    ok(stall.buying.report(deal["id"], "localhost:received"))
    ok(stall.buying.report(deal["id"], "rejected", reason="not_received"))
    expect(stall.phone.heading).to_have_text("In dispute")
    sign_tucked(stall, "Get a ruling")
    expect(stall.phone.heading).to_have_text("Paid out to you")


def test_confirming_a_return_refunds_the_buyer(stall):
    deal = stall.meetup()
    sign_tucked(stall, "I handed it over")
    ok(stall.buying.report(deal["id"], "rejected", reason="not_as_described"))
    expect(stall.page.get_by_role("alert")).to_contain_text("not as described")
    stall.phone.tap("I have it back")
    expect(stall.phone.heading).to_have_text("Refunded")
    assert stall.deal(deal["id"])["status"] == "refunded"


def test_the_downloaded_record_verifies_and_the_opening_opens_it(stall, tmp_path):
    stall.meetup()
    record, keys = stall.phone.download("Download the signed record"), ok(stall.buying.call("/rctp/v1/keys"))
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    verdict = subprocess.check_output([RCTP_BIN, "verify", record, "--keys", tmp_path / "keys.json"])
    assert b"sound" in verdict

    opening = json.loads(stall.phone.download("Download proof").read_text())
    first = verified_entries(json.loads(record.read_text())["record"], keys)[0]
    assert opening["terms"]["floor"] == sgd(40000)
    salt = urlsafe_b64decode(opening["salt"].encode())
    assert digest(salt + jcs(opening["terms"])) == first["terms_commitment"]


def test_a_deal_is_finished_after_its_agent_is_stopped(new_stall):
    stall = new_stall()
    deal = stall.meetup()
    stall.revoke()
    stall.phone.follow("Paid, and the money is held")
    stall.phone.tap("Promise to hand it over")
    sign_tucked(stall, "I handed it over")
    ok(stall.buying.report(deal["id"], "accepted"))
    expect(stall.phone.heading).to_have_text("Paid out to you")


def test_a_vehicle_is_sold_after_its_agent_is_stopped(sandbox, new_stall, new_agent):
    stall, attester = new_stall(), new_agent("Inspector")
    sandbox.control("register", attester.profile_url, "--role", "attester")
    deal = stall.accept(stall.offer(stall.listing(4_000_000, **VEHICLE), 4_500_000, "meetup"))
    stall.revoke()
    stall.phone.follow("Not paid yet")
    expect(stall.phone.detail("Deposit")).to_have_text("SGD 5,000.00")
    stall.phone.tap("Take the deposit")
    stall.pay(deal)
    expect(stall.phone.heading).to_have_text("The deposit is held")
    ok(attester.report(deal["id"], "inspection", status="passed"))
    expect(stall.phone.heading).to_have_text("Paid, and the money is held")
    stall.phone.tap("Promise to hand it over")
    ok(stall.buying.report(deal["id"], "accepted"))
    assert wait_for(stall.buying, deal["id"], "released")["status"] == "released"


def enter_refund(stall, link, typed):
    stall.phone.follow(link)
    stall.page.get_by_label("The amount").fill(typed)
    stall.phone.tap("Continue")


def test_a_seller_offers_a_partial_refund_and_the_buyer_takes_it(stall):
    deal = stall.meetup()
    ok(stall.buying.report(deal["id"], "rejected", reason="not_as_described"))
    expect(stall.phone.heading).to_have_text("The buyer has a complaint")
    enter_refund(stall, "Offer a partial refund", "450")
    expect(stall.page.get_by_text("must be at most SGD 449.99")).to_be_visible()
    stall.page.get_by_label("The amount").fill("$50,5")
    stall.phone.tap("Continue")
    expect(stall.page.locator(".amount")).to_have_text("SGD 50.50")
    expect(stall.phone.detail("Your share if they take it")).to_have_text("SGD 399.50")
    stall.phone.tap("Approve with passkey")
    expect(stall.phone.detail("Partial refund that you offer")).to_have_text("SGD 50.50")
    ok(stall.buying.report(deal["id"], "accepted", amount=sgd(5050)))
    expect(stall.phone.heading).to_have_text("Paid out to you")
    expect(stall.page.locator(".amount strong")).to_have_text("SGD 399.50")
    expect(stall.phone.detail("Your share")).to_have_text("SGD 399.50")


def test_a_seller_sees_and_repays_only_their_own_share(stall):
    deal = stall.accept(stall.offer())
    shipping = {"methods": [{"type": "shipping", "groups": [{"selected_option_id": "express"}]}]}
    stall.pay(deal, fulfillment=shipping)
    assert wait_for(stall.buying, deal["id"], "funded")["settlement"]["marketplace"] == 1500
    ok(stall.buying.report(deal["id"], "accepted"))
    stall.open(f"/deals/{deal['id']}")
    expect(stall.phone.heading).to_have_text("Paid out to you")
    expect(stall.phone.detail("Your share")).to_have_text("SGD 450.00")
    expect(stall.page.locator("main")).not_to_contain_text("465.00")
    enter_refund(stall, "Pay part of it back", "100")
    stall.phone.tap("Approve with passkey")
    expect(stall.phone.detail("Your share")).to_have_text("SGD 350.00")
    expect(stall.page.get_by_text("The buyer was paid back")).to_be_visible()
    sign_tucked(stall, "Pay the buyer back")
    expect(stall.phone.heading).to_have_text("You paid it back")
    settlement = stall.deal(deal["id"])["settlement"]
    assert settlement == {"currency": "SGD", "seller": 0, "buyer": 45000, "marketplace": 1500}
