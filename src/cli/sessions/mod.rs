//! `clawstore sessions` and its subcommands.

mod cells;
mod compact;
pub(super) mod list;

use super::args::Selector;
use super::context::Context;
use super::failure::Outcome;

/// List sessions, or work on them
#[derive(clap::Args)]
#[command(after_help = list::EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    list: list::Args,
    #[command(flatten)]
    selector: Selector,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List sessions, newest first (the default)
    #[command(after_help = list::EXAMPLES)]
    List(list::Args),
    Compact(compact::Args),
}

pub fn run(context: &mut Context, Args { list, selector, command }: Args) -> Outcome {
    match command {
        None => list::run(context, &selector, &list),
        Some(Command::Compact(args)) => compact::run(context, &selector, &args),
        Some(Command::List(args)) => list::run(context, &selector, &args.or(list)),
    }
}
