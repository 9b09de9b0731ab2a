//! The settings: their names, and how a config file, a variable or a flag gives each its value.

mod file;

use crate::{ProcessEnv, Source, SyntaxError, mpi, values};
use muster_model::{Grace, Overrides, Protocol, Settings};
use std::collections::BTreeMap;
use std::{io, time::Duration};

const SITE_FILE: &str = "/etc/muster/config.toml";

struct Setting {
    name: &'static str,
    set: fn(&mut Settings, &str) -> Result<(), SyntaxError>,
    show: fn(&Settings) -> String,
}

fn put<T>(place: &mut T, value: Result<T, impl Into<SyntaxError>>) -> Result<(), SyntaxError> {
    value.map(|value| *place = value).map_err(Into::into)
}

fn span(span: Duration) -> String {
    humantime::format_duration(span).to_string()
}

/// A time limit for a host's answer, which no host could meet if it were much shorter.
pub fn timeout(text: &str) -> Result<Duration, SyntaxError> {
    Some(values::seconds(text)?).filter(|span| span.as_secs() > 0).ok_or_else(|| "expected at least 1 second".into())
}

pub(crate) fn folder(text: &str) -> Result<String, SyntaxError> {
    if text.starts_with('/') { Ok(text.into()) } else { Err("expected a folder's full path, starting with '/'".into()) }
}

/// Each is also read from the variable `MUSTER_NAME`.
const SETTINGS: &[Setting] = &[
    Setting {
        name: "cache",
        set: |to, text| put(&mut to.hosts.cache, folder(text)),
        show: |of| of.hosts.cache.clone(),
    },
    Setting {
        name: "fanout",
        set: |to, text| put(&mut to.hosts.fanout, values::number(text, 1, 1 << 20)),
        show: |of| of.hosts.fanout.to_string(),
    },
    Setting {
        name: "grace",
        set: |to, text| put(&mut to.grace, values::seconds(text).map(Grace::fixed)),
        show: |of| match of.grace {
            Grace { short, long } if short == long => span(short),
            Grace { short, long } => format!("{} or {}", span(short), span(long)),
        },
    },
    Setting {
        name: "host_timeout",
        set: |to, text| put(&mut to.hosts.host_timeout, timeout(text)),
        show: |of| span(of.hosts.host_timeout),
    },
    Setting {
        name: "iface",
        set: |to, text| put(&mut to.hosts.iface, Ok::<_, String>(Some(text.into()).filter(|_| text != "any"))),
        show: |of| of.hosts.iface.clone().unwrap_or("any".into()),
    },
    Setting {
        name: "launcher",
        set: |to, text| put(&mut to.hosts.launcher, mpi::split_words(text)),
        show: |of| match &of.hosts.launcher[..] {
            [] => "auto".into(),
            words => words.iter().map(values::shell_word).collect::<Vec<_>>().join(" "),
        },
    },
    Setting { name: "mpi", set: |to, text| put(&mut to.mpi, text.parse()), show: |of| of.mpi.to_string() },
    Setting {
        name: "start_timeout",
        set: |to, text| put(&mut to.hosts.start_timeout, timeout(text)),
        show: |of| span(of.hosts.start_timeout),
    },
    Setting { name: "tune", set: |to, text| put(&mut to.tune, values::switch(text)), show: |of| of.tune.to_string() },
];

/// The settings in force, and where each value comes from.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    pub settings: Settings,
    /// By name, where each setting that has left its default got its value.
    sources: BTreeMap<String, String>,
}

/// Later sources win: the site's file, the user's, the variables, the flags.
pub fn resolve(flags: &Overrides, process_env: &dyn ProcessEnv) -> Result<Resolved, SyntaxError> {
    let variable = |name: &str| {
        process_env.var(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
    };
    let named = variable("MUSTER_CONFIG");
    let own_folder = variable("XDG_CONFIG_HOME").or_else(|| Some(format!("{}/.config", variable("HOME")?)));
    let own = named.clone().or(own_folder.map(|folder| format!("{folder}/muster/config.toml")));
    let mut resolved = Resolved::default();
    for path in [SITE_FILE.into()].into_iter().chain(own) {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        match process_env.read(path.as_ref()) {
            Ok(bytes) => resolved.read(&Source::new_with(&path, &bytes, crate::Comments::Trailing)?)?,
            // After `su`, HOME may be a folder that this user cannot enter.
            Err(error)
                if named.as_ref() != Some(&path)
                    && matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {}
            Err(error) => return Err(format!("cannot read the config file '{path}': {error}").into()),
        }
    }
    for setting in SETTINGS {
        let name = format!("MUSTER_{}", setting.name.to_ascii_uppercase());
        if let Some(text) = variable(&name) {
            (setting.set)(&mut resolved.settings, text.trim())
                .map_err(|error| error.within(format!("{name}={text}")))?;
            resolved.sources.insert(setting.name.into(), name);
        }
    }
    let settings = &mut resolved.settings;
    settings.mpi = flags.mpi.unwrap_or(settings.mpi);
    settings.grace = flags.grace.map_or(settings.grace, Grace::fixed);
    for options in &mut settings.protocols {
        options.tmpdir = flags.tmpdir.clone().or(options.tmpdir.take());
    }
    settings.tune = flags.tune.unwrap_or(settings.tune);
    settings.hosts.host_timeout = flags.host_timeout.unwrap_or(settings.hosts.host_timeout);
    settings.hosts.start_timeout = flags.start_timeout.unwrap_or(settings.hosts.start_timeout);
    Ok(resolved)
}

impl Resolved {
    /// Every setting's name, value and source, sorted by name.
    pub fn listing(&self) -> Vec<[String; 3]> {
        let mut all: Vec<_> =
            SETTINGS.iter().map(|setting| (setting.name.to_owned(), (setting.show)(&self.settings))).collect();
        for (protocol, options) in Protocol::ALL.into_iter().zip(&self.settings.protocols) {
            all.push((format!("{protocol}.fence_timeout"), options.fence_timeout.map_or("none".into(), span)));
            all.push((format!("{protocol}.tmpdir"), options.tmpdir.clone().unwrap_or("$TMPDIR".into())));
            all.extend(options.env.iter().map(|(name, value)| (format!("{protocol}.env.{name}"), value.clone())));
        }
        all.sort();
        let source = |name: &String| self.sources.get(name).map_or("default", String::as_str).to_owned();
        all.into_iter().map(|(name, value)| [name.clone(), value, source(&name)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::Offer;

    fn resolved(file: &str, variable: &str, flags: &Overrides) -> Result<Resolved, String> {
        let process_env =
            BTreeMap::from([("HOME", "/h"), ("/h/.config/muster/config.toml", file), ("MUSTER_MPI", variable)]);
        resolve(flags, &process_env).map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_outranks_a_variable_which_outranks_the_file() {
        let none = Overrides::default();
        let flag = Overrides { mpi: Some(Offer::None), ..Overrides::default() };
        let chosen = |variable, flags| resolved("mpi = 'pmi2'", variable, flags).unwrap().settings.mpi.to_string();
        assert_eq!([chosen("", &none), chosen("pmix_v4", &none), chosen("pmix", &flag)], ["pmi2", "pmix", "none"]);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = "grace = 5\n[pmix]\nfence_timeout = \"1m\"\nenv = { A = \"1\" }\n";
        let messy = "\u{feff}# für uns\r\n\r\n\tGRACE = '5s' \r\n[PMIx]\r\nFence-Timeout = 60\r\nenv.A = 1";
        let [clean, messy] = [clean, messy].map(|file| resolved(file, "", &Overrides::default()).unwrap());
        assert_eq!(clean.settings, messy.settings);
        assert!(
            messy
                .listing()
                .contains(&["pmix.fence_timeout", "1m", "/h/.config/muster/config.toml:5"].map(String::from))
        );
    }

    #[test]
    fn mistakes_are_shown_in_place() {
        for (file, place, cause) in [
            ("\ngrase = 1", ":2:1", "unknown setting 'grase'"),
            ("mpi = 'pmi3'", ":1:7", "expected auto, none"),
            ("[pmix]\ntmpdir = 'here'", ":2:10", "full path"),
            ("pmix = 1", ":1:8", "must be a table"),
            ("Tune = true\ntune = false", ":2:1", "set twice"),
            ("mpi = pmix", ":1:7", "quoted"),
        ] {
            let error = resolved(file, "", &Overrides::default()).unwrap_err();
            assert!(error.contains(place) && error.contains(cause), "{error}");
        }
    }
}
