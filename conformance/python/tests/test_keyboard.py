"""Consent and an approval, with no pointer."""

from playwright.sync_api import expect

from stall import Stall


def tab_to(page, target):
    expect(target).to_be_enabled()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def press(phone, label):
    tab_to(phone.page, phone.button(label))
    with phone.page.expect_navigation():
        phone.page.keyboard.press("Enter")


def test_consent_and_an_approval_work_by_keyboard_alone(sandbox, new_phone, new_agent):
    phone = new_phone()
    page, stall = phone.page, Stall(sandbox, phone, new_agent(), None)

    def consent(url):
        page.goto(sandbox.sign_in_link(phone.name, url))
        press(phone, "Add a passkey")
        tab_to(page, page.get_by_role("group", name="Counter an offer").get_by_label("Without asking me"))
        page.keyboard.press("ArrowUp")
        press(phone, "Continue")
        expect(phone.detail("Counter an offer")).to_have_text("Ask me each time")
        press(phone, "Allow with passkey")
        return page.url

    stall.selling.connect(consent)
    ask = stall.propose()
    page.goto(ask["continue_url"])
    tab_to(page, page.get_by_label("Lowest price"))
    page.keyboard.type("400")
    press(phone, "Continue")
    press(phone, "Approve with passkey")
    assert stall.reread(ask)["status"] == "approved"
