//! Gathering settings from the file, the environment and secrets' files, and remembering where each
//! came from, so that a mistake is reported where it was made. No message quotes a value.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value as Schema;
use toml::{Table, Value, de::DeTable};

use super::{Config, file::read_toml, read_text};

/// Settings as they were given, not yet checked.
#[derive(Clone, Default)]
pub struct Source {
    table: Table,
    file: String,
    /// By dotted name: a line of the file, or a variable.
    places: BTreeMap<String, String>,
}

/// What is wrong with one setting, and how to mend it.
pub(super) struct Mistake(pub(super) String, pub(super) String);

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut source = Self { file: path.display().to_string(), ..Self::default() };
        let (text, mut table) = read_toml(path)?;
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_of = |offset| breaks.partition_point(|at| *at < offset) + 1;
        source.note_lines("", DeTable::parse(&text)?.get_ref(), &line_of);
        source.resolve("", &mut table, &path.with_file_name(""))?;
        Ok(Self { table, ..source })
    }

    fn note_lines(&mut self, prefix: &str, table: &DeTable<'_>, line_of: &impl Fn(usize) -> usize) {
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            if let Some(inner) = value.get_ref().as_table() {
                self.note_lines(&format!("{name}."), inner, line_of);
            }
            self.places.insert(name, format!("{}, line {}", self.file, line_of(key.span().start)));
        }
    }

    /// Reads each `{ file = "…" }`, drops stray spaces, and makes paths relative to `dir`.
    fn resolve(&self, prefix: &str, table: &mut Table, dir: &Path) -> Result<()> {
        for (key, value) in table {
            let name = format!("{prefix}{key}");
            if let Some(path) = value.as_table().filter(|one| one.len() == 1).and_then(|one| one.get("file"))
            {
                let text = read_text(&dir.join(path.as_str().unwrap_or_default().trim()));
                *value = text.with_context(|| format!("{}: {name}", self.place(&name)))?.into();
            }
            trim(value);
            match value {
                Value::Table(inner) => self.resolve(&format!("{name}."), inner, dir)?,
                Value::String(path) if is_path(&name) => *path = dir.join(&path).display().to_string(),
                _ => {}
            }
        }
        Ok(())
    }

    /// Lays `RCTP_A_B` over the setting `a.b`, or the text of the file that `RCTP_A_B_FILE` names.
    pub fn with_environment(mut self, variables: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let known: BTreeMap<_, _> =
            settings().into_iter().map(|(name, is_text)| (variable(&name), (name, is_text))).collect();
        let given: BTreeMap<_, _> = variables.filter(|(name, _)| name.starts_with("RCTP_")).collect();
        for (variable, text) in &given {
            let stem = variable.strip_suffix("_FILE").unwrap_or(variable);
            let ((name, is_text), text) = match (known.get(variable), known.get(stem)) {
                (Some(setting), _) => (setting, text.clone()),
                (_, Some(_)) if given.contains_key(stem) => bail!("set {stem} or {variable}, but not both"),
                (_, Some(setting)) => (setting, read_text(Path::new(text.trim())).context(variable.clone())?),
                // Kubernetes and others set RCTP_ variables of their own, so only a near miss is an error.
                _ => match closest(variable, known.keys(), 2).or_else(|| closest(stem, known.keys(), 2)) {
                    Some(meant) => bail!("{variable} is not a setting. Did you mean {meant}?"),
                    None => continue,
                },
            };
            let as_written = text.trim().parse().ok().filter(|_| !is_text);
            let mut value = as_written.unwrap_or(Value::String(text));
            trim(&mut value);
            let nest = |inner, step: &str| Value::Table(Table::from_iter([(step.to_owned(), inner)]));
            if let Value::Table(setting) = name.rsplit('.').fold(value, nest) {
                merge(&mut self.table, setting);
            }
            self.places.insert(name.clone(), variable.clone());
        }
        Ok(self)
    }

    /// Takes whatever it does not set from `defaults`.
    pub(crate) fn over(self, mut defaults: Table) -> Self {
        merge(&mut defaults, self.table);
        Self { table: defaults, ..self }
    }

    pub fn check(self) -> Result<Config> {
        let config = serde_path_to_error::deserialize::<_, Config>(self.table.clone()).map_err(explain);
        config
            .and_then(|config| config.check().map(|()| config))
            .map_err(|Mistake(name, problem)| anyhow!("{}: {name} {problem}", self.place(&name)))
    }

    /// Where a setting was given, or else the table that lacks it.
    fn place(&self, name: &str) -> &str {
        let name = name.split('[').next().unwrap_or(name);
        match (self.places.get(name), name.rsplit_once('.')) {
            (Some(place), _) => place,
            (None, Some((table, _))) => self.place(table),
            (None, None) => &self.file,
        }
    }
}

/// Every setting's dotted name, and whether its value is text.
pub fn settings() -> Vec<(String, bool)> {
    fn walk(prefix: &str, schema: &Schema, found: &mut Vec<(String, bool)>) {
        for (key, inner) in schema.get("properties").and_then(Schema::as_object).into_iter().flatten() {
            let inner = inner.pointer("/anyOf/0").unwrap_or(inner);
            match inner.get("properties") {
                Some(_) => walk(&format!("{prefix}{key}."), inner, found),
                None => {
                    let kind = inner.pointer("/type/0").or(inner.get("type"));
                    found.push((format!("{prefix}{key}"), kind.is_none_or(|kind| kind == "string")));
                }
            }
        }
    }
    let generator = schemars::generate::SchemaSettings::default().with(|all| all.inline_subschemas = true);
    let mut found = Vec::new();
    walk("", generator.into_generator().root_schema_for::<Config>().as_value(), &mut found);
    found
}

fn variable(name: &str) -> String {
    format!("RCTP_{}", name.replace('.', "_").to_uppercase())
}

fn is_path(name: &str) -> bool {
    (name.ends_with("_file") || name.ends_with("_dir")) && !name.starts_with("admin.tokens.")
}

fn trim(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.trim().to_owned(),
        Value::Array(items) => items.iter_mut().for_each(trim),
        _ => {}
    }
}

fn merge(table: &mut Table, over: Table) {
    for (name, value) in over {
        match (table.get_mut(&name), value) {
            (Some(Value::Table(inner)), Value::Table(over)) => merge(inner, over),
            (_, value) => drop(table.insert(name, value)),
        }
    }
}

fn closest<T: AsRef<str>>(word: &str, known: impl Iterator<Item = T>, within: usize) -> Option<T> {
    let scored = known.map(|name| (strsim::damerau_levenshtein(word, name.as_ref()), name));
    scored.filter(|(edits, _)| *edits <= within).min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

/// serde's message in our words, and without the value, which may be a secret.
fn explain(error: serde_path_to_error::Error<toml::de::Error>) -> Mistake {
    let (name, message) = (error.path().to_string(), error.inner().message());
    let names = || settings().into_iter().map(|(name, _)| name);
    if let Some(missing) = message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
        let name = format!("{name}.{missing}").trim_start_matches('.').to_owned();
        let example = names().find(|setting| *setting == format!("{name}.url")).unwrap_or(name);
        let mend = match names().any(|setting| setting == example) {
            true => format!("is missing. Add it, or set {}", variable(&example)),
            false => format!("is missing. Add [{example}], as `rctp init` writes it"),
        };
        return Mistake(example, mend);
    }
    let expected = message.rsplit_once(", expected ").map(|(_, expected)| expected);
    let problem = match expected {
        _ if message.starts_with("unknown field") => {
            // A key under the wrong table is as likely as a misspelt one.
            let key = |name: &str| name.rsplit('.').next().map(str::to_owned);
            let meant = closest(&name, names(), 2).or_else(|| names().find(|known| key(known) == key(&name)));
            match meant {
                Some(meant) if meant.contains('.') => format!("is not a setting. Did you mean {meant}?"),
                Some(meant) => format!("is not a setting. Did you mean {meant}, above the first [table]?"),
                None => format!("is not a setting. Here it must be {}", expected.unwrap_or("left out")),
            }
        }
        Some("u8" | "u16" | "u32") => "must be a whole number in its range, with no quotes".to_owned(),
        Some("f64") => "must be a number, with no quotes".to_owned(),
        Some("a boolean") => "must be true or false, with no quotes".to_owned(),
        Some("a sequence") => "must be a list, such as [\"one\", \"two\"]".to_owned(),
        Some(expected) if expected.starts_with("struct") => format!("must be a table: write [{name}]"),
        Some(expected) => format!("must be {expected}"),
        None if message.contains("socket address") => {
            "must be an IP address and a port, such as 0.0.0.0:8443".to_owned()
        }
        None if message.contains("IP address syntax") => {
            "must be an address block, such as 10.0.0.0/8".to_owned()
        }
        None if message.contains("URL") => "must be a whole URL, such as https://market.example".to_owned(),
        None => format!("cannot be read: {}", message.split(": \"").next().unwrap_or_default()),
    };
    Mistake(name, problem)
}
