//! The plan, for people and for programs.

mod cores;
mod json;
mod picture;

use muster_model::Plan;
use std::io::{self, Write};
use std::os::fd::AsFd;

/// The variables that muster sets to speed up the MPI library's start.
pub type Tuning = [(String, String)];

/// `screen` is where `out` leads, which decides on width and colour.
pub fn picture(out: &mut dyn Write, plan: &Plan, tuning: &Tuning, screen: &dyn AsFd) -> io::Result<()> {
    picture::draw(out, plan, tuning, Screen::of(screen))
}

pub fn json(out: &mut dyn Write, plan: &Plan, tuning: &Tuning, _screen: &dyn AsFd) -> io::Result<()> {
    json::write(out, plan, tuning)
}

#[derive(Clone, Copy, Debug)]
struct Screen {
    width: usize,
    has_colour: bool,
}

impl Screen {
    fn of(screen: &dyn AsFd) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let size = rustix::termios::tcgetwinsize(screen).ok();
        let columns = size.map(|size| size.ws_col.into()).filter(|&columns| columns > 0);
        let width: usize = columns.or_else(|| variable("COLUMNS")?.parse().ok()).unwrap_or(100);
        let has_colour =
            size.is_some() && variable("NO_COLOR").is_none() && variable("TERM").as_deref() != Some("dumb");
        Self { width: width.max(30), has_colour }
    }
}
