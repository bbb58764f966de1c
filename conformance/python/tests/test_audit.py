"""Both auditors must accept the same exports, with the same hash, and refuse the same ones."""

import hashlib
import json
import os
import re
import runpy
from base64 import b64decode, urlsafe_b64decode
from pathlib import Path

import pytest

from exports import AUDIT_PY, AUDITORS, Marketplace, b64, b64url, compact, history, jsonl, projection, run

HISTORY = history(0, deals=22)
PASSED = (0, projection(HISTORY))

# A test deal changes no count, so a fault in one cannot be caught by the projection hash instead of its rule.
TERMS = {
    "on": "2026-01-15",
    "deal": b64url(bytes(32)),
    "seller": "sel_a",
    "buyer": "buy_a",
    "seller_operator": b64url(b"a" * 32),
    "buyer_operator": b64url(b"b" * 32),
    "same_owner": False,
    "test": True,
}
HELD = TERMS | {"type": "held"}
LAPSED = TERMS | {"type": "ended", "outcome": "not_paid", "ruled": False}
RELEASED = LAPSED | {"outcome": "completed", "money": "released"}
REFUNDED = LAPSED | {"outcome": "rejected", "money": "refunded"}
REPAID = TERMS | {"type": "repaid"}


@pytest.fixture(params=AUDITORS)
def audit(request, tmp_path):
    def audit(export, keys=None):
        file, keys_file = tmp_path / "export.jsonl", tmp_path / "trusted.json"
        file.write_bytes(export if isinstance(export, bytes) else jsonl(export))
        if keys:
            keys_file.write_text(json.dumps(keys))
        return run(request.param, file, *(["--keys", keys_file] if keys else []))

    return audit


@pytest.fixture
def market():
    return Marketplace(0)


@pytest.fixture
def lines(market):
    return market.export(HISTORY)


def refused(result):
    status, last_line = result
    return status == 1 and not re.search("[0-9a-f]{64}", last_line)


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_true_export_gives_the_expected_hash(audit, seed):
    entries = history(seed)
    assert audit(Marketplace(seed).export(entries)) == (0, projection(entries))


def test_an_empty_export_gives_the_hash_of_nothing(audit, market):
    assert audit(market.export([])) == (0, hashlib.sha256().hexdigest())


def test_a_test_deal_is_counted_for_nobody(audit, market):
    assert audit(market.export([*HISTORY, HELD, RELEASED, REPAID])) == PASSED


def test_an_export_saved_by_an_editor_passes(audit, lines):
    assert audit(b"\xef\xbb\xbf" + b"\r\n\r\n".join(map(compact, lines))) == PASSED


def test_a_signature_by_an_unknown_witness_is_ignored(audit, lines):
    lines[0]["checkpoint"] += f"— witness.example {b64(bytes(68))}\n"
    assert audit(lines) == PASSED


def test_a_changed_entry_fails(audit, lines):
    header, payload, signature = lines[5]["entry"].split(".")
    claims = json.loads(urlsafe_b64decode(payload + "==")) | {"on": "2026-01-16"}
    lines[5]["entry"] = f"{header}.{b64url(compact(claims))}.{signature}"
    assert refused(audit(lines))


EDITS = {
    "middle dropped": lambda lines: lines[:5] + lines[6:],
    "last dropped": lambda lines: lines[:-1],
    "repeated": lambda lines: lines[:6] + lines[5:],
    "swapped": lambda lines: [*lines[:5], lines[6], lines[5], *lines[7:]],
}


@pytest.mark.parametrize("edit", EDITS)
def test_entries_out_of_place_fail(audit, lines, edit):
    assert refused(audit(EDITS[edit](lines)))


def test_a_bad_proof_fails(audit, lines):
    lines[5]["hashes"][1] = b64(bytes(32))
    assert refused(audit(lines))


@pytest.mark.parametrize(("part", "mark"), [("count", "."), ("checkpoint", " ")], ids=["count", "note"])
def test_a_signature_over_something_else_fails(audit, market, lines, part, mark):
    # Only the signature, which follows the last mark, is replaced: what the header says stays true.
    header, other = lines[0], market.export([])[0]
    header[part] = header[part].rpartition(mark)[0] + mark + other[part].rpartition(mark)[2]
    assert refused(audit(lines))


DOCTORED_DEALS = {
    "ended twice": [HELD, RELEASED, RELEASED],
    "changed parties": [HELD, RELEASED | {"buyer": "buy_b"}],
    "released but never held": [RELEASED],
    "held money vanishes": [HELD, LAPSED],
    "repaid after a refund": [HELD, REFUNDED, REPAID],
    "wrong seq": [HELD | {"seq": 0}],
    "wrong prev": [HELD | {"prev": None}],
    "unknown type": [HELD | {"type": "paused"}],
    "unknown outcome": [LAPSED | {"outcome": "excellent"}],
    "unknown money": [HELD, RELEASED | {"money": "kept"}],
    "a split that refunds everything": [HELD, REFUNDED | {"outcome": "split"}],
    "a chargeback that releases": [HELD, RELEASED | {"outcome": "charged_back"}],
    "an outcome that does not fit its money": [HELD, REFUNDED | {"outcome": "completed"}],
    "a price": [HELD | {"price": 100}],
    "a buyer for a seller": [HELD | {"seller": "buy_b"}],
    "number for a bool": [HELD | {"same_owner": 0}],
}


@pytest.mark.parametrize("deal", DOCTORED_DEALS)
def test_a_doctored_history_fails_though_signed(audit, market, deal):
    assert refused(audit(market.export(HISTORY + DOCTORED_DEALS[deal])))


LIES = {
    "false projection": {"count": {"projection": projection(HISTORY[:5])}},
    "false length": {"count": {"count": len(HISTORY) + 1}},
    "false head": {"count": {"head": b64url(bytes(32))}},
    "another origin": {"origin": "other.example/rctp/v1/log"},
    "wrong typ": {"typ": "outcome-count+jwt"},
    "falling index": {"backwards": True},
}


@pytest.mark.parametrize("lie", LIES)
def test_a_doctored_export_fails_though_signed(audit, market, lie):
    assert refused(audit(market.export(HISTORY, **LIES[lie])))


def test_a_bool_is_not_a_number(audit, market):
    assert refused(audit(market.export([HELD | {"seq": False}])))


def test_a_repeated_member_fails(audit, lines):
    assert refused(audit(jsonl(lines).replace(b"{", b'{"format":"outcomes/1",', 1)))


def test_a_line_over_64_kib_fails(audit, lines):
    assert refused(audit(jsonl(lines[:-1]) + compact(lines[-1]).ljust(64 * 1024 + 1) + b"\n"))


def test_given_keys_replace_the_exports(audit, market, lines):
    lines[0] |= Marketplace(1).keys
    assert audit(lines, keys=market.keys) == PASSED


@pytest.mark.parametrize("member", ["keys", "log_keys"])
def test_an_export_by_other_keys_fails(audit, market, lines, member):
    assert refused(audit(lines, keys=market.keys | {member: Marketplace(1).keys[member]}))


def test_the_python_inclusion_check_agrees_with_the_public_vectors():
    folder = os.environ.get("RCTP_PUBLIC_VECTORS")
    if not folder:
        pytest.skip("set RCTP_PUBLIC_VECTORS to a folder with rfc6962/inclusion.json")
    included = runpy.run_path(str(AUDIT_PY))["included"]
    cases = json.loads(Path(folder, "rfc6962/inclusion.json").read_text())
    assert {case["wantErr"] for case in cases} == {True, False}
    for case in cases:
        leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
        proof = [b64decode(sibling) for sibling in case["proof"] or []]
        assert included(leaf, case["leafIdx"], case["treeSize"], proof, root) != case["wantErr"], case["file"]
