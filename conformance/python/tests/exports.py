"""Makes public exports as docs/reputation.md describes them, and runs the auditors on them.

It shares no code with either auditor, so that a mistake in one does not cancel out.
"""

import hashlib
import json
import random
import subprocess
import sys
from base64 import b64encode, urlsafe_b64encode
from collections import Counter
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256

from deal import RCTP_BIN

AUDIT_PY = Path(__file__).resolve().parents[2] / "audit.py"
AUDITORS = {"python": [sys.executable, str(AUDIT_PY)], "rust": [str(RCTP_BIN), "audit"]}

ORIGIN = "market.example/rctp/v1/log"
ENDINGS = [
    ("not_paid", None),
    ("not_awarded", None),
    ("cancelled", None),
    ("charged_back", "refunded"),
    ("voided", "refunded"),
    ("split", "released"),
    ("partly_refunded", "released"),
    ("nonconforming", "refunded"),
    ("not_delivered", "refunded"),
    ("buyer_silent", "released"),
    ("disputed", "released"),
    ("disputed", "refunded"),
    ("rejected", "refunded"),
    ("refunded", "refunded"),
    ("late", "released"),
    ("completed", "released"),
]


def run(auditor, file, *options):
    """The exit status and last line of stdout of one of AUDITORS, given by name."""
    done = subprocess.run([*AUDITORS[auditor], file, *options], stdout=subprocess.PIPE, text=True, timeout=60)
    return done.returncode, (done.stdout.splitlines() or [""])[-1]


def sha(data):
    return hashlib.sha256(data).digest()


def b64(data):
    return b64encode(data).decode()


def b64url(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


def compact(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def jsonl(lines):
    return b"".join(compact(line) + b"\n" for line in lines)


def history(seed, deals=60):
    """The claims of interleaved random deals, without `seq` and `prev`."""
    rng = random.Random(seed)

    def names(prefix, n):
        return [prefix + b64url(rng.randbytes(32)) for _ in range(n)]

    sellers, buyers, operators = names("sel_", 4), names("buy_", 12), names("", 4)
    pending = []
    for number in range(deals):
        terms = {
            "on": "2026-01-15",
            "deal": b64url(rng.randbytes(32)),
            "seller": rng.choice(sellers),
            "buyer": rng.choice(buyers),
            "seller_operator": rng.choice(operators),
            "buyer_operator": rng.choice(operators),
            "same_owner": rng.random() < 0.2,
            "test": rng.random() < 0.15,
        }
        # A party with only test deals is in no projection.
        if terms["test"] and rng.random() < 0.5:
            terms["buyer"] = names("buy_", 1)[0]
        outcome, money = ENDINGS[number % len(ENDINGS)]
        ended = {"type": "ended", "outcome": outcome, "ruled": outcome == "disputed" or rng.random() < 0.2}
        if not money:
            steps = [ended]
        elif rng.random() < 0.15:
            steps = [{"type": "held"}]
        else:
            steps = [{"type": "held"}, ended | {"money": money}]
            if money == "released" and rng.random() < 0.3:
                steps.append({"type": "repaid"})
        pending.append([terms | step for step in steps])

    entries = []
    while pending := [steps for steps in pending if steps]:
        entries.append(rng.choice(pending).pop(0))
    return entries


def projection(entries):
    """The projection hash, counted afresh for each party."""
    real = [e for e in entries if not e["test"]]
    objects = []
    for party in sorted({e[side] for e in real for side in ("seller", "buyer")}, key=str.encode):
        own = [e for e in real if party in (e["seller"], e["buyer"])]
        other = "buyer" if own[0]["seller"] == party else "seller"
        ended = [e for e in own if e["type"] == "ended"]
        paid = [e for e in ended if "money" in e]
        objects.append(
            {
                "party": party,
                "outcomes": Counter(e["outcome"] for e in ended),
                "held": sum(e["type"] == "held" for e in own) - len(paid),
                "released": sum(e["money"] == "released" for e in paid),
                "refunded": sum(e["money"] == "refunded" for e in paid),
                "repaid": sum(e["type"] == "repaid" for e in own),
                "ruled_release": sum(e["money"] == "released" for e in paid if e["ruled"]),
                "ruled_refund": sum(e["money"] == "refunded" for e in paid if e["ruled"]),
                "counterparties": len({e[other] for e in paid}),
                "operators": len({e[f"{other}_operator"] for e in paid}),
                "same_operator": sum(e["seller_operator"] == e["buyer_operator"] for e in paid),
                "same_owner": sum(e["same_owner"] for e in paid),
            }
        )
    return sha(jsonl(objects)).hex()


def merkle(leaves):
    """The root and every leaf's proof, by the recursive definitions in RFC 6962, section 2.1."""

    def middle(start, end):
        return start + 2 ** ((end - start - 1).bit_length() - 1)

    @cache
    def root(start, end):
        if end - start <= 1:
            return sha(b"\x00" + leaves[start] if leaves else b"")
        return sha(b"\x01" + root(start, middle(start, end)) + root(middle(start, end), end))

    def path(index, start, end):
        if end - start == 1:
            return []
        k = middle(start, end)
        return [*path(index, start, k), root(k, end)] if index < k else [*path(index, k, end), root(start, k)]

    return root(0, len(leaves)), [path(index, 0, len(leaves)) for index in range(len(leaves))]


class Marketplace:
    """Holds throwaway keys, and signs any history that it is given, true or not."""

    def __init__(self, seed):
        self.rng = random.Random(f"marketplace {seed}")
        # Two keys, as after a rotation.
        self.signers = {
            kid: ec.derive_private_key(self.rng.getrandbits(255) + 1, ec.SECP256R1())
            for kid in ("old", "new")
        }
        # Half of all keys have a "+" in their base64, which trips a careless split. This one always has.
        public = b""
        while "+" not in b64(public):
            self.log_signer = ed25519.Ed25519PrivateKey.from_private_bytes(self.rng.randbytes(32))
            public = b"\x01" + self.log_signer.public_key().public_bytes_raw()
        self.log_id = sha(f"{ORIGIN}\n".encode() + public)[:4]
        self.keys = {
            "keys": [self.jwk(kid) for kid in self.signers],
            "log_keys": [f"{ORIGIN}+{self.log_id.hex()}+{b64(public)}"],
        }

    def jwk(self, kid):
        point = self.signers[kid].public_key().public_numbers()
        x, y = b64url(point.x.to_bytes(32)), b64url(point.y.to_bytes(32))
        return {"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": kid, "x": x, "y": y}

    def jws(self, typ, payload):
        kid = self.rng.choice(list(self.signers))
        signed = b64url(compact({"alg": "ES256", "typ": typ, "kid": kid})) + "." + b64url(payload)
        r, s = decode_dss_signature(self.signers[kid].sign(signed.encode(), ec.ECDSA(SHA256())))
        return f"{signed}.{b64url(r.to_bytes(32) + s.to_bytes(32))}"

    def checkpoint(self, size, root, origin):
        text = f"{origin}\n{size}\n{b64(root)}\n"
        return f"{text}\n— {ORIGIN} {b64(self.log_id + self.log_signer.sign(text.encode()))}\n"

    def export(self, entries, count=None, origin=ORIGIN, typ="outcome+jwt", backwards=False):
        """The lines of an export, header first. `count` overrides the count's claims, and an entry's own
        `seq` or `prev` overrides the true one. `backwards` logs the entries in reverse."""
        head, signed = None, []
        for seq, claims in enumerate(entries):
            payload = compact({"seq": seq, "prev": head} | claims)
            signed.append(self.jws(typ, payload))
            head = b64url(sha(payload))

        # The log also holds every record's entries, which an export does not show.
        leaves = [self.rng.randbytes(32) for _ in range(3 * len(signed))]
        indexes = sorted(self.rng.sample(range(len(leaves)), len(signed)), reverse=backwards)
        for index, jws in zip(indexes, signed, strict=True):
            leaves[index] = sha(jws.encode())
        root, proofs = merkle(leaves)

        claims = {
            "iss": "https://market.example",
            "at": "2026-01-15T12:00:00Z",
            "count": len(entries),
            "head": head,
            "projection": projection(entries),
        }
        header = {
            "format": "outcomes/1",
            **self.keys,
            "checkpoint": self.checkpoint(len(leaves), root, origin),
            "count": self.jws("outcome-count+jwt", compact(claims | (count or {}))),
        }
        return [header] + [
            {"entry": jws, "index": index, "hashes": [b64(sibling) for sibling in proofs[index]]}
            for index, jws in zip(indexes, signed, strict=True)
        ]
