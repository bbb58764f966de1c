//! The admin API's description, made from its operations' own types.

use std::collections::BTreeMap;

use http::Method;
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

use super::{BASE, OPERATIONS, Operation};
use crate::api::openapi::{generator, path_parameters, query_parameters, refusal};

pub(super) fn description() -> Value {
    let (mut schemas, mut paths) = (generator(), BTreeMap::<_, Map<_, _>>::new());
    for operation in &*OPERATIONS {
        let methods = paths.entry(format!("{BASE}{}", operation.path)).or_default();
        methods.insert(operation.method.as_str().to_lowercase(), describe(operation, &mut schemas));
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "RCTP admin API",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "For the marketplace alone. A body has at most 64 KiB. No answer holds a private term. \
                An operation's security requirements list the scopes of which a token needs one.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn describe(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let (input, mut parameters) = ((operation.input)(schemas), path_parameters(operation.path));
    let mut described = Map::new();
    if operation.method == Method::GET {
        parameters.extend(query_parameters(&input));
    } else {
        described.insert("requestBody".into(), json!({"required": true, "content": content(input.into())}));
    }
    let responses = json!({
        "200": {"description": "Done.", "content": content((operation.output)(schemas).into())},
        "default": {"description": "Refused. After a 503, send the same call again.", "content": content(refusal(schemas))},
    });
    described.extend([
        ("operationId".into(), operation.name.into()),
        ("summary".into(), operation.summary.into()),
        (
            "security".into(),
            operation.scopes.iter().map(|scope| json!({"token": [scope.to_string()]})).collect(),
        ),
        ("parameters".into(), parameters.into()),
        ("responses".into(), responses),
    ]);
    described.into()
}
