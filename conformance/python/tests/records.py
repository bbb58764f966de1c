"""A reader of records that shares no code with the gateway."""

import hashlib
import json

from joserfc import jws
from joserfc.jwk import KeySet
from joserfc.util import urlsafe_b64encode


def digest(data):
    return urlsafe_b64encode(hashlib.sha256(data).digest()).decode()


def jcs(value):
    """RFC 8785, for values with no fractions and only ASCII member names."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def verified_entries(record, keys):
    entries, prev = [], None
    for seq, compact in enumerate(record["entries"]):
        signed = jws.deserialize_compact(compact, KeySet.import_key_set(keys), algorithms=["ES256"])
        entry = json.loads(signed.payload)
        assert signed.protected["typ"] == "rctp-entry+jwt"
        assert signed.payload == jcs(entry)
        assert entry["prev"] == prev, "broken chain"
        assert (entry["record_id"], entry["seq"]) == (record["id"], seq)
        entries.append(entry)
        prev = digest(signed.payload)
    return entries
