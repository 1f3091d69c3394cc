//! Times as sources write them, turned into Unix milliseconds.

use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::{rfc2822, temporal};
use jiff::tz::{Offset, TimeZone};

use super::number::decimal;
use crate::sql::TimeUnit;

/// 1980 to 2100. A number falls in here in at most one unit, and `202401020304` in none.
const LIKELY_MILLIS: Range<u128> = 315_532_800_000..4_102_444_800_000;

const CLEAR_DATES: [&str; 7] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
const DAY_FIRST: [&str; 4] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d-%b-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// Each is its length in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds = 1_000_000_000,
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

impl Unit {
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "s" | "sec" | "secs" | "seconds" => Some(Unit::Seconds),
            "ms" | "millis" | "milliseconds" => Some(Unit::Millis),
            "us" | "micros" | "microseconds" => Some(Unit::Micros),
            "ns" | "nanos" | "nanoseconds" => Some(Unit::Nanos),
            _ => None,
        }
    }

    fn millis(self, whole: u64, fraction: &str) -> u128 {
        match self {
            Unit::Seconds => {
                let digits = fraction.bytes().chain([b'0'; 3]).take(3);
                digits.fold(whole.into(), |sum, digit| 10 * sum + u128::from(digit - b'0'))
            }
            _ => (whole / (Unit::Millis as u64 / self as u64)).into(),
        }
    }
}

impl From<TimeUnit> for Unit {
    fn from(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::Seconds => Unit::Seconds,
            TimeUnit::Milliseconds => Unit::Millis,
        }
    }
}

#[derive(Clone, Debug)]
enum Format {
    DayFirst,
    MonthFirst,
    Pattern(String),
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "dmy" => Format::DayFirst,
            "mdy" => Format::MonthFirst,
            _ if text.contains('%') => Format::Pattern(text.into()),
            _ => bail!("must be dmy, mdy or a pattern such as '%d/%m/%y %H:%M'"),
        })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Dates {
    /// How dates such as 01/02/2024 are written: dmy, mdy or a strptime pattern
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<Format>,
    /// The zone of dates that name none, such as +08:00 or Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, value_parser = zone)]
    time_zone: TimeZone,
}

fn zone(name: &str) -> Result<TimeZone, jiff::Error> {
    temporal::DateTimeParser::new().parse_time_zone(name)
}

impl Dates {
    pub fn are_default(&self) -> bool {
        self.date_format.is_none() && self.time_zone == TimeZone::UTC
    }

    /// An error reads on from the text, as in "is before 1970".
    pub fn millis(&self, text: &str, unit: Option<Unit>) -> Result<u64> {
        if let Some(Format::Pattern(pattern)) = &self.date_format {
            let instant = BrokenDownTime::parse(pattern, text).and_then(|parts| {
                parts.to_timestamp().or_else(|_| self.instant(parts.to_datetime()?, None))
            });
            return since_1970(instant.context("does not fit --date-format")?);
        }
        let Some((whole, fraction)) = decimal(text)? else { return since_1970(self.date(text)?) };
        let millis = match unit {
            Some(unit) => unit.millis(whole, fraction),
            None => [Unit::Millis, Unit::Seconds, Unit::Micros, Unit::Nanos]
                .into_iter()
                .map(|unit| unit.millis(whole, fraction))
                .find(|millis| whole == 0 || LIKELY_MILLIS.contains(millis))
                .context("is a number whose unit cannot be told; give --time-unit s or ms for a Unix time, \
                     or --date-format, or save it as a date")?,
        };
        millis.try_into().ok().context("is too large")
    }

    fn date(&self, text: &str) -> Result<Timestamp> {
        if let Ok(pieces) = temporal::Pieces::parse(text) {
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            return Ok(match (pieces.to_numeric_offset(), pieces.to_time_zone()?) {
                (None, Some(zone)) => zone.to_timestamp(civil)?,
                (offset, _) => self.instant(civil, offset)?,
            });
        }
        let first_of = |patterns: &[&str]| patterns.iter().find_map(|it| date_and_rest(it, text));
        let found = first_of(&CLEAR_DATES).map(Ok).or_else(|| match self.date_format {
            Some(Format::DayFirst) => first_of(&DAY_FIRST).map(Ok),
            Some(Format::MonthFirst) => first_of(&MONTH_FIRST).map(Ok),
            _ => match (first_of(&DAY_FIRST), first_of(&MONTH_FIRST)) {
                (Some(one), Some(other)) if one != other => Some(Err(())),
                (one, other) => one.or(other).map(Ok),
            },
        });
        match found.map(|found| found.map(|(date, rest)| (date, clock_and_offset(rest)))) {
            Some(Ok((date, Some((time, offset))))) => {
                Ok(self.instant(date.to_datetime(time), offset)?)
            }
            Some(Err(())) => {
                bail!("may have the day or the month first; give --date-format dmy or mdy")
            }
            _ => rfc2822::DateTimeParser::new().parse_timestamp(text).ok().context(
                "is not a Unix time or a date like 2024-01-31 12:00:00; --date-format takes other patterns",
            ),
        }
    }

    fn instant(&self, civil: DateTime, offset: Option<Offset>) -> Result<Timestamp, jiff::Error> {
        offset.map_or_else(|| self.time_zone.to_timestamp(civil), |it| it.to_timestamp(civil))
    }
}

fn date_and_rest<'a>(pattern: &str, text: &'a str) -> Option<(Date, &'a str)> {
    let (parts, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
    // `%Y` also takes the 24 of 01/02/24, which could as well be the day.
    let date = parts.to_date().ok().filter(|date| date.year() >= 1000)?;
    Some((date, text[length..].trim_start_matches([' ', ',', 'T'])))
}

fn clock_and_offset(text: &str) -> Option<(Time, Option<Offset>)> {
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    let (clock, length) =
        CLOCKS.iter().find_map(|it| BrokenDownTime::parse_prefix(it, text).ok())?;
    let offset = match text[length..].trim_start() {
        "" => None,
        "Z" | "UTC" | "GMT" => Some(Offset::UTC),
        name => {
            // Abbreviations such as CST mean different things in different places.
            let digits = name.trim_start_matches("UTC").trim_start_matches("GMT");
            digits.starts_with(['+', '-']).then_some(())?;
            Some(zone(digits).ok()?.to_fixed_offset().ok()?)
        }
    };
    Some((clock.to_time().ok()?, offset))
}

fn since_1970(instant: Timestamp) -> Result<u64> {
    ensure!(instant >= Timestamp::UNIX_EPOCH, "is before 1970");
    Ok(instant.as_millisecond() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-02-13 15:04:00 UTC.
    const INSTANT: u64 = 1_707_836_640_000;

    fn read(text: &str, format: &str, time_zone: &str) -> Result<u64> {
        Dates { date_format: format.parse().ok(), time_zone: zone(time_zone)? }.millis(text, None)
    }

    #[test]
    fn one_instant_in_many_spellings() {
        let spellings = "1707836640|1707836640.0|1707836640000|1707836640000000|1,707,836,640|\
            2024-02-13T15:04:00Z|2024-02-13 15:04|2024-02-13 23:04:00+08|2024-02-13 15:04:00 UTC|\
            2024-02-13 10:04:00 -0500|2024/2/13 15:04|13/02/2024 15:04:00|2/13/2024 3:04 PM|\
            13.02.2024, 15:04|Feb 13, 2024 3:04:00 pm|13 February 2024 15:04|\
            Tue, 13 Feb 2024 15:04:00 GMT";
        for text in spellings.split('|') {
            assert_eq!(read(text, "", "UTC").expect(text), INSTANT, "{text}");
        }
        assert_eq!(read("1707836640.25", "", "UTC").unwrap(), INSTANT + 250);
    }

    #[test]
    fn what_is_ambiguous_needs_an_option() {
        let settled = [
            ("01/02/1970", "mdy", 86_400_000),
            ("01/02/1970", "dmy", 31 * 86_400_000),
            ("13/02/24 15:04", "%d/%m/%y %H:%M", INSTANT),
            ("202402131504", "%Y%m%d%H%M", INSTANT),
        ];
        for (text, format, millis) in settled {
            assert!(read(text, "", "UTC").unwrap_err().to_string().contains("--date-format"));
            assert_eq!(read(text, format, "UTC").unwrap(), millis, "{text}");
        }
        for text in ["1.70784E+12", "1969-12-31", "-5", "2024-02-30", "2024-02-13 15:04 CST"] {
            assert!(read(text, "", "UTC").is_err(), "{text}");
        }
    }

    #[test]
    fn the_zone_is_for_dates_that_name_none() {
        for text in ["2024-02-13 23:04:00", "2024-02-13T15:04:00Z", "1707836640"] {
            assert_eq!(read(text, "", "+08:00").unwrap(), INSTANT);
        }
    }
}
