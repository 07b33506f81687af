//! `pending`, `approve` and `reject`.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::arguments::Operator;
use super::output::{self, Lines, Pages, caller, fields, time};
use super::{Failure, Options, Outcome};
use crate::config::Needs;
use crate::text::inert;
use crate::{Error, Guard, Ticket, TicketState};

const POLL: Duration = Duration::from_millis(250);
/// An answer that comes sooner than this after a question was meant for something else.
const READING_TIME: Duration = Duration::from_millis(500);

/// List the calls that await approval
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcp-guard pending\n  mcp-guard pending --watch")]
pub(super) struct Pending {
    /// Stay, and show each call as it is held. On a terminal, ask for your answer
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
pub(super) struct Answer {
    /// The ticket, from `pending`
    ticket: String,
    /// Why, for the trail. After a rejection the agent is told it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    operator: Operator,
}

impl Pending {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        options
            .with_guard(Needs::STORE, async |guard| {
                if self.watch { self.watch(guard, options).await } else { list(guard, options).await }
            })
            .await
    }

    async fn watch(&self, guard: &Guard, options: &Options) -> Outcome {
        let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
        let mut answers = (on_terminal && !options.output.json).then(typed_lines);
        let (mut lines, mut shown) = (Lines::new(), HashSet::new());
        output::note("Watching for held calls. Ctrl-C stops.");
        loop {
            let pending = guard.pending_ids().await?;
            let still_pending: HashSet<_> = pending.iter().collect();
            shown.retain(|shown| still_pending.contains(shown));
            let Some(id) = pending.into_iter().find(|id| shown.insert(id.clone())) else {
                sleep(POLL).await;
                continue;
            };
            let ticket = match guard.ticket(&id).await {
                Ok(ticket) if ticket.state == TicketState::Pending => ticket,
                Ok(_) | Err(Error::NotFound(_)) => continue,
                Err(error) => return Err(error.into()),
            };
            lines.show(options.output, &ticket, |ticket| format!("\n{}", describe(ticket)))?;
            lines.flush()?;
            if let Some(answers) = &mut answers {
                self.ask(guard, &ticket, answers).await?;
            }
        }
    }

    /// The question stays on this ticket until it is answered, so a late `y` can't land on another.
    async fn ask(&self, guard: &Guard, ticket: &Ticket, answers: &mut mpsc::Receiver<String>) -> Outcome {
        let _ = timeout(READING_TIME, async { while answers.recv().await.is_some() {} }).await;
        let (id, by) = (&ticket.ticket, self.operator.name());
        let answered = loop {
            output::prompt(format_args!(
                "Run {} ({id})? y = approve, n [REASON] = reject, s = skip: ",
                inert(&ticket.tool)
            ));
            let line = answers.recv().await.ok_or(Failure::Stopped)?;
            let (word, reason) =
                line.trim().split_once(' ').map_or((line.trim(), None), |(word, reason)| (word, Some(reason)));
            match word.to_lowercase().as_str() {
                "y" | "yes" => break guard.approve(id, &by, reason).await,
                "n" | "no" => break guard.reject(id, &by, reason).await,
                "s" | "skip" => return Ok(()),
                _ => {}
            }
        };
        output::print(answered.map_or_else(
            |error| format!("Not recorded: {error}"),
            |ticket| format!("Ticket {id} is {}.", ticket.state),
        ))
    }
}

impl Answer {
    pub(super) async fn approve(self, options: &Options) -> Outcome {
        let (by, reason) = (self.operator.name(), self.reason.as_deref());
        let ticket =
            options.with_guard(Needs::STORE, async |guard| Ok(guard.approve(&self.ticket, &by, reason).await?)).await?;
        let next = "Approved. The call runs once: now if it is waiting, or else when the agent repeats it.";
        options.output.show(&ticket, |ticket| format!("{}\n\n{next}", describe(ticket)))
    }

    pub(super) async fn reject(self, options: &Options) -> Outcome {
        let (by, reason) = (self.operator.name(), self.reason.as_deref());
        let ticket =
            options.with_guard(Needs::STORE, async |guard| Ok(guard.reject(&self.ticket, &by, reason).await?)).await?;
        options.output.show(&ticket, |ticket| format!("{}\n\nRejected. The call will not run.", describe(ticket)))
    }
}

async fn list(guard: &Guard, options: &Options) -> Outcome {
    let (mut tickets, mut pages) = (guard.pending().await?, Pages::new(options.output));
    let header = ["TICKET", "AGENT", "TOOL", "EXPIRES", "WHY", "ARGUMENTS"];
    if tickets.is_empty() {
        return options.output.list(&tickets, "No call awaits approval.", header, row);
    }
    while let Some(last) = tickets.last() {
        pages.show(&tickets, |tickets| output::table(header, tickets.iter().map(row)))?;
        tickets = guard.pending_after(&last.ticket).await?;
    }
    pages.end()?;
    options.output.hint(format_args!("Answer with `{0} approve TICKET` or `{0} reject TICKET`.", options.program()));
    Ok(())
}

fn row(ticket: &Ticket) -> [String; 6] {
    let (who, tool) = (caller(&ticket.agent, &ticket.subject), format!("{}:{}", ticket.server, ticket.tool));
    [ticket.ticket.clone(), who, tool, time(ticket.expires_at), ticket.reason.clone(), ticket.arguments.to_string()]
}

/// All of a ticket, with a line for each argument. Its tool comes last, where a long argument can't push it off the screen.
fn describe(ticket: &Ticket) -> String {
    let arguments = match serde_json::from_str::<BTreeMap<String, &RawValue>>(ticket.arguments.get()) {
        Ok(members) if !members.is_empty() => {
            Vec::from_iter(members.iter().map(|(name, value)| format!("{name:?}: {value}")))
        }
        _ => vec![ticket.arguments.to_string()],
    };
    let rest = [
        ("tool", format!("{}:{}", ticket.server, ticket.tool)),
        ("agent", caller(&ticket.agent, &ticket.subject)),
        ("token", ticket.token_name.clone().unwrap_or_default()),
        ("why", ticket.reason.clone()),
        ("held by", ticket.held_by.join(", ")),
        ("expires", time(ticket.expires_at)),
    ];
    let rest = rest.into_iter().filter(|(_, value)| !value.is_empty());
    fields([("ticket", ticket.ticket.clone())].into_iter().chain(output::under("arguments", arguments)).chain(rest))
}

fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}
