//! Proof that a vector can fail: a server that passes a call on, and answers with the wrong result.

use anyhow::{Context, Result};
use axum::{Router, body::Bytes, response::IntoResponse};
use http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header::CONTENT_LENGTH};
use rctp_client::Answer;
use rctp_wire::{header, id::ApprovalId};
use serde_json::json;
use url::Url;

use crate::{Served, template::set, vector::Wrong};

pub(crate) async fn serve(http: reqwest::Client, gateway: Url, wrong: Wrong) -> Result<Served> {
    let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let answer = async {
            let request = http.request(method, gateway.join(&uri.to_string())?);
            wrong.spoil(Answer::read(request.headers(headers).body(body).send().await?).await?)
        };
        answer.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    Served::start(0, Router::new().fallback(handler)).await
}

impl Wrong {
    /// The wrong answer agrees with itself, so that only the vector's own check can catch it.
    fn spoil(&self, answer: Answer) -> Result<impl IntoResponse + use<>> {
        let (mut body, Answer { mut status, mut headers, .. }) = (answer.json().unwrap_or_default(), answer);
        if let Some(is) = &self.is {
            let (code, decision) = is.split_once(' ').context("`is` needs a status and a decision")?;
            let decision = match decision.split_once(' ') {
                Some((_, reason)) => {
                    body = json!({"messages": [{"code": reason}]});
                    format!("forbid;reason={reason}")
                }
                None if decision == "ask" => {
                    format!("ask;approval_id=\"{}\";expires_in=1", ApprovalId::default())
                }
                None => decision.to_owned(),
            };
            status = code.parse()?;
            headers.insert(header::RCTP_DECISION, decision.parse()?);
        }
        self.body.iter().for_each(|(path, value)| set(&mut body, path, value.clone()));
        for (name, value) in &self.headers {
            headers.remove(name);
            if !value.is_empty() {
                headers.insert(name.parse::<HeaderName>()?, value.parse()?);
            }
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(http::header::TRANSFER_ENCODING);
        Ok((status, headers, body.to_string()))
    }
}
