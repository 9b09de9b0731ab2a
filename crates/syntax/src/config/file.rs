//! Reads a config file's TOML into the settings.

use super::{Resolved, SETTINGS, folder};
use crate::{Source, SyntaxError, values};
use muster_model::Protocol;
use std::{collections::BTreeMap, ops::Range, time::Duration};
use toml::de::{DeTable, DeValue};

const PROTOCOL_KEYS: [&str; 3] = ["fence_timeout", "tmpdir", "env"];

/// One `key = value` of a table, with its key in the spelling that the settings have.
struct ConfigEntry<'a> {
    name: String,
    key: &'a str,
    key_span: Range<usize>,
    value: &'a toml::Spanned<DeValue<'a>>,
}

fn entries<'a>(table: &'a DeTable<'a>) -> impl Iterator<Item = ConfigEntry<'a>> {
    table.iter().map(|(key, value)| ConfigEntry {
        name: key.get_ref().to_ascii_lowercase().replace('-', "_"),
        key: key.get_ref(),
        key_span: key.span(),
        value,
    })
}

impl<'a> ConfigEntry<'a> {
    /// Numbers and switches read alike with and without quotes.
    fn text(&self, source: &'a Source) -> Result<&'a str, SyntaxError> {
        source.check(self.key_span.start..self.value.span().end)?;
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text),
            DeValue::Table(_) | DeValue::Array(_) => Err(source.error(self.value.span(), "expected a single value")),
            _ => Ok(&source.text()[self.value.span()]),
        }
    }

    fn table(&self, source: &Source) -> Result<&'a DeTable<'a>, SyntaxError> {
        let problem = || source.error(self.value.span(), format!("'{}' must be a table", self.key));
        self.value.get_ref().as_table().ok_or_else(problem)
    }

    fn unknown(&self, source: &Source, known: &[&str]) -> SyntaxError {
        let error = source.error(self.key_span.clone(), format!("unknown setting '{}'", self.key));
        error.help(format!("the settings here are {}", known.join(", ")))
    }
}

impl Resolved {
    pub(super) fn read(&mut self, source: &Source) -> Result<(), SyntaxError> {
        let table = DeTable::parse(source.text())
            .map_err(|error| source.error(error.span().unwrap_or(0..0), error.message()))?;
        let mut given = BTreeMap::new();
        for entry in entries(table.get_ref()) {
            if let Some(protocol) = Protocol::ALL.into_iter().find(|protocol| protocol.to_string() == entry.name) {
                for option in entries(entry.table(source)?) {
                    self.read_option(protocol, &option, source, &mut given)?;
                }
                continue;
            }
            let known = SETTINGS.iter().map(|setting| setting.name).chain(["[pmi1]", "[pmi2]", "[pmix]"]);
            let setting = SETTINGS.iter().find(|setting| setting.name == entry.name);
            let setting = setting.ok_or_else(|| entry.unknown(source, &known.collect::<Vec<_>>()))?;
            note(&mut given, entry.name.clone(), &entry, source)?;
            (setting.set)(&mut self.settings, entry.text(source)?)
                .map_err(|error| source.error(entry.value.span(), error))?;
        }
        self.sources.extend(given);
        Ok(())
    }

    fn read_option(
        &mut self,
        protocol: Protocol,
        entry: &ConfigEntry,
        source: &Source,
        given: &mut BTreeMap<String, String>,
    ) -> Result<(), SyntaxError> {
        let options = &mut self.settings.protocols[protocol as usize];
        let blame = |error| source.error(entry.value.span(), error);
        match entry.name.as_str() {
            "fence_timeout" => {
                let text = entry.text(source)?;
                let limit = if text.eq_ignore_ascii_case("none") {
                    Duration::ZERO
                } else {
                    values::seconds(text).map_err(blame)?
                };
                options.fence_timeout = Some(limit).filter(|limit| !limit.is_zero());
            }
            "tmpdir" => options.tmpdir = Some(folder(entry.text(source)?).map_err(blame)?),
            "env" => {
                for variable in entries(entry.table(source)?) {
                    if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
                        return Err(source.error(variable.key_span, "this cannot be a variable's name"));
                    }
                    note(given, format!("{protocol}.env.{}", variable.key), &variable, source)?;
                    options.env.retain(|(name, _)| name != variable.key);
                    options.env.push((variable.key.into(), variable.text(source)?.into()));
                }
                return Ok(());
            }
            _ => return Err(entry.unknown(source, &PROTOCOL_KEYS)),
        }
        note(given, format!("{protocol}.{}", entry.name), entry, source)
    }
}

/// Records where a setting stands. Two spellings of one name leave it unclear which is meant.
fn note(
    given: &mut BTreeMap<String, String>,
    name: String,
    entry: &ConfigEntry,
    source: &Source,
) -> Result<(), SyntaxError> {
    let line = source.text()[..entry.key_span.start].matches('\n').count() + 1;
    match given.insert(name.clone(), format!("{}:{line}", source.name())) {
        Some(_) => {
            Err(source.error(entry.key_span.clone(), format!("'{name}' is set twice")).help("remove one of them"))
        }
        None => Ok(()),
    }
}
