"""What a seller can do with an offer that the floor guard sends to them."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from deal import ok


def create_guard_ask(stall, amount, **draft):
    """The floor is 40,000, and the first offer leaves the bracket (38,500, 41,000]."""
    listing = stall.listing(**draft)
    stall.offer(listing, 41000)
    response = stall.bid(listing, amount)
    assert response.status_code == 202
    return listing, response.json()


def read_as_buyer(stall, path):
    return ok(stall.buying.call(f"/rctp/v1/{path}"))


@pytest.mark.parametrize("amount", [39500, 40500])
def test_the_seller_is_shown_the_ask_and_can_decline_it_on_both_sides_of_the_floor(stall, amount):
    _, asked = create_guard_ask(stall, amount)
    stall.open()
    stall.page.locator(f"a[href$='{asked['approval']['id']}']").click()
    expect(stall.phone.link("Make a counter-offer")).to_be_visible()
    expect(stall.phone.link("Lower your lowest price")).to_have_count(int(amount < 40000))
    expect(stall.phone.button("Approve with passkey")).to_have_count(int(amount >= 40000))
    stall.phone.tap("Decline")
    assert read_as_buyer(stall, f"offers/{asked['offer']['id']}")["offer"]["status"] == "declined"


def test_the_seller_counters_and_the_buyer_can_agree(stall):
    listing, asked = create_guard_ask(stall, 39500)
    stall.page.goto(asked["approval"]["continue_url"])
    stall.phone.follow("Make a counter-offer")
    stall.page.get_by_label("Your counter-offer").fill("399.99")
    stall.phone.tap("Continue")
    expect(stall.page.get_by_text("must be at least SGD 400.00")).to_be_visible()
    stall.page.get_by_label("Your counter-offer").fill("$405")
    stall.phone.tap("Continue")
    stall.phone.tap("Approve with passkey")
    counter = read_as_buyer(stall, f"offers?listing_id={listing['id']}")["offers"][-1]
    assert (counter["side"], counter["deal_terms"]["price"]["amount"]) == ("seller", 40500)
    assert stall.offer(listing, 40500)["status"] == "open"


def test_the_seller_lowers_the_floor_and_accepts_with_one_signature(stall):
    listing, asked = create_guard_ask(stall, 39500)
    stall.page.goto(asked["approval"]["continue_url"])
    stall.phone.follow("Lower your lowest price")
    field = stall.page.get_by_label("Your new lowest price")
    expect(field).to_have_value("395.00")
    field.fill("396")
    stall.phone.tap("Continue")
    expect(stall.page.get_by_text("must be at most SGD 395.00")).to_be_visible()
    field.fill("390")
    stall.phone.tap("Continue")
    stall.phone.tap("Approve with passkey")
    result = read_as_buyer(stall, f"approvals/{asked['approval']['id']}")["approval"]["result"]
    assert result["deal"]["deal_terms"]["price"]["amount"] == 39500
    stall.open(f"/listings/{listing['id']}")
    expect(stall.phone.detail("Lowest price")).to_have_text("SGD 390.00")


def test_a_relisting_with_the_same_title_and_floor_keeps_the_bracket(stall):
    title = f'A "quoted" \\ title, é {uuid4()}'
    listing, _ = create_guard_ask(stall, 39500, title=title)
    stall.open(f"/listings/{listing['id']}")
    stall.phone.tap("Take it off sale")
    assert stall.bid(stall.listing(title=title), 39999).status_code == 202
    assert stall.bid(stall.listing(title=str(uuid4())), 39999).status_code == 403
