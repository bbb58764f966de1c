//! A2A over JSON-RPC. A call that is done is answered with a message, and a refusal with a rejected task. An `ask`
//! is a task that waits. Nothing is stored for it: the task's id is its approval's, and its state is read from that.

use axum::response::Response;
use http::StatusCode;
use rctp_wire::{
    decision::{Reason, Refusal, Verdict},
    noun::ApprovalStatus,
    request::Text,
    rpc::A2A_CHECKOUT,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use uuid::Uuid;

use super::{
    Envelope, NOT_TAKEN,
    answer::{Answer, fault},
    tool::{Arguments, Tool},
};
use crate::{Gateway, identity::Caller};

const TASK_NOT_FOUND: i32 = -32001;
const NOT_CANCELABLE: i32 = -32002;
const UNSUPPORTED: i32 = -32004;

/// A2A's own latest, and the one that UCP's binding is written in. A call's method says which it speaks.
#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V0_3,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sent {
    message_id: String,
    context_id: Option<String>,
    task_id: Option<Text<512>>,
    parts: Vec<SentPart>,
}

#[derive(Deserialize)]
struct SentPart {
    data: Option<Arguments>,
}

/// What an answer is to, as far as the call could be read.
#[derive(Default)]
struct Thread {
    context: Option<String>,
    is_sent: bool,
    is_poll: bool,
    is_checkout: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    message_id: Uuid,
    context_id: &'a str,
    role: &'static str,
    parts: [Part<'a>; 1],
    metadata: Map<String, Value>,
}

#[derive(Serialize)]
struct Part<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    data: &'a RawValue,
}

impl Gateway {
    pub(super) async fn a2a(&self, call: &Envelope) -> Response {
        let refuse =
            |code, content| fault(&call.id, code, &Reason::InvalidRequest.because(content), StatusCode::OK);
        let (version, is_poll) = match &*call.method {
            "SendMessage" => (Version::V1, false),
            "message/send" => (Version::V0_3, false),
            "GetTask" => (Version::V1, true),
            "tasks/get" => (Version::V0_3, true),
            "CancelTask" | "tasks/cancel" => {
                return refuse(NOT_CANCELABLE, "Only the seller or the clock ends an ask.");
            }
            "SendStreamingMessage"
            | "SubscribeToTask"
            | "ListTasks"
            | "message/stream"
            | "tasks/resubscribe" => {
                return refuse(UNSUPPORTED, "Poll with GetTask, or read the action get_events.");
            }
            _ => return call.no_such_method("SendMessage and GetTask, or message/send and tasks/get"),
        };
        let mut thread = Thread { is_sent: !is_poll, is_poll, ..Thread::default() };
        let answer = Answer::of(
            self.signed(call, async |caller| self.a2a_call(caller, call, &mut thread).await).await,
        )
        .await;
        match answer.decision.verdict.reason() {
            Some(Reason::NotFound) if thread.is_poll => answer.into_error(&call.id, TASK_NOT_FOUND),
            // UCP's other codes mean something else in A2A.
            Some(_) if thread.is_poll || answer.error_code().is_some() => {
                answer.into_error(&call.id, NOT_TAKEN)
            }
            _ => version.reply(&call.id, &answer, thread),
        }
    }

    async fn a2a_call(
        &self,
        caller: Caller,
        call: &Envelope,
        thread: &mut Thread,
    ) -> Result<Response, Refusal> {
        #[derive(Deserialize)]
        struct Poll {
            id: Text<512>,
        }
        #[derive(Deserialize)]
        struct Send {
            message: Sent,
        }
        let (mut arguments, key, task) = if thread.is_poll {
            (Arguments::new(), None, Some(call.params::<Poll>()?.id))
        } else {
            let Sent { message_id, context_id, task_id, parts } = call.params::<Send>()?.message;
            if context_id.as_ref().is_some_and(|context| context.len() > 255) {
                return Err(Reason::InvalidRequest.because("contextId may have at most 255 characters."));
            }
            thread.context = context_id.filter(|context| !context.is_empty());
            (merged(parts)?, Some(message_id), task_id)
        };
        let tool = match (arguments.remove("action"), task) {
            (None, Some(Text(task))) => {
                let (approval, context) =
                    task.split_once('~').map_or((&*task, None), |(id, context)| (id, Some(context.into())));
                arguments.insert("id".into(), approval.into());
                (thread.is_poll, thread.context) = (true, context);
                Tool::named("get_approval")
            }
            (action, _) => action.as_ref().and_then(Value::as_str).and_then(Tool::named),
        };
        let tool = tool.ok_or_else(|| {
            let content = "Send a data part whose `action` is one of the agent card's skills, beside its \
                arguments. Text is not read.";
            Reason::InvalidRequest.because(content).at("$.action")
        })?;
        thread.is_checkout = matches!(tool, Tool::Checkout(_));
        if thread.is_checkout {
            gather_checkout(&mut arguments);
        }
        self.call_tool(caller, call, tool, arguments, key).await
    }
}

fn merged(parts: Vec<SentPart>) -> Result<Arguments, Refusal> {
    let mut arguments = Arguments::new();
    for (name, value) in parts.into_iter().filter_map(|part| part.data).flatten() {
        if arguments.insert(name, value).is_some() {
            return Err(Reason::InvalidRequest.because("Two data parts have a member of the same name."));
        }
    }
    Ok(arguments)
}

/// UCP's binding sends a checkout's payment, signals and mandate beside the action.
fn gather_checkout(arguments: &mut Arguments) {
    let beside =
        [("payment", "a2a.ucp.checkout.payment"), ("signals", "a2a.ucp.checkout.signals"), ("ap2", "ap2")];
    let found: Vec<_> =
        beside.into_iter().filter_map(|(name, sent)| Some((name.into(), arguments.remove(sent)?))).collect();
    if let Value::Object(checkout) = arguments.entry("checkout").or_insert(json!({})) {
        checkout.extend(found);
    }
}

impl Version {
    fn reply(self, id: &Value, answer: &Answer, thread: Thread) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "lowercase")]
        enum Named<'a> {
            Message(Message<'a>),
            Task(Value),
        }
        let kind = |kind| (self == Self::V0_3).then_some(kind);
        let is_waiting = thread.is_poll || matches!(answer.decision.verdict, Verdict::Ask { .. });
        let approval = is_waiting
            .then(|| answer.parsed().get_mut("approval").map(Value::take))
            .flatten()
            .unwrap_or_default();
        let own_id = approval
            .get("id")
            .and_then(Value::as_str)
            .map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
        let context_id = thread.context.as_ref().unwrap_or(&own_id);
        let checkout = (thread.is_checkout && !answer.is_error())
            .then(|| RawValue::from_string(format!(r#"{{"{A2A_CHECKOUT}":{}}}"#, answer.body)).ok())
            .flatten();
        let message = Message {
            kind: kind("message"),
            message_id: Uuid::new_v4(),
            context_id,
            role: if self == Self::V1 { "ROLE_AGENT" } else { "agent" },
            parts: [Part { kind: kind("data"), data: checkout.as_ref().unwrap_or(&answer.body) }],
            metadata: answer.metadata(),
        };
        let state = match approval.get("status").and_then(|status| ApprovalStatus::deserialize(status).ok()) {
            None if !answer.is_error() && self == Self::V1 => {
                return answer.with_result(id, Named::Message(message));
            }
            None if !answer.is_error() => return answer.with_result(id, message),
            Some(ApprovalStatus::Pending) => "auth-required",
            Some(ApprovalStatus::Approved) => "completed",
            Some(ApprovalStatus::Refused) => "failed",
            Some(ApprovalStatus::Declined | ApprovalStatus::Expired) | None => "rejected",
        };
        let state = if self == Self::V1 {
            format!("TASK_STATE_{}", state.to_uppercase().replace('-', "_"))
        } else {
            state.into()
        };
        let task_id = thread.context.as_ref().map_or(own_id.clone(), |context| format!("{own_id}~{context}"));
        let result = approval.get("result").and_then(|result| serde_json::value::to_raw_value(result).ok());
        let artifacts: Vec<_> = result
            .iter()
            .map(|data| json!({"artifactId": "result", "parts": [Part { kind: kind("data"), data }]}))
            .collect();
        let status = json!({"state": state, "message": message});
        let mut task =
            json!({"id": task_id, "contextId": context_id, "status": status, "artifacts": artifacts});
        if let (Some(task), Some(kind)) = (task.as_object_mut(), kind("task")) {
            task.insert("kind".into(), kind.into());
        }
        // GetTask answers with the task itself, and SendMessage says which of the two it has.
        if self == Self::V1 && thread.is_sent {
            answer.with_result(id, Named::Task(task))
        } else {
            answer.with_result(id, task)
        }
    }
}
