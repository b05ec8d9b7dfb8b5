fn main() -> std::process::ExitCode {
    ccsync_programs::ccsync_affinity_main()
}
