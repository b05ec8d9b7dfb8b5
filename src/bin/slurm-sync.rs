fn main() -> std::process::ExitCode {
    ccsync::slurm_sync_main()
}
