//! The flags of a job that waits in a queue.

use crate::flags::{Flag, Section, Takes};
use crate::{SyntaxError, values};
use muster_model::resources::{After, Array, Dependencies, JobId, Span};

/// The most ranges in one array. Each may hold any number of elements.
const MOST_SPANS: usize = 100_000;

pub const QUEUEING: Section = Section {
    title: "The queue",
    flags: &[
        Flag::new(
            &["-a", "--array"],
            Takes::One("LIST"),
            "Run once for each number, as in 1-100, 0-15:4 or 1,3,7; %N at the end lets N run at a time",
            |d, v| {
                d.request.resources.queueing.array = Some(array(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["-d", "--dependency"],
            Takes::One("LIST"),
            "Wait for other jobs: after, afterany, afterok or afternotok, then :ID; a comma joins with and, ? with or",
            |d, v| {
                d.request.resources.queueing.dependencies = dependencies(v.text()?)?;
                Ok(())
            },
        ),
        Flag::new(&["--priority"], Takes::One("N"), "Higher goes first (default 0)", |d, v| {
            d.request.resources.queueing.priority = v.text()?.parse().map_err(|_| "expected a whole number")?;
            Ok(())
        }),
        Flag::new(&["-I", "--immediate"], Takes::Nothing, "Drop the job unless it can start at once", |d, _| {
            d.request.resources.queueing.immediate = true;
            Ok(())
        }),
        Flag::new(&["--hold"], Takes::Nothing, "Wait until released", |d, _| {
            d.request.resources.queueing.held = true;
            Ok(())
        }),
        Flag::new(&["-b", "--begin"], Takes::One("now+DELAY"), "Start no sooner: now+90, now+5m", |d, v| {
            let delay = v.text()?.strip_prefix("now").ok_or("expected now+DELAY, as in now+90 or now+2hours")?;
            d.request.resources.queueing.delay =
                (!delay.is_empty()).then(|| values::seconds(delay.trim_start_matches('+'))).transpose()?;
            Ok(())
        }),
        Flag::new(&["--reservation"], Takes::One("NAME"), "Run inside this reservation", |d, v| {
            d.request.resources.queueing.reservation = Some(v.text()?.into());
            Ok(())
        }),
        Flag::new(&["--no-requeue"], Takes::Nothing, "End for good when preempted, or when a node is lost", |d, _| {
            d.request.resources.queueing.no_requeue = true;
            Ok(())
        }),
    ],
};

fn array(text: &str) -> Result<Array, SyntaxError> {
    let (list, throttle) = text.split_once('%').map_or((text, None), |(list, most)| (list, Some(most)));
    let span = |item: &str| {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = muster_model::ranges::parse(range).map_err(SyntaxError::new)?[0];
        let step = values::number(step, 1, u32::MAX)?;
        Ok(Span { first, last: last - (last - first) % step, step })
    };
    let mut spans: Vec<Span> = list.split(',').map(span).collect::<Result<_, SyntaxError>>()?;
    if spans.len() > MOST_SPANS {
        return Err(format!("the list has more than {MOST_SPANS} ranges, which is the limit").into());
    }
    spans.sort_unstable_by_key(|span| span.first);
    if let Some(pair) = spans.windows(2).find(|pair| pair[1].first <= pair[0].last) {
        return Err(SyntaxError::new(format!("two ranges overlap at {}", pair[1].first))
            .help("let each end before the next begins"));
    }
    Ok(Array { spans, throttle: throttle.map(|most| values::number(most, 1, u32::MAX)).transpose()? })
}

fn dependencies(text: &str) -> Result<Dependencies, SyntaxError> {
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err("',' and '?' cannot be mixed".into());
    }
    let mut on = Vec::new();
    for item in text.split([',', '?']) {
        let (kind, ids) = item.split_once(':').unwrap_or(("afterany", item));
        let after = match &*kind.to_ascii_lowercase() {
            "after" => After::Start,
            "afterany" => After::End,
            "afterok" => After::Success,
            "afternotok" => After::Failure,
            _ => return Err(format!("'{kind}' is none of after, afterany, afterok and afternotok").into()),
        };
        for id in ids.split(':') {
            on.push((after, JobId(id.parse().map_err(|_| format!("'{id}' is not the id of a job or a whole array"))?)));
        }
    }
    Ok(Dependencies { on, any })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_stay_as_ranges() {
        let spans = vec![Span { first: 0, last: 12, step: 4 }, Span { first: 20, last: 4_000_000_000, step: 1 }];
        assert_eq!(array("20-4000000000,0-15:4%2"), Ok(Array { spans, throttle: Some(2) }));
        assert!(["", "1-5,5", "3-1", "1-4:0", "1%0"].iter().all(|text| array(text).is_err()));
    }

    #[test]
    fn dependencies_join_with_and_or_with_or() {
        let on = vec![(After::Success, JobId(1)), (After::Success, JobId(2)), (After::End, JobId(3))];
        assert_eq!(dependencies("afterok:1:2?3"), Ok(Dependencies { on, any: true }));
        assert!(["afterok:1,2?3", "singleton", "afterok:", "before:1"].iter().all(|text| dependencies(text).is_err()));
    }
}
