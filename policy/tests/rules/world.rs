//! A marketplace in memory. Its seller is the one whose `grant` it has.

use std::{collections::BTreeMap, sync::Arc};

use rctp_policy::{
    Call, Context, Job, Missing, Notice, Reply, Ruled, Tx,
    call::{
        Agent, CheckoutStep, DealAct, NewListing, NewOffer, Observed, Once, Op, Request, SellerAct,
        SellerVerb, SessionReport, Token,
    },
    deal::StaffAct,
    decide,
    party::{Party, Registry, Role},
    row::{Deal, Grant, KeptAnswer, Memo},
    rules::Rules,
    state::{AnyRow, Key, State},
    terms::{Setting, SignedTerms, TermSet},
};
use rctp_wire::{
    action::{Action, Tier, VERBS},
    checkout::{Basket, Line},
    decision::Reason,
    digest::Digest,
    event::{Event, Sha256},
    id::{ApprovalId, DealId, GrantId, ListingId, OfferId, SellerId, Ulid},
    key::Jwk,
    namespace::Namespace,
    noun::{self, DealTerms, Nouns},
    price::Price,
    profile::ProfileUrl,
    record::Entry,
    reputation::Milestone,
    request::Values,
    time::{DAY, Timestamp},
};
use serde_json::{Value, json};

pub(crate) const LIST_PRICE: u64 = 50_000;
pub(crate) const START: Timestamp = Timestamp::from_unix(1_800_000_000);
pub(crate) const SELLER: SellerId = SellerId(Ulid(1));
pub(crate) const GRANT: GrantId = GrantId(Ulid(2));
pub(crate) const LISTING: ListingId = ListingId(Ulid(3));
pub(crate) const GOODS: &str = include_str!("../../../profiles/term-sets/goods.small.1.toml");
pub(crate) const DIGITAL: &str = include_str!("../../../profiles/term-sets/digital.1.toml");
const ORIGIN: &str = "https://market.example";
const VEHICLES: &str = include_str!("../../../profiles/term-sets/vehicles.1.toml");

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) state: State,
    pub(crate) rules: Arc<Rules>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) now: Timestamp,
    pub(crate) grant: Grant,
    /// What the gateway would find for a relisting.
    pub(crate) same_title_listing: Option<ListingId>,
    /// Whether each row goes through its stored form, as it does in the gateway.
    pub(crate) is_stored: bool,
    pub(crate) writes: Vec<(Key, AnyRow)>,
    pub(crate) entries: Vec<Vec<u8>>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) milestones: Vec<Milestone>,
    pub(crate) receipt: Option<usize>,
    pub(crate) ids: u128,
}

pub(crate) fn rules() -> Rules {
    let mut rules = Rules { namespace: Namespace::of(&ORIGIN.parse().unwrap()), ..Rules::default() };
    let sets = [GOODS, VEHICLES, DIGITAL].map(|text| TermSet::parse(text, &rules.market).unwrap());
    rules.term_sets = sets.map(|set| (set.name.clone(), set)).into();
    rules
}

pub(crate) fn profile(name: &str) -> ProfileUrl {
    format!("https://{name}.example/ucp").parse().unwrap()
}

pub(crate) fn agent(name: &str) -> Agent {
    let key = Digest::of(name);
    let token = (name == "seller")
        .then(|| Ok(Token { grant: GRANT, key, verbs: VERBS.iter().map(|verb| verb.action).collect() }));
    Agent { profile: profile(name), key, domain: name.into(), token }
}

pub(crate) fn sgd(amount: u64) -> Price {
    Price { amount, currency: "SGD".parse().unwrap() }
}

pub(crate) fn sha256(content: &str) -> Sha256 {
    Sha256(Digest::of(content))
}

pub(crate) fn terms(price: u64, delivery: &str) -> DealTerms {
    DealTerms {
        price: sgd(price),
        fulfillment_option_id: delivery.into(),
        payment_term_id: "protected".into(),
    }
}

pub(crate) fn offer_request(buyer: &str, terms: DealTerms) -> Request {
    let (negotiation, supersedes, expires_at, proven, release_after_hours) = Default::default();
    Request::Offer(NewOffer {
        listing: LISTING,
        bidder: Digest::of(buyer),
        terms,
        negotiation,
        supersedes,
        expires_at,
        proven,
        doubts: Vec::new(),
        release_after_hours,
    })
}

pub(crate) fn seller_request(verb: SellerVerb) -> Request {
    Request::Seller { fingerprint: Digest::of(format!("{verb:?}")), verb, prefill: Values::new() }
}

/// `auto`, `ask`, or the reason.
pub(crate) fn said(reply: &Reply) -> String {
    match reply {
        Reply::Refused(refusal) => refusal.reason.to_string(),
        Reply::Asked(_) => "ask".into(),
        Reply::Replay(_) => "replay".into(),
        _ => "auto".into(),
    }
}

pub(crate) fn nouns(reply: Reply) -> Nouns {
    match reply {
        Reply::Done(nouns) | Reply::Created(nouns) | Reply::Asked(nouns) => nouns,
        other => panic!("{}", said(&other)),
    }
}

impl World {
    /// The seller's agent has every verb, at `auto` where that is allowed.
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        let tiers: BTreeMap<Action, Tier> =
            VERBS.iter().map(|verb| (verb.action, *verb.allowed_tiers.last().unwrap())).collect();
        let grant = Grant {
            id: GRANT,
            seller: SELLER,
            profile: profile("seller"),
            tiers,
            expires_at: START + 900 * DAY,
            revoked: false,
            bands: Values::new(),
        };
        let roles = [
            ("holder", Role::Holder),
            ("holder2", Role::Holder),
            ("carrier", Role::Carrier),
            ("attester", Role::Attester),
            ("arbiter", Role::Arbiter),
        ];
        let registry = Arc::new(Registry::new(
            roles.map(|(name, role)| Party::new(profile(name), [role])).into(),
            false,
        ));
        let (state, entries, notices, jobs, milestones, receipt) = Default::default();
        Self {
            state,
            rules,
            registry,
            now: START,
            grant,
            same_title_listing: None,
            writes: Vec::new(),
            is_stored: true,
            entries,
            notices,
            jobs,
            milestones,
            receipt,
            ids: 10,
        }
    }

    /// `terms` may also have the `sha256` that a digital listing promises.
    pub(crate) fn listed(mut self, term_set: &str, terms: &Value) -> Self {
        let facts =
            Values::from([("has_receipt".into(), true.into()), ("sha256".into(), terms["sha256"].clone())]);
        let listing = NewListing {
            title: "Item".into(),
            description: String::new(),
            term_set: term_set.into(),
            list_price: sgd(LIST_PRICE),
            item_id: None,
            facts,
            posted: None,
        };
        let ask = nouns(self.seller(SellerVerb::Create(LISTING, Box::new(listing)))).approval.unwrap();
        assert_eq!(said(&self.approve(ask.id, Some(terms))), "auto");
        self
    }

    pub(crate) fn run(&mut self, op: Op) -> Reply {
        self.state.put(self.grant.clone());
        self.ids += 1;
        let call = Call { fresh: Ulid(self.ids), op };
        let outcome = self.loading(|state, context| decide(state, &call, context));
        for (key, row) in outcome.rows {
            let row = if self.is_stored { stored(key, &row) } else { row };
            self.writes.push((key, row.clone()));
            self.state.set(key, Some(row));
        }
        if let Some(memo) = outcome.memo {
            let answer = KeptAnswer {
                status: 200,
                decision: "auto".parse().unwrap(),
                receipt: None,
                body: String::new(),
            };
            self.state.put(Memo { answer: Some(answer), ..memo });
        }
        self.receipt = outcome.receipt.map(|index| self.entries.len() + index);
        self.entries.extend(outcome.entries.into_iter().map(|link| link.payload));
        self.notices.extend(outcome.notices);
        self.jobs.extend(outcome.jobs);
        self.milestones.extend(outcome.milestones);
        outcome.reply
    }

    pub(crate) fn read<T>(&mut self, look: impl Fn(&mut Tx<'_>) -> Ruled<T>) -> Result<T, Reason> {
        self.loading(|state, context| Tx::read(state, context, &look)).map_err(|refusal| refusal.reason)
    }

    /// Everything that exists is in the state, so what is missing does not exist.
    fn loading<T>(&mut self, attempt: impl Fn(&State, Context<'_>) -> Result<T, Missing>) -> T {
        loop {
            match attempt(
                &self.state,
                Context { rules: &self.rules, registry: &self.registry, now: self.now },
            ) {
                Ok(done) => return done,
                Err(Missing(keys)) => {
                    assert!(!keys.is_empty() && keys.iter().all(|key| self.state.get(key).is_none()));
                    keys.into_iter().for_each(|key| self.state.set(key, None));
                }
            }
        }
    }

    /// Does what the background jobs would.
    pub(crate) fn sweep(&mut self) {
        let is_woken = self.jobs.contains(&Job::Wake(LISTING));
        self.jobs.retain(|job| *job != Job::Wake(LISTING));
        let due = self
            .state
            .rows()
            .filter(|(_, row)| row.index().due_at.is_some_and(|at| is_woken || at <= self.now));
        for key in due.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.run(Op::Tick(key));
        }
    }

    pub(crate) fn call(&mut self, who: &str, request: Request) -> Reply {
        let mut agent = agent(who);
        agent.token.iter_mut().flatten().for_each(|token| token.grant = self.grant.id);
        self.run(Op::Agent { agent, request, once: None })
    }

    pub(crate) fn call_once(&mut self, agent: Agent, request: Request, key: &str, body: &str) -> String {
        let once = Some(Once { key: Digest::of(key), request: Digest::of(body) });
        said(&self.run(Op::Agent { agent, request, once }))
    }

    pub(crate) fn seller(&mut self, verb: SellerVerb) -> Reply {
        self.call("seller", seller_request(verb))
    }

    pub(crate) fn offer(&mut self, buyer: &str, price: u64) -> Reply {
        self.call(buyer, offer_request(buyer, terms(price, "shipping")))
    }

    pub(crate) fn open_offer(&mut self, buyer: &str, price: u64) -> OfferId {
        nouns(self.offer(buyer, price)).offer.unwrap().id
    }

    pub(crate) fn sign(&mut self, act: SellerAct) -> Reply {
        self.run(Op::Seller { seller: self.grant.seller, assertion: Digest::of("assertion"), act })
    }

    pub(crate) fn approve(&mut self, id: ApprovalId, terms: Option<&Value>) -> Reply {
        let listing = self.read(|tx| tx.listing(id.listing)).unwrap();
        let setting = Setting { market: &self.rules.market, list_price: listing.list_price, now: self.now };
        let check = |terms: &Value| {
            self.rules.term_sets[&listing.term_set]
                .check(&serde_json::from_value(terms.clone()).unwrap(), setting)
                .ok()
        };
        let signed = terms.and_then(check).map(|terms| SignedTerms {
            terms,
            salt: Digest::of("salt"),
            same_title_listing: self.same_title_listing,
        });
        self.sign(SellerAct::Approve(id, signed))
    }

    pub(crate) fn set_floor(&mut self, floor: u64) -> Reply {
        match self.seller(SellerVerb::SetTerms(LISTING)) {
            Reply::Asked(nouns) => self.approve(
                nouns.approval.unwrap().id,
                Some(&json!({"floor": floor, "deliver_within_days": 7})),
            ),
            refused => refused,
        }
    }

    pub(crate) fn deal(&mut self, id: DealId) -> Arc<Deal> {
        self.read(|tx| tx.deal(id)).unwrap()
    }

    pub(crate) fn deal_act(&mut self, id: DealId, act: DealAct) -> Reply {
        self.sign(SellerAct::Deal(id, act))
    }

    pub(crate) fn claim(&mut self, buyer: &str, id: DealId) -> Reply {
        let request = Box::new(self.basket(id));
        self.call(
            buyer,
            Request::Checkout(id, CheckoutStep::Redeem { key: Digest::of("key"), ap2: false, request }),
        )
    }

    pub(crate) fn update_session(&mut self, id: DealId) -> Reply {
        let step = CheckoutStep::Update(Box::new(self.basket(id)));
        self.call("buyer", Request::Checkout(id, step))
    }

    pub(crate) fn bind(&mut self, id: DealId) -> Reply {
        let answer = Box::new(self.basket(id));
        self.run(Op::Upstream { deal: id, report: SessionReport::Created { key: Digest::of("key"), answer } })
    }

    pub(crate) fn end_session(&mut self, id: DealId, is_paid: bool) -> Reply {
        let status = Some(if is_paid { "completed" } else { "canceled" }.into());
        let report = SessionReport::Read(Box::new(Basket { status, ..self.basket(id) }));
        self.run(Op::Upstream { deal: id, report })
    }

    /// The upstream states that the session's total is `total`.
    pub(crate) fn read_total(&mut self, id: DealId, total: u64) -> Reply {
        let report = SessionReport::Read(Box::new(Basket {
            totals: vec![("total".into(), total.into())],
            ..self.basket(id)
        }));
        self.run(Op::Upstream { deal: id, report })
    }

    pub(crate) fn apply_staff_act(&mut self, deal: DealId, act: StaffAct) -> Reply {
        self.run(Op::Staff { deal, act })
    }

    /// The marketplace relays an event, as the gateway whose profile is that of `gateway`.
    pub(crate) fn relay_event(&mut self, gateway: &str, deal: DealId, claims: Value) -> Reply {
        self.run(Op::Relay(self.observed(gateway, deal, claims)))
    }

    pub(crate) fn describe_deal(&mut self, id: DealId) -> noun::Deal {
        self.read(|tx| tx.deal_for_marketplace(id)).unwrap()
    }

    pub(crate) fn basket(&mut self, id: DealId) -> Basket {
        let line = Line {
            item_id: Some(LISTING.to_string()),
            quantity: Some(1),
            price: Some(self.deal(id).terms.price.amount),
        };
        Basket {
            id: Some(id.to_string()),
            lines: Some(vec![line]),
            currency: Some("SGD".into()),
            ..Basket::default()
        }
    }

    /// `claims` has the event's `type`, and whatever else applies.
    pub(crate) fn event(&mut self, who: &str, deal: DealId, claims: Value) -> Reply {
        self.call(who, Request::Event(self.observed(who, deal, claims)))
    }

    /// A revision names what it replaces and answers, unless it is careless.
    pub(crate) fn deliver(&mut self, id: DealId, content: &str, is_careful: bool) -> Reply {
        let deal = self.describe_deal(id);
        let revises = deal.deliveries.last().map(|latest| latest.sha256).filter(|_| is_careful);
        let answers = revises.and(deal.complaint).map(|complaint| complaint.id);
        let claims = json!({"type": "example.market:delivery", "sha256": sha256(content), "revises": revises, "answers": answers});
        self.call("seller", Request::Deliver(self.observed("seller", id, claims)))
    }

    /// Its claims stand in for its JWS.
    fn observed(&self, who: &str, deal: DealId, claims: Value) -> Box<Observed> {
        let jti = uuid::Uuid::from_u128(self.ids);
        let mut event =
            json!({"iss": profile(who), "aud": ORIGIN, "jti": jti, "deal_id": deal, "occurred_at": START});
        event.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let (jws, event): (_, Event) = (event.to_string(), serde_json::from_value(event).unwrap());
        let key = Jwk { kty: String::new(), crv: String::new(), x: String::new(), y: None };
        Box::new(Observed { event, jws, key })
    }

    pub(crate) fn last_entry(&self) -> Entry {
        serde_json::from_slice(self.entries.last().unwrap()).unwrap()
    }
}

fn stored(key: Key, row: &AnyRow) -> AnyRow {
    let encoded = row.encode().unwrap();
    AnyRow::decode(key.kind, encoded.format, &encoded.json, encoded.secret).unwrap()
}
