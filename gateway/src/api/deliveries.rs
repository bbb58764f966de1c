//! A digital item's content, on its way from the seller to the buyer.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use rctp_policy::{call::Observed, row::Deal};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    event::Sha256,
    noun::DeliveredContent,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Gateway, store::Content};

const MAX_CONTENT: usize = 1024 * 1024;
/// It writes padding, and reads with or without.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Serialize, JsonSchema)]
pub(crate) struct Delivered {
    delivery: DeliveredContent,
}

impl Gateway {
    /// Content that has the digest which its sender signed. It may come in either alphabet, and in lines.
    pub(super) fn content(&self, signed: &Observed, base64: &str) -> Result<Content, Refusal> {
        let invalid = |content: String| Reason::InvalidRequest.because(content).at("$.content");
        let letters =
            base64.bytes().filter(|letter| !letter.is_ascii_whitespace()).map(|letter| match letter {
                b'-' => b'+',
                b'_' => b'/',
                letter => letter,
            });
        let bytes = BASE64
            .decode(letters.collect::<Vec<_>>())
            .map_err(|_| invalid("The content must be in base64.".into()))?;
        if bytes.len() > MAX_CONTENT {
            return Err(Reason::RequestTooLarge
                .because("The content may have at most 1 MiB.")
                .at("$.content"));
        }
        let sha256 = Sha256(Digest::of(&bytes));
        if signed.event.sha256 != Some(sha256) {
            return Err(invalid(format!(
                "The event's sha256 must be that of the decoded content, {sha256}."
            )));
        }
        Ok(Content { deal: signed.event.deal_id, sha256, base64: BASE64.encode(bytes), at: self.clock.now() })
    }

    pub(crate) async fn delivery(&self, deal: &Deal, version: usize) -> Result<Delivered, Refusal> {
        let versions = deal.deliveries.all();
        let sha256 = version
            .checked_sub(1)
            .and_then(|index| versions.get(index))
            .map(|sent| sent.sha256)
            .ok_or_else(|| {
                Reason::NotFound
                    .because(format!("This deal has had {} deliveries, which count from 1.", versions.len()))
            })?;
        let gone = || {
            Reason::NotFound
                .because("The content is no longer kept: it is over 30 days old, or its seller was erased.")
        };
        Ok(Delivered {
            delivery: DeliveredContent {
                sha256,
                content: self.store.content(deal.id, sha256).await?.ok_or_else(gone)?,
            },
        })
    }
}
