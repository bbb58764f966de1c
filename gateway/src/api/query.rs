//! A read's query, and the page of a list that it asks for.

use rctp_wire::{
    decision::{Reason, Refusal},
    noun::Pagination,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use crate::store::Page;

pub(super) const MAX_PAGE: u16 = 100;

pub(crate) fn parse_query<T: DeserializeOwned>(query: &[u8]) -> Result<T, Refusal> {
    let fields = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query));
    serde_path_to_error::deserialize(fields)
        .map_err(|error| Reason::InvalidRequest.because(format!("Mend the query: {error}.")))
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query {
    #[schemars(skip)]
    pub(crate) listing_id: Option<String>,
    #[schemars(skip)]
    pub(crate) q: Option<String>,
    #[schemars(skip)]
    pub(crate) buyer_ref: Option<rctp_wire::request::Text<200>>,
    /// The last page's `pagination.cursor`.
    #[serde(alias = "after")]
    pub(crate) cursor: Option<String>,
    /// At most 100, which is the default.
    pub(crate) limit: Option<u32>,
}

impl Query {
    pub(crate) fn cursor<T: std::str::FromStr>(&self) -> Result<Option<T>, Refusal> {
        self.cursor
            .as_deref()
            .filter(|text| !text.is_empty())
            .map(|text| text.parse().map_err(|_| bad_cursor()))
            .transpose()
    }

    pub(crate) fn size(&self) -> usize {
        self.limit.unwrap_or(u32::MAX).clamp(1, MAX_PAGE.into()) as usize
    }

    /// One row more than the page, to learn whether there is a next.
    pub(crate) fn page(&self) -> Result<Page, Refusal> {
        Ok(Page { after: self.cursor()?, limit: self.size() as i64 + 1 })
    }

    pub(crate) fn cut<Id, Own: ToString>(&self, ids: &mut Vec<Id>, own: impl Fn(&Id) -> Own) -> Pagination {
        let has_next_page = ids.len() > self.size();
        ids.truncate(self.size());
        Pagination {
            has_next_page,
            cursor: ids.last().filter(|_| has_next_page).map(|id| own(id).to_string()),
        }
    }
}

pub(super) fn bad_cursor() -> Refusal {
    Reason::InvalidRequest.because("This cursor is not from this list. Send pagination.cursor as it came.")
}
