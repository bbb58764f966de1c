//! Whole deals, played over HTTP by two agents and a seller, with each call and its decision printed.

mod digital;
mod formats;
mod goods;
mod mandate;
mod proof;
mod split;
mod stage;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use rctp_client::Transport;

use self::stage::Stage;
use super::{Info, Person, play_agent};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Story {
    /// From consent to released funds.
    #[default]
    Deal,
    /// The item is not as described, goes back, and is refunded.
    Refund,
    /// The buyer adds shipping and a voucher, complains, and gets part of the payment back by a ruling.
    Split,
    /// A deposit, an inspection, and the balance.
    Vehicle,
    /// A poem is delivered, disputed, revised and accepted.
    Digital,
    /// The buyer signs for a poem and then says that it never came, and the arbiter rules.
    Dispute,
    /// A buyer takes an item as it is posted.
    FixedPrice,
    /// A buyer finds a menu by its label, and orders from it.
    Menu,
    /// Three sellers quote, and the buyer chooses.
    Rfq,
    /// Three sellers bid, and the lowest price wins by rule.
    SealedBid,
    /// The first story, with each call as an MCP tool.
    Mcp,
    /// The first story, with each call as an A2A message.
    A2a,
    /// The buyer's agent pays under an AP2 mandate, after trying without one and with the wrong one.
    Ap2,
    /// Only puts an item on sale, for an agent of your own to bid on.
    Listing,
}

#[derive(clap::Args)]
pub struct Options {
    /// Save the record, its last receipt and the gateway's keys in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Save the public export of outcomes, for `rctp audit`
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Be the seller yourself, in a browser
    #[arg(long)]
    browser: bool,
}

pub async fn play(info: &Info, story: Story, options: &Options, out: &mut (dyn Write + Send)) -> Result<()> {
    let person = if options.browser { None } else { Some(Person::sign_in(info, "demo").await?) };
    let transport = match story {
        Story::Mcp => Transport::Mcp,
        Story::A2a => Transport::A2a,
        _ => Transport::Rest,
    };
    let seller = play_agent(info, "seller-agent")?.over(transport);
    let buyer =
        play_agent(info, if story == Story::Ap2 { "ap2-agent" } else { "buyer-agent" })?.over(transport);
    let mut stage = Stage { info, out, person, seller, buyer };
    stage.connect().await?;
    let listing = stage.list(story).await?;
    if story == Story::Listing {
        writeln!(stage.out, "\nOn sale: {}", listing.id)?;
    } else {
        let deal = match story {
            Story::FixedPrice => stage.take(&listing).await?,
            Story::Menu => stage.order(&listing).await?,
            Story::Rfq | Story::SealedBid => stage.bid(listing, story).await?,
            _ => stage.negotiate(&listing).await?,
        };
        stage.pay(&deal, story).await?;
        match story {
            Story::Digital => stage.deliver_and_revise(deal.id).await?,
            Story::Dispute => stage.deliver_and_dispute(deal.id).await?,
            Story::Split => stage.dispute_and_split(deal.id).await?,
            Story::Menu => stage.deliver_and_accept(deal.id).await?,
            _ => stage.hand_over(deal.id, story).await?,
        }
        stage.show_record(&deal, story, options.out.as_deref()).await?;
    }
    match &options.export {
        Some(file) => stage.save_export(file).await,
        None => Ok(()),
    }
}
