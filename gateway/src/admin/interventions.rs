//! What the marketplace's staff can do to a deal or a listing. Each act is an entry in its record.

use http::Method;
use rctp_policy::{call::Op, deal::StaffAct};
use rctp_wire::{checkout::Basket, decision::Refusal, noun::Nouns};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Scope, not_found,
    operation::{Call, Nothing, Operation},
};

#[rustfmt::skip]
pub(super) fn list_operations() -> Vec<Operation> {
    vec![
        Operation::new("freeze_deal", Method::POST, "/deals/{id}/freeze", &[Scope::Disputes], "Refuse every release, refund and repayment of a deal until it is unfrozen",
            |call| apply_act(call, StaffAct::Freeze)),
        Operation::new("unfreeze_deal", Method::POST, "/deals/{id}/unfreeze", &[Scope::Disputes], "Let a frozen deal settle again",
            |call| apply_act(call, StaffAct::Unfreeze)),
        Operation::new("dispute_deal", Method::POST, "/deals/{id}/dispute", &[Scope::Disputes], "Stop a paid deal's deadlines until a ruling, or until a party concedes",
            |call| apply_act(call, StaffAct::Dispute)),
        Operation::new("cancel_deal", Method::POST, "/deals/{id}/cancel", &[Scope::Disputes], "End a deal, and make whatever is held due to the buyer",
            |call| apply_act(call, StaffAct::Cancel)),
        Operation::new("end_checkout", Method::POST, "/deals/{id}/end-checkout", &[Scope::Disputes], "Treat a deal's checkout session as ended, whatever the upstream says. An unpaid deal is cancelled",
            |call| apply_act(call, StaffAct::EndCheckout)),
        Operation::new("state_totals", Method::POST, "/deals/{id}/totals", &[Scope::Disputes], "State the totals of a paid checkout that the upstream cannot be asked for",
            state_totals).auditing(&["totals"]),
        Operation::new("waive_repayment", Method::POST, "/deals/{id}/waive-repayment", &[Scope::Disputes], "Write off a repayment that cannot be collected from the seller",
            |call| apply_act(call, StaffAct::WaiveRepayment)),
        Operation::new("take_down_listing", Method::POST, "/listings/{id}/takedown", &[Scope::Disputes], "Close an open or reserved listing, and cancel the deal that has reserved it",
            take_down_listing),
    ]
}

async fn apply_act(Call { gateway, id, .. }: Call<Nothing>, act: StaffAct) -> Result<Nouns, Refusal> {
    gateway.act(Op::Staff { deal: id.parse().map_err(|_| not_found())?, act }).await
}

async fn take_down_listing(Call { gateway, id, .. }: Call<Nothing>) -> Result<Nouns, Refusal> {
    gateway.act(Op::Takedown(id.parse().map_err(|_| not_found())?)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatedTotals {
    totals: Vec<StatedTotal>,
}

/// An entry of a UCP checkout's `totals`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatedTotal {
    r#type: TotalType,
    amount: i64,
}

#[derive(Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum TotalType {
    Discount,
    Fulfillment,
    Tax,
    Fee,
    Total,
}

async fn state_totals(Call { gateway, id, input, .. }: Call<StatedTotals>) -> Result<Nouns, Refusal> {
    let totals = input.totals.iter().map(|total| (total.r#type.to_string(), total.amount.into())).collect();
    let session = Box::new(Basket { totals, ..Basket::default() });
    gateway.act(Op::StateTotals { deal: id.parse().map_err(|_| not_found())?, session }).await
}
