//! Agreeing a price with no haggling: as posted, from a menu, and by bids.

use anyhow::{Context, Result, ensure};
use rctp_client::Agent;
use rctp_wire::{
    bidding::{AwardReason, QuoteRequest, commitment},
    digest::Digest,
    id::BidId,
    noun::{Deal, DealStatus, Listing, Nouns},
    price::Price,
    request::Code,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Stage, Story, goods::deal_terms};
use crate::{
    evidence::Exported,
    keys::random,
    sandbox::{Answers, Person},
};

const WINDOW: u32 = 600;

/// A seller who has committed to a bid.
struct Bidder {
    cast: (Option<Person>, Agent),
    bid: BidId,
    price: Price,
    reveal: Value,
}

impl Stage<'_> {
    pub(super) async fn take(&mut self, listing: &Listing) -> Result<Deal> {
        self.scene(
            "Reprice. Nobody accepts a sale at a fixed price, so lowering it takes the tier of accepting.",
        )?;
        let (path, lower) =
            (format!("/rctp/v1/listings/{}", listing.id), listing.list_price.with_amount(45_000));
        self.as_seller(
            &format!("lowers it to {lower}"),
            &format!("{path}/reprice"),
            &json!({"list_price": lower}),
            &Answers::new(),
        )
        .await?;

        self.scene("Take. The deal is made by rule.")?;
        let body = json!({"deal_terms": deal_terms(listing, lower)});
        Ok(*self
            .buy(&format!("takes it at {lower}"), &format!("{path}/take"), &body)
            .await?
            .deal
            .context("no deal")?)
    }

    pub(super) async fn order(&mut self, menu: &Listing) -> Result<Deal> {
        self.scene("Order. The answer is a signed checkout, which names the hash of the brief.")?;
        let buyer = self.buyer.clone();
        let found = self
            .send("buyer's agent", "searches for “haiku”", buyer.get("/rctp/v1/listings?q=haiku"))
            .await?
            .ok()?
            .json()?;
        ensure!(found.pointer("/listings/0/id") == Some(&json!(menu.id)), "the search did not find the menu");
        let total = menu.list_price.with_amount(2 * menu.list_price.amount);
        let body = json!({"sku": "haiku", "quantity": 2, "brief_sha256": Digest::of("About the first frost"), "deal_terms": deal_terms(menu, total)});
        Ok(*self
            .buy(&format!("orders 2, for {total}"), &format!("/rctp/v1/listings/{}/orders", menu.id), &body)
            .await?
            .deal
            .context("no deal")?)
    }

    /// The story's own seller wins: by the earlier commit, or by the buyer's choice.
    pub(super) async fn bid(&mut self, listing: Listing, story: Story) -> Result<Deal> {
        let (is_sealed, highest) = (story == Story::SealedBid, listing.list_price);
        let sellers = self.add_rivals(listing, story).await?;
        self.scene("Request. Each seller commits to a salted hash, so that no rival can undercut it.")?;
        let body = json!({
            "format": if is_sealed { "sealed_bid" } else { "rfq" }, "term_set": "goods.small/1", "max_price": highest,
            "fulfillment_option_id": "shipping", "payment_term_id": "protected", "commit_seconds": WINDOW, "reveal_seconds": WINDOW,
            "invited": sellers.iter().map(|(_, listing)| listing.seller.id).collect::<Vec<_>>(),
        });
        let request = self
            .buy(&format!("invites 3, at most {highest}"), "/rctp/v1/requests", &body)
            .await?
            .request
            .context("no request")?;
        let mut bidders = Vec::new();
        for ((cast, listing), amount) in
            sellers.into_iter().zip([45_000, if is_sealed { 45_000 } else { 44_500 }, 48_000])
        {
            bidders.push(self.commit(&request, cast, &listing, highest.with_amount(amount)).await?);
        }
        let winner = bidders.first().context("no bidder")?.bid;

        self.scene(
            "Reveal. Tier and floor are checked now, and prices stay hidden until the window closes.",
        )?;
        self.wait("bidding closes").await?;
        for Bidder { cast, bid, price, reveal } in bidders.into_iter().rev() {
            (self.person, self.seller) = cast;
            self.as_seller(
                &format!("reveals bid {}: {price}", bid.number),
                &format!("/rctp/v1/bids/{bid}/reveal"),
                &reveal,
                &Answers::new(),
            )
            .await?;
        }
        self.scene(if is_sealed {
            "The lowest price wins, and a tie goes to the earlier commit."
        } else {
            "Award. The buyer may choose any quote, and signs why."
        })?;
        self.wait("reveals close").await?;
        let buyer = self.buyer.clone();
        if !is_sealed {
            self.send(
                "buyer's agent",
                "awards bid 1, as the best fit",
                buyer.award(winner, AwardReason::Fit)?,
            )
            .await?
            .ok()?;
        }
        self.show_bidding(&request).await?;
        let ended =
            buyer.get(&format!("/rctp/v1/requests/{}", request.id)).send().await?.ok()?.nouns()?.request;
        let deal = ended.filter(|request| request.winner == Some(winner)).and_then(|request| request.deal_id);
        self.wait_for(deal.context("the first bid did not win")?, DealStatus::AwaitingPayment).await
    }

    /// Two more sellers connect and list, off stage.
    async fn add_rivals(
        &mut self,
        own: Listing,
        story: Story,
    ) -> Result<Vec<((Option<Person>, Agent), Listing)>> {
        let mut sellers = vec![((self.person.take(), self.seller.clone()), own)];
        for name in ["demo-2", "demo-3"] {
            let (person, seller) = (
                Some(Person::sign_in(self.info, name).await?),
                crate::sandbox::play_agent(self.info, "seller-agent")?,
            );
            let mut rival = Stage {
                info: self.info,
                out: &mut std::io::sink(),
                person,
                seller,
                buyer: self.buyer.clone(),
            };
            rival.connect().await?;
            let listing = rival.list(story).await?;
            sellers.push(((rival.person, rival.seller), listing));
        }
        self.line("two more sellers", "list the same kind of item", "approved").map(|()| sellers)
    }

    async fn commit(
        &mut self,
        request: &QuoteRequest,
        cast: (Option<Person>, Agent),
        listing: &Listing,
        price: Price,
    ) -> Result<Bidder> {
        let salt = Code(random().to_string());
        let sealed = commitment(request.id, listing.seller.id, listing.id, price, &salt);
        let call = cast.1.post(
            &format!("/rctp/v1/requests/{}/bids", request.id),
            &json!({"listing_id": listing.id, "commitment": sealed}),
        );
        let bid = self
            .send("seller's agent", &format!("commits to {:.12}…", sealed.to_string()), call)
            .await?
            .ok()?
            .nouns()?
            .bid;
        Ok(Bidder {
            cast,
            bid: bid.context("no bid")?.id,
            price,
            reveal: json!({"listing_id": listing.id, "price": price, "salt": salt}),
        })
    }

    async fn show_bidding(&mut self, request: &QuoteRequest) -> Result<()> {
        self.scene("The request's record, from which anyone can work the result out again.")?;
        self.info.advance(0).await?;
        let record = self
            .buyer
            .get(&format!("/rctp/v1/records/{}?proofs=true", request.record_id))
            .send()
            .await?
            .ok()?
            .json()?;
        let keys = Deserialize::deserialize(self.buyer.get("/rctp/v1/keys").send().await?.ok()?.json()?)?;
        let checked = Exported::deserialize(record)?.check(&keys, None, self.out)?;
        Ok(writeln!(self.out, "{}", checked.findings.last().context("nothing was found")?)?)
    }

    async fn wait(&mut self, what: &str) -> Result<()> {
        self.info.advance(WINDOW).await?;
        self.line("sandbox's clock", "moves on 10 minutes", what)
    }

    async fn buy(&mut self, what: &str, path: &str, body: &Value) -> Result<Nouns> {
        let buyer = self.buyer.clone();
        Ok(self.send("buyer's agent", what, buyer.post(path, body)).await?.ok()?.nouns()?)
    }
}
