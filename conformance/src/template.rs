//! Filling `{dotted.names}` into a step, and finding a value by such a name.

use serde_json::Value;

/// `a.0.b`. `#` is an array's length, and `last` its last item.
pub(crate) fn find(value: &Value, path: &str) -> Option<Value> {
    let (step, rest) = path.split_once('.').map_or((path, None), |(step, rest)| (step, Some(rest)));
    let inner = match (value, step) {
        (Value::Array(items), "#") => return Some(items.len().into()),
        (Value::Array(items), "last") => items.last()?,
        (Value::Array(items), index) => items.get(index.parse::<usize>().ok()?)?,
        _ => value.get(step)?,
    };
    rest.map_or_else(|| Some(inner.clone()), |rest| find(inner, rest))
}

pub(crate) fn set(value: &mut Value, path: &str, new: Value) {
    if let Some(place) = path.split('.').try_fold(value, inside) {
        *place = new;
    }
}

/// A member that is missing is made.
fn inside<'a>(value: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    if !value.is_array() && !value.is_object() {
        *value = serde_json::json!({});
    }
    match value {
        Value::Array(items) => match step {
            "last" => items.last_mut(),
            index => items.get_mut(index.parse::<usize>().ok()?),
        },
        other => Some(other.as_object_mut()?.entry(step).or_insert(Value::Null)),
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A string that is one name becomes that name's value, and a member whose value is null is left
/// out. Names that `lookup` does not know stay as they are.
pub(crate) fn fill(value: &Value, lookup: &impl Fn(&str) -> Option<Value>) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| fill(item, lookup)).collect(),
        Value::Object(members) => {
            let filled = members.iter().map(|(name, value)| (name.clone(), fill(value, lookup)));
            Value::Object(filled.filter(|(_, value)| !value.is_null()).collect())
        }
        Value::String(string) => {
            let whole = string.strip_prefix('{').and_then(|name| name.strip_suffix('}')).and_then(lookup);
            let mut parts = string.split('{');
            let start = parts.next().unwrap_or_default().to_owned();
            let filled = parts.map(|part| {
                let known = part.split_once('}').and_then(|(name, rest)| Some(text(&lookup(name)?) + rest));
                known.unwrap_or_else(|| format!("{{{part}"))
            });
            whole.unwrap_or_else(|| (start + &filled.collect::<String>()).into())
        }
        other => other.clone(),
    }
}
