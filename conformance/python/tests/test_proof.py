"""Digital deals by the outside agent, and what a real gateway's log and export prove of its deals."""

import hashlib
import json
import random
import runpy
import subprocess
from base64 import b64decode

import pytest
import requests

from deal import RCTP_BIN, SandboxSeller, Stage, ok, play, wait_for
from exports import AUDIT_PY, AUDITORS, run
from records import verified_entries
from sandbox import running


@pytest.fixture(scope="module")
def market():
    """Of its own, since these tests move the clock."""
    with running() as sandbox:
        yield sandbox


def save_record(market, agent, deal, folder):
    market.control("advance", "0")
    export, keys = (
        ok(agent.call(f"/rctp/v1/records/{deal['record_id']}?proofs=true")),
        ok(agent.call("/rctp/v1/keys")),
    )
    (folder / "record.json").write_text(json.dumps(export))
    (folder / "keys.json").write_text(json.dumps(keys))
    return export, keys


def test_a_revised_delivery_is_proven_by_outside_code_and_drawn(market, new_agent, new_phone, tmp_path):
    buying = new_agent(at=market)
    deal = play(new_agent(at=market), buying, SandboxSeller(market.dir), story="digital")
    assert (deal["outcome"], [sent["acknowledged"] for sent in deal["deliveries"]]) == (
        "completed",
        [True, True],
    )

    (export, keys), outside = save_record(market, buying, deal, tmp_path), runpy.run_path(str(AUDIT_PY))
    size, root = outside["Keys"](keys).open_checkpoint(export["log"]["checkpoint"])
    for entry, proof in zip(export["record"]["entries"], export["log"]["proofs"], strict=True):
        leaf = hashlib.sha256(b"\0" + hashlib.sha256(entry.encode()).digest()).digest()
        assert outside["included"](leaf, proof["index"], size, [b64decode(h) for h in proof["hashes"]], root)

    subprocess.run([RCTP_BIN, "verify", "record.json", "--html", "timeline.html"], cwd=tmp_path, check=True)
    phone, drawn = new_phone(), []
    for url in [deal["timeline_url"], (tmp_path / "timeline.html").as_uri()]:
        phone.page.goto(url)
        drawn.append(phone.page.locator(".timeline").inner_text())
    assert drawn[0] == drawn[1]
    assert "The seller delivered a new version" in drawn[0]
    assert f"Log #{export['log']['proofs'][-1]['index']}" in drawn[0]
    assert phone.errors == []


def test_the_offline_arbiter_rules_as_the_gateway_did(market, new_agent, tmp_path):
    buying = new_agent(at=market)
    deal = play(new_agent(at=market), buying, SandboxSeller(market.dir), story="dispute")
    save_record(market, buying, deal, tmp_path)
    offline = json.loads(subprocess.check_output([RCTP_BIN, "arbitrate", tmp_path / "record.json"]))
    assert offline["ruling"] == deal["ruling"]
    assert (deal["ruling"]["finding"], deal["ruling"]["money"]) == ("arrived", "release")


def test_both_auditors_agree_with_the_gateway_on_a_random_history(market, new_agent, tmp_path):
    rng, sellers, buyers = random.Random(1), [], [new_agent(at=market) for _ in range(3)]
    for name in "ab":
        sellers.append((new_agent(at=market), SandboxSeller(market.dir, name)))
        sellers[-1][0].connect(sellers[-1][1].consent)
    for agent, option in [(sellers[0][0], "--owner=o"), (buyers[0], "--owner=o"), (buyers[1], "--test")]:
        market.control("register", agent.profile_url, option)
    endings = ["unpaid", "held", "refund", "revise", "dispute", "silent", "repay", "revise"]
    for ending in rng.sample(endings, len(endings)):
        selling, seller = rng.choice(sellers)
        stage = Stage(selling, rng.choice(buyers), seller, print)
        deal = stage.haggle("A poem", "digital/1")
        if ending != "unpaid":
            stage.pay(deal)
        if ending in ("revise", "dispute", "repay"):
            (stage.dispute if ending == "dispute" else stage.revise)(deal)
            wait_for(stage.buying, deal["id"], "released")
        if ending in ("refund", "repay"):
            stage.step("refund", selling.call(f"/rctp/v1/deals/{deal['id']}/refund", {}))
        if ending == "silent":
            ok(selling.deliver(deal, b"A poem"))
    market.control("advance", "90000")

    # The play holder may still be settling, so the export is held against its own signed count too.
    file, reader = tmp_path / "export.jsonl", buyers[0]
    while True:
        count, export = ok(reader.call("/rctp/v1/outcomes/count")), reader.call("/rctp/v1/outcomes").content
        if json.loads(export.splitlines()[0])["count"] == count["signed"]:
            break
    file.write_bytes(export)
    assert count["count"] >= 12
    assert [run(name, file) for name in AUDITORS] == [(0, count["projection"])] * 2

    lines = export.splitlines(keepends=True)
    for spoiled in [
        lines[:3] + lines[4:],
        lines[:4] + lines[3:],
        [*lines[:3], lines[3].replace(b".eyJi", b".eyJj"), *lines[4:]],
    ]:
        file.write_bytes(b"".join(spoiled))
        assert [run(name, file)[0] for name in AUDITORS] == [1, 1]


@pytest.mark.parametrize(
    ("story", "step"),
    [
        ("fixed-price", "The buyer took it as posted"),
        ("menu", "The buyer ordered from the menu"),
        ("rfq", "The buyer chose a quote, for its price"),
        ("sealed-bid", "Reveals closed, and the lowest price won"),
    ],
)
def test_the_outside_agent_plays_each_format_and_verifies_its_records(market, new_agent, story, step):
    buying = new_agent(at=market)
    deal = play(new_agent(at=market), buying, SandboxSeller(market.dir), story=story)
    keys = {"keys": ok(buying.call("/rctp/v1/keys"))["keys"]}

    def read(record_id):
        return verified_entries(ok(buying.call(f"/rctp/v1/records/{record_id}"))["record"], keys)

    entries = read(deal["record_id"])
    assert (entries[0]["deal_terms"], entries[-1]["deal_status"]) == (deal["deal_terms"], "released")
    assert step in requests.get(deal["timeline_url"]).text
    if "bid_id" in deal:
        events = ok(buying.call("/rctp/v1/events"))["events"]
        request = next(event["request"] for event in events if event["type"] == "request.created")
        commit, reveal = (
            entry for entry in read(request["record_id"]) if entry.get("action", "").startswith("bid.")
        )
        opened = (
            f"bid/1 {request['id']} {commit['seller_id']} {commit['listing_id']} 45000 SGD {reveal['salt']}"
        )
        assert hashlib.sha256(opened.encode()).hexdigest() == commit["commitment"]
        assert (reveal["bid_id"], reveal["deal_terms"]) == (deal["bid_id"], deal["deal_terms"])


@pytest.mark.parametrize("story", ["dispute", "fixed-price", "menu", "rfq", "sealed-bid"])
def test_a_demos_export_ends_with_the_hash_that_both_auditors_print(market, tmp_path, story):
    file = tmp_path / "export.jsonl"
    told = subprocess.check_output(
        [RCTP_BIN, "demo", story, "--dir", market.dir, "--export", file], text=True
    )
    assert "→ released" in told
    assert [run(name, file) for name in AUDITORS] == [(0, told.splitlines()[-1])] * 2
