//! Builds the object that makes waiting ranks yield, which the binary carries.

use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/sys/yield.c";
/// The object goes into the user's programs, so it cannot rely on a runtime that `CFLAGS` may ask for.
const UNFIT_FLAGS: [&str; 6] = ["-static", "-fsanitize", "-fprofile", "--coverage", "-pg", "-flto"];

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler();
    let is_fit =
        |flag: &&std::ffi::OsString| !UNFIT_FLAGS.iter().any(|unfit| flag.to_string_lossy().starts_with(unfit));
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new(compiler.path())
        .args(compiler.args().iter().filter(is_fit))
        .args(["-shared", "-nostdlib", "-s", "-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE"])
        .args(["-Wl,-z,noexecstack", SOURCE, "-o"])
        .arg(Path::new(&folder).join("yield.so"))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "{} cannot compile {SOURCE}", compiler.path().display());
}
