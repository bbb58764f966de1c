"""A whole deal, with the seller in a browser, and its record."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from joserfc import jwk, jwt
from joserfc.errors import BadSignatureError

from deal import RCTP_BIN, ok, play, sgd
from records import verified_entries


@pytest.fixture(scope="module")
def played(new_agent, new_phone):
    buying, phone, lines = new_agent(), new_phone(), []
    deal = play(new_agent(), buying, phone, lines.append)
    record = ok(buying.call(f"/rctp/v1/records/{deal['record_id']}"))["record"]
    keys = ok(buying.call("/rctp/v1/keys"))
    return SimpleNamespace(deal=deal, phone=phone, lines=lines, record=record, keys=keys)


def without_second_entry(record):
    return record | {"entries": record["entries"][:1] + record["entries"][2:]}


def rctp_verify(folder, record, keys):
    (folder / "record.json").write_text(json.dumps({"record": record}))
    (folder / "keys.json").write_text(json.dumps(keys))
    return subprocess.run([RCTP_BIN, "verify", folder / "record.json"], capture_output=True, text=True)


def test_the_deal_ends_released_at_the_countered_price(played):
    assert (played.deal["status"], played.deal["deal_terms"]["price"]) == ("released", sgd(45000))
    assert 'offer 150: forbid;action="offer.create";reason=below_floor' in played.lines
    asks = [line.split(":")[0] for line in played.lines if ": ask;" in line]
    assert asks == ["list at 500", "accept", "commit to ship"]


def test_the_pages_raise_no_console_or_csp_errors(played):
    assert played.phone.errors == []


def test_an_inline_script_is_blocked_and_would_be_noticed(sandbox, new_phone):
    phone = new_phone()
    phone.sign_in(f"{sandbox.url}/rctp")
    with phone.page.expect_console_message():
        phone.page.evaluate(
            "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))"
        )
    assert phone.page.evaluate("window.ran") is None
    assert "Content Security Policy" in phone.errors[0]


def test_rctp_verify_passes_the_record_and_fails_a_gap(played, tmp_path):
    sound = rctp_verify(tmp_path, played.record, played.keys)
    assert sound.returncode == 0, sound.stderr
    assert f"sound: {len(played.record['entries'])} entries" in sound.stdout
    assert rctp_verify(tmp_path, without_second_entry(played.record), played.keys).returncode == 1


def test_an_outside_jose_library_verifies_the_record_and_its_events(played):
    entries = [entry for entry in verified_entries(played.record, played.keys) if "event" in entry]
    events = [jwt.decode(entry["event"], jwk.import_key(entry["event_key"]), ["ES256"]) for entry in entries]
    types = [event.claims["type"] for event in events]
    assert types == ["funds_held", "shipped", "delivered", "accepted", "released"]


def test_the_outside_check_fails_a_gap_and_a_wrong_signature(played):
    with pytest.raises(AssertionError, match="broken chain"):
        verified_entries(without_second_entry(played.record), played.keys)
    first, second = (entry.rsplit(".", 1) for entry in played.record["entries"][:2])
    with pytest.raises(BadSignatureError):
        verified_entries(played.record | {"entries": [f"{first[0]}.{second[1]}"]}, played.keys)
