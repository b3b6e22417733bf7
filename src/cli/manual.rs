//! The manual page, made from the command line's own help.

use std::io::{self, Write};

use clap::CommandFactory;

use super::args::{Cli, EXIT_CODES};

/// One page, with a section for each subcommand.
pub fn write(out: &mut dyn Write) -> io::Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = subcommand.get_name();
        let mut section = Vec::new();
        let page = clap_mangen::Man::new(subcommand.clone().bin_name(format!("collscope {name}")));
        page.render_description_section(&mut section)?;
        page.render_synopsis_section(&mut section)?;
        page.render_options_section(&mut section)?;
        writeln!(
            out,
            ".SH COLLSCOPE {}\n{}",
            name.to_uppercase(),
            String::from_utf8_lossy(&section).replace(".SH", ".SS")
        )?;
    }
    writeln!(out, ".SH EXIT STATUS\n.nf\n{}\n.fi", EXIT_CODES.trim_start_matches("Exit codes:\n"))
}
