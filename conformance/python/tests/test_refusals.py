"""What the pages refuse. Each refusal leaves things as they were."""

import pytest
from playwright.sync_api import expect

from hosts import assert_cannot_frame, other_site
from stall import Stall

# Signs as the page would, and gives the form's fields in place of posting them.
SIGN = """(form, challenge) => new Promise((resolve) => {
    const options = JSON.parse(form.dataset.options);
    options.publicKey.challenge = challenge ?? options.publicKey.challenge;
    form.dataset.options = JSON.stringify(options);
    form.submit = () => resolve(Object.fromEntries(new FormData(form)));
    form.requestSubmit();
})"""


@pytest.fixture(scope="module")
def other(new_stall):
    return new_stall()


def signed(stall, challenge=None):
    expect(stall.phone.button("Approve with passkey")).to_be_enabled()
    return stall.page.locator("#approve").evaluate(SIGN, challenge)


def opened(stall):
    ask = stall.propose()
    stall.phone.type_floor(ask["continue_url"], "400")
    return ask


def ticket(stall, form="approve"):
    return stall.page.locator(f"#{form} [name=ticket]").input_value()


def post(stall, fields, origin=None):
    headers = {"Origin": origin or stall.sandbox.url}
    return stall.phone.context.request.post(f"{stall.sandbox.home}/sign", form=fields, headers=headers)


def assert_refused(answer, words):
    assert 400 <= answer.status < 500
    assert words in answer.text()


def test_another_sellers_session_finds_nothing(stall, other):
    deal, listing = stall.meetup(), stall.listing()
    offer = stall.offer(listing)
    paths = [f"/approvals/{stall.ask_to_accept(offer)['id']}", f"/offers/{offer['id']}"]
    paths += [f"/listings/{listing['id']}{rest}" for rest in ("", "/terms", "/opening")]
    paths += [f"/deals/{deal['id']}{rest}" for rest in ("", "/record", "/opening", "/since/0")]
    stall.open()
    grant = stall.phone.link("Selling agent").get_attribute("href").removeprefix("/rctp")
    other.phone.context.request.post(
        f"{stall.sandbox.home}{grant}/revoke", headers={"Origin": stall.sandbox.url}
    )
    for path in [*paths, grant]:
        assert other.phone.context.request.get(stall.sandbox.home + path).status == 404, path
        assert stall.phone.context.request.get(stall.sandbox.home + path).ok, path


def test_another_sellers_session_cannot_post_a_signed_form(stall, other):
    ask = opened(stall)
    fields = signed(stall)
    assert_refused(post(other, fields), "for another account")
    assert stall.reread(ask)["status"] == "pending"
    assert post(stall, fields).ok
    assert stall.reread(ask)["status"] == "approved"


def test_another_sellers_passkey_cannot_approve(stall, other):
    ask = opened(stall)
    challenge = stall.page.evaluate("JSON.parse(document.forms.approve.dataset.options).publicKey.challenge")
    opened(other)
    fields = signed(other, challenge) | {"ticket": ticket(stall)}
    assert_refused(post(stall, fields), "That passkey was not accepted")
    assert stall.reread(ask)["status"] == "pending"


def test_an_assertion_for_one_approval_does_not_fit_another(stall):
    first = opened(stall)
    fields = signed(stall)
    second = opened(stall)
    assert_refused(post(stall, fields | {"ticket": ticket(stall)}), "That passkey was not accepted")
    assert [stall.reread(ask)["status"] for ask in (first, second)] == ["pending", "pending"]


def test_a_replayed_assertion_does_not_bring_old_terms_back(stall):
    listing = f"{stall.sandbox.home}/listings/{stall.listing()['id']}"
    stall.phone.type_floor(f"{listing}/terms", "410")
    fields = signed(stall)
    assert post(stall, fields).ok
    stall.phone.type_floor(f"{listing}/terms", "480")
    stall.phone.tap("Approve with passkey")
    assert_refused(post(stall, fields), "This was already done")
    stall.page.goto(listing)
    expect(stall.phone.detail("Lowest price")).to_have_text("SGD 480.00")


def test_a_form_changed_after_the_challenge_is_refused(stall):
    ask = opened(stall)
    fields = signed(stall)
    sealed = fields["ticket"]
    altered = sealed[:40] + ("B" if sealed[40] == "A" else "A") + sealed[41:]
    assert_refused(post(stall, fields | {"ticket": altered}), "Open it again")
    stall.phone.type_floor(ask["continue_url"], "1")
    assert_refused(post(stall, fields | {"ticket": ticket(stall)}), "That passkey was not accepted")
    assert stall.reread(ask)["status"] == "pending"


def test_a_post_from_another_site_is_ignored(stall):
    ask = opened(stall)
    fields = signed(stall)
    stall.open()
    revoke = stall.page.locator("form[action$='/revoke']").evaluate("form => form.action")
    with other_site() as site:
        # This one carries the session's cookie, as a sibling site's post would.
        assert_refused(post(stall, fields, site.origin), "sent from another site")
        site.html = f'<form method="post" action="{revoke}"><button>Send</button></form>'
        stall.page.goto(site.origin)
        assert_refused(stall.phone.tap("Send"), "sent from another site")
    assert stall.reread(ask)["status"] == "pending"
    stall.open()
    expect(stall.phone.button("Stop Selling agent")).to_be_visible()


def test_no_site_can_frame_the_pages_by_default(stall):
    with other_site() as site:
        assert_cannot_frame(stall.phone, site, stall.sandbox.sign_in_link(stall.phone.name))


def test_markup_and_direction_overrides_are_harmless_text(sandbox, new_phone, new_agent):
    text = '"><img src=x><b>\u202e00.054</b>'
    phone = new_phone()
    stall = Stall(sandbox, phone, new_agent(text), None)

    def check():
        expect(phone.page.locator("main")).to_contain_text(text.replace("\u202e", ""))
        expect(phone.page.locator("img, b")).to_have_count(0)
        assert "\u202e" not in phone.page.content()

    def consent(url):
        phone.sign_in(url)
        for label in ("Add a passkey", "Continue"):
            phone.tap(label)
            check()
        phone.tap("Allow with passkey")
        return phone.page.url

    stall.selling.connect(consent)
    stall.open()
    check()
    phone.page.goto(stall.propose(title=text)["continue_url"])
    check()
    assert phone.errors == []
