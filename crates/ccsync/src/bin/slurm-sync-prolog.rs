fn main() -> std::process::ExitCode {
    ccsync_programs::slurm_sync_prolog_main()
}
