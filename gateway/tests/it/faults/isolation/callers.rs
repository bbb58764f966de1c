//! Callers that use a gateway's capacity before their signatures are verified.

use std::{cell::Cell, time::Duration};

use http::Method;
use rctp_wire::event::Checkpoint;
use serde_json::json;
use tokio::time::sleep;

use super::{FaultContext, assert_overlaps, run_under_traffic, select_size};
use crate::{
    faults::{
        deal_steps::{Sender, build_event},
        pinned_client::RETRY_DELAY,
        stubs::ProfileHost,
    },
    harness::{eventually, said},
};

const SLOW_PROFILE_COUNT: usize = 300;

/// Callers name many profiles on one host that does not respond.
pub(super) async fn stall_profile_host(context: &FaultContext<'_>) {
    let client = context.get_client(context.gateway);
    let slow_host = ProfileHost::start(context.get_buyer(), None).await;
    let healthy_host = ProfileHost::start(context.get_buyer(), None).await;
    slow_host.gate.set_closed(true);
    let send_slow_request = async |_| {
        if !client.send_once(slow_host.create_agent().get("/rctp/v1/events")).await.status.is_success() {
            sleep(RETRY_DELAY).await;
        }
    };
    run_under_traffic(SLOW_PROFILE_COUNT, send_slow_request, async {
        assert_overlaps("an uncached caller's request", async || {
            let holder = healthy_host.create_agent();
            let party = json!({"profile": holder.profile(), "roles": ["holder"]});
            context.get_info().admin(Method::PUT, "/admin/v1/parties", &party).await.unwrap();
            let blocked = slow_host.gate.wait_until_saturated().await;
            for agent in [holder, healthy_host.create_agent()] {
                client.send_ok(agent.get("/rctp/v1/events")).await;
            }
            slow_host.gate.is_any_blocked(&blocked)
        })
        .await;
        slow_host.gate.set_closed(false);
    })
    .await;
}

/// Requests that name the holder, but are signed with another key, flood a gateway while the holder releases a deal.
pub(super) async fn forge_holder_events(context: &mut FaultContext<'_>) {
    let load = context.load;
    let steps = context.get_deal_steps(context.gateway);
    let deal_id = steps.create_deal(&context.create_listing().await).await;
    steps.fund_deal(&deal_id).await;
    steps.accept_delivery(&deal_id).await;
    // The gateways otherwise have no such limit, since all of the load comes from one address.
    let build_command = || load.replicas[context.gateway].command(&["serve"]);
    let mut limited_command = build_command();
    limited_command.env("RCTP_RATE_LIMIT_PER_ADDRESS", "5");
    let unlimited_command = build_command();
    context.site.restart(context.gateway, Duration::ZERO, limited_command, load).await;

    let client = context.get_client(context.gateway);
    let forger = load.observer.with_identity(load.observer.profile().clone(), load.prober.key().clone());
    let limited_count = Cell::new(0);
    let send_forgery = async |_| {
        let call =
            build_event(&forger, &deal_id, Checkpoint::Released, None).header("x-forwarded-for", "192.0.2.1");
        match &*said(&client.send_once(call).await) {
            "rate_limited" => limited_count.update(|count| count + 1),
            outcome => assert_eq!(outcome, "key_not_found"),
        }
        sleep(Duration::from_millis(100)).await;
    };
    let client_count = select_size(20, 300);
    run_under_traffic(client_count, send_forgery, async {
        eventually("the forger is rate-limited", async || {
            (limited_count.get() >= client_count).then_some(())
        })
        .await;
        let response =
            client.send_ok(build_event(&load.observer, &deal_id, Checkpoint::Released, None)).await;
        assert_eq!(response["deal"]["status"], "released");
    })
    .await;
    context.site.restart(context.gateway, Duration::ZERO, unlimited_command, load).await;
}
