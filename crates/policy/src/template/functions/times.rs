//! Dates, in UTC unless a zone is named. Layouts are Go's, spelled with 2006-01-02T15:04:05Z07:00.

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use waveguide_api::time::parse_duration;

use super::super::value::{Outcome, Value};
use super::{Call, Function, expected, yields};

pub const ALL: &[Function] = &[
    ("now", 0, 0, |c| now(c).map(Value::Time)),
    ("date", 2, 2, |c| format(c, "UTC")),
    ("dateInZone date_in_zone", 3, 3, |c| c.text(2).and_then(|zone| format(c, zone))),
    ("unixEpoch", 1, 1, |c| yields(time(c, 0)?.as_second().to_string())),
    ("toDate", 2, 2, |c| {
        let text = c.text(1)?;
        let parsed = strtime::parse(layout(c.text(0)?, text.ends_with('Z'))?, text).ok();
        let instant = parsed.and_then(|parsed| {
            parsed.to_timestamp().or_else(|_| TimeZone::UTC.to_timestamp(parsed.to_datetime()?)).ok()
        });
        instant.map(Value::Time).ok_or_else(|| "the text does not fit the layout".into())
    }),
    ("dateModify date_modify", 2, 2, |c| {
        let text = c.text(0)?;
        let (span, from) = (parse_duration(text.trim_start_matches(['-', '+']))?, time(c, 1)?);
        let moved = if text.starts_with('-') { from.checked_sub(span) } else { from.checked_add(span) };
        moved.map(Value::Time).map_err(|error| error.to_string().into())
    }),
];

/// Longer spellings come first.
const PARTS: [(&str, &str); 25] = [
    ("January", "%B"),
    ("Monday", "%A"),
    ("Z07:00", "%:z"),
    ("-07:00", "%:z"),
    ("Z0700", "%z"),
    ("-0700", "%z"),
    ("2006", "%Y"),
    ("Jan", "%b"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("PM", "%p"),
    ("_2", "%e"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("%", "%%"),
];

/// A Go layout for `strftime`. With `is_utc`, an offset that Go would write as `Z` is that letter.
fn layout(mut rest: &str, is_utc: bool) -> Outcome<String> {
    let mut converted = String::new();
    if rest.len() > 200 {
        return Err("the layout is longer than 200 bytes".into());
    }
    while let Some(next) = rest.chars().next() {
        let letter = &rest[..next.len_utf8()];
        let (go, part) = PARTS.into_iter().find(|(go, _)| rest.starts_with(go)).unwrap_or((letter, letter));
        converted += if is_utc && go.starts_with('Z') { "Z" } else { part };
        rest = &rest[go.len()..];
    }
    Ok(converted)
}

fn now(c: &mut Call) -> Outcome<Timestamp> {
    c.heap.trace.is_volatile = true;
    Timestamp::from_second(c.now.0).map_err(|error| error.to_string().into())
}

fn time(c: &Call, index: usize) -> Outcome<Timestamp> {
    match c.any(index) {
        Value::Time(time) => Ok(*time),
        Value::Int(seconds) => Timestamp::from_second(*seconds).map_err(|error| error.to_string().into()),
        other => Err(expected("time.Time", other)),
    }
}

fn format(c: &mut Call, zone: &str) -> Outcome {
    c.heap.spend(100)?;
    let zone = if ["UTC", "Local", ""].contains(&zone) { Ok(TimeZone::UTC) } else { TimeZone::get(zone) };
    let local = time(c, 1)?.to_zoned(zone.map_err(|error| error.to_string())?);
    yields(strtime::format(layout(c.text(0)?, local.offset().is_zero())?, &local).map_err(|error| error.to_string())?)
}
