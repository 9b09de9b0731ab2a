//! Builds the objects that the binary carries, and preloads into ranks.

use std::path::Path;
use std::process::Command;

/// The objects go into the user's programs, so they cannot rely on a runtime that `CFLAGS` may ask for.
const UNFIT_FLAGS: [&str; 6] = ["-static", "-fsanitize", "-fprofile", "--coverage", "-pg", "-flto"];

fn main() {
    build("yield");
    build("crash");
}

fn build(name: &str) {
    let source = format!("src/sys/{name}.c");
    println!("cargo::rerun-if-changed={source}");
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler();
    let is_fit =
        |flag: &&std::ffi::OsString| !UNFIT_FLAGS.iter().any(|unfit| flag.to_string_lossy().starts_with(unfit));
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new(compiler.path())
        .args(compiler.args().iter().filter(is_fit))
        .args(["-shared", "-nostdlib", "-s", "-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE"])
        .args(["-Wl,-z,noexecstack", &source, "-o"])
        .arg(Path::new(&folder).join(format!("{name}.so")))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "{} cannot compile {source}", compiler.path().display());
}
