fn main() {
    // Agents know each other's binary by this hash, which not every linker writes unasked.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id=sha1");
    // The unwinder is all that muster would load libgcc_s for, at a twentieth of a small launch's time.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
