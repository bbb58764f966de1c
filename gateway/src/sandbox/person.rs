//! A seller with no browser. It reads the real pages, fills in their forms, and signs with a
//! software passkey, so the controls take no way round the checks that a person meets.

use std::{collections::BTreeMap, fs::File};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::header::{COOKIE, LOCATION, ORIGIN, SET_COOKIE};
use rctp_wire::digest::Digest;
use scraper::{ElementRef, Html, Selector};
use serde_json::{Value, json};
use url::Url;

use super::{Info, authenticator::Authenticator, controls::SIGN_IN, kept};

/// Values for a page's form, by field: tiers by verb, and terms by name with amounts in minor units.
pub type Answers = BTreeMap<String, String>;

pub struct Person {
    origin: String,
    http: reqwest::Client,
    cookie: String,
    pub passkey: Authenticator,
}

/// Where a request ended up.
enum Visit {
    Page(Page),
    /// It was sent off our pages, back to an agent.
    Left(Url),
}

struct Page {
    url: Url,
    title: String,
    /// Of the ask or deal that it shows.
    status: Option<String>,
    forms: Vec<Form>,
}

#[derive(Clone)]
struct Form {
    id: String,
    action: Url,
    inputs: Vec<Input>,
    passkey_options: Option<Value>,
}

#[derive(Clone)]
struct Input {
    name: String,
    /// What the form would send for it as it stands.
    value: Option<String>,
    decimals: Option<usize>,
}

impl Person {
    /// Signs in by name, and enrols this name's passkey the first time.
    pub async fn sign_in(info: &Info, name: &str) -> Result<Self> {
        let file = info.dir.join(format!("seller-{:032x}", Digest::of(name.trim().to_lowercase()).short()));
        let lock = File::create(file.with_extension("lock"))?;
        let passkey = lock
            .lock()
            .map_err(Into::into)
            .and_then(|()| kept(&file.with_extension("json"), Authenticator::generate))?;
        drop(lock);
        let http = super::plain_client()?;
        let mut person = Self { origin: info.url.clone(), http, cookie: String::new(), passkey };
        person.visit(person.url(SIGN_IN)?, Some(&[("name".into(), name.into())])).await?;

        let enrolment = person.open("/rctp/passkeys").await?.page()?.form("enrol")?;
        if !person.passkey.is_among(enrolment.passkey_options.as_ref()) {
            person.submit(&enrolment, &Answers::new()).await?;
        }
        Ok(person)
    }

    /// Gives consent, or approves an ask.
    pub async fn approve(&mut self, url: &str, answers: &Answers) -> Result<Value> {
        let mut visit = self.open(url).await?;
        match &visit {
            Visit::Page(page) if page.form("details").is_ok() => {
                visit = self.submit(&page.form("details")?, answers).await?
            }
            _ => ensure!(
                answers.is_empty() || matches!(visit, Visit::Left(_)),
                "this page asks for no terms or tiers"
            ),
        }
        self.finish(visit, "approve").await
    }

    pub async fn decline(&mut self, url: &str) -> Result<Value> {
        let visit = match self.open(url).await? {
            Visit::Page(page) if page.url.path().starts_with("/rctp/oauth/") => {
                self.visit(page.url, Some(&[("deny".into(), "1".into())])).await?
            }
            visit => visit,
        };
        self.finish(visit, "decline").await
    }

    /// Signs a step on a deal's page, such as `cancelled`.
    pub async fn sign_step(&mut self, deal: &str, step: &str) -> Result<Value> {
        let form = self.open(&format!("/rctp/deals/{deal}")).await?.page()?.form(step)?;
        let page = self.submit(&form, &Answers::new()).await?.page()?;
        Ok(json!({"deal_id": deal, "status": page.status}))
    }

    /// Removes another of this seller's passkeys, by the `id` in its `passkey.added` event.
    pub async fn remove_passkey(&mut self, id: &str) -> Result<()> {
        let form = self.open(&format!("/rctp/passkeys/{id}")).await?.page()?.form("remove")?;
        self.submit(&form, &Answers::new()).await.map(drop)
    }

    /// Stops every agent that acts for this seller.
    pub async fn revoke(&mut self) -> Result<Value> {
        let mut revoked = Vec::new();
        for form in self.open("/rctp").await?.page()?.forms {
            if let Some(grant) =
                form.action.path().strip_prefix("/rctp/grants/").and_then(|rest| rest.strip_suffix("/revoke"))
            {
                self.submit(&form, &Answers::new()).await?;
                revoked.push(grant.to_owned());
            }
        }
        Ok(json!({"revoked": revoked}))
    }

    /// The body of one of the seller's pages or downloads.
    pub async fn read(&self, url: &str) -> Result<String> {
        Ok(self.http.get(self.url(url)?).header(COOKIE, &self.cookie).send().await?.text().await?)
    }

    async fn finish(&mut self, mut visit: Visit, button: &str) -> Result<Value> {
        if let Visit::Page(page) = &visit {
            visit = self.submit(&page.form(button)?, &Answers::new()).await?;
        }
        Ok(match visit {
            Visit::Left(url) => json!({"redirect": url}),
            Visit::Page(page) => {
                json!({"approval_id": page.url.path().rsplit('/').next(), "status": page.status})
            }
        })
    }

    async fn submit(&mut self, form: &Form, answers: &Answers) -> Result<Visit> {
        let mut fields = form.filled(answers)?;
        if let Some(options) = &form.passkey_options {
            let sign = if form.id == "enrol" { Authenticator::create } else { Authenticator::get };
            fields.insert(0, ("credential".into(), sign(&self.passkey, options, &self.origin)?.to_string()));
        }
        self.visit(form.action.clone(), Some(&fields)).await
    }

    async fn open(&mut self, url: &str) -> Result<Visit> {
        self.visit(self.url(url)?, None).await
    }

    fn url(&self, address: &str) -> Result<Url> {
        let url = Url::parse(&self.origin)?.join(address.trim())?;
        ensure!(
            url.origin().ascii_serialization() == self.origin,
            "{url} is not a page of the sandbox at {}",
            self.origin
        );
        Ok(url)
    }

    /// Follows redirects for as long as they stay on our pages. A page that refuses is an error.
    async fn visit(&mut self, mut url: Url, mut form: Option<&[(String, String)]>) -> Result<Visit> {
        for _ in 0..8 {
            let request = match form.take() {
                Some(fields) => self.http.post(url.clone()).header(ORIGIN, &self.origin).form(fields),
                None => self.http.get(url.clone()),
            };
            let response =
                request.header(COOKIE, &self.cookie).send().await.context("the sandbox does not answer")?;
            let header =
                |name| response.headers().get(name).and_then(|value: &http::HeaderValue| value.to_str().ok());
            if let Some(cookie) = header(SET_COOKIE).and_then(|cookie| cookie.split(';').next()) {
                self.cookie = cookie.to_owned();
            }
            let Some(location) = header(LOCATION) else {
                let is_ok = response.status().is_success();
                return Page::read(url, &response.text().await?, is_ok).map(Visit::Page);
            };
            url = url.join(location)?;
            if url.query_pairs().any(|(name, _)| name == "iss") {
                return Ok(Visit::Left(url));
            }
            url = self.url(url.as_str())?;
        }
        bail!("the pages redirect without end")
    }
}

impl Visit {
    fn page(self) -> Result<Page> {
        match self {
            Self::Page(page) => Ok(page),
            Self::Left(url) => bail!("the page redirects to {url}"),
        }
    }
}

impl Page {
    fn read(url: Url, html: &str, is_ok: bool) -> Result<Self> {
        let html = Html::parse_document(html);
        let texts = |css| {
            Ok::<_, anyhow::Error>(
                select(html.root_element(), css)?
                    .iter()
                    .flat_map(|found| found.text())
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let title = texts("h1, main > .warning:not([hidden])")?;
        if !is_ok {
            let problem = texts("main > .warning:not([hidden]), fieldset .warning")?;
            bail!("{}", if problem.is_empty() { "there is no such page" } else { &problem });
        }
        let forms = select(html.root_element(), "form")?
            .into_iter()
            .map(|form| Form::read(form, &url))
            .collect::<Result<_>>()?;
        let status = select(html.root_element(), "main")?
            .first()
            .and_then(|main| main.attr("data-status"))
            .map(str::to_owned);
        Ok(Self { url, title, status, forms })
    }

    fn form(&self, id: &str) -> Result<Form> {
        let form = self.forms.iter().find(|form| form.id == id).cloned();
        form.with_context(|| format!("the page does not offer `{id}`. It says: {}", self.title))
    }
}

impl Form {
    fn read(form: ElementRef<'_>, page: &Url) -> Result<Self> {
        let input = |input: ElementRef<'_>| {
            let is_sent =
                !matches!(input.attr("type"), Some("radio" | "checkbox")) || input.attr("checked").is_some();
            Input {
                name: input.attr("name").unwrap_or_default().to_owned(),
                value: input.attr("value").filter(|_| is_sent).map(str::to_owned),
                decimals: input.attr("data-decimals").and_then(|decimals| decimals.parse().ok()),
            }
        };
        Ok(Self {
            id: form.attr("id").unwrap_or_default().to_owned(),
            action: page.join(form.attr("action").unwrap_or_default())?,
            inputs: select(form, "input")?.into_iter().map(input).collect(),
            passkey_options: form.attr("data-options").map(serde_json::from_str).transpose()?,
        })
    }

    fn filled(&self, answers: &Answers) -> Result<Vec<(String, String)>> {
        let untouched = self.inputs.iter().filter(|input| !answers.contains_key(&input.name));
        let mut fields: Vec<_> =
            untouched.filter_map(|input| Some((input.name.clone(), input.value.clone()?))).collect();
        for (name, answer) in answers {
            let Some(input) = self.inputs.iter().find(|input| input.name == *name) else {
                let mut names: Vec<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
                names.dedup();
                bail!("the page has no {name}. It has: {}", names.join(", "));
            };
            fields.extend(input.typed(answer)?.into_iter().map(|value| (name.clone(), value)));
        }
        Ok(fields)
    }
}

impl Input {
    /// An answer as a person would enter it. A list is JSON, or has commas between its items.
    fn typed(&self, answer: &str) -> Result<Vec<String>> {
        let Some(decimals) = self.decimals else {
            let listed = || {
                answer.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
            };
            return Ok(serde_json::from_str(answer).unwrap_or_else(|_| listed()));
        };
        let amount: u64 = answer
            .trim()
            .parse()
            .with_context(|| format!("{} must be in minor units, such as 40000", self.name))?;
        let scale = 10_u64.pow(decimals as u32);
        // The final zeros keep three decimals from reading as a group of thousands.
        Ok(vec![format!("{}.{:0decimals$}0000", amount / scale, amount % scale)])
    }
}

fn select<'a>(within: ElementRef<'a>, css: &str) -> Result<Vec<ElementRef<'a>>> {
    Ok(within.select(&Selector::parse(css).map_err(|error| anyhow!("{error}"))?).collect())
}
