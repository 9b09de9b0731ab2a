//! [`Micros`] as a number of seconds in JSON. For `#[serde(with)]`.

use crate::Micros;
use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// About 30,000 years, which any clock can add to its time.
pub const MOST_SECONDS: f64 = 1e12;

pub fn of(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

fn to_micros<E: Error>(seconds: f64) -> Result<Micros, E> {
    if !(0.0..=MOST_SECONDS).contains(&seconds) {
        return Err(E::invalid_value(Unexpected::Float(seconds), &"seconds from 0 to 1e12"));
    }
    Ok((seconds * 1e6).round() as Micros)
}

pub fn serialize<S: Serializer>(micros: &Micros, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(of(*micros))
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Micros, D::Error> {
    to_micros(f64::deserialize(from)?)
}

/// The same for a value that may be `null`.
pub mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(micros: &Option<Micros>, to: S) -> Result<S::Ok, S::Error> {
        micros.map(of).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Micros>, D::Error> {
        Option::<f64>::deserialize(from)?.map(to_micros).transpose()
    }
}
