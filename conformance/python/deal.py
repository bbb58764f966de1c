"""Plays a whole deal against a running `rctp sandbox`, as the seller's agent and the buyer's."""

import argparse
import base64
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlencode

import requests

from agent import Agent, Json

RCTP_BIN = os.environ.get("RCTP_BIN") or Path(__file__).resolve().parent / "../../target/debug/rctp"
STAGES = ["awaiting_payment", "funded", "shipped", "delivered", "release_due", "released"]


class Seller(Protocol):
    """The person, who answers on the gateway's own pages."""

    def consent(self, url: str) -> str:
        """Returns the URL that the seller was sent back to."""

    def approve(self, url: str, floor: int | None = None) -> None:
        """The floor is in minor units. It goes to the gateway, and never through an agent."""


@dataclass
class SandboxSeller:
    """A seller with the sandbox's software passkey."""

    dir: Path
    name: str = "seller-a"

    def consent(self, url: str) -> str:
        return str(self.control(url)["redirect"])

    def approve(self, url: str, floor: int | None = None) -> None:
        self.control(url, *([] if floor is None else ["--term", f"floor={floor}"]))

    def advance(self, seconds: int) -> None:
        """Moves the sandbox's clock, so that nobody waits for a window to close."""
        subprocess.check_output([str(RCTP_BIN), "sandbox", "advance", "--dir", str(self.dir), str(seconds)])

    def control(self, *args: str) -> Any:
        command = [str(RCTP_BIN), "sandbox", "approve", "--dir", str(self.dir), "--seller", self.name, *args]
        return json.loads(subprocess.check_output(command))


def sgd(amount: int) -> Json:
    return {"amount": amount, "currency": "SGD"}


def terms(amount: int, delivery: str = "shipping") -> Json:
    return {"price": sgd(amount), "fulfillment_option_id": delivery, "payment_term_id": "protected"}


def ok(answer: requests.Response) -> Any:
    if not answer.ok:
        raise RuntimeError(f"{answer.request.path_url}: {answer.status_code} {answer.text}")
    return answer.json()


def wait_for(agent: Agent, deal_id: str, status: str) -> Json:
    """The play holder and carrier act by themselves, so the deal may be past `status` already."""
    for _ in range(300):
        deal: Json = ok(agent.call(f"/rctp/v1/deals/{deal_id}"))["deal"]
        if deal["status"] in STAGES[STAGES.index(status) :]:
            return deal
        time.sleep(0.1)
    raise TimeoutError(f"the deal is {deal['status']}, and never became {status}")


@dataclass
class Stage:
    selling: Agent
    buying: Agent
    seller: Seller
    say: Callable[[str], None]
    wait: Callable[[int], object] = time.sleep

    def step(self, what: str, answer: requests.Response, floor: int | None = None) -> Any:
        self.say(f"{what}: {answer.headers['RCTP-Decision']}")
        nouns = ok(answer)
        if answer.status_code != 202:
            return nouns
        # An `ask`. Once the seller approves, the gateway performs the action itself.
        self.seller.approve(nouns["approval"]["continue_url"], floor)
        return ok(self.selling.call(f"/rctp/v1/approvals/{nouns['approval']['id']}"))["approval"]["result"]

    def reach(self, deal: Json, status: str) -> Json:
        reached = wait_for(self.buying, deal["id"], status)
        self.say(f"the deal is {reached['status']}")
        return reached

    def sell(self, title: str, term_set: str, posted: Json | None = None) -> Json:
        draft = {"title": title, "term_set": term_set, "list_price": sgd(50000), "posted": posted}
        listed = self.step("list at 500", self.selling.call("/rctp/v1/listings", draft), floor=40000)
        return dict(listed["listing"])

    def take(self, title: str, term_set: str) -> Json:
        listing = self.sell(title, term_set, {"format": "fixed_price"})
        taken = self.buying.call(f"/rctp/v1/listings/{listing['id']}/take", {"deal_terms": terms(50000)})
        return dict(self.step("take", taken)["deal"])

    def order(self, title: str, term_set: str) -> Json:
        items = [{"sku": "poem", "label": title, "price": sgd(50000)}]
        self.sell("Writing", term_set, {"format": "menu", "items": items})
        menu = self.step("search", self.buying.call(f"/rctp/v1/listings?{urlencode({'q': title})}"))[
            "listings"
        ][0]
        brief = hashlib.sha256(b"About the first frost").hexdigest()
        order = {"sku": "poem", "quantity": 2, "brief_sha256": brief, "deal_terms": terms(100000, "digital")}
        return dict(
            self.step("order 2", self.buying.call(f"/rctp/v1/listings/{menu['id']}/orders", order))["deal"]
        )

    def bid(self, title: str, term_set: str, format: str) -> Json:
        listing, choices = self.sell(title, term_set), terms(50000)
        need = {"format": format, "term_set": term_set, "max_price": choices.pop("price"), **choices}
        posted = self.buying.call("/rctp/v1/requests", need | {"commit_seconds": 60, "reveal_seconds": 60})
        request = self.step("request", posted)["request"]
        committed, opening = self.selling.commit(request, listing, sgd(45000))
        bid, path = self.step("commit", committed)["bid"], f"/rctp/v1/requests/{request['id']}"
        self.wait(60)
        self.step("reveal 450", self.selling.call(f"/rctp/v1/bids/{bid['id']}/reveal", opening))
        self.wait(60)
        [best] = self.step("read the bids", self.buying.call(f"{path}/bids"))["bids"]
        if format == "rfq":
            self.step("award", self.buying.award(best, "price"))
        return wait_for(self.buying, ok(self.buying.call(path))["request"]["deal_id"], "awaiting_payment")

    def haggle(self, title: str, term_set: str) -> Json:
        listing = self.sell(title, term_set)
        delivery = listing["terms"]["fulfillment_options"][-1]

        def offer(amount: int) -> requests.Response:
            return self.buying.call(
                "/rctp/v1/offers", {"listing_id": listing["id"], "deal_terms": terms(amount, delivery)}
            )

        self.say(f"offer 150: {offer(15000).headers['RCTP-Decision']}")
        first = self.step("offer 420", offer(42000))["offer"]
        counter = {"deal_terms": terms(45000, delivery)}
        self.step("counter at 450", self.selling.call(f"/rctp/v1/offers/{first['id']}/counter", counter))
        # A counter cannot be accepted: the buyer agrees by offering its terms.
        agreed = self.step("offer 450", offer(45000))["offer"]
        deal: Json = self.step("accept", self.selling.call(f"/rctp/v1/offers/{agreed['id']}/accept", {}))[
            "deal"
        ]
        return deal

    def check_out(self, deal: Json) -> None:
        # Only the buyer's view of the deal has the checkout token.
        token = self.reach(deal, "awaiting_payment")["checkout"]["token"]
        basket: Json = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]}
        payment: Json = {"payment": {"instruments": []}}
        if self.buying.ucp_version == "2026-01-11":
            basket |= {"currency": deal["deal_terms"]["price"]["currency"], **payment}
        path = self.buying.checkout_path
        session = self.step("check out", self.buying.call(path, basket, {"RCTP-Checkout": token}))
        self.step("pay", self.buying.call(f"{path}/{session['id']}/complete", payment))

    def pay(self, deal: Json) -> Json:
        self.check_out(deal)
        return self.reach(deal, "funded")

    def ship(self, deal: Json) -> None:
        self.step("commit to ship", self.selling.call(f"/rctp/v1/deals/{deal['id']}/commit-to-ship", {}))
        self.reach(deal, "delivered")
        self.step("sign accepted", self.buying.report(deal["id"], "accepted"))

    def deliver(self, deal: Json, content: bytes) -> None:
        """The buyer signs for the hash of what it really got."""
        version = len(self.step("deliver", self.selling.deliver(deal, content))["deal"]["deliveries"])
        sent = self.step("fetch", self.buying.call(f"/rctp/v1/deals/{deal['id']}/deliveries/{version}"))
        digest = hashlib.sha256(base64.b64decode(sent["delivery"]["content"])).hexdigest()
        self.step(
            "sign received",
            self.buying.report(deal["id"], f"{self.buying.namespace}:received", sha256=digest),
        )

    def accept(self, deal: Json) -> None:
        self.deliver(deal, b"A poem")
        self.step("sign accepted", self.buying.report(deal["id"], "accepted"))

    def revise(self, deal: Json) -> None:
        self.deliver(deal, b"A draft")
        complaint = self.buying.report(deal["id"], "rejected", reason="not_as_described")
        self.deliver(self.step("complain", complaint)["deal"], b"A poem")
        self.step("sign accepted", self.buying.report(deal["id"], "accepted"))

    def dispute(self, deal: Json) -> None:
        self.deliver(deal, b"A poem")
        self.step("complain", self.buying.report(deal["id"], "rejected", reason="not_received"))
        ruling = self.step("file", self.selling.call(f"/rctp/v1/deals/{deal['id']}/arbitrate", {}))["deal"][
            "ruling"
        ]
        self.say(f"the arbiter finds {ruling['finding']}, and for the money {ruling['money']}")


# For each story, the item, its term set, how the price is agreed, and what follows the payment.
PHONE, POEM = ("Phone, 128 GB", "goods.small/1"), ("A poem", "digital/1")
STORIES: dict[
    str, tuple[tuple[str, str], Callable[[Stage, str, str], Json], Callable[[Stage, Json], None]]
] = {
    "deal": (PHONE, Stage.haggle, Stage.ship),
    "digital": (POEM, Stage.haggle, Stage.revise),
    "dispute": (POEM, Stage.haggle, Stage.dispute),
    "fixed-price": (PHONE, Stage.take, Stage.ship),
    "menu": (POEM, Stage.order, Stage.accept),
    "rfq": (PHONE, partial(Stage.bid, format="rfq"), Stage.ship),
    "sealed-bid": (PHONE, partial(Stage.bid, format="sealed_bid"), Stage.ship),
}


def play(
    selling: Agent, buying: Agent, seller: Seller, say: Callable[[str], None] = print, story: str = "deal"
) -> Json:
    """Returns the deal, once its funds are released."""
    wait = seller.advance if isinstance(seller, SandboxSeller) else time.sleep
    stage, (item, agree, finish) = Stage(selling, buying, seller, say, wait), STORIES[story]
    selling.connect(seller.consent)
    deal = stage.pay(agree(stage, *item))
    finish(stage, deal)
    return stage.reach(deal, "released")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=".rctp-sandbox", help="the sandbox's folder")
    parser.add_argument("story", nargs="?", choices=STORIES, default="deal")
    args = parser.parse_args()
    folder = args.dir
    if not (folder / "sandbox.json").exists():
        parser.error(f"no sandbox is running in {folder}: start one with `rctp sandbox --dir {folder}`")
    url = json.loads((folder / "sandbox.json").read_text())["url"]
    with closing(Agent(url, "Selling agent")) as selling, closing(Agent(url, "Buying agent")) as buying:
        buying.discover_marketplace()
        play(selling, buying, SandboxSeller(folder), story=args.story)


if __name__ == "__main__":
    main()
