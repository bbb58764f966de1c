//! The names that a call has over MCP and A2A, where REST has a path, a header or a status.

use http::Method;

use crate::action::Action;

pub const MCP_PATH: &str = "/rctp/mcp";
pub const A2A_PATH: &str = "/rctp/a2a";

/// Members of an answer's metadata. The status is the one that REST would give.
pub const DECISION: &str = "rctp-decision";
pub const RECEIPT: &str = "rctp-receipt";
pub const STATUS: &str = "rctp-status";

/// The member of an A2A data part that holds a checkout, and in front of `.payment` and the like.
pub const A2A_CHECKOUT: &str = "a2a.ucp.checkout";

/// UCP's operations on a checkout, by the names of its MCP binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
pub enum CheckoutTool {
    #[strum(serialize = "create_checkout")]
    Create,
    #[strum(serialize = "get_checkout")]
    Get,
    #[strum(serialize = "update_checkout")]
    Update,
    #[strum(serialize = "complete_checkout")]
    Complete,
    #[strum(serialize = "cancel_checkout")]
    Cancel,
}

impl CheckoutTool {
    /// `None` for the read.
    pub fn action(self) -> Option<Action> {
        match self {
            Self::Create => Some(Action::CheckoutCreate),
            Self::Get => None,
            Self::Update => Some(Action::CheckoutUpdate),
            Self::Complete => Some(Action::CheckoutComplete),
            Self::Cancel => Some(Action::CheckoutCancel),
        }
    }

    /// Over REST: its method, and what follows the session's id in its path.
    pub fn rest(self) -> (Method, &'static str) {
        match self {
            Self::Create => (Method::POST, ""),
            Self::Get => (Method::GET, ""),
            Self::Update => (Method::PUT, ""),
            Self::Complete => (Method::POST, "/complete"),
            Self::Cancel => (Method::POST, "/cancel"),
        }
    }

    pub fn takes_checkout(self) -> bool {
        !matches!(self, Self::Get | Self::Cancel)
    }
}
