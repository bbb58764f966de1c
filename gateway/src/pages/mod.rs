//! The sellers' pages: the only place where a grant or terms are made, and an ask is answered.

/// A string from the catalogue, with its arguments.
macro_rules! say {
    ($site:expr, $id:expr $(, $name:ident = $value:expr)*) => {
        $site.format(&$id, &[$((stringify!($name), $crate::pages::site::argument(&$value))),*])
    };
}

mod amount;
mod amount_form;
mod approval;
mod consent;
mod counter;
mod deal;
mod devices;
mod home;
mod listing;
mod lower_floor;
mod oidc;
mod passkey;
mod refund;
mod session;
mod sheet;
mod site;
mod terms_form;
mod timeline;
pub(crate) mod view;
mod words;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    middleware::map_response_with_state,
    routing::{get, post},
};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};

pub(crate) use self::{
    session::{Account, SameOrigin},
    site::Site,
    timeline::Timeline,
};
use crate::{Gateway, gateway::Routes};

/// `extra` routes may answer with pages too.
pub(crate) fn routes(gateway: &Arc<Gateway>, extra: Routes) -> Routes {
    let asset = |kind: &'static str, bytes: Vec<u8>| {
        // The policy is for an SVG logo that is opened by itself.
        let headers = [
            (CONTENT_TYPE, kind),
            (CACHE_CONTROL, "public, max-age=300"),
            (CONTENT_SECURITY_POLICY, "sandbox"),
        ];
        get(async move || (headers, bytes))
    };
    let (logo_type, logo) = gateway.site.logo.clone().unwrap_or(("text/plain", Vec::new()));
    Router::new()
        .route("/rctp", get(home::show))
        .route("/rctp/", get(home::show))
        .route("/rctp/sign-in", get(session::open_link))
        .route("/rctp/sign-out", post(session::sign_out))
        .route("/rctp/oidc", get(oidc::start))
        .route("/rctp/oidc/callback", get(oidc::finish))
        .route("/rctp/passkeys", get(devices::show).post(devices::enrol))
        .route("/rctp/passkeys/{id}", get(devices::offer_removal))
        .route("/rctp/sign", post(passkey::sign))
        .route("/rctp/oauth/authorize", get(consent::show).post(consent::review))
        .route("/rctp/grants/{id}", get(consent::show_grant).post(consent::review_grant))
        .route("/rctp/grants/{id}/revoke", post(consent::revoke))
        .route("/rctp/approvals/{id}", get(approval::show).post(approval::review))
        .route("/rctp/approvals/{id}/floor", get(lower_floor::show_form).post(lower_floor::review_form))
        .route("/rctp/listings/{id}", get(listing::show))
        .route("/rctp/listings/{id}/terms", get(listing::show_terms).post(listing::review_terms))
        .route("/rctp/listings/{id}/opening", get(listing::opening))
        .route("/rctp/offers/{id}", get(listing::offer))
        .route("/rctp/offers/{id}/counter", get(counter::show_form).post(counter::review_form))
        .route("/rctp/deals/{id}", get(deal::show))
        .route("/rctp/deals/{id}/since/{entries}", get(deal::has_changed))
        .route("/rctp/deals/{id}/refund", get(refund::show_form).post(refund::review_form))
        .route("/rctp/deals/{id}/record", get(deal::record))
        .route("/rctp/deals/{id}/opening", get(deal::opening))
        .route("/rctp/timelines/{id}", get(timeline::show))
        .route("/rctp/assets/style.css", asset("text/css; charset=utf-8", gateway.site.style.clone().into()))
        .route(
            "/rctp/assets/passkey.js",
            asset("text/javascript", include_bytes!("../../assets/passkey.js").into()),
        )
        .route(
            "/rctp/assets/watch.js",
            asset("text/javascript", include_bytes!("../../assets/watch.js").into()),
        )
        .route("/rctp/assets/logo", asset(logo_type, logo))
        .merge(extra)
        .layer(map_response_with_state(
            gateway.clone(),
            async |State(gateway): State<Arc<Gateway>>, response| gateway.site.render(response),
        ))
}

/// A posted form's fields, or a query's, in order.
pub(crate) struct Posted(Vec<(String, String)>);

impl Posted {
    pub(crate) fn parse(body: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(body).into_owned().collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether it came from a review's "Change something". No term's name can start with a dash.
    fn wants_editing(&self) -> bool {
        !self.get("-edit").is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }
}

/// The id in a page's path. One that does not parse names nothing.
struct Id<T>(T);

impl<T: std::str::FromStr + Default, S: Sync + Send> axum::extract::FromRequestParts<S> for Id<T> {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(head: &mut http::request::Parts, state: &S) -> Result<Self, Self::Rejection> {
        let params = axum::extract::RawPathParams::from_request_parts(head, state).await;
        Ok(Self(params.iter().flatten().next().and_then(|(_, id)| id.parse().ok()).unwrap_or_default()))
    }
}
