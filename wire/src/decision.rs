//! The one answer that every agent call gets, and the body that explains a refusal.

use std::{borrow::Cow, fmt, str::FromStr};

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{UCP_VERSION, action::Action, id::ApprovalId, json::JsonError};

macro_rules! reasons {
    ($($variant:ident = $status:ident,)*) => {
        /// Why a call was refused.
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, JsonSchema, Display, EnumString, IntoStaticStr, VariantArray,
        )]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum Reason {
            $($variant,)*
        }

        impl Reason {
            pub fn status(self) -> StatusCode {
                match self {
                    $(Self::$variant => StatusCode::$status,)*
                }
            }
        }
    };
}

reasons! {
    RequestTooLarge = PAYLOAD_TOO_LARGE,
    RequestTimeout = REQUEST_TIMEOUT,
    RateLimited = TOO_MANY_REQUESTS,
    Unavailable = SERVICE_UNAVAILABLE,
    TradingPaused = SERVICE_UNAVAILABLE,

    SignatureMissing = UNAUTHORIZED,
    SignatureInvalid = UNAUTHORIZED,
    KeyNotFound = UNAUTHORIZED,
    DigestMismatch = BAD_REQUEST,
    AlgorithmUnsupported = BAD_REQUEST,
    InvalidProfileUrl = BAD_REQUEST,
    ProfileUnreachable = FAILED_DEPENDENCY,
    ProfileMalformed = UNPROCESSABLE_ENTITY,
    VersionUnsupported = UNPROCESSABLE_ENTITY,
    CapabilitiesIncompatible = UNPROCESSABLE_ENTITY,
    OperatorUnknown = FORBIDDEN,
    OperatorBlocked = FORBIDDEN,

    InvalidRequest = BAD_REQUEST,
    IdempotencyConflict = CONFLICT,
    VerbForbidden = FORBIDDEN,

    IdentityRequired = UNAUTHORIZED,
    GrantRevoked = UNAUTHORIZED,
    GrantExpired = UNAUTHORIZED,
    KeyMismatch = UNAUTHORIZED,
    InsufficientScope = FORBIDDEN,

    SellerNotChosen = FORBIDDEN,
    NotFound = NOT_FOUND,
    NotYourListing = FORBIDDEN,
    NoTerms = CONFLICT,
    ListingClosed = CONFLICT,
    ListingReserved = CONFLICT,

    BuyerRequirementsUnmet = FORBIDDEN,

    OfferNotOpen = CONFLICT,
    InvalidDealTerms = UNPROCESSABLE_ENTITY,
    OfferBudgetExhausted = TOO_MANY_REQUESTS,
    BelowFloor = FORBIDDEN,

    CheckoutRequired = FORBIDDEN,
    CheckoutInvalid = FORBIDDEN,
    NotTheObserver = FORBIDDEN,
    CheckoutRedeemed = CONFLICT,
    CheckoutExpired = CONFLICT,
    ReleaseConditionUnmet = CONFLICT,
    AlreadySettled = CONFLICT,
    DealFrozen = CONFLICT,
    UpstreamMismatch = BAD_GATEWAY,
    UpstreamUnavailable = BAD_GATEWAY,

    MandateRequired = FORBIDDEN,
    AgentMissingKey = FORBIDDEN,
    MandateInvalidSignature = FORBIDDEN,
    MandateExpired = FORBIDDEN,
    MandateScopeMismatch = FORBIDDEN,
    MerchantAuthorizationInvalid = FORBIDDEN,
    MerchantAuthorizationMissing = FORBIDDEN,
}

impl Reason {
    /// A refusal for this reason. `content` tells the agent what to do next.
    pub fn because(self, content: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal { reason: self, content: content.into(), path: None, retry_after: None }
    }

    /// Whether UCP answers this with its bare `{code, content}` and not its error response.
    pub fn is_transport_fault(self) -> bool {
        (Self::SignatureMissing..=Self::VersionUnsupported).contains(&self)
    }

    /// Whether the fault is in the access token or its grant, so that a challenge is due.
    pub fn is_token_fault(self) -> bool {
        (Self::IdentityRequired..=Self::InsufficientScope).contains(&self)
    }

    /// Whether the very same call may succeed later.
    pub fn is_temporary(self) -> bool {
        matches!(self.status().as_u16(), 408 | 424 | 429 | 502 | 503)
    }
}

/// A `forbid`, with its explanation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {content}")]
pub struct Refusal {
    pub reason: Reason,
    pub content: Cow<'static, str>,
    /// The JSONPath of the member at fault.
    pub path: Option<String>,
    /// Seconds until the call is worth making again.
    pub retry_after: Option<i64>,
}

impl Refusal {
    #[must_use]
    pub fn at(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    #[must_use]
    pub fn retry_after(self, seconds: i64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// The body of the answer.
    pub fn body(&self) -> Value {
        #[derive(Serialize)]
        struct Message<'a> {
            r#type: &'static str,
            code: Reason,
            content: &'a str,
            severity: &'static str,
            #[serde(skip_serializing_if = "Option::is_none")]
            path: Option<&'a str>,
        }

        if self.reason.is_transport_fault() {
            return json!({"code": self.reason, "content": self.content});
        }
        let severity = match self.reason {
            reason if reason.is_token_fault() => "requires_buyer_review",
            reason if reason.is_temporary() || reason >= Reason::MandateRequired => "recoverable",
            Reason::InvalidRequest | Reason::InvalidDealTerms | Reason::BelowFloor => "recoverable",
            _ => "unrecoverable",
        };
        let (code, content, path) = (self.reason, &*self.content, self.path.as_deref());
        json!({
            "ucp": {"version": UCP_VERSION, "status": "error"},
            "messages": [Message { r#type: "error", code, content, severity, path }],
        })
    }
}

impl From<JsonError> for Refusal {
    fn from(error: JsonError) -> Self {
        Reason::InvalidRequest.because(format!("Mend the body at {error}.")).at(error.path)
    }
}

/// `auto`, `ask` or `forbid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Auto,
    Ask { approval_id: ApprovalId, expires_in: i64 },
    Forbid { reason: Reason, retry_after: Option<i64> },
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Ask { .. } => "ask",
            Self::Forbid { .. } => "forbid",
        }
    }

    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Forbid { reason, .. } => Some(reason),
            _ => None,
        }
    }
}

impl From<&Refusal> for Verdict {
    fn from(refusal: &Refusal) -> Self {
        Self::Forbid { reason: refusal.reason, retry_after: refusal.retry_after }
    }
}

/// The value of `RCTP-Decision`, an RFC 9651 item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    /// Absent for reads, proxied calls and calls that were refused before they were read.
    pub action: Option<Action>,
}

/// Every part is an id, a number or a fixed name, so nothing needs escaping.
impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.verdict.name())?;
        if let Verdict::Ask { approval_id, expires_in } = self.verdict {
            write!(out, ";approval_id=\"{approval_id}\";expires_in={expires_in};on_timeout=deny")?;
        }
        if let Some(action) = self.action {
            write!(out, ";action=\"{action}\"")?;
        }
        if let Verdict::Forbid { reason, retry_after } = self.verdict {
            write!(out, ";reason={reason}")?;
            if let Some(seconds) = retry_after {
                write!(out, ";retry_after={seconds}")?;
            }
        }
        Ok(())
    }
}

impl FromStr for Decision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        fn read(item: &sfv::Item) -> Option<Decision> {
            let string = |name: &str| Some(item.params.get(name)?.as_string()?.as_str());
            let integer = |name: &str| Some(i64::from(item.params.get(name)?.as_integer()?));
            let verdict = match item.bare_item.as_token()?.as_str() {
                "auto" => Verdict::Auto,
                "ask" => Verdict::Ask {
                    approval_id: string("approval_id")?.parse().ok()?,
                    expires_in: integer("expires_in")?,
                },
                "forbid" => Verdict::Forbid {
                    reason: item.params.get("reason")?.as_token()?.as_str().parse().ok()?,
                    retry_after: integer("retry_after"),
                },
                _ => return None,
            };
            Some(Decision { verdict, action: string("action").and_then(|name| name.parse().ok()) })
        }
        let item = sfv::Parser::new(text).parse().ok();
        item.as_ref().and_then(read).ok_or("expected an RCTP-Decision")
    }
}

crate::text::travels_as_text!(Decision, {"type": "string"});
