"""A seller with a phone and an agent, and a buyer: the steps that bring a test to the page it is about."""

from deal import ok, sgd, terms, wait_for

VEHICLE = {"title": "Hatchback, 2019", "term_set": "vehicles/1", "list_price": sgd(5_000_000)}


class Stall:
    def __init__(self, sandbox, phone, selling, buying):
        self.sandbox, self.phone, self.selling, self.buying = sandbox, phone, selling, buying
        self.page = phone.page

    def open(self, path=""):
        return self.page.goto(self.sandbox.home + path)

    def ask(self, path, body=None):
        return ok(self.selling.call(f"/rctp/v1/{path}", body or {}))["approval"]

    def reread(self, ask):
        return ok(self.selling.call(f"/rctp/v1/approvals/{ask['id']}"))["approval"]

    def propose(self, **draft):
        usual = {"title": "Phone, 128 GB", "term_set": "goods.small/1", "list_price": sgd(50000)}
        return self.ask("listings", usual | draft)

    def listing(self, floor=40000, **draft):
        ask = self.propose(**draft)
        self.phone.approve(ask["continue_url"], floor)
        return self.reread(ask)["result"]["listing"]

    def bid(self, listing, amount=45000, by="shipping"):
        deal_terms = terms(amount) | {"fulfillment_option_id": by}
        return self.buying.call("/rctp/v1/offers", {"listing_id": listing["id"], "deal_terms": deal_terms})

    def offer(self, listing=None, amount=45000, by="shipping"):
        return ok(self.bid(listing or self.listing(), amount, by))["offer"]

    def ask_to_accept(self, offer=None):
        return self.ask(f"offers/{(offer or self.offer())['id']}/accept")

    def accept(self, offer):
        """The seller accepts in person, and is left on the deal's page."""
        self.open(f"/offers/{offer['id']}")
        self.phone.tap("Accept with passkey")
        return self.deal(self.page.url.rsplit("/", 1)[1])

    def deal(self, deal_id):
        return ok(self.buying.call(f"/rctp/v1/deals/{deal_id}"))["deal"]

    def pay(self, deal, **choices):
        token = self.deal(deal["id"])["checkout"]["token"]
        basket = {"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]} | choices
        session = ok(self.buying.call("/checkout-sessions", basket, {"RCTP-Checkout": token}))
        ok(self.buying.call(f"/checkout-sessions/{session['id']}/complete", {"payment": {"instruments": []}}))

    def meetup(self):
        """A paid deal, open on the phone. It holds still, since the play carrier leaves meetups alone."""
        deal = self.accept(self.offer(by="meetup"))
        self.page.goto("about:blank")
        self.pay(deal)
        wait_for(self.buying, deal["id"], "funded")
        self.open(f"/deals/{deal['id']}")
        return deal

    def revoke(self):
        self.open()
        self.phone.tap("Stop ")
