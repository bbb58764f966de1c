//! Reading the files that people write.

use std::{fs, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

const MAX_FILE: u64 = 1024 * 1024;

/// A small UTF-8 file, without the byte order mark that some editors add.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, MAX_FILE)
}

pub(crate) fn read_text_within(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= limit, "{} is over the limit of {} MiB", path.display(), limit >> 20);
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{} is not UTF-8 text: save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A TOML file's text and table. The parser's own message is not used, since the line that it quotes may hold a secret.
pub(super) fn read_toml(path: &Path) -> Result<(String, toml::Table)> {
    let text = read_text(path)?;
    let table = text.parse().map_err(|error: toml::de::Error| {
        let number =
            text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default().split('\n').count();
        let line = text.split('\n').nth(number - 1).unwrap_or_default();
        anyhow!("{}, line {number}: {}", path.display(), syntax_problem(line, error.message()))
    })?;
    Ok((text, table))
}

fn syntax_problem(line: &str, message: &str) -> String {
    if line.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
        "it has a no-break space. Type a plain one".to_owned()
    } else if line.contains(['“', '”', '‘', '’']) && !message.contains("duplicate") {
        "it has curly quotes. Type straight ones".to_owned()
    } else if line.contains('\\') && line.contains('"') {
        format!("{message}. A backslash needs 'single quotes'")
    } else {
        message.to_owned()
    }
}
