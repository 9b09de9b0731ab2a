//! Changes to a rank's environment.

use crate::{Identity, Template};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum EnvChange {
    Set(OsString, Template),
    /// Yields to a value that is already there.
    Default(OsString, Template),
    Unset(OsString),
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
pub enum Inherit {
    #[default]
    All,
    Only(Vec<OsString>),
}

/// One rank's differences from an environment that many ranks share, so that the rest is never copied.
#[derive(Debug)]
pub struct EnvOverlay<'a> {
    base: &'a Environment,
    changed: BTreeMap<OsString, Option<OsString>>,
}

impl<'a> EnvOverlay<'a> {
    pub fn new(base: &'a Environment) -> Self {
        Self { base, changed: BTreeMap::new() }
    }

    pub fn get(&self, name: &std::ffi::OsStr) -> Option<&OsString> {
        self.changed.get(name).map_or_else(|| self.base.get(name), Option::as_ref)
    }

    pub fn apply<'c>(&mut self, changes: impl IntoIterator<Item = &'c EnvChange>, who: &Identity) {
        for change in changes {
            let value = match change {
                EnvChange::Default(name, _) if self.get(name).is_some() => continue,
                EnvChange::Set(_, value) | EnvChange::Default(_, value) => Some(value.render(who)),
                EnvChange::Unset(_) => None,
            };
            if self.base.get(change.name()) == value.as_ref() {
                self.changed.remove(change.name());
            } else {
                self.changed.insert(change.name().clone(), value);
            }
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
}
