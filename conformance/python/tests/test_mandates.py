"""AP2 mandates that an outside SD-JWT library built."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from joserfc import jws, jwt
from joserfc.jwk import KeySet
from joserfc.util import urlsafe_b64encode
from sd_jwt.common import SDObj

from agent import UCP_VERSION
from deal import SandboxSeller, Stage, ok, wait_for
from records import digest, jcs, verified_entries
from sd import issue, key_of, new_key, present


@pytest.fixture(scope="module")
def stage(sandbox, new_agent):
    selling, buying, seller = new_agent(), new_agent(), SandboxSeller(sandbox.dir, "ap2")
    buying.extensions = {"dev.ucp.common.payment.ap2_mandate": [{"version": UCP_VERSION}]}
    selling.connect(seller.consent)
    return Stage(selling, buying, seller, print)


@pytest.fixture(scope="module")
def keys(stage):
    return KeySet.import_key_set({"keys": ok(stage.buying.call("/.well-known/ucp"))["keys"]})


class Checkout:
    def __init__(self, agent, lines, headers=None):
        self.agent, self.platform = agent, key_of(agent)
        basket = {"line_items": [{"item": {"id": item}, "quantity": units} for item, units in lines.items()]}
        self.session = ok(agent.call("/checkout-sessions", basket, headers))
        header, _, signature = self.session["ap2"]["merchant_authorization"].split(".")
        payload = jcs({name: value for name, value in self.session.items() if name != "ap2"})
        self.jwt = f"{header}.{urlsafe_b64encode(payload).decode()}.{signature}"

    def content(self, **more):
        closed = {"vct": "mandate.checkout.1", SDObj("checkout_jwt"): self.jwt}
        return closed | {"checkout_hash": digest(self.jwt.encode()), **more}

    def direct(self, key=None, **more):
        return issue({"delegate_payload": [SDObj(self.content(**more))]}, key or self.platform)

    def close(self, opened, key):
        last = opened.split("~~")[-1]
        binding = {
            "iat": int(time.time()),
            "aud": self.agent.gateway,
            "nonce": "n",
            "sd_hash": digest(last.encode()),
        }
        closed = issue(binding | {"delegate_payload": [SDObj(self.content())]}, key, typ="kb+sd-jwt")
        return f"{opened}~{closed}"

    def pay(self, mandate):
        return self.agent.call(
            f"/checkout-sessions/{self.session['id']}/complete", {"ap2": {"checkout_mandate": mandate}}
        )


def open_content(wanted, holder, **more):
    """`wanted` has each entry's acceptable items, and its quantity."""
    entries = [
        {
            "id": "e",
            "acceptable_items": [SDObj({"id": item, "title": "Item"}) for item in items],
            "quantity": units,
        }
        for items, units in wanted
    ]
    constraints = [{"type": "checkout.line_items", "items": entries}]
    cnf = {"jwk": holder.export_public(as_dict=True)}
    return {"vct": "mandate.checkout.open.1", "constraints": constraints, "cnf": cnf, **more}


def opened(wanted, platform, holder, **more):
    return issue({"delegate_payload": [SDObj(open_content(wanted, holder, **more))]}, platform)


@pytest.fixture
def on_deal(stage):
    deal = stage.take("Phone", "goods.small/1")
    checkout = Checkout(stage.buying, {deal["item_id"]: 1}, {"RCTP-Checkout": deal["checkout"]["token"]})
    return SimpleNamespace(deal=deal, checkout=checkout, wanted=[([deal["item_id"], "other"], 1)])


def receipt(answer, keys):
    return jwt.decode(answer.json()["ap2"]["checkout_receipt"], keys, ["ES256"]).claims


def test_each_bad_mandate_is_refused_with_a_receipt_and_a_good_one_then_pays(stage, on_deal, keys):
    checkout, holder, item = on_deal.checkout, new_key(), on_deal.deal["item_id"]
    jws.deserialize_compact(checkout.jwt, keys, ["ES256"])
    another, platform = Checkout(stage.buying, {"shelf": 1}), checkout.platform
    used = opened([([item, "shelf"], 1)], platform, holder)
    ok(another.pay(another.close(used, holder)))
    good, past = opened(on_deal.wanted, platform, holder), int(time.time()) - 1

    scope, signature = "mandate_scope_mismatch", "mandate_invalid_signature"
    for mandate, code, error in [
        (another.direct(), scope, "invalid_mandate"),
        (checkout.close(used, holder), scope, "invalid_mandate"),
        (checkout.direct(aud="https://other.example"), scope, "invalid_mandate"),
        (checkout.direct(exp=past), "mandate_expired", "invalid_credential"),
        (
            checkout.close(opened(on_deal.wanted, platform, holder, exp=past), holder),
            "mandate_expired",
            "invalid_credential",
        ),
        (checkout.close(opened([([item], 2)], platform, holder), holder), scope, "unresolved_constraint"),
        (checkout.close(opened([([], 1)], platform, holder), holder), scope, "unresolved_constraint"),
        (
            checkout.close(opened(on_deal.wanted, platform, holder, checkout_hash="x"), holder),
            scope,
            "unresolved_constraint",
        ),
        (checkout.direct(new_key()), signature, "invalid_credential"),
        (checkout.close(good, new_key()), signature, "invalid_credential"),
        (checkout.close(opened(on_deal.wanted, new_key(), holder), holder), signature, "invalid_credential"),
        (checkout.direct() + another.direct().split("~", 1)[1], signature, "invalid_credential"),
        ("~~" * 9, signature, "invalid_credential"),
    ]:
        answer = checkout.pay(mandate)
        said = receipt(answer, keys)
        assert (answer.json()["messages"][0]["code"], said["status"], said["error"]) == (code, "Error", error)

    mandate = checkout.close(good, holder)
    answer, reference = checkout.pay(mandate), digest(mandate.split("~~")[1].encode())
    said = receipt(answer, keys)
    assert (said["status"], said["order_id"], said["reference"]) == (
        "Success",
        ok(answer)["order"]["id"],
        reference,
    )

    record = wait_for(stage.buying, on_deal.deal["id"], "funded")["record_id"]
    record = ok(stage.buying.call(f"/rctp/v1/records/{record}"))["record"]
    entries = verified_entries(record, ok(stage.buying.call("/rctp/v1/keys")))
    assert [entry["mandate"] for entry in entries if "mandate" in entry] == [reference]


def test_the_direct_form_pays_with_or_without_a_key_binding(stage, on_deal):
    assert ok(on_deal.checkout.pay(on_deal.checkout.direct()))["status"] == "completed"

    checkout, wallet = Checkout(stage.buying, {"shelf": 1}), new_key()
    issued = issue(checkout.content(), checkout.platform, wallet)
    for key, status in [(None, 403), (new_key(), 403), (wallet, 200)]:
        shown = present(issued, {"checkout_jwt": True}, key, key and stage.buying.gateway)
        assert checkout.pay(shown).status_code == status


def test_a_persons_own_credential_counts_once_its_issuer_is_registered(sandbox, stage, new_agent):
    bank, wallet, holder, checkout = (
        new_agent(),
        new_key(),
        new_key(),
        Checkout(stage.buying, {"a": 2, "b": 1}),
    )
    card = issue({"iss": bank.profile_url, "vct": "example.card"}, key_of(bank), wallet)

    def mandate(wanted):
        binding = {"iat": int(time.time()), "aud": "agent", "nonce": "n", "sd_hash": digest(card.encode())}
        hop = issue(
            binding | {"delegate_payload": [SDObj(open_content(wanted, holder))]}, wallet, typ="kb+sd-jwt+kb"
        )
        return checkout.close(f"{card}~{hop}", holder)

    # Giving `a` to the first entry that takes it would leave the second short.
    wanted = [(["a", "b"], 1), (["a"], 2)]
    assert checkout.pay(mandate(wanted)).json()["messages"][0]["code"] == "agent_missing_key"
    sandbox.control("register", bank.profile_url, "--role", "attester")
    assert checkout.pay(mandate([(["a", "b"], 1), (["b"], 2)])).status_code == 403
    assert checkout.pay(mandate(wanted)).status_code == 200


def test_of_checkouts_that_race_for_one_mandate_one_is_paid(stage):
    item, holder = uuid.uuid4().hex, new_key()
    checkouts = [Checkout(stage.buying, {item: 1}) for _ in range(8)]
    mandate = opened([([item], 1)], checkouts[0].platform, holder)
    closed = [checkout.close(mandate, holder) for checkout in checkouts]
    with ThreadPoolExecutor(8) as pool:
        assert (
            sorted(answer.status_code for answer in pool.map(Checkout.pay, checkouts, closed))
            == [200] + [403] * 7
        )
