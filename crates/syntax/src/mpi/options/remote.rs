//! The flags for reaching other hosts.

use crate::SyntaxError;
use crate::flags::Takes::{Nothing, One};
use crate::flags::{Draft, Flag, Section, Values};
use crate::mpi::parameters::{self, set};

pub const REMOTE: Section = Section {
    title: "Other hosts",
    flags: &[
        Flag::new(
            &["-launcher", "-bootstrap"],
            One("NAME"),
            "How to start processes there, such as ssh or slurm",
            |d, v| parameters::launcher(d, v.text()?),
        ),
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
        Flag::new(&["-iface"], One("NAME"), "The network interface between the hosts", |d, v| {
            parameters::interface(d, v.text()?)
        }),
        Flag::new(&["-localhost"], One("NAME"), "The name by which other hosts reach this one", |d, v| {
            set(&mut d.request.placement.remote.local_name, v.text().map(Into::into))
        }),
        Flag::new(&["-enable-x"], Nothing, "Forward X11", |d, _| {
            set(&mut d.request.placement.remote.forward_x11, Ok(true))
        }),
        Flag::new(&["-disable-x"], Nothing, "Do not forward X11", |d, _| {
            set(&mut d.request.placement.remote.forward_x11, Ok(false))
        }),
        Flag::new(&["--preload-binary"], Nothing, "Copy the programs to the hosts first", preload_binary),
        Flag::new(&["--preload-files"], One("FILES"), "Copy these files to the ranks' working folder first", |d, v| {
            d.request.placement.remote.preload_files.extend(v.text()?.split(',').map(Into::into));
            Ok(())
        }),
    ],
};

pub fn preload_binary(draft: &mut Draft, _: &Values) -> Result<(), SyntaxError> {
    draft.request.placement.remote.preload_binary = true;
    Ok(())
}
