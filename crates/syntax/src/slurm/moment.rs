//! Moments as Slurm's commands take them, in local time.

use crate::{SyntaxError, values};
use jiff::civil::{Date, Time};
use jiff::{Timestamp, ZonedDateTime};

/// What a time of day without a date means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Today,
    /// The next time that the clock shows it.
    Future,
}

const NAMED_HOURS: [(&str, i8); 5] = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

pub fn moment(text: &str, now: &ZonedDateTime, tense: Tense) -> Result<Timestamp, SyntaxError> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(offset) = text.strip_prefix("now") {
        let span = || values::seconds(&offset[1..]);
        let moment = match offset.as_bytes().first() {
            None => Ok(now.timestamp()),
            Some(b'+') => now.timestamp().checked_add(span()?),
            Some(b'-') => now.timestamp().checked_sub(span()?),
            Some(_) => return Err("expected now+DELAY, as in now+90 or now+2hours".into()),
        };
        return moment.map_err(SyntaxError::new);
    }
    on_the_calendar(&text, now, tense).ok_or_else(|| {
        SyntaxError::new("this is no time").help("write now+2hours, 16:00, tomorrow, 2030-01-31 or 2030-01-31T16:00:00")
    })
}

fn on_the_calendar(text: &str, now: &ZonedDateTime, tense: Tense) -> Option<Timestamp> {
    let at =
        |date: Date, time| Some(date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    if let Some(time) = time_of_day(text) {
        let today = at(now.date(), time)?;
        return if tense == Tense::Future && today < now.timestamp() {
            at(now.date().tomorrow().ok()?, time)
        } else {
            Some(today)
        };
    } else if let Some(date) = date(text, now) {
        return at(date, Time::midnight());
    }
    let separator = if text.contains('t') { 't' } else { '-' };
    let (day, time) = text.rsplit_once(separator)?;
    at(date(day, now)?, time_of_day(time)?)
}

fn numbers(text: &str, separators: &[char]) -> Option<Vec<i16>> {
    text.split(separators).map(|part| part.parse().ok().filter(|number| *number >= 0)).collect()
}

fn time_of_day(text: &str) -> Option<Time> {
    if let Some(&(_, hour)) = NAMED_HOURS.iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)].into_iter().find_map(|(end, hours)| Some((text.strip_suffix(end)?, hours)));
    let parts = numbers(half.map_or(text, |(clock, _)| clock.trim_end()), &[':'])?;
    let (hour, minute, second) = match parts[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = half.map_or(Some(hour), |(_, added)| (1..=12).contains(&hour).then_some(hour % 12 + added))?;
    Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, 0).ok()
}

fn date(text: &str, now: &ZonedDateTime) -> Option<Date> {
    let parts = match text {
        "today" => return Some(now.date()),
        "tomorrow" => return now.date().tomorrow().ok(),
        _ if matches!(text.len(), 4 | 6) && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            (0..text.len()).step_by(2).map(|at| text[at..at + 2].parse().ok()).collect::<Option<_>>()?
        }
        _ => numbers(text, &['-', '/', '.'])?,
    };
    let (year, month, day) = match parts[..] {
        [year, month, day] if year > 999 => (year, month, day),
        [month, day, year] => (if year < 100 { 2000 + year } else { year }, month, day),
        [month, day] => (now.year(), month, day),
        _ => return None,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::tz::{TimeZone, offset};

    fn local(text: &str, tense: Tense) -> Option<String> {
        let zone = TimeZone::fixed(offset(2));
        let now = Date::constant(2030, 5, 6).at(13, 0, 0, 0).to_zoned_datetime(zone.clone()).unwrap();
        Some(moment(text, &now, tense).ok()?.to_zoned_datetime(zone).strftime("%F %T").to_string())
    }

    #[test]
    fn each_form_gives_its_local_time() {
        let forms = [
            ("now+90", "2030-05-06 13:01:30"),
            ("NOW-2days", "2030-05-04 13:00:00"),
            ("noon", "2030-05-07 12:00:00"),
            ("4:30 PM", "2030-05-06 16:30:00"),
            ("12:00:01am", "2030-05-07 00:00:01"),
            ("tomorrow", "2030-05-07 00:00:00"),
            ("2031-01-31T16:00", "2031-01-31 16:00:00"),
            ("12/24/31-08:15", "2031-12-24 08:15:00"),
            ("1224", "2030-12-24 00:00:00"),
        ];
        for (text, expected) in forms {
            assert_eq!(local(text, Tense::Future).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(local("noon", Tense::Today).unwrap(), "2030-05-06 12:00:00");
        assert!(
            ["", "soon", "25:00", "2030-02-30", "now+", "nowé", "13:00pm"]
                .iter()
                .all(|it| local(it, Tense::Today).is_none())
        );
    }
}
