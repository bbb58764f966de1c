"""Answering an agent's ask."""

import re

import pytest
from playwright.sync_api import expect

from sandbox import running


@pytest.mark.parametrize(
    ("amount", "shown", "standing"),
    [
        (45000, "SGD 450.00", "SGD 50.00 over your lowest price of SGD 400.00"),
        (40000, "SGD 400.00", "Exactly your lowest price"),
    ],
)
def test_an_offer_shows_where_it_stands_and_takes_one_tap(stall, amount, shown, standing):
    ask = stall.ask_to_accept(stall.offer(amount=amount))
    stall.page.goto(ask["continue_url"])
    expect(stall.page.locator(".amount")).to_have_text(f"{shown} {standing}")
    expect(stall.page.locator(".deadline")).to_have_text(re.compile(r"^\d+ \w+ left\. No answer means no\.$"))
    expect(stall.phone.button("Approve with passkey")).to_be_in_viewport(ratio=1)
    stall.phone.tap("Approve with passkey")
    assert stall.reread(ask)["result"]["deal"]["deal_terms"]["price"]["amount"] == amount


def test_an_ask_can_be_declined(stall):
    ask = stall.propose()
    stall.page.goto(ask["continue_url"])
    stall.phone.tap("Decline")
    expect(stall.phone.heading).to_have_text("Declined")
    assert stall.reread(ask)["status"] == "declined"


def test_errors_stand_beside_their_fields_and_what_was_typed_is_kept(stall):
    field = stall.page.get_by_label
    stall.page.goto(stall.propose()["continue_url"])
    typed = {"Lowest price": "600", "Days to deliver": "soon", "Hours for a complaint": "48"}
    for label, text in typed.items():
        field(label).fill(text)
    field("Shipping").uncheck()
    assert stall.phone.tap("Continue").status == 422

    expect(field("Lowest price")).to_have_accessible_description(re.compile("more than the list price"))
    expect(field("Days to deliver")).to_have_accessible_description(re.compile("must be a whole number"))
    expect(stall.page.locator("[aria-invalid=true]")).to_have_count(2)
    assert {label: field(label).input_value() for label in typed} == typed
    expect(field("Shipping")).not_to_be_checked()


@pytest.mark.parametrize(
    ("currency", "too_fine", "typed", "shown", "decimals"),
    [("JPY", "400.5", "40,000", "JPY 40,000", 0), ("KWD", "40.1255", "40.25", "KWD 40.250", 3)],
)
def test_a_floor_has_its_currencys_decimals(stall, currency, too_fine, typed, shown, decimals):
    url = stall.propose(list_price={"amount": 50000, "currency": currency})["continue_url"]
    stall.phone.type_floor(url, too_fine)
    expect(stall.page.get_by_role("alert")).to_contain_text(f"{currency} has {decimals}")
    stall.phone.type_floor(url, typed)
    stall.phone.tap("Approve with passkey")
    stall.phone.follow("See the listing")
    expect(stall.phone.detail("Lowest price")).to_have_text(shown)


def test_a_cancelled_prompt_changes_nothing_and_a_retry_works(stall):
    phone, ask = stall.phone, stall.ask_to_accept()
    stall.page.goto(ask["continue_url"])
    # A page gets the same NotAllowedError for a failed check as for a dismissed prompt.
    phone.webauthn("setUserVerified", isUserVerified=False)
    try:
        phone.button("Approve with passkey").tap()
        expect(stall.page.get_by_role("alert")).to_contain_text("Your passkey was not used")
    finally:
        phone.webauthn("setUserVerified", isUserVerified=True)
    assert stall.reread(ask)["status"] == "pending"
    phone.tap("Approve with passkey")
    assert stall.reread(ask)["status"] == "approved"


def test_a_double_tap_has_one_effect(new_stall):
    stall, posts = new_stall(), []
    ask = stall.ask_to_accept()
    stall.page.goto(ask["continue_url"])
    stall.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    expect(stall.phone.button("Approve with passkey")).to_be_enabled()
    stall.phone.button("Approve with passkey").evaluate("button => { button.click(); button.click(); }")
    expect(stall.phone.heading).to_have_text("Approved")
    assert posts == [f"{stall.sandbox.home}/sign"]
    stall.phone.follow("Follow this deal")
    expect(stall.page.get_by_text("The seller accepted")).to_have_count(1)


@pytest.mark.parametrize("late", ["Approve with passkey", "Decline"])
def test_a_second_tab_cannot_answer_again(stall, late):
    phone, ask = stall.phone, stall.ask_to_accept()
    stall.page.goto(ask["continue_url"])
    with phone.second_tab() as tab:
        tab.goto(ask["continue_url"])
        tab.get_by_role("button", name="Approve with passkey").tap()
        expect(tab.get_by_role("heading", level=1)).to_have_text("Approved")
    answered = stall.reread(ask)
    phone.tap(late)
    expect(stall.page.locator("main")).to_contain_text(re.compile("Approved|no longer waiting for an answer"))
    assert stall.reread(ask) == answered


def test_an_expired_ask_cannot_be_approved(new_stall):
    # Moving the clock would age every other test's listings and deals.
    with running() as own:
        stall = new_stall(at=own)
        ask = stall.propose()
        stall.phone.type_floor(ask["continue_url"], "400")
        own.control("advance", str(6 * 24 * 3600))
        stall.phone.tap("Approve with passkey")
        assert stall.reread(ask)["status"] == "expired"
        stall.page.goto(ask["continue_url"])
        expect(stall.phone.heading).to_have_text("This request ran out of time")
        expect(stall.page.get_by_role("button")).to_have_count(0)


def test_going_back_from_the_review_keeps_what_was_typed(stall):
    stall.page.goto(stall.propose()["continue_url"])
    stall.page.get_by_label("Lowest price").fill("$412")
    stall.page.get_by_label("Shipping").uncheck()
    stall.phone.tap("Continue")
    stall.phone.tap("Change something")
    expect(stall.page.get_by_label("Lowest price")).to_have_value("$412")
    expect(stall.page.get_by_label("Shipping")).not_to_be_checked()
