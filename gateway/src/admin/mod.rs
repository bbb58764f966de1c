//! The marketplace's own API, on a listener of its own.

mod deadlines;
mod deliveries;
mod health;
mod interventions;
mod openapi;
mod operation;
mod rollout;
mod scope;
mod sellers;
mod trade;

use std::sync::{Arc, LazyLock};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use rctp_wire::decision::{Reason, Refusal};

pub(crate) use self::scope::{Scope, join_scopes};
use self::{operation::Operation, scope::AuthenticatedToken};
use crate::{
    Gateway,
    door::{self, Arrival, Refused, Station},
    gateway::Routes,
    identity::bearer,
};

const BASE: &str = "/admin/v1";

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    [
        rollout::operations(),
        sellers::operations(),
        trade::operations(),
        interventions::list_operations(),
        deliveries::list_operations(),
        deadlines::list_operations(),
    ]
    .into_iter()
    .flatten()
    .collect()
});

pub(crate) struct Admin(Router);

impl Admin {
    pub(crate) fn new(gateway: &Arc<Gateway>, extra: Routes) -> Self {
        if let Err(error) = gateway.config.check_sign_in() {
            tracing::warn!("{error}");
        }
        let extra = extra.layer(middleware::from_fn(require_config_scope));
        let no_route =
            async || Refused(Reason::NotFound.because("There is no such route. See /admin/v1/openapi.json."));
        let router = OPERATIONS.iter().fold(extra, |router, operation| operation.add_to(router));
        let router = router
            .method_not_allowed_fallback(no_route)
            .fallback(no_route)
            .layer(middleware::from_fn_with_state(gateway.clone(), require_token))
            .route("/admin/v1/openapi.json", get(async || Json(openapi::description())))
            .merge(health::routes());
        Self(router.with_state(gateway.clone()))
    }
}

impl Station for Admin {
    fn body_limit(&self, _: &str) -> usize {
        door::MAX_OWN_BODY
    }

    async fn answer(&self, arrival: Arrival) -> Response {
        match arrival.request {
            Ok((head, body)) => door::dispatch(&self.0, head, body).await,
            Err(refusal) => Refused(refusal).into_response(),
        }
    }
}

async fn require_token(State(gateway): State<Arc<Gateway>>, mut request: Request, next: Next) -> Response {
    let given = bearer(request.headers()).and_then(Result::ok).unwrap_or_default();
    let mut tokens = gateway.config.admin.list_tokens();
    let Some((name, _, scopes)) =
        tokens.find(|(_, secret, _)| verify_slices_are_equal(given.as_bytes(), secret.as_bytes()).is_ok())
    else {
        let content = "Send admin.token, or a secret from admin.tokens, as Authorization: Bearer.";
        let response = Refused(Reason::IdentityRequired.because(content)).into_response();
        operation::report("unauthenticated", None, response.status());
        return ([(http::header::WWW_AUTHENTICATE, "Bearer")], response).into_response();
    };
    request.extensions_mut().insert(AuthenticatedToken { name: name.to_owned(), scopes: scopes.to_vec() });
    next.run(request).await
}

/// Guards the sandbox's routes, which are not operations.
async fn require_config_scope(
    Extension(token): Extension<AuthenticatedToken>,
    request: Request,
    next: Next,
) -> Result<Response, Refused> {
    token.require_scope(&[Scope::Config])?;
    Ok(next.run(request).await)
}

fn not_found() -> Refusal {
    Reason::NotFound.because("There is no such thing. Check the id.")
}
