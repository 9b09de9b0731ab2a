//! A client may write any spec that JSON can hold. The queue takes it or refuses it, and goes on.

#[path = "../../tests/format/arbitrary.rs"]
mod arbitrary;

use super::Queue;
use super::tests::{nodes, spec};
use crate::job_table::JobTable;
use crate::keeper::protocol::KeeperState;
use muster_model::JobSpec;
use muster_model::resources::Time;
use serde_json::Value;

const SOUND: [&str; 4] = ["", "-n 3", "-N 2 -n 4 --map-by core", "-n 2 --mem 10 -t 5 -a 1-2"];

/// The places that both values have, as JSON pointers.
fn shared_places(sound: &Value, odd: &Value, place: String, places: &mut Vec<String>) {
    match (sound, odd) {
        (Value::Object(sound), Value::Object(odd)) => {
            for (key, value) in sound {
                let Some(other) = odd.get(key) else { continue };
                shared_places(value, other, format!("{place}/{key}"), places);
            }
        }
        (Value::Array(sound), Value::Array(odd)) if !sound.is_empty() && !odd.is_empty() => {
            shared_places(&sound[0], &odd[0], format!("{place}/0"), places);
        }
        _ => {}
    }
    places.push(place);
}

/// A sound spec with a few random parts. Their texts name a node, and some of their numbers are huge.
fn odd_spec(seed: u64) -> Option<JobSpec> {
    let mut json = serde_json::to_value(spec(SOUND[seed as usize % SOUND.len()])).unwrap();
    let odd = serde_json::to_string(&arbitrary::value::<JobSpec>(seed)).unwrap();
    let odd: Value = serde_json::from_str(&odd.replace("KEY", "ash").replace(":8", ":4294967295")).unwrap();
    let mut places = Vec::new();
    shared_places(&json["request"], &odd["request"], "/request".into(), &mut places);
    for pick in blake3::hash(&seed.to_be_bytes()).as_bytes().iter().take(1 + seed as usize % 5) {
        let place = &places[usize::from(*pick) % places.len()];
        *json.pointer_mut(place)? = odd.pointer(place)?.clone();
    }
    serde_json::from_value(json).ok()
}

#[test]
fn no_spec_brings_the_queue_down() {
    let mut admitted = 0;
    for (seed, spec) in (0..2000).filter_map(|seed| Some((seed, odd_spec(seed)?))) {
        let keeper = KeeperState { nodes: nodes(), ..KeeperState::default() };
        let mut queue = Queue::resume(JobTable::default(), keeper, None, 0, Time::from_secs(1)).unwrap();
        let Ok(job) = queue.admit(spec, None, &mut Vec::new()) else { continue };
        admitted += 1;
        queue.enqueue(job);
        queue.decide();
        assert_eq!(queue.scheduler.audit(), Ok(()), "seed {seed}");
    }
    assert!(admitted > 500);
}
