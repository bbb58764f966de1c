//! Signing a request over the components that UCP requires.

use http::{HeaderMap, HeaderValue};
use sfv::{BareItem, DictionarySerializer, InnerList, Item, key_ref, string_ref};

use super::{Message, required_components, signature_base};
use crate::{digest::Digest, header, key::SigningKey, time::Timestamp};

/// The request could not be signed.
#[derive(Debug, thiserror::Error)]
#[error("cannot sign the request: {0}")]
pub struct SignError(String);

fn failed(error: impl ToString) -> SignError {
    SignError(error.to_string())
}

/// The message's headers, with `Content-Digest`, `Signature-Input` and `Signature` added. Headers
/// named in `also` are covered beside the required ones.
pub fn sign(
    message: &Message<'_>,
    also: &[&'static str],
    key: &SigningKey,
    created: Timestamp,
) -> Result<HeaderMap, SignError> {
    let mut headers = message.headers.clone();
    if !message.body.is_empty() {
        headers.insert(header::CONTENT_DIGEST, bytes_field("sha-256", &Digest::of(message.body).0)?);
    }
    let message = Message { headers: &headers, ..*message };

    let components = required_components(&message).chain(also.iter().copied());
    let mut input = InnerList::new(components.map(|name| Item::new(string_ref(name).to_owned())).collect());
    let created = sfv::Integer::try_from(created.unix()).map_err(failed)?;
    let keyid = sfv::String::from_string(key.public().thumbprint().to_string());
    input.params.insert(key_ref("created").to_owned(), BareItem::Integer(created));
    input.params.insert(key_ref("keyid").to_owned(), keyid.map_err(|e| failed(e.0))?.into());

    let signature = key.sign(&signature_base(&message, &input).map_err(failed)?).map_err(failed)?;
    let mut inputs = DictionarySerializer::new();
    inputs.member(key_ref("sig1"), &input.into());
    headers.insert(header::SIGNATURE_INPUT, finished(inputs)?);
    headers.insert(header::SIGNATURE, bytes_field("sig1", &signature)?);
    Ok(headers)
}

fn bytes_field(name: &str, bytes: &[u8]) -> Result<HeaderValue, SignError> {
    let mut field = DictionarySerializer::new();
    field.bare_item(key_ref(name), bytes);
    finished(field)
}

fn finished(field: DictionarySerializer<String>) -> Result<HeaderValue, SignError> {
    HeaderValue::try_from(field.finish().unwrap_or_default()).map_err(failed)
}
