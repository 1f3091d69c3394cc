//! Numbers as programs and spreadsheets write them.

use anyhow::{Context, Result, bail, ensure};

use crate::transfer::spreadsheet::{is_digits, is_grouped, is_scientific};

/// The whole part and the digits of the fraction, or `None` if the text is not a number.
pub fn decimal(text: &str) -> Result<Option<(u64, &str)>> {
    if let Ok(whole) = text.parse() {
        return Ok(Some((whole, "")));
    }
    ensure!(!is_scientific(text), "was rounded by a spreadsheet; save all its digits");
    let is_whole = |text| is_digits(text) || is_grouped(text);
    let (whole, fraction) = match text.rsplit_once(['.', ',']) {
        Some((whole, _)) if is_digits(whole) && is_whole(text) => {
            bail!("may have thousands or decimals; write it as plain digits")
        }
        _ if is_whole(text) => (text, ""),
        Some((whole, fraction))
            if is_whole(whole)
                && is_digits(fraction)
                && !whole.contains(&text[whole.len()..][..1]) =>
        {
            (whole, fraction)
        }
        _ => return Ok(None),
    };
    let whole = whole
        .bytes()
        .filter(u8::is_ascii_digit)
        .try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    Ok(Some((whole.context("is too large")?, fraction)))
}

pub fn count(text: &str) -> Result<i64> {
    let (sign, digits) = text.strip_prefix(['-', '−']).map_or((1, text), |digits| (-1, digits));
    let whole = decimal(digits)?.filter(|(_, fraction)| fraction.bytes().all(|it| it == b'0'));
    let (whole, _) = whole.context("is not a whole number")?;
    i64::try_from(sign * i128::from(whole)).ok().context("does not fit 64 bits with its sign")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_or_refused() {
        let read = [
            ("-9223372036854775808", i64::MIN),
            ("+7", 7),
            ("12.0", 12),
            ("1 234", 1234),
            ("1,234,567", 1_234_567),
            ("1.234.567,00", 1_234_567),
        ];
        for (text, value) in read {
            assert_eq!(count(text).unwrap(), value);
        }
        for text in ["9223372036854775808", "1.234", "1,000", "1.5", "1E+5", "1,23,4", "", "many"] {
            assert!(count(text).is_err(), "{text}");
        }
    }
}
