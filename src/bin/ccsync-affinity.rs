fn main() -> std::process::ExitCode {
    ccsync::ccsync_affinity_main()
}
