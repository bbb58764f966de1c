# Every string on the sellers' pages, in Fluent (https://projectfluent.org). To translate or reword, copy
# what you need into a file of your own, and name it in sellers.strings_file.
#
# Such a file can also name a term set's members and the marketplace's options:
#   term-floor = …    term-floor-help = …    fact-brand = …    option-shipping = …

language = en
direction = ltr
# As strftime takes them. Times are in UTC.
date-format = %-d %B %Y
time-format = %-d %b %Y, %H:%M UTC

yes = Yes
no = No
none = None
continue = Continue
check-and-confirm = Check, and confirm
change-something = Change something
go-home = Your agents and requests
time-left = { $days ->
    [0] { $hours ->
        [0] { $minutes ->
            [0] Under a minute left
            [one] 1 minute left
           *[other] { $minutes } minutes left
        }
        [one] 1 hour left
       *[other] { $hours } hours left
    }
    [one] { $hours } hours left
   *[other] { $days } days left
}

option-meetup = Meeting in person
option-shipping = Shipping
option-digital = As a file, through the marketplace
option-has_bought = An earlier purchase here
option-reliable = A record of paying and answering
option-ap2_mandate = Signed permission for their agent to pay
option-protected = Protected payment
option-identity_verified = A verified identity
option-accepted = Accepted by the buyer
option-delivered = Delivered by the carrier
option-undisputed = Delivered, with no complaint in time

## Passkeys and signing in

passkey-failed = Your passkey was not used, and nothing has changed. Try again.
passkey-unsupported = This window cannot use passkeys. The request will wait.
passkey-open-in-browser = Open this page in your browser
passkey-needs-script = Passkeys need JavaScript. Turn it on, and load this page again.
passkey-add = Add a passkey
passkey-why = You approve what your agents do with your fingerprint, face or screen lock. No agent can do that for you.
passkeys = Your passkeys
passkey-numbered = Passkey { $number }
passkey-added = Added { $time }
passkey-sign-in-to-add = Sign in again to add a passkey
passkey-lost = Lost your phone? Add a passkey on this device, and then remove the old one. { $marketplace } can also remove them all for you.
passkey-remove-question = Remove this passkey?
passkey-remove-effect = It will no longer approve anything, and you will be signed out everywhere else.
passkey-remove = Remove with passkey
passkey-is-last = This is your only passkey. Add another before you remove it.
sign-out = Sign out
sign-in-again = Sign in again
signed-out = You are signed out

## Consent, and what an agent may do

consent-question = Let { $agent } sell for you?
consent-effect = It can do only what you choose here, and is never told your lowest price. You can stop it at any time.
consent-deny = No, do not connect
consent-allow = Allow with passkey
consent-length = For how long
consent-days = { $days } days
consent-until = Until
agent = Agent
agent-domain = Its address
agent-operator = Says it is run by
agent-contact = If something goes wrong
agent-registered = Registered with { $marketplace }
agent-unregistered = { $marketplace } has not checked who runs this agent. Connect it only if you know its address.
agent-change = What may { $agent } do?
agent-stop = Stop
agent-stop-named = Stop { $agent }
agent-until = { $domain }, until { $date }
tier-auto = Without asking me
tier-ask = Ask me each time
tier-never = Not at all
verb-listing-create = List an item for sale
verb-listing-set_terms = Suggest new terms for a listing
verb-listing-reprice = Change a list price
verb-listing-answer_buyer = Answer buyers with facts that you confirmed
verb-offer-counter = Counter an offer
verb-offer-accept = Accept an offer
verb-deal-commit_to_ship = Promise to hand over a paid item
verb-deal-disclose_passport = Show a buyer an item's inspection reports
verb-deal-accept_deposit = Take a deposit
verb-deal-deliver = Send a digital item that is paid for
verb-deal-refund = Give a buyer their money back
verb-menu-bespoke = Name a price for a job that is not on your menu
verb-bid-reveal = Bid on a buyer's request, which sells the item if it wins

## Asks

ask-listing-create = List this item?
ask-listing-create-effect = Buyers' agents will be able to make offers. None under your lowest price can be accepted. You may be asked about one that is close to it.
ask-listing-create-effect-fixed_price = A buyer can take it at the list price, and you are not asked again. Your lowest price limits how far your agent can lower that.
ask-listing-create-effect-menu = Buyers can order these any number of times, and you are not asked again. Your lowest price is for bids and for jobs that are not on the menu.
ask-listing-set_terms = Change this listing's terms?
ask-listing-set_terms-effect = They apply from now on. A deal that is already agreed keeps its own.
ask-listing-reprice = Change the list price?
ask-listing-reprice-effect = Buyers will see the new price. Your lowest price stays as it is.
ask-listing-reprice-effect-fixed_price = A buyer can take it at this price, and you are not asked again.
ask-listing-answer_buyer = Tell a buyer this?
ask-listing-answer_buyer-effect = It becomes a fact that you have confirmed about the item.
ask-offer-counter = Make this counter-offer?
ask-offer-counter-effect = The buyer is invited to offer this. Nothing is sold until an offer is accepted.
ask-offer-accept = Accept this offer?
ask-offer-accept-effect = The item is reserved while the buyer pays. If they do not, it goes back on sale.
ask-deal-commit_to_ship = Promise to hand this over?
ask-deal-commit_to_ship-effect = The buyer has paid, and will be told that it is coming.
ask-deal-disclose_passport = Show this buyer the item's reports?
ask-deal-disclose_passport-effect = They will see what inspectors have signed about the item.
ask-deal-accept_deposit = Take this deposit?
ask-deal-accept_deposit-effect = It is held while the item is inspected, and goes back to the buyer if the item fails.
ask-deal-refund = Give the buyer their money back?
ask-deal-refund-effect = This cannot be undone. You give up this share, and the buyer gets back all that they paid.
ask-refund-offer = Offer this much back?
ask-refund-offer-effect = { refund-offer-effect }
ask-refund-repay = Pay this much back?
ask-refund-repay-effect = { refund-repay-effect }
ask-menu-bespoke = Do this job at this price?
ask-menu-bespoke-effect = This one buyer can take it, on your menu's terms, and you are not asked again.
ask-bid-reveal = Bid this price?
ask-bid-reveal-effect = If the bid wins, it is sold at this price and you are not asked again. The other bidders see it once bidding is over.
ask-deadline = { $left }. No answer means no.
ask-approve = Approve with passkey
ask-decline = Decline
ask-approved = Approved
ask-declined = Declined
ask-expired = This request ran out of time
ask-refused = This request no longer applies
over-floor = { $difference } over your lowest price of { $floor }
at-floor = Exactly your lowest price
under-floor = This is under your lowest price of { $floor }, so it cannot go through as things stand.
current-floor = Your lowest price
counter = Make a counter-offer
counter-advice = The buyer will see this price. Naming exactly your lowest price gives it away.
counter-amount = Your counter-offer
lower-floor = Lower your lowest price and approve
lower-floor-effect = To approve this, set a lowest price of { $price } or less. It stays in force if no sale follows. Other counter-offers, and other questions about prices near your old lowest price, will end.
lower-floor-amount = Your new lowest price
lower-floor-back = Back to the request
lower-floor-unfit = This listing's other terms do not allow that lowest price now. Change its terms instead.
follow-deal = Follow this deal
see-listing = See the listing

item = Item
description = Description
list-price = List price
their-offer = The buyer offered
delivery = Handed over by
payment = Payment
time-to-complain = The buyer can complain for
hours = { $hours ->
    [one] 1 hour
   *[other] { $hours } hours
}
minutes = { $minutes } minutes
time-to-pay = The buyer must pay within
posted-as = Sold
posted-for = Who can buy
posted-for-anyone = Anyone
price-each = { $price } per { $unit }
format-fixed_price = At a fixed price
format-menu = From a menu
format-rfq = The buyer chooses a quote
format-sealed_bid = The lowest price wins
job = Job
job-lasts = It can be taken for
bid-highest = The buyer pays at most
bid-decided = How it is decided
bid-stands = Decided by
agreed-price = Agreed price
commission = Commission
seller-share = Your share
seller-share-if-taken = Your share if they take it
refund-offered = Partial refund that you offer
refund-given = Refunded to the buyer
repayment-agreed = You agreed to pay back
refund-amount = The amount
refund-offer = Offer a partial refund
refund-offer-effect = If the buyer takes it, they keep the item and you are paid the rest. Until then nothing changes, and a new offer replaces this one.
refund-repay = Pay part of it back
refund-repay-effect = This cannot be undone. The payment provider takes this amount back from you.
schedule-deposit = Deposit
schedule-balance = Balance

## Terms

term-suggested = Your agent suggested this. Check it.
term-low-floor = A lowest price of { $floor } is under half of the list price, { $list }. It could sell for that.
term-missing = { $term } is needed.
term-not-an-amount = { $term } must be an amount in { $currency }, such as { $example }.
term-decimals = { $term } has too many decimals: { $currency } has { $decimals }.
term-too-large = { $term } is too large.
term-ambiguous = { $term } could mean { $large } or about { $small }. Type { $large } or { $exact }.
term-not-a-number = { $term } must be a whole number.
term-not-a-date = { $term } must be a date with its year first, such as 2027-01-31.
term-not-an-option = { $term } must be one of the options.
term-not-in-the-future = { $term } must be in the future.
term-min = { $term } must be at least { $limit }.
term-max = { $term } must be at most { $limit }.
term-too-few = Choose at least { $limit }.
term-too-many = Choose at most { $limit }.
term-days-from-now = { $days } days from now
term-over-list-price = { $term } cannot be more than the list price, { $list }.
term-not-more = { $term } must be more than “{ $other }”.
term-not-less = { $term } must be less than “{ $other }”.

## Listings and offers

listing-draft = Not listed yet
listing-open = On sale
listing-reserved = Reserved for a buyer
listing-sold = Sold
listing-closed = No longer on sale
listing-change = Change the terms
listing-close = Take it off sale
listing-opening = Download proof of the terms that you signed
offer-accept = Accept with passkey
offer-ended = This offer is no longer open
offer-declined = Declined

## Deals

deal-awaiting_payment = Not paid yet
deal-deposit_held = The deposit is held
deal-funded = Paid, and the money is held
deal-shipped = On its way
deal-delivered = Delivered
deal-rejected = The buyer has a complaint
deal-disputed = In dispute
deal-release_due = The money is yours
deal-released = Paid out to you
deal-repaid = You paid it back
deal-frozen-status = The money is frozen
deal-frozen = { $marketplace } has frozen this deal, so no money moves for now. Ask them before you hand anything over.
deal-refund_due = Being refunded
deal-refunded = Refunded
deal-lapsed = Not paid in time
deal-cancelled = Cancelled
deal-let-go = The buyer has accepted the item. You can let go of it.
deal-keep-hold = When you meet, keep hold of the item until this page says that the buyer has accepted it.
deal-not_as_described = The buyer says that the item is not as described.
deal-not_received = The buyer says that they have not received the item.
deal-next = Next, by { $time }: { $step }
deal-history = What has happened
deal-record = Download the signed record
deal-problem = Something is wrong
deal-problem-effect = Cancelling cannot be undone, and gives the buyer their money back even if they have the item. A ruling on what was signed is immediate, can move the money either way, and is final. If you ask a person, the money stays held until they decide.
deal-repay-effect = This cannot be undone. The payment provider takes your whole share back from you, and refunds the buyer.

next-accept_deposit = take the deposit, so that the buyer can pay it.
next-redeem_checkout = the buyer pays. Keep the item until then.
next-pay = the buyer finishes paying. Keep the item until then.
next-cancel_checkout = the unpaid checkout is cancelled, and the item goes back on sale.
next-funds_held = the payment provider confirms the money. Keep the item until then.
next-inspection = the item is inspected.
next-pay_balance = the buyer pays the balance. Keep the item until then.
next-commit_to_ship = promise to hand the item over.
next-hand_over = hand the item over.
next-deliver = your agent sends the file.
next-revise = your agent sends a new version, or you refund the buyer or ask for a ruling.
next-repaid = the payment provider pays the buyer back.
next-delivered = the carrier delivers it.
next-accepted = the buyer confirms what they got.
next-return = the buyer sends it back.
next-released = the payment provider pays you.
next-refund = the payment provider refunds the buyer.
next-ruling = an arbiter decides.
next-unfreeze = the marketplace finishes its review, and the money moves.

step-accept_deposit = Take the deposit
step-commit_to_ship = Promise to hand it over
step-handed_over = I handed it over in person
step-confirmed_return = I have it back: refund the buyer
step-filed = Get a ruling on what was signed
step-disputed = Ask a person to decide
step-repay = Pay the buyer back
step-cancelled = Cancel this deal, and refund any money

## Timelines, which buyers see too

timeline-title = The deal, step by step
timeline-key = A dot is a signed step, and its square is its place in the public log. A diamond is a deadline or a result.
timeline-cut = Earlier steps are in the signed record.
timeline-index = Log #{ $index }
timeline-bid = Bid { $number }
timeline-bids = { $bids ->
    [one] 1 bid
   *[other] { $bids } bids
}
timeline-unlogged = No place in the log yet
timeline-next = The next step is due
lane-buyer = Buyer
lane-seller = Seller
lane-holder = Payments
lane-carrier = Carrier
lane-attester = Inspector
lane-arbiter = Arbiter
lane-marketplace = Marketplace
lane-log = Log

happened-listing-take = The buyer took it as posted
happened-menu-order = The buyer ordered from the menu
happened-request-create-rfq = The buyer asked for quotes, of at most
happened-request-create-sealed_bid = The buyer asked for sealed bids, of at most
happened-request-cancel = The buyer cancelled the request
happened-bid-commit = A seller committed to a sealed price
happened-bid-reveal = A seller revealed their price
happened-bidding_closed = Bidding closed
happened-reveals_closed = Reveals closed
happened-reveals_closed-awarded = Reveals closed, and the lowest price won
happened-award_overdue = The time to choose ran out
happened-request-award-price = The buyer chose a quote, for its price
happened-request-award-fit = The buyer chose a quote, as the best fit
happened-request-award-reputation = The buyer chose a quote, for its seller's record
happened-request-award-speed = The buyer chose a quote, for its speed
happened-request-award-other = The buyer chose a quote
happened-award = The winning bid became a deal
happened-offer-create = The buyer made an offer
happened-offer-counter = The seller countered
happened-offer-accept = The seller accepted
happened-offer-decline = An offer was declined
happened-offer-withdraw = The buyer withdrew an offer
happened-offer_expired = An offer ran out of time
happened-deal-commit_to_ship = The seller promised to hand it over
happened-deal-disclose_passport = The buyer was shown the item's reports
happened-deal-accept_deposit = The seller took the deposit
happened-deal-refund = The seller agreed to give the money back
happened-deal-arbitrate = A ruling was asked for
happened-filed = { happened-deal-arbitrate }
happened-checkout-create = The buyer began to check out
happened-completed = The checkout was completed
happened-canceled = The checkout was cancelled
happened-funds_held = The buyer's money is held
happened-shipped = The carrier collected it
happened-delivered = The carrier delivered it
happened-delivery = The seller delivered it
happened-revision = The seller delivered a new version
happened-received = The buyer signed for it
happened-return-completed = It came back
happened-return = A return is under way
happened-inspection-passed = It passed its inspection
happened-inspection-failed = It failed its inspection
happened-inspection = An inspection is under way
happened-accepted = The buyer accepted it
happened-rejected-not_as_described = The buyer said that it is not as described
happened-rejected-not_received = The buyer said that it never came
happened-released = The payment was released
happened-refund = Money went back to the buyer
happened-handover = The item changed hands
happened-repaid = The buyer was paid back
happened-chargeback = The buyer's bank took money back
happened-chargeback_reversed = The buyer's bank returned the money
happened-refund-amount = The seller offered or agreed to give back
happened-accepted-amount = The buyer kept it, for a refund of
happened-ruling-amount = An arbiter decided that the buyer gets back
happened-expired = The checkout expired
happened-staff-frozen = The marketplace froze the money
happened-staff-unfrozen = The marketplace unfroze the money
happened-staff-disputed = The marketplace opened a dispute
happened-staff-cancelled = The marketplace cancelled the deal
happened-staff-checkout_ended = The marketplace ended the checkout
happened-staff-repayment_waived = The marketplace waived the repayment
happened-note = A registered party added a note
happened-ruling-release = An arbiter decided for the seller
happened-ruling-refund = An arbiter decided for the buyer
happened-cancelled = The seller cancelled the deal
happened-handed_over = The seller said that they handed it over
happened-confirmed_return = The seller confirmed that it came back
happened-disputed = The seller asked for a person to decide
happened-checkout_lapsed = The time to pay ran out
happened-payment_overdue = The time to pay ran out
happened-balance_overdue = The balance was not paid in time
happened-undisputed = The time to complain ran out
happened-not_delivered = The time to deliver ran out
happened-silence = Nothing happened for 30 days
happened-finding-not_paid = Ruled: not shown paid
happened-finding-not_delivered = Ruled: paid, and not shown delivered
happened-finding-closed = Ruled: accepted, and so closed
happened-finding-arrived = Ruled: the buyer signed that it arrived
happened-finding-unacknowledged = Ruled: delivered, and not signed for

ruled-none = No money is held
ruled-held = The money stays held
ruled-release = The money is the seller's
ruled-refund = The money is the buyer's
ruled-staff = A person will decide

outcome-completed = Result: completed
outcome-late = Result: completed late
outcome-buyer_silent = Result: delivered, and the buyer never answered
outcome-not_paid = Result: not paid
outcome-cancelled = Result: cancelled
outcome-not_delivered = Result: not delivered
outcome-nonconforming = Result: not what was promised
outcome-rejected = Result: rejected
outcome-refunded = Result: refunded
outcome-split = Result: split by an arbiter
outcome-partly_refunded = Result: kept, with a partial refund
outcome-charged_back = Result: charged back
outcome-voided = Result: cancelled by the marketplace, and refunded
outcome-not_awarded = Result: no quote was chosen
outcome-disputed = Result: decided by an arbiter

## Home

home-asks = Waiting for you
home-offers = Offers
home-deals = Deals
home-listings = Listings
home-agents = Agents that act for you
home-account = Account
home-more = Show more
home-empty = No agent acts for you, and nothing is waiting.

## When something does not work

problem-title = That did not work
problem-other = This request cannot be used, so nothing was done.
problem-not_found-title = Nothing here
problem-not_found = There is nothing here for the account that you are signed in to.
problem-unavailable = Something is down on our side. Try again in a moment.
problem-upstream_unavailable = { problem-unavailable }
problem-trading_paused = New listings and offers are paused for now, so nothing was done. Try again later.
problem-seller_not_chosen-title = Not available yet
problem-seller_not_chosen = Selling with an agent is not open to your account yet.
problem-grant_revoked = This agent no longer acts for you, so nothing was done.
problem-grant_expired = { problem-grant_revoked }
problem-insufficient_scope = This agent is no longer allowed to do this, so nothing was done.
problem-operator_blocked = The marketplace has blocked this agent, so nothing was done.
problem-not_your_listing = This item is not yours to sell, so nothing was done.
problem-listing_reserved = This item is already in another deal or listing, so nothing was done.
problem-listing_closed = This item is no longer on sale, so nothing was done.
problem-below_floor = This price is under your lowest price, so nothing was done.
problem-invalid_deal_terms = This no longer fits the listing, so nothing was done.
problem-offer_not_open = This is no longer waiting for an answer, so nothing was done.
problem-release_condition_unmet = The deal has moved on, so nothing was done.
problem-checkout_expired = { problem-release_condition_unmet }
problem-other-site = This form was sent from another site, so it was ignored.
problem-stale-page = This page was open too long, or for another account. Open it again.
problem-already-done = This was already done, and was not done again.
problem-choose = Choose one of the options for each question.
problem-passkey = That passkey was not accepted, so nothing was done.
problem-passkey-taken = This passkey has already been added.
problem-passkey-limit = An account can have at most 16 passkeys. Remove one first.
problem-timeline-link = This link is not whole. Ask your agent for it again.
problem-sign-in = Signing in did not work, or took too long. Try again.
