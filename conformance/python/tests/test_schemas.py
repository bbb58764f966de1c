"""Real answers against UCP's published schemas, and against the gateway's own OpenAPI document."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry, Resource

from deal import RCTP_BIN, SandboxSeller, ok, play, sgd
from sandbox import running

BUSINESS = "profile.json#/$defs/business_schema"
PLATFORM = "profile.json#/$defs/platform_schema"
LINKING = "dev.ucp.common.identity_linking"
ERROR = "common/types/error_response.json"
CHECKOUT = "shopping/checkout.json"


@pytest.fixture(scope="module")
def ucp():
    vectors = os.environ.get("RCTP_PUBLIC_VECTORS")
    if not vectors:
        pytest.skip("set RCTP_PUBLIC_VECTORS to a folder with UCP's schemas in ucp-schemas/schemas")
    schemas = [json.loads(file.read_text()) for file in Path(vectors, "ucp-schemas/schemas").rglob("*.json")]
    assert schemas, "RCTP_PUBLIC_VECTORS has no ucp-schemas/schemas"
    registry = [Resource.from_contents(schema) for schema in schemas] @ Registry()

    def validator(name):
        return Draft202012Validator({"$ref": f"https://ucp.dev/schemas/{name}"}, registry=registry)

    return validator


def assert_valid(validator, document, needed):
    """Also takes a needed member away, since a schema that resolved to nothing would pass anything."""
    validator.validate(document)
    with pytest.raises(ValidationError):
        validator.validate({name: value for name, value in document.items() if name != needed})


def test_the_gateways_profile_is_a_business_profile(ucp, sandbox):
    profile = ok(requests.get(f"{sandbox.url}/.well-known/ucp"))
    assert_valid(ucp(BUSINESS), profile, "ucp")
    [linking] = profile["ucp"]["capabilities"][LINKING]
    assert_valid(ucp(f"common/identity_linking.json#/$defs/{LINKING}/business_schema"), linking, "config")

    # This is why the gateway publishes a date in place of RCTP's own version.
    profile["ucp"]["capabilities"]["dev.rctp.deal"][0]["version"] = "2026-11-draft5"
    assert not ucp(BUSINESS).is_valid(profile)


def test_keygen_makes_a_platform_profile(ucp, tmp_path):
    subprocess.run([RCTP_BIN, "keygen", "--dir", tmp_path], check=True)
    assert_valid(ucp(PLATFORM), json.loads((tmp_path / "public/profile.json").read_text()), "ucp")


def test_the_example_agent_serves_a_platform_profile(ucp, new_agent):
    assert_valid(ucp(PLATFORM), ok(requests.get(new_agent().profile_url)), "ucp")


DRAFT = {"title": "Lamp", "term_set": "goods.small/1", "list_price": sgd(5000)}
BASKET = {"line_items": [{"item": {"id": "shelf-item"}, "quantity": 1}]}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "code"),
    [
        ("/rctp/v1/offers", {"listing_id": 7}, {}, 400, "invalid_request"),
        ("/rctp/v1/listings", DRAFT, {}, 401, "identity_required"),
        ("/rctp/v1/account", {}, {}, 403, "verb_forbidden"),
        ("/rctp/v1/deals/unknown", None, {}, 404, "not_found"),
        ("/checkout-sessions", BASKET, {"RCTP-Checkout": "not-a-token"}, 403, "checkout_invalid"),
    ],
)
def test_a_refusal_is_a_ucp_error(ucp, new_agent, path, body, headers, status, code):
    answer = new_agent().call(path, body, headers)
    assert (answer.status_code, answer.json()["messages"][0]["code"]) == (status, code)
    assert_valid(ucp(ERROR), answer.json(), "messages")


@pytest.mark.parametrize(("verb", "status"), [("complete", "completed"), ("cancel", "canceled")])
def test_the_sample_shop_answers_with_ucp_checkouts(ucp, new_agent, verb, status):
    agent = new_agent()
    created = ok(agent.call("/checkout-sessions", BASKET))
    ended = ok(agent.call(f"/checkout-sessions/{created['id']}/{verb}", {"payment": {"instruments": []}}))
    assert (created["status"], ended["status"]) == ("ready_for_complete", status)
    assert_valid(ucp(CHECKOUT), created, "totals")
    assert_valid(ucp(CHECKOUT), ended, "totals")


@pytest.fixture(scope="module")
def answers(sandbox, new_agent):
    return answers_of("deal", sandbox, new_agent)


def answers_of(story, sandbox, new_agent):
    """Every answer of a whole deal, and of reading it back, by its path."""
    selling, buying, seen = new_agent(at=sandbox), new_agent(at=sandbox), []
    for agent in (selling, buying):

        def send(request, send=agent.http.send, **options):
            seen.append(send(request, **options))
            return seen[-1]

        agent.http.send = send
    deal = play(selling, buying, SandboxSeller(sandbox.dir), story=story)
    listing, record = deal["listing_id"], deal["record_id"]
    reads = ["listings", f"listings/{listing}", f"offers?listing_id={listing}", f"records/{record}", "events"]
    for agent in (selling, buying):
        for read in reads:
            ok(agent.call(f"/rctp/v1/{read}"))
    return [(urlsplit(answer.url).path, answer) for answer in seen]


def test_a_deals_checkouts_and_refusal_fit_ucp(ucp, answers):
    created, completed = (answer.json() for path, answer in answers if path.startswith("/checkout-sessions"))
    assert_valid(ucp(CHECKOUT), created, "totals")
    assert_valid(ucp(CHECKOUT), completed, "totals")
    [below_floor] = (answer.json() for _, answer in answers if not answer.ok)
    assert_valid(ucp(ERROR), below_floor, "messages")


@pytest.fixture(scope="module")
def openapi(sandbox):
    """Gives the validators of an answer's request and of its body."""
    document = ok(requests.get(f"{sandbox.url}/rctp/v1/openapi.json"))

    def validator(message):
        schema = message["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": document["components"]})

    def validators(path, answer):
        [route] = (
            r for r in document["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]+", f"/rctp/v1{r}"), path)
        )
        operation = document["paths"][route][answer.request.method.lower()]
        responses, status = operation["responses"], str(answer.status_code)
        response = responses.get(status) or responses.get(f"{status[0]}XX") or responses["default"]
        return answer.request.body and validator(operation["requestBody"]), validator(response)

    return validators


def test_a_deals_calls_and_answers_fit_the_openapi_document(openapi, answers, new_agent):
    with running() as own:
        answers = answers + answers_of("menu", own, new_agent) + answers_of("rfq", own, new_agent)
    ours = [(path, answer) for path, answer in answers if path.startswith("/rctp/v1/")]
    assert {answer.status_code for _, answer in ours} == {200, 201, 202, 403}
    for path, answer in ours:
        request, response = openapi(path, answer)
        response.validate(answer.json())
        if request:
            request.validate(json.loads(answer.request.body))


def test_the_openapi_document_rejects_wrong_bodies(openapi, answers):
    path, answer = next((path, answer) for path, answer in answers if "offer" in answer.json())
    request, response = openapi(path, answer)
    assert not request.is_valid({"listing_id": answer.json()["offer"]["listing_id"]})
    assert not response.is_valid(answer.json() | {"offer": answer.json()["offer"] | {"status": "haggling"}})
