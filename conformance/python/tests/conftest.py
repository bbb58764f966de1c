import shutil
import uuid
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import sync_playwright

from agent import Agent
from phone import Phone
from sandbox import running
from stall import Stall

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def sandbox():
    with running() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def new_agent(sandbox):
    # Agents last the whole run: the gateway caches profiles by URL, so a port must not be used twice.
    with ExitStack() as agents:

        def new(name="Test agent", at=sandbox, **options):
            return agents.enter_context(closing(Agent(at.url, name, **options)))

        yield new


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def new_phone(browser):
    with ExitStack() as phones:
        yield lambda: phones.enter_context(closing(Phone(browser, f"seller-{uuid.uuid4().hex[:8]}")))


@pytest.fixture(scope="module")
def new_stall(sandbox, new_agent, new_phone):
    def new(name="Selling agent", at=sandbox):
        stall = Stall(at, new_phone(), new_agent(name, at), new_agent("Buying agent", at))
        stall.selling.connect(stall.phone.consent)
        return stall

    return new


@pytest.fixture(scope="module")
def shared_stall(new_stall):
    return new_stall()


@pytest.fixture
def stall(shared_stall, new_agent):
    """One seller for a whole file, with a new buyer for each test, so that no offer budget runs out."""
    shared_stall.buying = new_agent("Buying agent", shared_stall.sandbox)
    return shared_stall
