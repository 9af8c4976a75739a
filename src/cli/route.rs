//! `clawstore route`

use clawstore::ops::ingest::Address;
use clawstore::ops::{Intent, Selection};

use super::context::Context;
use super::failure::Outcome;
use super::lines::{self, Lines};

/// Show which agent and session a chat belongs to, without writing
///
/// Reads one origin per line on stdin, and prints {"agentId", "sessionKey"} for each. An origin has
/// a channel, and any of accountId, peer {kind, id}, parentPeer, guildId, teamId, memberRoleIds,
/// threadId and topicId. A line can also be {"agentId", "requestKey"}.
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"channel":"telegram","peer":{"kind":"direct","id":"123"}}' | clawstore route"#)]
pub struct Args {
    /// The agent of whatever no binding claims, in place of the default one
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    context.select(&Selection::Configured, Intent::Read)?;
    let routing = context.setting_or(|config| config.routing(), Default::default)?;
    let routing =
        args.agent.iter().fold(routing, |routing, agent| routing.with_default_agent(agent));
    let (mut input, mut refused) = (Lines::from_stdin(Address::parse), 0);
    while let Some(batch) = input.next_batch()? {
        for (number, address) in batch {
            match address.and_then(|address| address.route(&routing, None)) {
                Ok(route) => context.out.json_line(&route)?,
                Err(error) => {
                    refused += 1;
                    context.out.json_line(&lines::refusal(number, &error))?;
                }
            }
        }
        context.out.flush()?;
    }
    lines::conclude(refused)
}
