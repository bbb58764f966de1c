#!/usr/bin/env python3
"""Audit a gateway's public export, and print its projection hash as the last line.

This is written from docs/reputation.md and docs/log.md alone, and shares nothing with `rctp audit`.
"Rule N" is that rule of "The export". It needs Python 3.11 and `cryptography`.
"""

import argparse
import base64
import hashlib
import json
import re
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256

T = TypeVar("T")
Object = dict[str, Any]

MAX_LINE = 64 * 1024
BOM = b"\xef\xbb\xbf"
# Each outcome, and where its money may have gone.
OUTCOMES: dict[str, tuple[str | None, ...]] = {
    "not_paid": (None,),
    "not_awarded": (None,),
    "cancelled": (None,),
    "charged_back": ("refunded",),
    "voided": ("refunded",),
    "split": ("released",),
    "partly_refunded": ("released",),
    "nonconforming": ("refunded",),
    "not_delivered": ("refunded",),
    "buyer_silent": ("released",),
    "disputed": ("released", "refunded"),
    "rejected": ("refunded",),
    "refunded": ("refunded",),
    "late": ("released",),
    "completed": ("released",),
}
CLAIMS = {
    "seq",
    "prev",
    "on",
    "deal",
    "type",
    "seller",
    "buyer",
    "seller_operator",
    "buyer_operator",
    "same_owner",
    "test",
}

# Rule 4: each step that a deal can take, and the step that has to come just before it.
FOLLOWS = {
    "held": None,
    "ended with no money": None,
    "ended as released": "held",
    "ended as refunded": "held",
    "repaid": "ended as released",
}

# One row for each deal, on disk so that memory stays flat. `sides` shows a deal once to each of its parties.
SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA temp_store = FILE;
CREATE TABLE deals (
    deal PRIMARY KEY, step,
    seller, buyer, seller_operator, buyer_operator, same_owner, test,
    outcome, money, ruled
) WITHOUT ROWID;
CREATE VIEW sides AS
    SELECT seller AS party, buyer AS other, buyer_operator AS other_operator, * FROM deals
    UNION ALL
    SELECT buyer, seller, seller_operator, * FROM deals;
"""

# The table in "What is counted". SQLite orders text by its UTF-8 bytes, as the projection does.
COUNTS = f"""
SELECT party,
    {", ".join(f"sum(outcome IS '{name}') AS outcome_{name}" for name in OUTCOMES)},
    sum(step = 'held') AS held,
    sum(money IS 'released') AS released,
    sum(money IS 'refunded') AS refunded,
    sum(step = 'repaid') AS repaid,
    sum(money IS 'released' AND ruled) AS ruled_release,
    sum(money IS 'refunded' AND ruled) AS ruled_refund,
    count(DISTINCT CASE WHEN money NOT NULL THEN other END) AS counterparties,
    count(DISTINCT CASE WHEN money NOT NULL THEN other_operator END) AS operators,
    sum(money NOT NULL AND seller_operator = buyer_operator) AS same_operator,
    sum(money NOT NULL AND same_owner) AS same_owner
FROM sides WHERE NOT test GROUP BY party ORDER BY party
"""


class Fault(Exception):
    """Why the export fails, and where."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the place in whatever goes wrong there."""
    try:
        yield
    except (ValueError, RecursionError, Fault) as cause:
        raise Fault(f"{place}: {cause}") from None


# Strict reading: whatever two programs could read differently is refused.


def parse(data: bytes) -> Object:
    def unique(pairs: list[tuple[str, Any]]) -> Object:
        members: Object = {}
        for name, value in pairs:
            require(name not in members, f"the member {name!r} is repeated")
            members[name] = value
        return members

    def constant(name: str) -> NoReturn:
        raise ValueError(f"not JSON: {name}")

    try:
        value = json.loads(data.decode(), object_pairs_hook=unique, parse_constant=constant)
    except json.JSONDecodeError as cause:
        raise ValueError(f"not JSON, at character {cause.pos + 1}: {cause.msg}") from None
    require(type(value) is dict, "not a JSON object")
    return dict(value)


def get(members: Object, name: str, kind: type[T]) -> T:
    # Not isinstance, to which a bool is an int.
    require(type(members.get(name)) is kind, f"`{name}` is missing, or is not of type {kind.__name__}")
    value: T = members[name]
    return value


def get_list(members: Object, name: str, kind: type[T]) -> list[T]:
    items = get(members, name, list)
    require(all(type(item) is kind for item in items), f"`{name}` is not a list of {kind.__name__}")
    return items


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def from_base64url(text: str) -> bytes:
    data = base64.urlsafe_b64decode(text + "==")
    require(base64url(data) == text, "malformed base64url")
    return data


def from_base64(text: str) -> bytes:
    data = base64.b64decode(text)
    require(base64.b64encode(data).decode() == text, "malformed base64")
    return data


def lines(file: BinaryIO) -> Iterator[tuple[str, Object]]:
    """Each line that is not blank, with its place."""
    number = 0
    while line := file.readline(len(BOM) + MAX_LINE + len(b"\r\n")):
        number += 1
        line = line.removeprefix(BOM if number == 1 else b"").removesuffix(b"\n").removesuffix(b"\r")
        with at(place := f"line {number}"):
            require(len(line) <= MAX_LINE, "longer than 64 KiB")
            members = parse(line) if line.strip() else None
        if members is not None:
            yield place, members


class Keys:
    """Rule 1."""

    def __init__(self, source: Object) -> None:
        self.jwks: dict[str, ec.EllipticCurvePublicKey] = {}
        for jwk in get_list(source, "keys", dict):
            if (jwk.get("kty"), jwk.get("crv")) == ("EC", "P-256"):
                kid, x, y = (get(jwk, name, str) for name in ("kid", "x", "y"))
                require(kid not in self.jwks, f"two keys have the kid {kid!r}")
                point = b"\x04" + from_base64url(x) + from_base64url(y)
                self.jwks[kid] = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)

        self.log_keys: dict[tuple[str, bytes], ed25519.Ed25519PublicKey] = {}
        for text in get_list(source, "log_keys", str):
            require(text.count("+") >= 2, "a log key is not name+id+key")
            name, hex_id, encoded = text.split("+", 2)  # The base64 may have a "+" of its own.
            key = from_base64(encoded)
            require(len(key) == 33 and key[0] == 1, "a log key is not an Ed25519 key")
            key_id = sha256(name.encode() + b"\n" + key)[:4]
            require(key_id.hex() == hex_id.lower(), "a log key has the wrong id")
            self.log_keys[name, key_id] = ed25519.Ed25519PublicKey.from_public_bytes(key[1:])

    def open_jws(self, jws: str, typ: str) -> bytes:
        """The payload of a JWS that one of the keys signed."""
        require(jws.count(".") == 2, "not a compact JWS")
        protected, payload, signature = map(from_base64url, jws.split("."))
        header = parse(protected)
        require(header.get("alg") == "ES256" and len(signature) == 64, "not signed with ES256")
        require(header.get("typ") == typ, f"`typ` is not {typ}")
        require("crit" not in header, "`crit` names an extension, and none is defined")
        kid = get(header, "kid", str)
        require(kid in self.jwks, f"signed by the unknown key {kid!r}")
        der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
        try:
            self.jwks[kid].verify(der, jws.rpartition(".")[0].encode(), ec.ECDSA(SHA256()))
        except InvalidSignature:
            raise ValueError("the signature is wrong") from None
        return payload

    def open_checkpoint(self, note: str) -> tuple[int, bytes]:
        """The size and root of a checkpoint that the log signed."""
        form = re.fullmatch(r"((.+)\n(0|[1-9][0-9]*)\n(.+)\n(?:.+\n)*)\n((?:— \S+ \S+\n)+)", note)
        if not form:
            raise ValueError("not a checkpoint in a signed note")
        text, origin, size, root, signatures = form.groups()
        signers = set()
        for name, encoded in re.findall(r"— (\S+) (\S+)\n", signatures):
            signature = from_base64(encoded)
            if key := self.log_keys.get((name, signature[:4])):
                try:
                    key.verify(signature[4:], text.encode())
                except InvalidSignature:
                    raise ValueError("the signature is wrong") from None
                signers.add(name)
        require(origin in signers, f"not signed by a log key named {origin!r}")
        require(int(size) < 2**64 and len(from_base64(root)) == 32, "the size or root is malformed")
        return int(size), from_base64(root)


def included(leaf_hash: bytes, index: int, size: int, proof: list[bytes], root: bytes) -> bool:
    """Rule 3: whether the proof leads from this leaf to the root, as in RFC 9162, section 2.1.3.2."""
    if not 0 <= index < size or any(len(value) != 32 for value in (leaf_hash, *proof)):
        return False
    node, last = leaf_hash, size - 1
    for sibling in proof:
        if last == 0:
            return False
        # A node on the right edge rises unchanged until it has a sibling.
        while index == last and index % 2 == 0:
            index, last = index // 2, last // 2
        node = sha256(b"\x01" + (sibling + node if index % 2 else node + sibling))
        index, last = index // 2, last // 2
    return last == 0 and node == root


def record(db: sqlite3.Connection, claims: Object) -> None:
    """Rule 4: take the entry's deal one step further."""
    get(claims, "on", str)
    deal, step = get(claims, "deal", str), get(claims, "type", str)
    terms = (
        *(get(claims, name, str) for name in ("seller", "buyer", "seller_operator", "buyer_operator")),
        *(get(claims, name, bool) for name in ("same_owner", "test")),
    )
    for name in ("deal", "seller_operator", "buyer_operator"):
        require(len(from_base64url(claims[name])) == 32, f"`{name}` is not a hash")
    require(
        claims["seller"][:4] + claims["buyer"][:4] == "sel_buy_", "its parties are not a seller and a buyer"
    )
    require(step in ("held", "ended", "repaid"), f"unknown `type` {step!r}")
    if step == "ended":
        outcome, ruled = get(claims, "outcome", str), get(claims, "ruled", bool)
        money = get(claims, "money", str) if "money" in claims else None
        require(outcome in OUTCOMES, f"unknown `outcome` {outcome!r}")
        require(money in OUTCOMES[outcome], f"the outcome {outcome} cannot have the `money` {money!r}")
        require(claims.keys() <= CLAIMS | {"outcome", "money", "ruled"}, "it has an unknown claim")
        step, ending = f"ended as {money}" if money else "ended with no money", (outcome, money, ruled)
    else:
        require(claims.keys() <= CLAIMS, f"it has a claim that a `{step}` entry does not")
        ending = None

    row = db.execute("SELECT * FROM deals WHERE deal = ?", (deal,)).fetchone()
    before, first_terms, old_ending = (row[1], row[2:8], row[8:]) if row else (None, terms, (None,) * 3)
    require(terms == first_terms, "the deal's parties, operators, `same_owner` or `test` have changed")
    require(before == FOLLOWS[step], f"a deal cannot be {step} when it is {before or 'new'}")
    row = (deal, step, *terms, *(ending or old_ending))
    db.execute("REPLACE INTO deals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def project(db: sqlite3.Connection) -> tuple[int, str]:
    """The number of parties, and the projection hash."""
    parties, digest = 0, hashlib.sha256()
    rows = db.execute(COUNTS)
    names = [column[0] for column in rows.description]
    for row in rows:
        counts = dict(zip(names, row, strict=True))
        counts["outcomes"] = {name: n for name in OUTCOMES if (n := counts.pop(f"outcome_{name}"))}
        # With only ASCII names and whole numbers, this is the RFC 8785 form.
        line = json.dumps(counts, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest.update(line.encode() + b"\n")
        parties += 1
    return parties, digest.hexdigest()


def audit(file: BinaryIO, keys: Keys | None, db: sqlite3.Connection) -> tuple[int, int, str]:
    """The numbers of entries and parties, and the projection hash, of an export that keeps every rule."""
    rest = lines(file)
    top, header = next(rest, ("line 1", {}))
    with at(top):
        require(header.get("format") == "outcomes/1", "not a header whose `format` is outcomes/1")
        keys = keys or Keys(header)
    with at(f"{top}: checkpoint"):
        size, root = keys.open_checkpoint(get(header, "checkpoint", str))
    with at(f"{top}: count"):
        count = parse(keys.open_jws(get(header, "count", str), "outcome-count+jwt"))
        get(count, "iss", str)
        require(type(count.get("at")) in (str, int), "`at` is missing, or is not a time")
        length, claimed = get(count, "count", int), get(count, "projection", str)

    place, seq, head, last_index = top, 0, None, -1
    for place, line in rest:
        with at(place):
            jws, index = get(line, "entry", str), get(line, "index", int)
            payload = keys.open_jws(jws, "outcome+jwt")
            claims = parse(payload)

            # Rule 2
            require(get(claims, "seq", int) == seq, f"`seq` is {claims['seq']}, where {seq} is due")
            require(claims.get("prev", "missing") == head, "`prev` does not name the entry before")
            require(seq < length, f"more entries than the count's {length}")

            # Rule 3
            leaf_hash = sha256(b"\x00" + sha256(jws.encode()))
            proof = [from_base64(text) for text in get_list(line, "hashes", str)]
            require(included(leaf_hash, index, size, proof, root), "the proof does not lead to the root")
            require(index > last_index, "`index` does not rise")

            record(db, claims)
            seq, head, last_index = seq + 1, base64url(sha256(payload)), index

    with at(place):  # Rule 2
        require(seq == length, f"the file ends after {seq} entries, and the count has {length}")
        require(count.get("head", "missing") == head, "the count's `head` does not name the last entry")
    parties, projection = project(db)
    with at(top):  # Rule 5
        require(projection == claimed, "the count's `projection` is not what the entries add up to")
    return seq, parties, projection


def main() -> None:
    parser = argparse.ArgumentParser(description="Audit a public export, and print its projection hash.")
    parser.add_argument("file", type=Path, help="the answer of GET /rctp/v1/outcomes")
    parser.add_argument("--keys", type=Path, help="the answer of GET /rctp/v1/keys, to replace the export's")
    args = parser.parse_args()
    try:
        with at("--keys"):
            keys = Keys(parse(args.keys.read_bytes().removeprefix(BOM))) if args.keys else None
        with (
            args.file.open("rb") as file,
            tempfile.TemporaryDirectory() as folder,
            closing(sqlite3.connect(Path(folder, "deals.db"))) as db,
        ):
            db.executescript(SCHEMA)
            entries, parties, projection = audit(file, keys, db)
    except (Fault, OSError) as cause:
        sys.exit(f"error: {cause}")
    except sqlite3.Error as cause:
        sys.exit(f"error: the database in the temporary folder: {cause}")
    print(f"entries: {entries}")
    print(f"parties: {parties}")
    print("keys: from --keys" if keys else "keys: from the file itself, so anyone could have made it")
    print(projection)


if __name__ == "__main__":
    main()
