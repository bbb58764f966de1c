"""A seller on the real pages: Chromium at a phone's size, with a virtual passkey."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=15_000)

WIDTH, HEIGHT = 390, 844
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


class Phone:
    def __init__(self, browser, name, **options):
        self.name = name
        self.context = browser.new_context(
            viewport={"width": WIDTH, "height": HEIGHT}, is_mobile=True, has_touch=True, **options
        )
        self.page = self.context.new_page()
        # Chromium reports CSP violations and failed loads on the console.
        self.errors = []
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.heading = self.page.get_by_role("heading", level=1)
        self.devtools = self.context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        self.authenticator = None
        self.swap_authenticator()

    def webauthn(self, command, **params):
        return self.devtools.send(f"WebAuthn.{command}", {"authenticatorId": self.authenticator, **params})

    def swap_authenticator(self):
        """Leaves this browser with an authenticator that holds no passkey."""
        if self.authenticator:
            self.webauthn("removeVirtualAuthenticator")
        added = self.devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        self.authenticator = added["authenticatorId"]

    @contextmanager
    def second_tab(self):
        """A virtual authenticator serves one tab, so the passkeys move there, and then back."""
        with self.context.new_page() as tab:
            devtools = self.context.new_cdp_session(tab)
            devtools.send("WebAuthn.enable")
            there = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
            for credential in self.webauthn("getCredentials")["credentials"]:
                devtools.send("WebAuthn.addCredential", there | {"credential": credential})
            yield tab
            self.webauthn("clearCredentials")
            for credential in devtools.send("WebAuthn.getCredentials", there)["credentials"]:
                self.webauthn("addCredential", credential=credential)

    def button(self, label):
        return self.page.get_by_role("button", name=label)

    def link(self, label):
        return self.page.get_by_role("link", name=label)

    def follow(self, label):
        with self.page.expect_navigation():
            self.link(label).first.tap()

    def choose(self, question, answer):
        self.page.get_by_role("group", name=question).get_by_label(answer).check()

    def download(self, label):
        with self.page.expect_download() as download:
            self.link(label).tap()
        return download.value.path()

    def tap(self, label):
        """Taps a button, on a page that must fit the screen, and waits for the next page."""
        assert self.page.evaluate("document.documentElement.scrollWidth") <= WIDTH
        with self.page.expect_navigation() as navigation:
            self.button(label).tap()
        return navigation.value

    def sign_in(self, url):
        self.page.goto(url)
        self.page.get_by_label("Seller's name").fill(self.name)
        return self.tap("Sign in")

    def consent(self, url):
        self.sign_in(url)
        self.tap("passkey")
        self.tap("Continue")
        self.tap("Allow with passkey")
        return self.page.url

    def type_floor(self, url, text):
        self.page.goto(url)
        self.page.get_by_label("Lowest price").fill(text)
        self.tap("Continue")

    def approve(self, url, floor=None):
        if floor is None:
            self.page.goto(url)
        else:
            self.type_floor(url, f"{floor // 100}.{floor % 100:02}")
        self.tap("Approve with passkey")
        expect(self.heading).to_have_text("Approved")

    def detail(self, label):
        return self.page.locator(f"dt:text-is('{label}') + dd")

    def close(self):
        self.context.close()
