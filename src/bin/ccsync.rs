fn main() -> std::process::ExitCode {
    ccsync::ccsync_main()
}
