//! The differences between two JSON values, as a JSON value.
//!
//! `[VALUE]` stands for a new value, and `[]` for a key that is gone. An object has changes for single keys, or for
//! single places of a list: `{"apps": {"0": {"count": [4]}}}`.

use serde_json::{Map, Value};

/// What turns `base` into `new`.
pub fn between(base: &Value, new: &Value) -> Value {
    let mut changes = Map::new();
    match (base, new) {
        (Value::Object(base), Value::Object(new)) => {
            for (key, value) in new {
                match base.get(key) {
                    Some(old) if old == value => {}
                    Some(old) => _ = changes.insert(key.clone(), between(old, value)),
                    None => _ = changes.insert(key.clone(), replacement(value)),
                }
            }
            let gone = base.keys().filter(|key| !new.contains_key(*key));
            changes.extend(gone.map(|key| (key.clone(), Value::Array(Vec::new()))));
        }
        (Value::Array(base), Value::Array(new)) if base.len() == new.len() => {
            let differing = base.iter().zip(new).enumerate().filter(|(_, (old, value))| old != value);
            changes.extend(differing.map(|(at, (old, value))| (at.to_string(), between(old, value))));
        }
        _ => return replacement(new),
    }
    Value::Object(changes)
}

fn replacement(value: &Value) -> Value {
    Value::Array(vec![value.clone()])
}

/// `None` if the changes were not made for such a value.
pub fn apply(value: &mut Value, changes: Value) -> Option<()> {
    match (value, changes) {
        (value, Value::Array(new)) => [*value] = <[Value; 1]>::try_from(new).ok()?,
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.as_array().is_some_and(Vec::is_empty) {
                    fields.remove(&key)?;
                } else {
                    apply(fields.entry(key).or_insert(Value::Null), change)?;
                }
            }
        }
        (Value::Array(items), Value::Object(changes)) => {
            for (key, change) in changes {
                apply(items.get_mut(key.parse::<usize>().ok()?)?, change)?;
            }
        }
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::json;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), (0..3u8).prop_map(Value::from)];
        leaf.prop_recursive(3, 20, 3, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::Array),
                btree_map("[01a]", inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn the_changes_lead_from_one_value_to_the_other(mut base in values(), new in values()) {
            let changes = between(&base, &new);
            prop_assert_eq!(apply(&mut base, changes), Some(()));
            prop_assert_eq!(base, new);
        }
    }

    #[test]
    fn only_what_differs_is_named() {
        let base = json!({"same": 1, "gone": 2, "list": [{"n": 1}, 5]});
        let new = json!({"same": 1, "new": null, "list": [{"n": 4}, 5]});
        assert_eq!(between(&base, &new), json!({"gone": [], "new": [null], "list": {"0": {"n": [4]}}}));
    }
}
