fn main() -> std::process::ExitCode {
    muster_run::main()
}
