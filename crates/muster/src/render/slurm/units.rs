//! Spans, sizes and lists as Slurm writes them.

use muster_api::Seconds;
use muster_model::resources::{Megabytes, Span};

/// As squeue and sinfo write a span: `0:06`, `1:30:00`, `2-00:00:00`.
pub fn short_span(seconds: Seconds) -> String {
    match seconds {
        0..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => long_span(seconds),
    }
}

/// As sacct and scontrol write one: `00:00:06`, `2-00:00:00`.
pub fn long_span(seconds: Seconds) -> String {
    let days = if seconds < 86_400 { String::new() } else { format!("{}-", seconds / 86_400) };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// Below an hour, it has milliseconds.
pub fn cpu_time(micros: u64) -> String {
    let millis = micros / 1000;
    match millis {
        1..3_600_000 => format!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000),
        _ => long_span(millis / 1000),
    }
}

/// The unit that `--units` or `--noconvert` asks for, as a power of 1,024 above kilobytes.
pub type Unit = Option<u32>;

const UNITS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// Without a unit, it takes the largest of which it is a whole number.
pub fn size(kilobytes: u64, unit: Unit) -> String {
    let is_whole = |power: &u32| kilobytes.is_multiple_of(1 << (10 * power));
    let power = unit.or((0..UNITS.len() as u32).rfind(is_whole)).unwrap_or(0);
    match kilobytes {
        0 => "0".into(),
        _ if is_whole(&power) => format!("{}{}", kilobytes >> (10 * power), UNITS[power as usize]),
        _ => format!("{:.2}{}", kilobytes as f64 / (1u64 << (10 * power)) as f64, UNITS[power as usize]),
    }
}

pub fn memory(megabytes: Megabytes) -> String {
    size(megabytes << 10, None)
}

/// As `--array` takes them. Like Slurm, it writes a step only for more than ten elements.
pub fn elements(spans: &[Span]) -> String {
    let mut joined = Vec::<Span>::new();
    for &span in spans {
        let span = if span.first == span.last { Span { step: 1, ..span } } else { span };
        match joined.last_mut() {
            Some(last) if last.step == 1 && span.step == 1 && last.last + 1 == span.first => last.last = span.last,
            _ => joined.push(span),
        }
    }
    let text = |&Span { first, last, step }: &Span| match step {
        _ if first == last => first.to_string(),
        1 => format!("{first}-{last}"),
        _ if (last - first) / step < 10 => {
            Vec::from_iter((first..=last).step_by(step as usize).map(|element| element.to_string())).join(",")
        }
        _ => format!("{first}-{last}:{step}"),
    };
    joined.iter().map(text).collect::<Vec<_>>().join(",")
}

/// Slurm's word for a text that is not set.
pub fn or_null(text: Option<impl ToString>) -> String {
    text.map(|text| text.to_string()).filter(|text| !text.is_empty()).unwrap_or("(null)".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_written_as_slurm_writes_it() {
        assert_eq!([6, 5400, 172_801].map(short_span), ["0:06", "1:30:00", "2-00:00:01"]);
        assert_eq!([0, 1_234_567, 3_600_000_000].map(cpu_time), ["00:00:00", "00:01.234", "01:00:00"]);
        assert_eq!([0, 100, 2048, 16_000].map(memory), ["0", "100M", "2G", "16000M"]);
        assert_eq!(size(1536, Some(1)), "1.50M");
        let span = |first, last, step| Span { first, last, step };
        assert_eq!(elements(&[span(1, 1, 2), span(2, 4, 1), span(6, 10, 2), span(20, 40, 2)]), "1-4,6,8,10,20-40:2");
    }
}
