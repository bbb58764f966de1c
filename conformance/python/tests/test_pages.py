"""What sellers type, and where they open their links."""

import json

import pytest
from joserfc.util import urlsafe_b64decode
from playwright.sync_api import expect

from deal import ok, sgd, terms
from records import digest, jcs, verified_entries


@pytest.fixture(scope="module")
def phone(new_phone):
    return new_phone()


@pytest.fixture(scope="module")
def selling(new_agent, phone):
    agent = new_agent()
    agent.connect(phone.consent)
    return agent


def propose(selling, title="Road bicycle"):
    draft = {"title": title, "term_set": "goods.small/1", "list_price": sgd(150000)}
    return ok(selling.call("/rctp/v1/listings", draft))["approval"]


def reread(selling, ask):
    return ok(selling.call(f"/rctp/v1/approvals/{ask['id']}"))["approval"]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("1,200", "SGD 1,200.00"), ("1 200,50", "SGD 1,200.50"), ("$450", "SGD 450.00"), ("450.", "SGD 450.00")],
)
def test_a_typed_floor_is_shown_back_before_signing(phone, selling, typed, shown):
    ask = propose(selling)
    phone.type_floor(ask["continue_url"], typed)
    expect(phone.detail("Lowest price")).to_have_text(shown)
    expect(phone.page.locator(".amount strong")).to_have_text(shown)
    expect(phone.page.get_by_role("button", name="Approve with passkey")).to_be_enabled()
    assert reread(selling, ask)["status"] == "pending"


def test_an_ambiguous_floor_gets_a_message_and_nothing_to_sign(phone, selling):
    phone.type_floor(propose(selling)["continue_url"], "1.200")
    expect(phone.page.get_by_role("alert")).to_contain_text("could mean 1200 or about 1")
    expect(phone.page.get_by_label("Lowest price")).to_have_value("1.200")
    expect(phone.page.get_by_role("button", name="Approve with passkey")).to_have_count(0)


def test_a_web_view_without_webauthn_offers_the_browser(phone, selling):
    ask = propose(selling)
    with phone.context.new_page() as web_view:
        web_view.add_init_script("delete window.PublicKeyCredential")
        web_view.goto(ask["continue_url"])
        link = web_view.get_by_role("link", name="Open this page in your browser")
        expect(link).to_have_attribute("href", ask["continue_url"])
        expect(web_view.get_by_role("button", name="Decline")).to_be_disabled()
    assert reread(selling, ask)["status"] == "pending"

    phone.approve(ask["continue_url"], floor=120000)
    assert reread(selling, ask)["status"] == "approved"


def test_html_in_a_title_stays_text(sandbox, phone, selling):
    title = '</bdi><img src="x"><b>Bold</b> &amp; "quoted"'
    for url in (propose(selling, title)["continue_url"], f"{sandbox.url}/rctp"):
        phone.page.goto(url)
        expect(phone.page.locator("main")).to_contain_text(title)
        expect(phone.page.locator("img, b")).to_have_count(0)


def test_another_seller_sees_nothing_of_an_ask(new_phone, selling):
    ask, other = propose(selling, "Walnut desk"), new_phone()
    assert other.sign_in(ask["continue_url"]).status == 404
    assert other.page.url == ask["continue_url"]
    assert "Walnut desk" not in other.page.content()
    expect(other.page.locator("form, dl")).to_have_count(0)
    assert reread(selling, ask)["status"] == "pending"


def test_the_downloaded_opening_opens_the_records_commitment(phone, selling, new_agent):
    ask, buying = propose(selling), new_agent()
    phone.approve(ask["continue_url"], floor=120050)
    with phone.page.expect_download() as download:
        phone.page.get_by_role("link", name="Download proof").tap()
    opening = json.loads(download.value.path().read_text())

    body = {"listing_id": opening["listing_id"], "deal_terms": terms(150000)}
    offer = ok(buying.call("/rctp/v1/offers", body))["offer"]
    accept = ok(selling.call(f"/rctp/v1/offers/{offer['id']}/accept", {}))["approval"]
    phone.approve(accept["continue_url"])
    record_id = reread(selling, accept)["result"]["deal"]["record_id"]
    record = ok(buying.call(f"/rctp/v1/records/{record_id}"))["record"]
    first = verified_entries(record, ok(buying.call("/rctp/v1/keys")))[0]

    salt = urlsafe_b64decode(opening["salt"].encode())
    assert (len(salt), opening["terms"]["floor"]) == (32, sgd(120050))
    assert digest(salt + jcs(opening["terms"])) == first["terms_commitment"]
