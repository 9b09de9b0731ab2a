//! Signals by name. The numbers are the same on every machine that muster runs on.

pub const HUP: i32 = 1;
pub const INT: i32 = 2;
pub const QUIT: i32 = 3;
pub const ABRT: i32 = 6;
pub const KILL: i32 = 9;
pub const USR1: i32 = 10;
pub const USR2: i32 = 12;
pub const PIPE: i32 = 13;
pub const ALRM: i32 = 14;
pub const TERM: i32 = 15;
pub const CHLD: i32 = 17;
pub const CONT: i32 = 18;
pub const STOP: i32 = 19;
pub const TSTP: i32 = 20;
pub const TTIN: i32 = 21;
pub const TTOU: i32 = 22;
pub const URG: i32 = 23;
pub const XCPU: i32 = 24;

/// What a launch passes on to its ranks by default, as Open MPI's mpirun does. The job goes on.
pub const FORWARDED: [i32; 6] = [USR1, USR2, ABRT, ALRM, URG, XCPU];

/// These end a launch, so they cannot be forwarded in that way.
pub const ENDING: [i32; 4] = [HUP, INT, QUIT, TERM];

const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// As in "SIGSEGV".
pub fn name(signal: i32) -> String {
    let known = usize::try_from(signal - 1).ok().and_then(|index| NAMES.get(index));
    known.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

/// Takes a name in any letter case, with or without `SIG`, or a number. Real-time signals are not known.
pub fn parse(text: &str) -> Option<i32> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let by_name = NAMES.iter().position(|known| *known == name).map(|index| index as i32 + 1);
    by_name.or_else(|| text.parse().ok().filter(|number| (1..=NAMES.len() as i32).contains(number)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_agree() {
        assert_eq!(["usr1", "SIGUSR1", "10", "XCPU"].map(parse), [USR1, USR1, USR1, XCPU].map(Some));
        assert_eq!(["", "SIG", "0", "32", "SIG10"].map(parse), [None; 5]);
    }
}
