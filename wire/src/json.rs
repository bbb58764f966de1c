//! Reading JSON from strangers, and writing it canonically.

use std::{borrow::Cow, cell::Cell, collections::HashSet, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

/// The deepest nesting that is read.
pub const MAX_DEPTH: usize = 32;
/// serde_json reads a string under such a name as the JSON inside it, which [`check`] has not seen.
const RESERVED: &str = "$serde_json::private::";

/// Why a document was refused, and where.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct JsonError {
    /// A JSONPath, such as `$.deal_terms.price`.
    pub path: String,
    pub problem: String,
    /// Whether the bytes were JSON as far as they were read.
    pub is_json: bool,
}

/// Reads a JSON object into `T`, after [`check`].
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    check(bytes)?;
    if bytes.trim_ascii_start().first() != Some(&b'{') {
        let problem = "expected a JSON object".to_owned();
        return Err(JsonError { path: "$".into(), problem, is_json: true });
    }
    // Tracking the path costs time, so only a document that failed is read that way.
    serde_json::from_slice(bytes).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
            .map_err(|error| located(error.path(), error.inner()))
    })
}

/// Refuses what is not JSON, is nested too deeply, or repeats a member name. Parsers disagree on
/// which repeat wins, so one would let a caller show us one thing and the upstream another.
pub fn check(bytes: &[u8]) -> Result<(), JsonError> {
    let trail = Cell::new(String::new());
    let mut input = serde_json::Deserializer::from_slice(bytes);
    Walk { depth: 0, trail: &trail }.deserialize(&mut input).and_then(|()| input.end()).map_err(|error| {
        JsonError { path: format!("${}", trail.take()), problem: error.to_string(), is_json: error.is_data() }
    })
}

/// The RFC 8785 form of a value.
pub fn canonical<T: Serialize>(value: &T) -> serde_json::Result<Vec<u8>> {
    serde_json_canonicalizer::to_vec(value)
}

fn located(path: &serde_path_to_error::Path, error: &serde_json::Error) -> JsonError {
    let mut path = if path.iter().len() == 0 { "$".to_owned() } else { format!("$.{path}") };
    let problem = error.to_string();
    if let Some(name) = problem.strip_prefix("missing field `").and_then(|p| p.split('`').next()) {
        path = format!("{path}.{name}");
    }
    JsonError { path, problem, is_json: true }
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    depth: usize,
    /// The path to a fault, built as the error travels outward.
    trail: &'a Cell<String>,
}

impl Walk<'_> {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("JSON may be nested at most {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    fn failed_under(self, step: fmt::Arguments<'_>) {
        self.trail.set(format!("{step}{}", self.trail.take()));
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

macro_rules! accept_scalars {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    accept_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        for index in 0_usize.. {
            let item = items.next_element_seed(inner);
            if item.inspect_err(|_| self.failed_under(format_args!("[{index}]")))?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        let mut names = HashSet::new();
        while let Some(name) = members.next_key::<Name<'de>>()? {
            if name.0.starts_with(RESERVED) {
                Err(de::Error::custom("this member name is reserved"))
            } else if names.insert(name.clone()) {
                members.next_value_seed(inner)
            } else {
                Err(de::Error::custom("this member name is repeated"))
            }
            .inspect_err(|_| self.failed_under(format_args!(".{}", name.0)))?;
        }
        Ok(())
    }
}
