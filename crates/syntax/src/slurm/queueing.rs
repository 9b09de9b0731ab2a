//! The flags of a job that waits in a queue.

use super::{Tense, moment};
use crate::flags::{Flag, Section, Takes};
use crate::{SyntaxError, values};
use muster_model::resources::{After, Array, Condition, Dependencies, Span};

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
            "Wait for other jobs or elements: after, afterany, afterok, afternotok or aftercorr, then :ID; after:ID+MINUTES; singleton; a comma joins with and, ? with or",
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
        Flag::new(
            &["-b", "--begin"],
            Takes::One("TIME"),
            "Start no sooner: now+90, now+5m, 16:00, tomorrow, 2030-01-31T16:00",
            |d, v| {
                let now = d.process_env.now();
                let delay = moment(v.text()?, &now, Tense::Future)?.duration_since(now.timestamp());
                d.request.resources.queueing.delay = delay.is_positive().then(|| delay.unsigned_abs());
                Ok(())
            },
        ),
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
    Ok(Array::new(spans, throttle.map(|most| values::number(most, 1, u32::MAX)).transpose()?))
}

pub(super) fn dependencies(text: &str) -> Result<Dependencies, SyntaxError> {
    let mut all = Dependencies { any: text.contains('?'), ..Dependencies::default() };
    if all.any && text.contains(',') {
        return Err("',' and '?' cannot be mixed".into());
    }
    for item in text.to_ascii_lowercase().split([',', '?']) {
        if item == "singleton" {
            all.conditions.push(Condition::Singleton);
            continue;
        }
        let (kind, ids) = item.split_once(':').unwrap_or(("afterany", item));
        ids.split(':').try_for_each(|id| add_dependency(&mut all, kind, id))?;
    }
    Ok(all)
}

fn add_dependency(all: &mut Dependencies, kind: &str, id: &str) -> Result<(), SyntaxError> {
    let after = match kind {
        "after" => After::Start,
        "afterany" => After::End,
        "afterok" | "aftercorr" => After::Success,
        "afternotok" => After::Failure,
        _ => {
            return Err(
                format!("'{kind}' is none of after, afterany, afterok, afternotok, aftercorr and singleton").into()
            );
        }
    };
    let (id, minutes) = id.split_once('+').map_or((id, None), |(id, minutes)| (id, Some(minutes)));
    let run =
        crate::pool::run_id(id.strip_suffix("_*").unwrap_or(id)).map_err(|problem| format!("'{id}': {problem}"))?;
    match (minutes, run.element) {
        (Some(_), _) if after != After::Start => return Err("only 'after' takes +MINUTES".into()),
        (Some(minutes), _) => {
            all.conditions.push(Condition::SinceStart { run, minutes: values::number(minutes, 0, u32::MAX)? })
        }
        (None, Some(_)) => all.conditions.push(Condition::Element(after, run)),
        (None, None) if kind == "aftercorr" => all.corresponding.push(run.job),
        (None, None) => all.on.push((after, run.job)),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::resources::{JobId, RunId};

    #[test]
    fn arrays_stay_as_ranges() {
        let spans = vec![Span { first: 0, last: 12, step: 4 }, Span { first: 20, last: 4_000_000_000, step: 1 }];
        assert_eq!(array("20-4000000000,0-15:4%2"), Ok(Array::new(spans, Some(2))));
        assert!(["", "1-5,5", "3-1", "1-4:0", "1%0"].iter().all(|text| array(text).is_err()));
    }

    #[test]
    fn dependencies_join_with_and_or_with_or() {
        let on = vec![(After::Success, JobId(1)), (After::Success, JobId(2)), (After::End, JobId(3))];
        assert_eq!(dependencies("afterok:1:2_*?3"), Ok(Dependencies { on, any: true, ..Dependencies::default() }));
        assert!(
            ["afterok:1,2?3", "afterok:1+5", "afterok:", "before:1"].iter().all(|text| dependencies(text).is_err())
        );
    }

    #[test]
    fn elements_times_and_names_are_conditions() {
        let element = RunId { job: JobId(5), element: Some(3) };
        let since = Condition::SinceStart { run: JobId(4).into(), minutes: 10 };
        let conditions = vec![Condition::Element(After::Failure, element), since, Condition::Singleton];
        let expected = Dependencies { conditions, corresponding: vec![JobId(6)], ..Dependencies::default() };
        assert_eq!(dependencies("afternotok:5_3,after:4+10,Singleton,aftercorr:6"), Ok(expected));
    }
}
