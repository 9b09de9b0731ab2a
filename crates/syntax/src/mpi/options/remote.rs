//! The flags for reaching other hosts.

use crate::SyntaxError;
use crate::flags::Takes::{Nothing, One};
use crate::flags::{Draft, Flag, Section, Values};
use crate::mpi::parameters::{self, set};

pub const REMOTE: Section = Section {
    title: "Other hosts, in Hydra's words",
    flags: &[
        Flag::new(&["-bootstrap"], One("NAME"), "As --launcher", crate::hosts::launcher),
        Flag::new(&["-launcher-exec", "-bootstrap-exec"], One("PROGRAM"), "The program that does so", |d, v| {
            d.request.placement.remote.launcher_command = vec![v.text()?.into()];
            Ok(())
        }),
        Flag::new(
            &["-launcher-exec-args", "-bootstrap-exec-args"],
            One("WORDS"),
            "Further arguments for it",
            |d, v| parameters::launcher_args(d, v.text()?),
        ),
        Flag::new(&["-localhost"], One("NAME"), "The name by which other hosts reach this one", |d, v| {
            set(&mut d.request.placement.remote.local_name, v.text().map(Into::into))
        }),
        Flag::new(&["--transfer"], Nothing, "The same as --preload-binary", preload_binary),
        Flag::new(&["--pmi"], One("NAME"), "PALS's: none offers no wire-up, and pmix and cray offer all", |d, v| {
            parameters::pals_wire_up(d, v.text()?)
        }),
        Flag::new(&["-enable-x"], Nothing, "Forward X11", |d, _| {
            set(&mut d.request.placement.remote.forward_x11, Ok(true))
        }),
        Flag::new(&["-disable-x"], Nothing, "Do not forward X11", |d, _| {
            set(&mut d.request.placement.remote.forward_x11, Ok(false))
        }),
    ],
};

pub fn preload_binary(draft: &mut Draft, _: &Values) -> Result<(), SyntaxError> {
    draft.request.placement.remote.preload_binary = true;
    Ok(())
}
