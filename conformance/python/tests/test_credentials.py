"""Portable credentials, issued and presented with an outside SD-JWT library."""

import json
import time
import zlib

import pytest
from joserfc import jws
from joserfc.util import urlsafe_b64encode
from jwcrypto.jwk import JWK
from sd_jwt.common import SDObj
from sd_jwt.verifier import SDJWTVerifier

from deal import SandboxSeller, Stage, ok, play, sgd, terms
from hosts import other_site
from sandbox import running
from sd import issue, key_of, present


def listing_that_requires(requirement, sandbox, selling):
    seller = SandboxSeller(sandbox.dir, "strict")
    selling.connect(seller.consent)
    asked = ok(
        selling.call(
            "/rctp/v1/listings", {"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50000)}
        )
    )
    seller.control(
        asked["approval"]["continue_url"],
        "--term",
        "floor=40000",
        "--term",
        f"buyer_requirements={requirement}",
    )
    return asked["listing"]["id"]


def offer(buying, listing, *credentials):
    body = {"listing_id": listing, "deal_terms": terms(50000), "credentials": credentials}
    return (
        buying.call("/rctp/v1/offers", body).headers["RCTP-Decision"].split(";")[-1].removeprefix("reason=")
    )


def eventually(check):
    for _ in range(150):
        if found := check():
            return found
        time.sleep(0.2)
    pytest.fail("it never held")


TAKEN, UNMET = 'action="offer.create"', "buyer_requirements_unmet"


def test_a_sellers_reputation_in_one_sandbox_meets_a_requirement_in_another(sandbox, new_agent):
    agent, seller, fact = new_agent(), SandboxSeller(sandbox.dir, "travels"), "localhost:sales_1_plus"
    play(agent, new_agent(), seller, story="fixed-price")

    def issued():
        credential = ok(agent.call("/rctp/v1/credential"))["credential"]
        return fact in credential["facts"] and credential

    credential = eventually(issued)
    assert "localhost:sales_5_plus" not in credential["facts"]
    jwt, *disclosures = credential["sd_jwt"].split("~")
    shown = f"{jwt}~{disclosures[credential['facts'].index(fact)]}~"
    key = JWK(**ok(agent.call("/.well-known/ucp"))["keys"][0])
    claims = SDJWTVerifier(shown, lambda *_: key).get_verified_payload()
    assert claims["facts"] == [fact]
    assert "sel_" not in json.dumps(claims)

    with running(f'market.buyer_requirements = ["{fact}"]') as other:
        listing = listing_that_requires(fact, other, new_agent(at=other))
        agent.gateway, agent.oauth = other.url, None
        assert offer(agent, listing, shown) == UNMET
        other.control("register", f"{sandbox.url}/.well-known/ucp", "--role", "marketplace")
        assert offer(agent, listing, f"{jwt}~") == UNMET
        assert offer(new_agent(at=other), listing, shown) == UNMET
        assert offer(agent, listing, shown) == TAKEN

        sandbox.control("revoke", "--seller", seller.name)
        eventually(lambda: offer(agent, listing, shown) == UNMET)


@pytest.fixture
def attester(sandbox, new_agent):
    agent = new_agent()
    sandbox.control("register", agent.profile_url, "--role", "attester")
    with other_site() as site:

        def publish(entries, path="/status", signer=agent, **more):
            packed = {"bits": 1, "lst": urlsafe_b64encode(zlib.compress(bytes([entries]))).decode()}
            claims = {"sub": site.origin + path, "iat": 1, "ttl": 1, "status_list": packed, **more}
            header = {"alg": "ES256", "typ": "statuslist+jwt", "kid": signer.kid}
            site.files[path] = jws.serialize_compact(header, json.dumps(claims), signer.key)

        def claims(index, path="/status"):
            status = {"status_list": {"idx": index, "uri": site.origin + path}}
            return {
                "iss": agent.profile_url,
                "vct": "example:facts",
                "exp": int(time.time()) + 600,
                "status": status,
            }

        agent.publish, agent.claims = publish, claims
        yield agent


def test_a_buyer_shows_one_fact_until_it_is_revoked(sandbox, new_agent, attester):
    listing, buying = listing_that_requires("identity_verified", sandbox, new_agent()), new_agent()

    def shown(index, path="/status", facts=(False, True)):
        claims = attester.claims(index, path) | {"facts": [SDObj("adult"), SDObj("identity_verified")]}
        return present(issue(claims, key_of(attester), key_of(buying)), {"facts": list(facts)})

    attester.publish(0b010)
    assert offer(buying, listing, shown(0, facts=(True, False))) == UNMET
    assert [offer(buying, listing, shown(index)) for index in (0, 1, 8)] == [TAKEN, UNMET, UNMET]
    body = {"listing_id": listing, "deal_terms": terms(50000), "credentials": ["x", shown(1), shown(0)[:-1]]}
    said = buying.call("/rctp/v1/offers", body).json()["messages"][0]["content"].split("credentials[")
    assert ["compact JWS" in said[1], "revoked" in said[2], "`~`" in said[3]] == [True] * 3
    attester.publish(0b011)
    eventually(lambda: offer(buying, listing, shown(0)) == UNMET)

    attester.publish(0, "/forged", signer=buying)
    attester.publish(0, "/stale", exp=1)
    attester.publish(0, "/moved", sub="https://attester.example/other")
    for path in ["/forged", "/stale", "/moved", "/not-a-list"]:
        assert offer(buying, listing, shown(0, path)) == "profile_unreachable"


def test_a_passports_page_shows_what_was_disclosed_until_it_is_revoked(sandbox, new_agent, attester):
    stage = Stage(new_agent(), new_agent(), SandboxSeller(sandbox.dir, "inspected"), print)
    stage.selling.connect(stage.seller.consent)
    deal = stage.take("Phone", "goods.small/1")
    about = {"aud": sandbox.url, "item_id": deal["item_id"], "iat": 1}
    facts = {SDObj("repaired"): False, SDObj("has_receipt"): True}
    page = issue(attester.claims(0) | about | {"facts": facts}, key_of(attester))
    page = present(page, {"facts": {"repaired": True}})

    attester.publish(0)
    ok(stage.selling.call(f"/rctp/v1/listings/{deal['listing_id']}/attestations", {"statement": page}))
    stage.step("disclose", stage.selling.call(f"/rctp/v1/deals/{deal['id']}/disclose-passport", {}))

    def passport():
        return ok(stage.buying.call(f"/rctp/v1/deals/{deal['id']}"))["deal"]["passport"]

    [seen] = passport()
    assert SDJWTVerifier(seen, lambda *_: key_of(attester)).get_verified_payload()["facts"] == {
        "repaired": False
    }
    attester.publish(1)
    eventually(lambda: passport() == [])
