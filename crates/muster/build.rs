fn main() {
    // Agents know each other's binary by this hash, which not every linker writes unasked.
    println!("cargo::rustc-link-arg-bins=-Wl,--build-id=sha1");
    println!("cargo::rerun-if-changed=build.rs");
}
