"""Signing in through a real OpenID provider."""

import json
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from sandbox import NODE_PROJECT, running
from stall import Stall

CLIENT = {"client_id": "gateway", "client_secret": "a-secret-for-tests"}


@pytest.fixture(scope="module")
def market():
    command = ["node", "openid-provider.ts"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # The provider ends when its input is closed.
    with subprocess.Popen(command, cwd=NODE_PROJECT, **pipes) as provider:
        settings = CLIENT | {"issuer": provider.stdout.readline().strip()}
        lines = [f'{name} = "{value}"' for name, value in settings.items()]
        with running("\n".join(["[sellers.oidc]", *lines])) as market:
            client = CLIENT | {"redirect_uris": [f"{market.home}/oidc/callback"]}
            print(json.dumps(client), file=provider.stdin, flush=True)
            assert provider.stdout.readline() == "ready\n"
            yield market


@pytest.fixture
def phone(new_phone):
    phone = new_phone()
    # The provider's pages name a web font.
    phone.context.route(
        lambda url: urlsplit(url).hostname not in ("localhost", "127.0.0.1"), lambda route: route.abort()
    )
    return phone


def log_in(phone, url):
    """Stops at the provider's last page, whose button leads back to the gateway."""
    phone.page.goto(url)
    phone.page.locator("[name=login]").fill(phone.name)
    phone.page.locator("[name=password]").fill("any")
    phone.button("Sign-in").tap()
    expect(phone.button("Continue")).to_be_visible()


def unopened_callback(phone, market):
    log_in(phone, market.home)
    url = phone.page.locator("form").evaluate("form => form.action")
    answer = phone.context.request.post(url, form={"prompt": "consent"}, max_redirects=0)
    callback = phone.context.request.get(answer.headers["location"], max_redirects=0).headers["location"]
    assert callback.startswith(f"{market.home}/oidc/callback?")
    return callback


def assert_refused(phone, callback):
    assert phone.page.goto(callback).status == 401
    expect(phone.page.locator("main")).to_contain_text("Signing in did not work")
    assert "rctp_session" not in [cookie["name"] for cookie in phone.context.cookies()]


def test_a_seller_signs_in_adds_a_passkey_and_consents(market, phone, new_agent):
    def consent(url):
        log_in(phone, url)
        phone.button("Continue").tap()
        expect(phone.page.get_by_role("banner")).to_contain_text(f"Name of {phone.name}")
        for label in ("Add a passkey", "Continue", "Allow with passkey"):
            phone.tap(label)
        return phone.page.url

    stall = Stall(market, phone, new_agent(at=market), None)
    stall.selling.connect(consent)
    assert stall.listing()["status"] == "open"


def test_a_callback_with_a_wrong_state_is_refused(market, phone):
    callback = unopened_callback(phone, market)
    [state] = parse_qs(urlsplit(callback).query)["state"]
    assert_refused(phone, callback.replace(state, "another-state"))
    phone.page.goto(callback)
    expect(phone.heading).to_have_text("Your agents and requests")


def test_a_callback_in_another_browser_is_refused(market, phone, new_phone):
    callback = unopened_callback(phone, market)
    assert_refused(new_phone(), callback)
    phone.page.goto(callback)
    expect(phone.heading).to_have_text("Your agents and requests")
