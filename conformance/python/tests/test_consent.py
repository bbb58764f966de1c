"""What a seller is told about an agent, and what their choices give it."""

from datetime import UTC, datetime, timedelta

import pytest
from authlib.common.errors import AuthlibBaseError
from playwright.sync_api import expect

from deal import sgd
from stall import Stall


@pytest.fixture(scope="module")
def phone(sandbox, new_phone):
    phone = new_phone()
    phone.sign_in(f"{sandbox.home}/passkeys")
    phone.tap("Add a passkey")
    return phone


def connect(phone, agent, on_form=lambda: None, on_review=lambda: None):
    def consent(url):
        phone.page.goto(url)
        on_form()
        phone.tap("Continue")
        on_review()
        phone.tap("Allow with passkey")
        return phone.page.url

    agent.connect(consent)


@pytest.mark.parametrize("registered", ["No", "Yes"])
def test_consent_says_who_the_agent_is(sandbox, phone, new_agent, registered):
    def check():
        expect(phone.detail("Agent")).to_have_text("Selling agent")
        expect(phone.detail("Its address")).to_contain_text("127.0.0.1")
        expect(phone.detail("Says it is run by")).to_have_text("Example operator (SG)")
        expect(phone.detail("Registered with RCTP sandbox")).to_have_text(registered)
        expect(phone.page.get_by_text("has not checked who runs")).to_have_count(int(registered == "No"))

    agent = new_agent("Selling agent")
    if registered == "Yes":
        sandbox.control("register", agent.profile_url)
    connect(phone, agent, check, check)


def test_the_chosen_tiers_and_length_are_read_back_and_granted(sandbox, phone, new_agent):
    def choose():
        listing = phone.page.get_by_role("group", name="List an item for sale")
        expect(listing.locator("label")).to_have_text(["Ask me each time", "Not at all"])
        phone.choose("Accept an offer", "Without asking me")
        phone.choose("Change a list price", "Not at all")
        phone.choose("For how long", "7 days")

    def review():
        expect(phone.detail("Accept an offer")).to_have_text("Without asking me")
        expect(phone.detail("List an item for sale")).to_have_text("Ask me each time")
        expect(phone.detail("Change a list price")).to_have_count(0)
        until = datetime.strptime(phone.detail("Until").inner_text(), "%d %B %Y").replace(tzinfo=UTC)
        assert timedelta(days=5) < until - datetime.now(UTC) <= timedelta(days=7)

    stall = Stall(sandbox, phone, new_agent(), new_agent())
    connect(phone, stall.selling, choose, review)
    listing = stall.listing()
    reprice = stall.selling.call(f"/rctp/v1/listings/{listing['id']}/reprice", {"list_price": sgd(48000)})
    assert "insufficient_scope" in reprice.headers["RCTP-Decision"]
    accept = stall.selling.call(f"/rctp/v1/offers/{stall.offer(listing)['id']}/accept", {})
    assert accept.headers["RCTP-Decision"].startswith("auto")


@pytest.mark.parametrize("button", ["No, do not connect", "Continue"])
def test_denying_or_allowing_nothing_gives_no_grant(sandbox, phone, new_agent, button):
    def deny(url):
        phone.page.goto(url)
        if button == "Continue":
            for never in phone.page.get_by_label("Not at all").all():
                never.check()
        phone.tap(button)
        return phone.page.url

    with pytest.raises(AuthlibBaseError):
        new_agent("Unwanted agent").connect(deny)
    assert "error=access_denied" in phone.page.url
    assert "code=" not in phone.page.url
    phone.page.goto(sandbox.home)
    expect(phone.page.locator("main")).not_to_contain_text("Unwanted agent")
