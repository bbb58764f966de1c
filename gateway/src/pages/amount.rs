//! An amount as a person types it. Where it could mean two things, they are asked and never guessed at.

use rctp_wire::price::{Currency, MAX_AMOUNT, Price};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unclear {
    NotAnAmount,
    TooManyDecimals,
    TooLarge,
    /// The digits before and after a mark that may group thousands or start decimals.
    Ambiguous(String, String),
}

/// The amount in minor units.
pub(super) fn parse(typed: &str, currency: Currency) -> Result<u64, Unclear> {
    let text = plain(typed);

    let start =
        text.find(|c: char| c.is_ascii_digit() || matches!(c, '.' | ',')).ok_or(Unclear::NotAnAmount)?;
    let end =
        text.rfind(|c: char| c.is_ascii_digit() || matches!(c, '.' | ',')).map_or(start, |last| last + 1);
    let (before, number, after) = (text.get(..start), text.get(start..end), text.get(end..));
    if ![before, after].into_iter().all(|sign| names(sign.unwrap_or_default().trim(), currency)) {
        return Err(Unclear::NotAnAmount);
    }
    // The stop in `Rs.450` ends an abbreviation, and must not make it 0.45. Nobody puts one after `$`.
    let touches_sign = before.is_some_and(|sign| !sign.is_empty() && !sign.ends_with([' ', '$']));
    if touches_sign && number.is_some_and(|number| number.starts_with(['.', ','])) {
        return Err(Unclear::NotAnAmount);
    }
    let (whole, fraction) = split(number.unwrap_or_default(), currency)?;
    let digits = ungrouped(whole).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()));
    let digits =
        digits.filter(|digits| !digits.is_empty() || !fraction.is_empty()).ok_or(Unclear::NotAnAmount)?;

    let (fraction, width) = (fraction.trim_end_matches('0'), currency.decimals() as usize);
    if fraction.len() > width {
        return Err(Unclear::TooManyDecimals);
    }
    let amount = format!("0{digits}{fraction:0<width$}").parse().ok();
    amount.filter(|amount| *amount <= MAX_AMOUNT).ok_or(Unclear::TooLarge)
}

/// An amount as a field shows it, in a form that [`parse`] reads back without a question.
pub(super) fn for_field(price: Price) -> String {
    let decimal = price.decimal();
    if parse(&decimal, price.currency).is_ok() { decimal } else { format!("{decimal}0") }
}

/// With the digits, marks and spaces of other keyboards as ASCII.
pub(super) fn plain(typed: &str) -> String {
    const ZEROS: [char; 5] = ['０', '٠', '۰', '०', '๐'];
    let digit =
        |c: char| ZEROS.iter().find_map(|zero| char::from_digit((c as u32).checked_sub(*zero as u32)?, 10));
    let ascii = |c: char| match c {
        '，' | '٬' => ',',
        '．' | '。' | '٫' => '.',
        '\'' | '’' => ' ',
        '＄' => '$',
        '￥' => '¥',
        c if c.is_whitespace() => ' ',
        c => digit(c).unwrap_or(c),
    };
    let is_invisible = |c: &char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    typed.chars().filter(|c| !is_invisible(c)).map(ascii).collect::<String>().trim().to_owned()
}

/// Whether the text beside a number is nothing, or this currency's code or sign.
fn names(sign: &str, currency: Currency) -> bool {
    let (code, symbol) = (currency.code(), currency.symbol());
    // `S$` and `SG$` are SGD's, and `US$` is not.
    let is_dollar = symbol.contains('$')
        && sign.strip_suffix('$').is_some_and(|country| code.starts_with(&country.to_uppercase()));
    sign.is_empty()
        || sign.eq_ignore_ascii_case(code)
        || sign.to_lowercase() == symbol.to_lowercase()
        || is_dollar
}

/// The whole part, still grouped, and the decimals.
fn split(number: &str, currency: Currency) -> Result<(&str, &str), Unclear> {
    let Some((whole, last)) = number.rsplit_once(['.', ',']) else { return Ok((number, "")) };
    let mark = if number.ends_with(&format!(",{last}")) { ',' } else { '.' };
    if whole.contains(mark) {
        return Ok((number, ""));
    }
    let could_group = last.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    match (could_group, currency.decimals(), mark) {
        (false, ..) => Ok((whole, last)),
        (_, 0, _) | (_, 1 | 2, ',') => Ok((number, "")),
        _ => Err(Unclear::Ambiguous(whole.into(), last.into())),
    }
}

/// The digits, if any groups are of three (or of two, as in India) with one kind of mark.
fn ungrouped(whole: &str) -> Option<String> {
    let mark = whole
        .chars()
        .find(|c| !c.is_ascii_digit())
        .filter(|mark| matches!(mark, ' ' | ',' | '.'))
        .unwrap_or(' ');
    let groups: Vec<_> = whole.split(mark).collect();
    let is_regular = match groups.as_slice() {
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    Some(groups.concat()).filter(|digits| is_regular && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(typed: &str, code: &str) -> Result<u64, Unclear> {
        parse(typed, code.parse().unwrap())
    }

    #[test]
    fn amounts_as_people_type_them_give_the_amount_meant() {
        for (typed, code, amount) in [
            ("1,200", "SGD", 120_000),
            ("1 200,50", "SGD", 120_050),
            ("1\u{202f}200,50 €", "EUR", 120_050),
            ("$450", "SGD", 45_000),
            ("S$ 450", "SGD", 45_000),
            ("450 sgd", "SGD", 45_000),
            ("450.", "SGD", 45_000),
            (" 450,5 ", "SGD", 45_050),
            (".5", "SGD", 50),
            ("1.200,50", "EUR", 120_050),
            ("1.200.000", "EUR", 120_000_000),
            ("1'200.50", "CHF", 120_050),
            ("1,20,000", "INR", 12_000_000),
            ("４５，０００", "JPY", 45_000),
            ("1.200", "JPY", 1200),
            ("450.00", "JPY", 450),
            ("0.250", "KWD", 250),
            ("1.25", "KWD", 1250),
            ("1,200.500", "KWD", 1_200_500),
            ("1.2000", "KWD", 1200),
        ] {
            assert_eq!(read(typed, code), Ok(amount), "{typed} {code}");
        }
    }

    #[test]
    fn an_amount_with_two_readings_is_asked_about() {
        for (typed, code) in [("1.200", "SGD"), ("1,200", "KWD"), ("1.200", "KWD")] {
            assert_eq!(
                read(typed, code),
                Err(Unclear::Ambiguous("1".into(), "200".into())),
                "{typed} {code}"
            );
        }
    }

    #[test]
    fn what_is_no_amount_in_this_currency_is_refused() {
        for typed in [
            "", ".", "-450", "€450", "US$450", "450k", "4e2", "12,34,5", "1,2.3,4", "45 0", "4.5.6",
            "400-450",
        ] {
            assert_eq!(read(typed, "SGD"), Err(Unclear::NotAnAmount), "{typed}");
        }
        assert_eq!(read("450.5", "JPY").unwrap_err(), Unclear::TooManyDecimals);
        assert_eq!(read(&"9".repeat(30), "SGD").unwrap_err(), Unclear::TooLarge);
    }

    #[test]
    fn a_stop_after_a_sign_does_not_start_decimals() {
        for (typed, code) in [("M.5", "LSL"), ("kr.450", "DKK"), ("₹.450", "INR"), ("SGD.450", "SGD")] {
            assert_eq!(read(typed, code), Err(Unclear::NotAnAmount), "{typed} {code}");
        }
        assert_eq!((read("$.50", "SGD"), read("SGD .50", "SGD")), (Ok(50), Ok(50)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_amount_that_is_shown_back_is_never_read_as_another(amount in 0_u64..10_000_000_000, code in "SGD|JPY|KWD", noise in ".{0,12}") {
            let price = Price { amount, currency: code.parse().unwrap() };
            prop_assert_eq!(read(&for_field(price), &code), Ok(amount));
            prop_assert!(read(&price.to_string(), &code).ok().is_none_or(|read| read == amount));
            let _ = read(&noise, &code);
        }
    }
}
