//! What spreadsheets do to ids, and the apostrophe with which an exported cell prevents it.

use std::borrow::Cow;
use std::net::Ipv4Addr;

/// The starts of formulas, full-width ones too, and what a spreadsheet drops before it looks.
const UNSAFE_STARTS: [char; 12] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '|', '%', '\'', '"'];

const NO_VALUE: [&str; 11] =
    ["NULL", "\\N", "NaN", "n/a", "N/A", "#N/A", "#NAME?", "#REF!", "#VALUE!", "#NUM!", "#DIV/0!"];

const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the text is like `1.23E+17`.
pub fn is_scientific(text: &str) -> bool {
    text.split_once('+').is_some_and(|(front, exponent)| {
        let mantissa = front.strip_suffix(['E', 'e']);
        is_digits(exponent) && mantissa.is_some_and(|it| it.splitn(2, ['.', ',']).all(is_digits))
    })
}

/// Whether the text is like `1,234,567` or `1 234`.
pub fn is_grouped(text: &str) -> bool {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let mark = rest.chars().next().filter(|mark| GROUP_MARKS.contains(mark));
    let is_group = |group: &str| group.len() == 3 && is_digits(group);
    (1..=3).contains(&(text.len() - rest.len()))
        && mark.is_some_and(|mark| rest.split(mark).skip(1).all(is_group))
}

/// Why this cell is probably not the id that it once was.
pub fn damage(id: &str) -> Option<&'static str> {
    if id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'_' | b'-')) {
        return None;
    }
    let has_decimals = id
        .split_once(['.', ','])
        .is_some_and(|(whole, decimals)| is_digits(whole) && matches!(decimals, "0" | "00"));
    if is_scientific(id) {
        Some("looks like a number that a spreadsheet rounded; save the column as text")
    } else if has_decimals || is_grouped(id) && id.parse::<Ipv4Addr>().is_err() {
        Some("looks like a number that a spreadsheet formatted; save the column as text")
    } else if id.starts_with("=\"") {
        Some("is a spreadsheet formula; save its value")
    } else if NO_VALUE.contains(&id) {
        Some("stands for a missing value")
    } else if matches!(id, "Total" | "TOTAL" | "Grand Total") {
        Some("looks like the label of a row of sums; remove the row")
    } else if id.contains(char::REPLACEMENT_CHARACTER) {
        Some("lost a character to a wrong encoding; check --encoding")
    } else if id.trim() != id {
        Some("has spaces around it; give --trim to drop them")
    } else {
        None
    }
}

/// The cell for an id or a kind. Where a spreadsheet splits at semicolons, each starts a cell too.
pub fn guard(id: &str) -> Cow<'_, str> {
    if id.starts_with(UNSAFE_STARTS) || id.contains(';') || damage(id).is_some() {
        format!("'{}", id.replace(';', ";'")).into()
    } else {
        id.into()
    }
}

/// The id in a cell that `guard` changed.
pub fn unguard(cell: &str) -> Option<String> {
    Some(cell.strip_prefix('\'')?.replace(";'", ";"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_comes_back_and_no_part_of_its_cell_is_a_formula() {
        let (mut random, alphabet) = (fastrand::Rng::with_seed(5), b"'=+-@; \"1.E0a");
        for _ in 0..50_000 {
            let length = random.usize(1..7);
            let id: String =
                (0..length).map(|_| *random.choice(alphabet).unwrap() as char).collect();
            let cell = guard(&id);
            assert_eq!(unguard(&cell).unwrap_or(cell.to_string()), id);
            assert!(!cell.split(';').any(|part| part.trim().starts_with(['=', '+', '-', '@'])));
        }
    }

    #[test]
    fn ordinary_ids_are_not_taken_for_damage() {
        for id in
            ["007", "12e45", "1E5", "10.100.100.100", "1.5", "Ann Lee", "at://a/b+1", "null", "É"]
        {
            assert_eq!(damage(id), None, "{id}");
        }
        for id in [
            "1.23E+17", "1,23E+17", "1e+21", "42.0", "1,234", "12 345", "Total", "=\"007\"", "\\N",
            "a ",
        ] {
            assert!(damage(id).is_some(), "{id}");
        }
    }
}
