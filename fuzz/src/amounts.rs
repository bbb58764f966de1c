//! A typed amount keeps its digits, reads back from its field, and is not changed by a currency's sign.

#[path = "../../gateway/src/pages/amount.rs"]
mod amount;

use rctp_wire::price::{Currency, MAX_AMOUNT, Price};

/// The input is a currency's code, and then what was typed.
pub fn run(input: &[u8]) {
    let Some((code, typed)) = str::from_utf8(input).ok().and_then(|text| text.split_at_checked(3)) else {
        return;
    };
    let Ok(currency) = code.parse::<Currency>() else { return };
    let Ok(amount) = amount::parse(typed, currency) else { return };
    assert!(amount <= MAX_AMOUNT);
    let digits: String = amount::plain(typed).chars().filter(char::is_ascii_digit).collect();
    assert_eq!(digits.trim_matches('0'), amount.to_string().trim_matches('0'));

    let price = Price { amount, currency };
    let (field, sign) = (amount::for_field(price), currency.symbol());
    assert_eq!(amount::parse(&field, currency), Ok(amount));
    let mut written = vec![price.to_string(), format!("{sign}{field}"), format!("{field} {sign}")];
    // People end an abbreviation with a full stop, as in `Rs.450`.
    if !sign.is_empty() && !sign.ends_with('$') {
        written.push(format!("{sign}.{}", field.trim_end_matches(".00")));
    }
    for text in written {
        assert!(amount::parse(&text, currency).ok().is_none_or(|read| read == amount), "{text} {code}");
    }
}
