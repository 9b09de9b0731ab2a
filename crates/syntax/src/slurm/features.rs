//! The value of `--constraint`.

use crate::SyntaxError;
use muster_model::resources::Features;

const DEEPEST: usize = 16;

pub(super) fn parse(text: &str) -> Result<Features, SyntaxError> {
    if text.contains('*') {
        return Err(
            SyntaxError::new("counts of nodes are not supported").help("ask for each kind of node in a ':' component")
        );
    }
    if text.matches('[').count() > 1 {
        return Err("only one pair of square brackets is allowed".into());
    }
    let mut rest = text;
    let features = chain(&mut rest, 0)?;
    if rest.is_empty() { Ok(features) } else { Err(unexpected(rest)) }
}

fn unexpected(rest: &str) -> SyntaxError {
    let problem = if rest.is_empty() { "it ends too early".into() } else { format!("cannot read it from '{rest}' on") };
    SyntaxError::new(problem).help("join features with & and |, as in (intel|amd)&ssd or [rack1|rack2]")
}

/// As in Slurm, `&` and `|` are equally strong and apply from left to right.
fn chain(rest: &mut &str, depth: usize) -> Result<Features, SyntaxError> {
    let mut left = operand(rest, depth)?;
    let mut turns = 0;
    while let Some(after) = rest.strip_prefix(['&', ',', '|']) {
        let is_or = rest.starts_with('|');
        *rest = after;
        let right = operand(rest, depth + turns)?;
        match (&mut left, is_or) {
            (Features::Any(parts), true) | (Features::All(parts), false) => parts.push(right),
            _ => {
                left = if is_or { Features::Any(vec![left, right]) } else { Features::All(vec![left, right]) };
                turns += 1;
            }
        }
    }
    Ok(left)
}

fn operand(rest: &mut &str, depth: usize) -> Result<Features, SyntaxError> {
    if depth > DEEPEST {
        return Err(format!("it is nested deeper than {DEEPEST} levels, which is the limit").into());
    }
    for (open, close) in [('(', ')'), ('[', ']')] {
        if let Some(inside) = rest.strip_prefix(open) {
            *rest = inside;
            let inner = chain(rest, depth + 1)?;
            *rest = rest.strip_prefix(close).ok_or_else(|| unexpected(rest))?;
            return Ok(match inner {
                Features::Any(parts) if open == '[' => Features::Same(parts),
                inner => inner,
            });
        }
    }
    let (name, after) = rest.split_at(rest.find(['&', ',', '|', '(', ')', '[', ']']).unwrap_or(rest.len()));
    if name.trim().is_empty() {
        return Err(unexpected(rest));
    }
    *rest = after;
    Ok(Features::Has(name.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_apply_from_left_to_right() {
        let allows = |text, has: &str| parse(text).unwrap().allow(&Vec::from_iter(has.split(',').map(String::from)), 0);
        assert!(!allows("a|b&c", "a") && allows("a|b&c", "a,c") && allows("a|(b&c)", "a") && allows("a&b|c", "c"));
        assert_eq!(parse("[a|b]&c").unwrap().choices(), 2);
    }

    #[test]
    fn malformed_and_deep_conditions_are_refused() {
        let deep = ["(".repeat(10_000), "a&b|".repeat(10_000) + "c"];
        assert!(
            ["", "a&", "(a", "a)", "a*2", "[a|b]&[c|d]", &deep[0], &deep[1]].iter().all(|text| parse(text).is_err())
        );
    }
}
