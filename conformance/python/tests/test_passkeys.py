"""The marketplace's sign-in link, and adding, removing and recovering passkeys."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def enrolled(sandbox, new_phone):
    phone = new_phone()
    phone.page.goto(sandbox.sign_in_link(phone.name, "/rctp/passkeys"))
    phone.tap("Add a passkey")
    return phone


def passkeys(phone):
    return phone.page.locator("a[href^='/rctp/passkeys/']")


def test_a_sign_in_link_works_once(sandbox, new_phone):
    first, second = new_phone(), new_phone()
    link = sandbox.sign_in_link("seller-a")
    first.page.goto(link)
    expect(first.page.get_by_role("banner")).to_contain_text("seller-a")
    assert second.page.goto(link).status == 401
    assert second.context.cookies() == []


def test_an_approval_link_alone_shows_nothing(stall, new_phone):
    ask, stranger = stall.propose(title="Walnut desk"), new_phone()
    stranger.page.goto(ask["continue_url"])
    expect(stranger.heading).to_have_text("Sign in to the sandbox")
    assert "Walnut desk" not in stranger.page.content()


def test_a_second_passkey_is_added_and_the_first_removed(enrolled):
    expect(passkeys(enrolled)).to_have_count(1)
    enrolled.swap_authenticator()
    enrolled.tap("Add a passkey")
    expect(passkeys(enrolled)).to_have_count(2)
    second = passkeys(enrolled).last.get_attribute("href")

    enrolled.follow("Passkey 1")
    enrolled.tap("Remove with passkey")
    expect(passkeys(enrolled)).to_have_count(1)
    assert passkeys(enrolled).get_attribute("href") == second


def test_the_last_passkey_cannot_be_removed(enrolled):
    enrolled.follow("Passkey 1")
    expect(enrolled.page.get_by_role("alert")).to_contain_text("This is your only passkey")
    expect(enrolled.button("Remove")).to_have_count(0)


def test_recovery_ends_sessions_and_passkeys_and_keeps_the_agent(sandbox, new_stall, new_phone):
    stall, replacement = new_stall(), new_phone()
    ask = stall.propose()
    assert sandbox.admin("recoveries", {"account": stall.phone.name})["passkeys_removed"] == 1
    stall.open()
    expect(stall.phone.heading).to_have_text("Sign in to the sandbox")

    replacement.page.goto(sandbox.sign_in_link(stall.phone.name, ask["continue_url"]))
    replacement.tap("Add a passkey")
    replacement.approve(ask["continue_url"], 40000)
    assert stall.reread(ask)["status"] == "approved"


def test_an_old_sign_in_cannot_add_a_passkey(sandbox, enrolled):
    enrolled.swap_authenticator()
    sandbox.age_sign_ins(11 * 60)
    # This page was opened while the sign-in was fresh.
    enrolled.tap("Add a passkey")
    expect(enrolled.heading).to_have_text("Sign in to the sandbox")

    enrolled.page.goto(f"{sandbox.home}/passkeys")
    expect(passkeys(enrolled)).to_have_count(1)
    expect(enrolled.button("Add a passkey")).to_have_count(0)
    expect(enrolled.link("Sign in again to add a passkey")).to_be_visible()
