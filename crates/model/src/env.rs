//! Changes to a rank's environment.

use crate::{Identity, Template};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// A process's variables.
pub type Environment = BTreeMap<OsString, OsString>;

/// The variable that lists what muster chose for a rank's launch alone, as `NAME=VALUE;NAME=VALUE`.
pub const DEFAULTS: &str = "MUSTER_DEFAULTS";

/// The file name in `LD_PRELOAD` of the object that makes waiting ranks yield. AddressSanitizer stops a program whose
/// first library lacks `libasan.so` in its name, lest that replace `malloc`, which this one does not.
pub const YIELD_OBJECT: &str = "muster-yield-ahead-of-libasan.so";
/// That of the object that takes the backtrace of a rank that crashes.
pub const CRASH_OBJECT: &str = "muster-crash-ahead-of-libasan.so";
pub const PRELOADS: &str = "LD_PRELOAD";

/// Whether the variable still has the value that an enclosing launch chose. `record` is the value of [`DEFAULTS`].
pub fn is_inherited_default(record: &OsStr, name: &OsStr, value: &OsStr) -> bool {
    let mut entries = record.as_bytes().split(|&byte| byte == b';');
    entries.any(|entry| {
        entry.strip_prefix(name.as_bytes()).and_then(|rest| rest.strip_prefix(b"=")) == Some(value.as_bytes())
    })
}

/// Removes what an enclosing launch chose, so that a new launch chooses for itself. What the user set stays.
pub fn drop_inherited_defaults(env: &mut Environment) {
    if let Some(record) = env.remove(OsStr::new(DEFAULTS)) {
        env.retain(|name, value| !is_inherited_default(&record, name, value));
    }
    let Some(list) = env.get(OsStr::new(PRELOADS)) else { return };
    let entries = list.as_bytes().split(|byte| b": ".contains(byte));
    let (own, kept): (Vec<_>, Vec<_>) =
        entries.partition(|entry| [YIELD_OBJECT, CRASH_OBJECT].iter().any(|own| entry.ends_with(own.as_bytes())));
    if kept.is_empty() {
        env.remove(OsStr::new(PRELOADS));
    } else if !own.is_empty() {
        env.insert(PRELOADS.into(), OsStr::from_bytes(&kept.join(&b':')).into());
    }
}

/// One change to the variables that a rank inherits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvChange {
    Set(#[serde(with = "crate::plain")] OsString, Template),
    /// muster's own choice. It yields to a value that is already there, and does not reach a nested launch.
    Default(#[serde(with = "crate::plain")] OsString, Template),
    Unset(#[serde(with = "crate::plain")] OsString),
}

impl EnvChange {
    pub fn set(name: impl Into<OsString>, value: impl Into<Template>) -> Self {
        Self::Set(name.into(), value.into())
    }

    pub fn default(name: impl Into<OsString>, value: impl Into<Template>) -> Self {
        Self::Default(name.into(), value.into())
    }

    pub fn name(&self) -> &OsString {
        let (Self::Set(name, _) | Self::Default(name, _) | Self::Unset(name)) = self;
        name
    }
}

/// Which of the caller's variables reach the ranks, before any [`EnvChange`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inherit {
    #[default]
    All,
    Only(#[serde(with = "crate::plain")] Vec<OsString>),
}

/// One rank's differences from an environment that many ranks share, so that the rest is never copied.
#[derive(Debug)]
pub struct EnvOverlay<'a> {
    base: &'a Environment,
    changed: BTreeMap<OsString, Option<OsString>>,
    /// The variables whose values come from an [`EnvChange::Default`].
    defaulted: BTreeSet<OsString>,
}

impl<'a> EnvOverlay<'a> {
    pub fn new(base: &'a Environment) -> Self {
        Self { base, changed: BTreeMap::new(), defaulted: BTreeSet::new() }
    }

    pub fn get(&self, name: &OsStr) -> Option<&OsString> {
        self.changed.get(name).map_or_else(|| self.base.get(name), Option::as_ref)
    }

    pub fn apply<'c>(&mut self, changes: impl IntoIterator<Item = &'c EnvChange>, who: &Identity) {
        for change in changes {
            let value = match change {
                EnvChange::Default(name, _) if self.get(name).is_some() => continue,
                EnvChange::Set(_, value) | EnvChange::Default(_, value) => Some(value.render(who)),
                EnvChange::Unset(_) => None,
            };
            if matches!(change, EnvChange::Default(..)) {
                self.defaulted.insert(change.name().clone());
            } else {
                self.defaulted.remove(change.name());
            }
            if self.base.get(change.name()) == value.as_ref() {
                self.changed.remove(change.name());
            } else {
                self.changed.insert(change.name().clone(), value);
            }
        }
    }

    /// Sets [`DEFAULTS`], once all changes have been applied.
    pub fn record_defaults(&mut self) {
        let mut record = OsString::new();
        for name in &self.defaulted {
            let separator = if record.is_empty() { "" } else { ";" };
            let value = self.get(name).expect("a default has a value");
            record.extend([separator.as_ref(), name.as_os_str(), "=".as_ref(), value]);
        }
        if !record.is_empty() {
            self.changed.insert(DEFAULTS.into(), Some(record));
        }
    }

    /// The variables that differ from the shared environment; `None` stands for a removed one.
    pub fn changed(&self) -> &BTreeMap<OsString, Option<OsString>> {
        &self.changed
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        let kept = self.base.iter().filter(|(name, _)| !self.changed.contains_key(*name));
        kept.chain(self.changed.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Field, Rank};

    #[test]
    fn defaults_yield_and_later_changes_win() {
        let base = Environment::from([("KEPT".into(), "mine".into()), ("GONE".into(), "x".into())]);
        let changes = [
            EnvChange::default("KEPT", "theirs"),
            EnvChange::Unset("GONE".into()),
            EnvChange::set("R", "early"),
            EnvChange::set("R", Template::from("r").padded(Field::Rank, 3)),
        ];
        let mut overlay = EnvOverlay::new(&base);
        overlay.apply(&changes, &Identity { rank: Rank(7), ..Identity::default() });
        let all: Vec<_> =
            overlay.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect();
        assert_eq!(all, ["KEPT=mine", "R=r007"]);
    }

    #[test]
    fn a_nested_launch_keeps_only_the_users_preloads() {
        let left = |list: String| {
            let mut env = Environment::from([(PRELOADS.into(), list.into())]);
            drop_inherited_defaults(&mut env);
            env.into_values().next()
        };
        assert_eq!(left(format!("/dev/shm/a/{YIELD_OBJECT}")), None);
        assert_eq!(left(format!("a.so:/tmp/{YIELD_OBJECT} b.so")).unwrap(), "a.so:b.so");
        assert_eq!(left("a.so b.so".into()).unwrap(), "a.so b.so");
    }

    #[test]
    fn a_nested_launch_loses_only_the_defaults_that_are_unchanged() {
        let base = Environment::from([("USERS".into(), "1".into())]);
        let mut changes = Vec::from(["USERS", "CHOSEN", "EDITED", "FLAG"].map(|name| EnvChange::default(name, "1")));
        changes.push(EnvChange::set("FLAG", "1"));
        let mut overlay = EnvOverlay::new(&base);
        overlay.apply(&changes, &Identity::default());
        overlay.record_defaults();
        let mut env: Environment = overlay.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        env.insert("EDITED".into(), "12".into());
        drop_inherited_defaults(&mut env);
        assert_eq!(Vec::from_iter(env.keys()), ["EDITED", "FLAG", "USERS"]);
    }
}
