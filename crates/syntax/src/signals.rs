//! The values that name signals.

use crate::flags::Draft;
use crate::{SyntaxError, values};
use muster_model::{TimeWarning, signal};
use std::time::Duration;

/// As in Slurm.
const USUAL_NOTICE: Duration = Duration::from_secs(60);

pub fn parse(text: &str) -> Result<i32, SyntaxError> {
    let unknown =
        || SyntaxError::new(format!("'{text}' is no signal")).help("write a name such as USR1, or its number");
    signal::parse(text.trim()).ok_or_else(unknown)
}

/// `SIGNAL[@SECONDS]`.
pub fn warning(text: &str) -> Result<TimeWarning, SyntaxError> {
    let text = match text.split_once(':') {
        // It lets Slurm start the job in a reservation's way, which says nothing about the signal.
        Some(("R" | "r", rest)) => rest,
        Some((mode, _)) if ["B", "BR", "RB"].iter().any(|known| mode.eq_ignore_ascii_case(known)) => {
            return Err(SyntaxError::new("B: signals only a batch script's shell, and muster signals the ranks")
                .help("leave B: out"));
        }
        _ => text,
    };
    let (name, before) = text.split_once('@').map_or((text, None), |(name, seconds)| (name, Some(seconds)));
    let before = before.map(values::seconds).transpose()?.unwrap_or(USUAL_NOTICE);
    match parse(name)? {
        signal::STOP => Err("a stopped rank could do nothing before its end".into()),
        signal => Ok(TimeWarning { signal, before }),
    }
}

/// A signal at the very start would reach the ranks before they can handle it.
pub(crate) fn check_warning(draft: &Draft) -> Result<(), SyntaxError> {
    let supervision = &draft.request.supervision;
    match supervision.warning.zip(supervision.time_limit) {
        Some((TimeWarning { before, .. }, limit)) if before >= limit => {
            let [before, limit] = [before, limit].map(humantime::format_duration);
            Err(SyntaxError::new(format!("--signal comes {before} before the end, and the time limit is {limit}"))
                .help("write fewer seconds after its '@', or raise the limit"))
        }
        _ => Ok(()),
    }
}

/// Open MPI's list: signals to forward beside the usual ones, or `none`, or `all`.
pub fn forwarded(list: &str) -> Result<Vec<i32>, SyntaxError> {
    let is_always_handled = |signal: i32| [signal::TSTP, signal::CONT].contains(&signal);
    let obstacle = |signal: i32| match signal {
        _ if signal::ENDING.contains(&signal) => Some("ends the job, and the ranks get it anyway"),
        signal::KILL | signal::STOP => Some("cannot be caught"),
        signal::PIPE | signal::CHLD | signal::TTIN | signal::TTOU => Some("concerns muster itself"),
        _ => None,
    };
    let mut signals = signal::FORWARDED.to_vec();
    match &*list.to_ascii_lowercase() {
        "none" => signals.clear(),
        "all" => signals.extend((1..32).filter(|&signal| obstacle(signal).is_none())),
        _ => {
            for name in list.split(',').filter(|name| !name.is_empty()) {
                let signal = parse(name)?;
                if let Some(why) = obstacle(signal) {
                    return Err(SyntaxError::new(format!("{} {why}", signal::name(signal))).help("leave it out"));
                }
                signals.push(signal);
            }
        }
    }
    signals.retain(|&signal| !is_always_handled(signal));
    signals.sort_unstable();
    signals.dedup();
    Ok(signals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_spelled_as_in_slurm() {
        let read = |text| warning(text).map(|it| (it.signal, it.before.as_secs())).ok();
        assert_eq!(["USR1", "sigusr1@60", "R:10@1m"].map(read), [Some((signal::USR1, 60)); 3]);
        assert_eq!(["", "USR3", "USR1@", "USR1@-1", "B:USR1", "STOP"].map(read), [None; 6]);
    }

    #[test]
    fn listed_signals_are_forwarded_beside_the_usual_ones() {
        assert_eq!(forwarded("SIGPWR,usr1,TSTP"), Ok(vec![6, 10, 12, 14, 23, 24, 30]));
        assert_eq!(forwarded("none"), Ok(Vec::new()));
        assert!(["TERM", "9", "USR1,soon"].iter().all(|list| forwarded(list).is_err()));
    }
}
