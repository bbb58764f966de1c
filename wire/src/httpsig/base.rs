//! The signature base: the exact bytes that a signature covers (RFC 9421, section 2).

use std::{borrow::Cow, collections::BTreeMap};

use http::{HeaderMap, Method};
use sfv::{BareItem, Dictionary, FieldType, InnerList, Item, ItemSerializer, List, ListSerializer, Parser};
use url::{Position, Url, form_urlencoded};

/// The most components that one signature may cover.
const MAX_COMPONENTS: usize = 64;

/// What a signature can cover.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub method: &'a str,
    pub scheme: &'a str,
    /// In lower case, with no default port.
    pub authority: &'a str,
    /// The path and query as they were on the wire.
    pub target: &'a str,
    /// Only a response has one.
    pub status: Option<u16>,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// A request that is about to be sent to `url`.
    pub fn request(method: &'a Method, url: &'a Url, headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        Self {
            method: method.as_str(),
            scheme: url.scheme(),
            authority: &url[Position::BeforeHost..Position::AfterPort],
            target: &url[Position::BeforePath..Position::AfterQuery],
            status: None,
            headers,
            body,
        }
    }

    fn path(&self) -> &str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    pub(super) fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }
}

/// A covered component that cannot be built from the message.
#[derive(Debug, thiserror::Error)]
#[error("the covered component {component} {problem}")]
pub struct BaseError {
    component: String,
    problem: &'static str,
}

/// Builds the base for one member of `Signature-Input`. Its parameters stay in the order that they
/// came in, unknown ones too, because the signer signed them that way.
pub fn signature_base(message: &Message<'_>, input: &InnerList) -> Result<Vec<u8>, BaseError> {
    let mut base = Vec::with_capacity(768);
    let mut parsed = Parsed::default();
    for (index, component) in input.items.iter().enumerate() {
        let identifier = component.serialize();
        let value = if index == MAX_COMPONENTS {
            Err("is past the limit of 64 components")
        } else if input.items.iter().take(index).any(|earlier| earlier == component) {
            Err("is listed twice")
        } else {
            value_of(message, component, &mut parsed)
        };
        match value {
            Ok(value) => [identifier.as_bytes(), b": ", &value, b"\n"]
                .iter()
                .for_each(|part| base.extend_from_slice(part)),
            Err(problem) => return Err(BaseError { component: identifier, problem }),
        }
    }
    let mut list = ListSerializer::new();
    let mut inner = list.inner_list();
    inner.items(&input.items);
    inner.finish().parameters(&input.params);
    base.extend(b"\"@signature-params\": ");
    base.extend(list.finish().unwrap_or_default().as_bytes());
    Ok(base)
}

/// A header field's value, with its lines joined in order.
pub fn field<'a>(headers: &'a HeaderMap, name: &str) -> Option<Cow<'a, [u8]>> {
    let mut lines = headers.get_all(name).into_iter().map(|line| line.as_bytes().trim_ascii());
    let mut value = Cow::Borrowed(lines.next()?);
    for line in lines {
        value.to_mut().extend([b", ", line].concat());
    }
    Some(value)
}

type Value<'a> = Result<Cow<'a, [u8]>, &'static str>;

/// What many components can each take a part of. Parsing it for each would let one request buy
/// hundreds of passes over its own head, before any key is checked.
#[derive(Default)]
struct Parsed<'a> {
    query: Option<Vec<(String, Cow<'a, str>)>>,
    dictionaries: BTreeMap<&'a str, Option<Dictionary>>,
}

fn value_of<'a>(message: &'a Message<'_>, component: &'a Item, parsed: &mut Parsed<'a>) -> Value<'a> {
    let name = component.bare_item.as_string().ok_or("is not a string")?.as_str();
    let mut params = component.params.iter().map(|(key, value)| (key.as_str(), value));
    let owned = |text: String| Ok(Cow::Owned(text.into_bytes()));
    let borrowed = |text: &'a str| Ok(Cow::Borrowed(text.as_bytes()));
    match (name, params.next(), params.next()) {
        ("@method", None, _) => borrowed(message.method),
        ("@scheme", None, _) => borrowed(message.scheme),
        ("@authority", None, _) => borrowed(message.authority),
        ("@request-target", None, _) => borrowed(message.target),
        ("@path", None, _) => borrowed(message.path()),
        ("@query", None, _) => owned(format!("?{}", message.query())),
        ("@target-uri", None, _) => {
            owned(format!("{}://{}{}", message.scheme, message.authority, message.target))
        }
        ("@status", None, _) => owned(message.status.ok_or("is for responses")?.to_string()),
        ("@query-param", Some(("name", BareItem::String(name))), None) => {
            let pairs = form_urlencoded::parse(message.query().as_bytes());
            let pairs = pairs.map(|(key, value)| (encode(&key), value));
            owned(query_param(parsed.query.get_or_insert_with(|| pairs.collect()), name.as_str())?)
        }
        _ if name.starts_with('@') => Err("is not one that RFC 9421 defines for a request"),
        _ if name.bytes().any(|byte| byte.is_ascii_uppercase()) => Err("must be in lower case"),
        (_, first, second) => {
            let value = field(message.headers, name).ok_or("is not in the request")?;
            // Were a flag to take any value, one field could be listed under any number of names.
            match (first, second) {
                (None, _) => Ok(value),
                (Some(("key", BareItem::String(key))), None | Some(("sf", BareItem::Boolean(true))))
                | (Some(("sf", BareItem::Boolean(true))), Some(("key", BareItem::String(key)))) => {
                    let parse = || Parser::new(&*value).parse().ok();
                    let dictionary = parsed.dictionaries.entry(name).or_insert_with(parse).as_ref();
                    owned(member(dictionary, key.as_str()).ok_or("names no member of that field")?)
                }
                (Some(("sf", BareItem::Boolean(true))), None) => {
                    owned(strict(&value).ok_or("is not a structured field")?)
                }
                (Some(("bs", BareItem::Boolean(true))), None) => owned(wrapped(message.headers, name)),
                _ => Err("has a parameter that is not supported"),
            }
        }
    }
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

fn query_param(pairs: &[(String, Cow<'_, str>)], name: &str) -> Result<String, &'static str> {
    let mut values = pairs.iter().filter(|(key, _)| key == name);
    match (values.next(), values.next()) {
        (Some((_, value)), None) => Ok(encode(value)),
        _ => Err("must be in the query exactly once"),
    }
}

fn member(dictionary: Option<&Dictionary>, key: &str) -> Option<String> {
    let mut list = ListSerializer::new();
    list.member(dictionary?.get(key)?);
    list.finish()
}

/// Text that parses as both a list and a dictionary is serialised alike by both.
fn strict(value: &[u8]) -> Option<String> {
    match Parser::new(value).parse::<List>() {
        Ok(list) => list.serialize(),
        Err(_) => Parser::new(value).parse::<Dictionary>().ok()?.serialize(),
    }
}

fn wrapped(headers: &HeaderMap, name: &str) -> String {
    let lines = headers.get_all(name).into_iter();
    let lines = lines.map(|line| ItemSerializer::new(line.as_bytes().trim_ascii()).finish());
    lines.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn base(input: &str) -> Result<String, BaseError> {
        let url = "https://shop.example/?a=1&b=2".parse().unwrap();
        let lines = [("x", "a=3, b=4"), ("y", "a=5")];
        let headers = lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let list: List = Parser::new(input).parse().unwrap();
        let sfv::ListEntry::InnerList(input) = &list[0] else { panic!("expected an inner list") };
        let base = signature_base(&Message::request(&Method::GET, &url, &headers.collect(), b""), input)?;
        Ok(String::from_utf8(base).unwrap())
    }

    #[test]
    fn components_that_share_a_parse_each_get_their_own_part() {
        let query = r#""@query-param";name="a" "@query-param";name="b""#;
        let base = base(&format!(r#"({query} "x";key="a" "x";key="b" "y";key="a")"#)).unwrap();
        assert_eq!(base.lines().take(5).filter_map(|line| line.chars().last()).collect::<String>(), "12345");
    }

    #[test]
    fn a_flag_takes_no_value() {
        assert!(base(r#"("x";sf "x";bs)"#).is_ok());
        for input in [r#"("x";sf=1)"#, r#"("x";bs=?0)"#, r#"("x";key="a";sf=1)"#] {
            assert!(base(input).is_err(), "{input}");
        }
    }
}
