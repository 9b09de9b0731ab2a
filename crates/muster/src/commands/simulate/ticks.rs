//! Round times for an axis.

const MOST_STEPS: f64 = 10.0;
const DAY: f64 = 86_400.0;

/// Each unit with its seconds, and the steps that are round in it. Past those, steps of days grow as 1, 2, 5, 10.
const UNITS: [(&str, f64, &[f64]); 4] = [
    ("milliseconds", 0.001, &[1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0]),
    ("seconds", 1.0, &[1.0, 2.0, 5.0, 10.0, 15.0, 30.0]),
    ("minutes", 60.0, &[1.0, 2.0, 5.0, 10.0, 15.0, 30.0]),
    ("hours", 3600.0, &[1.0, 2.0, 3.0, 6.0, 12.0]),
];

pub struct Ticks {
    pub unit: &'static str,
    /// Each time in seconds, with its label in the unit.
    pub marks: Vec<(f64, String)>,
}

impl Ticks {
    pub fn between(first: f64, last: f64) -> Self {
        let fixed =
            UNITS.iter().flat_map(|&(unit, seconds, steps)| steps.iter().map(move |&step| (unit, seconds, step)));
        let days = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|step| ("days", DAY, step * 10f64.powi(power))));
        let fits = |&(_, seconds, step): &(&str, f64, f64)| last - first <= MOST_STEPS * step * seconds;
        let (unit, seconds, step) = fixed.chain(days).find(fits).expect("the steps grow without end");
        let numbers = (first / seconds / step).ceil() as u64..=(last / seconds / step).floor() as u64;
        let mark = |number| (number as f64 * step * seconds, (number as f64 * step).to_string());
        Self { unit, marks: numbers.map(mark).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_in_their_unit() {
        let shown = |first, last| {
            let Ticks { unit, marks } = Ticks::between(first, last);
            format!("{} {unit}", Vec::from_iter(marks.into_iter().map(|(_, label)| label)).join(" "))
        };
        assert_eq!(shown(0.0, 7800.0), "0 15 30 45 60 75 90 105 120 minutes");
        assert_eq!(shown(7.0, 38.0), "10 15 20 25 30 35 seconds");
        assert_eq!(shown(0.0, 400.0 * DAY), "0 50 100 150 200 250 300 350 400 days");
    }

    #[test]
    fn any_span_has_a_few_ticks_inside_it() {
        for span in (0..200).map(|power| 0.01 * 1.15f64.powi(power)) {
            let Ticks { marks, .. } = Ticks::between(span / 3.0, span / 3.0 + span);
            assert!((3..=11).contains(&marks.len()), "{span}: {marks:?}");
            assert!(marks.iter().all(|(time, _)| (span * 0.333..span * 1.334).contains(time)), "{span}: {marks:?}");
        }
    }
}
