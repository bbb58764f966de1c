"""The gateway in front of a shop at each UCP release: its profile in that release's SDK, and each agent."""

import copy
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from agent import TIMEOUT, serve
from deal import RCTP_BIN, SandboxSeller, Stage, ok, terms
from deployment import free_ports, postgres, until
from release_shop import build_profile, run_shop
from sandbox import NODE_PROJECT, running
from sdks import Bridge

TESTS_DIRECTORY = Path(__file__).resolve().parent
SDK_VERSIONS = dict(map(str.split, (TESTS_DIRECTORY.parent / "ucp-sdks.txt").read_text().splitlines()))
# The hyphen makes the marketplace's reverse domain an invalid name before 2026-08-25. Nothing connects to it.
PUBLIC_URL = "https://agents.my-market.example"


def find_sdk_errors(release, profiles):
    directory = TESTS_DIRECTORY.parents[2] / ".venv/ucp-sdk" / SDK_VERSIONS[release]
    assert directory.is_dir(), f"{directory} is missing: scripts/test installs it"
    command = [sys.executable, TESTS_DIRECTORY / "ucp_sdk_check.py", directory, release]
    return json.loads(subprocess.check_output(command, input=json.dumps(profiles), text=True))


def list_entries(registry):
    """Each entry of `services` or `capabilities` with its name, in either layout."""
    if isinstance(registry, list):
        return [(entry["name"], entry) for entry in registry]
    return [
        (name, entry)
        for name, entries in registry.items()
        for entry in (entries if isinstance(entries, list) else [entries])
    ]


@pytest.fixture(scope="module", params=SDK_VERSIONS)
def shop(request):
    with run_shop(request.param) as shop:
        yield shop


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with postgres() as database_url:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RCTP_")}
        options = {
            "cwd": tmp_path_factory.mktemp("rctp"),
            "env": environment | {"RCTP_DATABASE_URL": database_url},
        }
        settings = ["--public-url", PUBLIC_URL, "--upstream", "http://127.0.0.1:1", "--name", "Market"]
        for arguments in (["init", *settings, "--sign-in-url", f"{PUBLIC_URL}/sign-in"], ["migrate"]):
            subprocess.run([Path(RCTP_BIN).resolve(), *arguments], check=True, **options)
        yield SimpleNamespace(**options)


def fetch_merged_profile(deployment, shop, **settings):
    """Runs `rctp serve` in front of `shop`, with `settings` as environment variables."""
    port, admin_port = free_ports(2)
    settings |= {
        "RCTP_UPSTREAM_URL": shop.url,
        "RCTP_LISTEN": f"127.0.0.1:{port}",
        "RCTP_ADMIN_LISTEN": f"127.0.0.1:{admin_port}",
    }
    log = deployment.cwd / "serve.log"
    command, environment = [Path(RCTP_BIN).resolve(), "serve"], deployment.env | settings
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=deployment.cwd, env=environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            until(lambda: '"ready"' in log.read_text() or process.poll() is not None, "the gateway")
            assert process.poll() is None, log.read_text()
            return ok(requests.get(f"http://127.0.0.1:{port}/.well-known/ucp", timeout=TIMEOUT))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def merged(deployment, shop):
    return fetch_merged_profile(deployment, shop, RCTP_DISCOVERY_ADVERTISE_AP2="true")


@pytest.fixture(scope="module")
def market(shop, new_agent):
    with running(arguments=["--upstream", shop.url]) as sandbox:
        selling, seller = new_agent(at=sandbox), SandboxSeller(sandbox.dir)
        selling.connect(seller.consent)
        yield SimpleNamespace(sandbox=sandbox, selling=selling, seller=seller)


def test_the_sdk_of_the_release_parses_the_merged_profile(shop, merged, market):
    on_localhost = ok(requests.get(f"{market.sandbox.url}/.well-known/ucp", timeout=TIMEOUT))
    corrupted = copy.deepcopy(merged)
    dict(list_entries(corrupted["ucp"]["capabilities"]))["dev.rctp.deal"]["config"] = "corrupted"
    profiles = [build_profile(shop.release), merged, on_localhost, corrupted]
    *errors, expected_error = find_sdk_errors(shop.release, profiles)
    assert errors == [None, None, None]
    assert "input_value='corrupted'" in expected_error


def test_a_platform_keeps_every_entry_under_the_authority_and_version_rules(shop, merged):
    capabilities = list_entries(merged["ucp"]["capabilities"])
    for name, entry in capabilities + list_entries(merged["ucp"]["services"]):
        for url in [urlsplit(entry[member]) for member in ("spec", "schema") if member in entry]:
            authority = ".".join(reversed(url.hostname.split(".")))
            assert (url.scheme, f"{name}.".startswith(f"{authority}.")) == ("https", True), name
        assert entry["version"] == shop.release or not name.startswith("dev.ucp."), name
    assert all({"spec", "schema"} <= entry.keys() for _, entry in capabilities)

    by_name = dict(capabilities)
    fallback = by_name["dev.rctp.deal"]["config"].get("additions", {})
    additions = by_name if shop.release >= "2026-08-25" else fallback
    assert "example.my-market.agents.disputes" in additions


def test_ap2_has_the_name_of_the_release_and_is_off_by_default(deployment, shop, merged):
    def list_ap2_names(profile):
        return [name for name, _ in list_entries(profile["ucp"]["capabilities"]) if "ap2" in name]

    prefix = "dev.ucp.common.payment" if shop.release >= "2026-08-25" else "dev.ucp.shopping"
    assert list_ap2_names(merged) == [f"{prefix}.ap2_mandate"]
    assert list_ap2_names(fetch_merged_profile(deployment, shop)) == []


def test_the_python_agent_pays_for_a_deal(shop, market, new_agent):
    buying = new_agent(at=market.sandbox)
    buying.discover_marketplace()
    stage = Stage(market.selling, buying, market.seller, print)
    deal = stage.take("Phone", "goods.small/1")
    stage.check_out(deal)
    session = list(shop.sessions.values())[-1]
    assert (session["line_items"][0]["item"]["id"], session["status"]) == (deal["item_id"], "completed")


def test_the_typescript_agent_pays_for_a_deal(shop, market):
    shop.sessions.clear()
    command = ["node", NODE_PROJECT / "deal.ts", "--dir", market.sandbox.dir]
    environment = os.environ | {"RCTP_BIN": str(RCTP_BIN)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        # The sandbox's holder funds only its own shop's deals, so the script is stopped after it pays.
        payment = next((line for line in process.stdout if line.startswith("pay: ")), None)
        process.kill()
    assert payment == 'pay: auto;action="checkout.complete"\n'
    assert [session["status"] for session in shop.sessions.values()] == ["completed"]


def test_an_assistant_pays_for_a_deal_through_the_bridge(shop, market, tmp_path):
    subprocess.run([RCTP_BIN, "keygen", "--dir", tmp_path, "--ucp-version", shop.release], check=True)
    server = serve(lambda: json.loads((tmp_path / "public/profile.json").read_text()))
    profile_url = f"http://127.0.0.1:{server.server_port}/profile.json"
    stage = Stage(market.selling, market.selling, market.seller, print)
    listing = stage.sell("Phone", "goods.small/1", {"format": "fixed_price"})
    with closing(Bridge(market.sandbox.url, tmp_path, "--profile", profile_url)) as assistant:
        deal = assistant.call("listing_take", id=listing["id"], deal_terms=terms(50000))[1]["deal"]
        payment = {"payment": {"instruments": []}}
        basket = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}], "currency": "SGD"}
        meta = {"rctp-checkout": deal["checkout"]["token"]}
        _, session = assistant.call("create_checkout", meta=meta, checkout=basket | payment)
        _, completed = assistant.call("complete_checkout", id=session["id"], checkout=payment)
    server.shutdown()
    assert completed["status"] == "completed"
