//! What a page can be made of. The template escapes every string, and the page's policy lets no
//! script run but our own files.

use std::sync::Arc;

use askama::Template;
use axum::{
    Extension, Json,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{StatusCode, header};
use rctp_wire::{
    decision::{Reason, Refusal},
    price::Price,
};

use super::{Site, Timeline};

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) signed_in_as: Option<String>,
    pub(crate) title: String,
    /// Of the ask or deal that it shows, by its name in the protocol.
    pub(crate) status: Option<String>,
    /// The sum that the page is about, and a line under it.
    pub(crate) amount: Option<(Price, String)>,
    pub(crate) good_news: Option<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) lead: Vec<String>,
    pub(crate) details: Vec<(String, String)>,
    pub(crate) form: Option<Form>,
    pub(crate) ceremonies: Vec<Ceremony>,
    /// What the tucked buttons do.
    pub(crate) caution: Option<String>,
    /// What was posted, for a button that goes back to the form with all of it.
    pub(crate) to_edit: Vec<(String, String)>,
    pub(crate) deadline: Option<String>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) lists: Vec<List>,
    /// An address that answers 205 once the page is out of date.
    pub(crate) watch: Option<String>,
    /// It is saved to disk, and not served.
    pub(crate) is_file: bool,
}

/// It posts to the page's own address.
pub(crate) struct Form {
    pub(crate) fields: Vec<Field>,
    pub(crate) submit: String,
    pub(crate) deny: Option<String>,
}

pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) label: String,
    pub(crate) input: Input,
    pub(crate) help: String,
    pub(crate) error: Option<String>,
    pub(crate) is_suggested: bool,
}

pub(crate) enum Input {
    Typed {
        kind: &'static str,
        mode: &'static str,
        value: String,
        decimals: Option<u32>,
    },
    /// Radio buttons or checkboxes.
    Options {
        kind: &'static str,
        options: Vec<Choice>,
    },
}

pub(crate) struct Choice {
    pub(crate) value: String,
    pub(crate) label: String,
    pub(crate) is_chosen: bool,
}

/// A button that uses a passkey.
pub(crate) struct Ceremony {
    pub(crate) id: String,
    pub(crate) label: String,
    pub(crate) weight: Weight,
    /// `create` or `get`.
    pub(crate) kind: &'static str,
    pub(crate) action: &'static str,
    pub(crate) options: String,
    pub(crate) ticket: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weight {
    Main,
    Quiet,
    /// Behind one more tap, so that it is not pressed by accident.
    Tucked,
}

pub(crate) struct List {
    pub(crate) title: String,
    pub(crate) items: Vec<Item>,
}

pub(crate) struct Item {
    pub(crate) text: String,
    pub(crate) target: Target,
    pub(crate) note: String,
    pub(crate) amount: Option<Price>,
    pub(crate) button: Option<Button>,
}

pub(crate) enum Target {
    Link(String),
    Code,
    Nothing,
}

pub(crate) struct Button {
    pub(crate) action: String,
    pub(crate) label: String,
    /// For someone who hears the button without its row.
    pub(crate) full_label: String,
}

impl Field {
    pub(crate) fn new(name: &str, label: &str, input: Input) -> Self {
        Self {
            name: name.into(),
            label: label.into(),
            input,
            help: String::new(),
            error: None,
            is_suggested: false,
        }
    }
}

impl Item {
    pub(crate) fn link(text: impl Into<String>, href: impl Into<String>, note: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            target: Target::Link(href.into()),
            note: note.into(),
            amount: None,
            button: None,
        }
    }
}

impl Page {
    pub(crate) fn titled(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub(crate) fn detail(&mut self, label: impl Into<String>, value: impl ToString) {
        self.details.push((label.into(), value.to_string()));
    }

    /// Adds to the links at the page's end.
    pub(crate) fn link(&mut self, text: String, href: impl Into<String>) {
        match self.lists.last_mut().filter(|list| list.title.is_empty()) {
            Some(links) => links.items.push(Item::link(text, href, "")),
            None => self.lists.push(List { title: String::new(), items: vec![Item::link(text, href, "")] }),
        }
    }

    fn has_tucked(&self) -> bool {
        self.ceremonies.iter().any(|ceremony| ceremony.weight == Weight::Tucked)
    }
}

/// [`Site::render`] makes it HTML on its way out.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(Arc::new(self)).into_response()
    }
}

/// Why a page is not shown.
pub(crate) enum Detour {
    Problem(Refusal),
    Elsewhere(String),
}

pub(crate) type Shown = Result<Response, Detour>;

impl<E: Into<Refusal>> From<E> for Detour {
    fn from(error: E) -> Self {
        Self::Problem(error.into())
    }
}

/// A problem that is the pages' own, by its id in the catalogue.
pub(super) fn problem(id: &'static str) -> Refusal {
    Reason::InvalidRequest.because(id)
}

pub(super) fn not_found() -> Refusal {
    Reason::NotFound.because("")
}

pub(super) fn go_to(address: &str) -> Shown {
    Ok(Redirect::to(address).into_response())
}

pub(super) fn download(name: &str, contents: serde_json::Value) -> Shown {
    Ok(([(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.json\""))], Json(contents))
        .into_response())
}

impl IntoResponse for Detour {
    fn into_response(self) -> Response {
        match self {
            Self::Elsewhere(url) => Redirect::to(&url).into_response(),
            Self::Problem(refusal) => (refusal.reason.status(), Extension(refusal)).into_response(),
        }
    }
}

#[derive(Template)]
#[template(path = "page.html")]
struct Framed<'a> {
    site: &'a Site,
    page: &'a Page,
}

impl Site {
    /// Every response from the pages passes through here.
    pub(super) fn render(&self, response: Response) -> Response {
        let (mut head, body) = response.into_parts();
        head.headers.entry(header::CACHE_CONTROL).or_insert(http::HeaderValue::from_static("no-store"));
        head.headers.insert(header::X_CONTENT_TYPE_OPTIONS, http::HeaderValue::from_static("nosniff"));
        let problem = head.extensions.remove::<Refusal>().map(|refusal| Arc::new(self.explain(&refusal)));
        let Some(page) = head.extensions.remove::<Arc<Page>>().or(problem) else {
            return Response::from_parts(head, body);
        };
        let Ok(html) = self.html(&page) else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
        head.headers.remove(header::CONTENT_LENGTH);
        let headers = [
            (header::CONTENT_SECURITY_POLICY, self.policy.as_str()),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        (head, headers, Html(html)).into_response()
    }

    pub(super) fn html(&self, page: &Page) -> askama::Result<String> {
        let mut html = Framed { site: self, page }.render()?;
        // Direction overrides in a name or title could make an amount beside it read backwards.
        html.retain(|letter| !matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'));
        Ok(html)
    }

    /// The rules' refusals are written for agents, so a seller gets the catalogue's words. What it
    /// has none for is an agent's own mistake, which is shown for its builder.
    fn explain(&self, refusal: &Refusal) -> Page {
        let by_reason = |suffix| self.find(&format!("problem-{}{suffix}", refusal.reason), &[]);
        let mut page = Page::titled(by_reason("-title").unwrap_or_else(|| self.say("problem-title")));
        let words = self.find(&refusal.content, &[]).or_else(|| by_reason(""));
        page.warnings
            .push(words.unwrap_or_else(|| format!("{} {}", self.say("problem-other"), refusal.content)));
        page.link(self.say("go-home"), "/rctp");
        page
    }
}
