"""What a seller does in person with their listings, offers and agents."""

from playwright.sync_api import expect

from deal import ok


def status(stall, kind, noun):
    return ok(stall.selling.call(f"/rctp/v1/{kind}s/{noun['id']}"))[kind]["status"]


def test_waiting_asks_come_first(new_stall):
    stall = new_stall()
    ask = stall.ask_to_accept()
    stall.open()
    sections = ["Waiting for you", "Offers", "Listings", "Agents that act for you", "Account"]
    expect(stall.page.get_by_role("heading", level=2)).to_have_text(sections)
    stall.page.locator("main a").first.tap()
    expect(stall.page).to_have_url(ask["continue_url"])


def test_a_new_floor_turns_lower_offers_away(stall):
    phone, listing = stall.phone, stall.listing()
    stall.open(f"/listings/{listing['id']}")
    phone.follow("Change the terms")
    phone.type_floor(stall.page.url, "480")
    phone.tap("Approve with passkey")
    expect(phone.detail("Lowest price")).to_have_text("SGD 480.00")
    assert "below_floor" in stall.bid(listing, 45000).headers["RCTP-Decision"]


def test_a_closed_listing_takes_no_offers(stall):
    listing = stall.listing()
    stall.open(f"/listings/{listing['id']}")
    stall.phone.tap("Take it off sale")
    expect(stall.phone.heading).to_have_text("No longer on sale")
    assert "listing_closed" in stall.bid(listing).headers["RCTP-Decision"]


def test_an_offer_is_accepted_in_person(stall):
    offer = stall.offer()
    assert stall.accept(offer)["status"] == "awaiting_payment"
    assert status(stall, "offer", offer) == "accepted"


def test_an_offer_is_declined_in_person(stall):
    offer = stall.offer(amount=43210)
    stall.open()
    stall.phone.follow("SGD 432.10")
    stall.phone.tap("Decline")
    expect(stall.phone.heading).to_have_text("Declined")
    assert status(stall, "offer", offer) == "declined"


def test_a_changed_tier_applies_to_the_agents_next_call(new_stall):
    stall = new_stall()
    offer = stall.offer()
    stall.open()
    stall.phone.follow("Selling agent")
    stall.phone.choose("Accept an offer", "Without asking me")
    stall.phone.tap("Continue")
    stall.phone.tap("Allow with passkey")
    accept = stall.selling.call(f"/rctp/v1/offers/{offer['id']}/accept", {})
    assert accept.headers["RCTP-Decision"].startswith("auto")


def test_one_tap_stops_an_agent_with_no_passkey(new_stall):
    stall = new_stall()
    offer = stall.offer()
    stall.phone.swap_authenticator()
    stall.revoke()
    expect(stall.page.locator("main")).not_to_contain_text("Selling agent")
    accept = stall.selling.call(f"/rctp/v1/offers/{offer['id']}/accept", {})
    assert "grant_revoked" in accept.headers["RCTP-Decision"]
