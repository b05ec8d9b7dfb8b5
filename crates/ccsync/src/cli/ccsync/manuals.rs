//! Man pages and shell completions, made from the definitions of the command lines.

use std::{fs, path::Path};

use base::exit::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Writes below `share`, in the usual layout.
pub fn write(share: &Path) -> Result<()> {
    let shells = [
        (Shell::Bash, "bash-completion/completions/@"),
        (Shell::Zsh, "zsh/site-functions/_@"),
        (Shell::Fish, "fish/vendor_completions.d/@.fish"),
    ];
    fs::create_dir_all(share.join("man/man1"))?;
    for mut command in [
        super::Arguments::command(),
        crate::cli::slurm_sync::Arguments::command(),
    ] {
        clap_mangen::generate_to(command.clone(), share.join("man/man1"))?;
        let name = command.get_name().to_owned();
        for (shell, file) in shells {
            let path = share.join(file.replace('@', &name));
            fs::create_dir_all(path.with_file_name(""))?;
            clap_complete::generate(shell, &mut command, &name, &mut fs::File::create(path)?);
        }
    }
    Ok(())
}
