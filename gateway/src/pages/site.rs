//! How the pages look and speak: the marketplace's brand, and the catalogue of strings.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fluent_bundle::{FluentArgs, FluentResource, FluentValue, concurrent::FluentBundle};

use crate::config::{Sellers, read_text};

const ENGLISH: &str = include_str!("../../locales/en.ftl");
const DEFAULT_COLOR: &str = "#0b57d0";
/// So that a page stays light on a phone.
const MAX_LOGO: u64 = 16 * 1024;

pub(crate) struct Site {
    pub(super) name: String,
    /// Its media type, and its bytes.
    pub(super) logo: Option<(&'static str, Vec<u8>)>,
    pub(super) style: String,
    pub(super) policy: String,
    pub(super) http: reqwest::Client,
    strings: FluentBundle<FluentResource>,
}

/// Counts stay numbers, so that a language can choose its plural.
pub(super) fn argument(value: &impl ToString) -> FluentValue<'static> {
    let text = value.to_string();
    text.parse::<i32>()
        .ok()
        .filter(|number| number.to_string() == text)
        .map_or_else(|| text.into(), Into::into)
}

impl Site {
    pub(crate) fn load(settings: &Sellers) -> Result<Self> {
        let origins: Vec<_> =
            settings.embed_origins.iter().map(|url| url.origin().ascii_serialization()).collect();
        let ancestors = if origins.is_empty() { "'none'".into() } else { origins.join(" ") };
        let own = settings.strings_file.as_deref().map(read_text).transpose()?;
        Ok(Self {
            name: settings.marketplace_name.clone(),
            logo: settings.logo_file.as_deref().map(logo).transpose()?,
            style: brand(settings.color.as_deref().unwrap_or(DEFAULT_COLOR))?
                + include_str!("../../assets/style.css"),
            // There is no `form-action`: Chrome would apply it to the redirect after consent, and to
            // every redirect that the agent makes after that.
            policy: format!(
                "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                 base-uri 'none'; frame-ancestors {ancestors}"
            ),
            http: reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .timeout(std::time::Duration::from_secs(10))
                .build()?,
            strings: catalogue(&own.unwrap_or_default()).context("in sellers.strings_file")?,
        })
    }

    pub(super) fn say(&self, id: &str) -> String {
        self.format(id, &[])
    }

    pub(super) fn format(&self, id: &str, arguments: &[(&str, FluentValue<'_>)]) -> String {
        self.find(id, arguments).unwrap_or_else(|| {
            tracing::error!(id, "a string is missing from the catalogue");
            id.to_owned()
        })
    }

    /// For a string that the catalogue need not have. In an id, `-` stands for `.` and `:`.
    pub(super) fn find(&self, id: &str, arguments: &[(&str, FluentValue<'_>)]) -> Option<String> {
        let pattern = self.strings.get_message(&id.replace(['.', ':'], "-"))?.value()?;
        let arguments: FluentArgs<'_> = arguments.iter().cloned().collect();
        Some(self.strings.format_pattern(pattern, Some(&arguments), &mut Vec::new()).into())
    }
}

/// English, with the marketplace's own strings laid over it.
fn catalogue(own: &str) -> Result<FluentBundle<FluentResource>> {
    let resource = |text: &str| {
        FluentResource::try_new(text.to_owned()).map_err(|(_, errors)| {
            let at = errors.first().map_or(0, |error| error.pos.start);
            anyhow!(
                "line {} is not Fluent, such as: yes = Ja",
                text.get(..at).unwrap_or_default().split('\n').count()
            )
        })
    };
    let language =
        own.lines().find_map(|line| line.strip_prefix("language")?.trim().strip_prefix('=')).unwrap_or("en");
    let mut bundle = FluentBundle::new_concurrent(vec![
        language.trim().parse().context("language must be a tag, such as de")?,
    ]);
    bundle.set_use_isolating(false);
    bundle.add_resource_overriding(resource(ENGLISH)?);
    let ids = own
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic))
        .filter_map(|line| line.split('=').next());
    let is_known = |id: &&str| {
        bundle.has_message(id) || ["term-", "fact-", "option-"].iter().any(|open| id.starts_with(open))
    };
    if let Some(id) = ids.map(str::trim).find(|id| !is_known(id)) {
        bail!("no page has a string {id}");
    }
    bundle.add_resource_overriding(resource(own)?);
    Ok(bundle)
}

/// Text on the colour is black or white, whichever WCAG finds easier to read.
fn brand(color: &str) -> Result<String> {
    let digits = color
        .trim()
        .strip_prefix('#')
        .filter(|digits| digits.len() == 6 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let rgb = u32::from_str_radix(digits.context("sellers.color must have the form #0b57d0")?, 16)?;
    let linear = |shift: u32| match f64::from(rgb >> shift & 0xff) / 255.0 {
        value @ ..=0.04045 => value / 12.92,
        value => ((value + 0.055) / 1.055).powf(2.4),
    };
    let luminance = 0.2126 * linear(16) + 0.7152 * linear(8) + 0.0722 * linear(0);
    Ok(format!(
        ":root {{ --brand: #{rgb:06x}; --on-brand: {}; }}\n",
        if luminance > 0.179 { "#000" } else { "#fff" }
    ))
}

fn logo(path: &Path) -> Result<(&'static str, Vec<u8>)> {
    let kind = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        Some("webp") => "image/webp",
        Some("jpg" | "jpeg") => "image/jpeg",
        _ => bail!("sellers.logo_file must end in .svg, .png, .webp or .jpg"),
    };
    let size = fs::metadata(path)
        .with_context(|| format!("cannot read sellers.logo_file, {}", path.display()))?
        .len();
    ensure!(size <= MAX_LOGO, "sellers.logo_file may have at most 16 KiB, and has {size} bytes");
    Ok((kind, fs::read(path)?))
}

#[cfg(test)]
mod tests {
    use rctp_wire::action::{Tier, VERBS};

    use super::*;

    #[test]
    fn every_string_that_a_page_names_is_in_the_catalogue() {
        let strings = catalogue("").unwrap();
        let files = ["src/pages", "templates"]
            .iter()
            .flat_map(|dir| fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir)).unwrap());
        let files = files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("site.rs"));
        let source: String = files
            .map(|path| fs::read_to_string(path).unwrap())
            .collect::<String>()
            .split_whitespace()
            .collect();
        let after = |start: &'static str| {
            source.split(start).skip(1).filter_map(|rest| rest.split('"').next()).map(str::to_owned)
        };
        let for_verbs = VERBS.iter().flat_map(|verb| {
            let name = verb.action.name().replace('.', "-");
            let ids = [format!("verb-{name}"), format!("ask-{name}"), format!("ask-{name}-effect")];
            ids.into_iter().take(if verb.allowed_tiers.contains(&Tier::Ask) { 3 } else { 1 })
        });
        let ids: Vec<_> =
            after("say(\"").chain(after("site,\"")).chain(after("problem(\"")).chain(for_verbs).collect();
        assert!(ids.len() > 100);
        assert_eq!(ids.iter().filter(|id| !strings.has_message(id)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn a_mistake_in_a_translation_is_named() {
        let error = |own| catalogue(own).err().unwrap().to_string();
        assert_eq!(error("yes = Ja\nyse = Ja"), "no page has a string yse");
        assert!(error("yes = Ja\nno = { Nein").starts_with("line 2"));
    }

    #[test]
    fn text_on_the_brand_colour_is_readable() {
        assert!(
            brand("#FFD400").unwrap().contains("--on-brand: #000")
                && brand("#0b57d0").unwrap().contains("--on-brand: #fff")
        );
        assert!(brand("red;}").is_err());
    }
}
