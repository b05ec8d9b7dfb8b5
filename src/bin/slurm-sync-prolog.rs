fn main() -> std::process::ExitCode {
    ccsync::slurm_sync_prolog_main()
}
