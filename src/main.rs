fn main() -> std::process::ExitCode {
    collscope::main()
}
