"""The pages as a marketplace's own: its name, logo, colour and words, and inside its frame."""

import pytest
from playwright.sync_api import expect

from hosts import assert_cannot_frame, frame, other_site
from sandbox import running

LOGO = '<svg xmlns="http://www.w3.org/2000/svg" width="24" height="24"><circle r="12"/></svg>'
STRINGS = "language = de\nask-offer-accept = Dieses Angebot annehmen?\noption-shipping = Versand\n"


@pytest.fixture(scope="module")
def embedder():
    with other_site() as site:
        yield site


@pytest.fixture(scope="module")
def shared_stall(new_stall, embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("brand")
    (folder / "logo.svg").write_text(LOGO)
    (folder / "de.ftl").write_text(STRINGS)
    settings = f"""
        [sellers]
        marketplace_name = "Example Market"
        logo_file = "{folder / "logo.svg"}"
        strings_file = "{folder / "de.ftl"}"
        color = "#ffd400"
        embed_origins = ["{embedder.origin}"]
    """
    with running(settings) as market:
        yield new_stall(at=market)


def test_the_name_logo_and_colour_are_the_marketplaces(stall):
    stall.page.goto(stall.ask_to_accept()["continue_url"])
    expect(stall.page.get_by_role("banner")).to_contain_text("Example Market")
    expect(stall.page.locator("header img")).to_have_js_property("naturalWidth", 24)
    approve = stall.phone.button("Approve with passkey")
    expect(approve).to_have_css("background-color", "rgb(255, 212, 0)")
    expect(approve).to_have_css("color", "rgb(0, 0, 0)")


def test_translated_strings_are_used_and_the_rest_stay_english(stall):
    stall.page.goto(stall.ask_to_accept()["continue_url"])
    expect(stall.page).to_have_title("Dieses Angebot annehmen? · Example Market")
    expect(stall.page.locator("html")).to_have_attribute("lang", "de")
    expect(stall.phone.detail("Handed over by")).to_have_text("Versand")


def test_a_listed_origin_frames_an_approval_and_the_seller_approves_there(stall, embedder):
    ask = stall.ask_to_accept()
    framed = frame(stall.phone, embedder, stall.sandbox.sign_in_link(stall.phone.name, ask["continue_url"]))
    framed.get_by_role("button", name="Approve with passkey").click()
    expect(framed.get_by_role("heading", level=1)).to_have_text("Approved")
    assert stall.reread(ask)["status"] == "approved"


def test_another_origin_cannot_frame_the_pages(stall):
    with other_site() as site:
        assert_cannot_frame(stall.phone, site, stall.sandbox.sign_in_link(stall.phone.name))
