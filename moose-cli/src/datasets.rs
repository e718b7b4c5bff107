//! `moose submit` and `moose datasets`.

use std::io::{IsTerminal, Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::DateTime;
use clap::{Args, ValueEnum};
use moose_core::dataset::EPSILON_PARTS;
use moose_core::explain::{counted, in_words};
use moose_runtime::datasets::{
    Change, Command, Contribution, Done, Kind, Listing, Receipt, Summary,
};
use moose_runtime::{Client, Options, read_graph};
use moose_storage::Folder;
use serde_json::json;

use crate::keys::Credentials;
use crate::progress::Progress;
use crate::run::{folder_of, seconds};
use crate::table::table;

#[derive(Args)]
pub struct Submit {
    /// The data set's declaration
    dataset: PathBuf,
    /// The table, as CSV or Parquet. It replaces this contributor's last
    #[arg(required_unless_present = "withdraw")]
    table: Option<PathBuf>,
    /// Take this contributor's rows out
    #[arg(long, conflicts_with = "table")]
    withdraw: bool,
    #[command(flatten)]
    credentials: Credentials,
    /// Print the receipt as JSON
    #[arg(long)]
    json: bool,
    /// How long to wait for the servers
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = seconds)]
    connect_timeout: Duration,
}

impl Submit {
    pub async fn run(self) -> Result<()> {
        let (declaring, role) = (read_graph(&self.dataset)?, &self.credentials.role);
        let (cluster, identity) = self.credentials.read()?;
        let read = |path: &Path| {
            let name = path
                .file_name()
                .and_then(|it| it.to_str())
                .context("the table needs a file name")?;
            anyhow::Ok(Contribution::read(&declaring, role, &Folder::new(folder_of(path)), name)?)
        };
        let contribution = self
            .table
            .as_deref()
            .map_or_else(|| Ok(Contribution::withdrawal(&declaring, role)?), read)?;
        let (own, progress) = (contribution.rows, Progress::new());
        let options = Options {
            connect_timeout: self.connect_timeout,
            observer: progress.observer(false),
            ..Options::default()
        };
        crate::signals::trigger_on_signal(options.interrupt.clone())?;
        let receipt = Client::new(role, &cluster, &identity)?.submit(contribution, options).await?;
        drop(progress);
        if self.json {
            return Ok(writeln!(stdout(), "{:#}", json!(receipt))?);
        }
        let Receipt { dataset, id, contributor, kind, rows, version } = receipt;
        let what = match kind {
            Kind::Withdrawn if version == 1 => "had nothing in".into(),
            Kind::Shares if own < rows as usize => {
                format!("has {}, padded to {rows}, in", counted(own, "row"))
            }
            Kind::Withdrawn => "has withdrawn from".into(),
            _ => format!("has {} in", counted(rows as usize, "row")),
        };
        let contributor = contributor.unwrap_or_default();
        Ok(writeln!(
            stdout(),
            "receipt {}: {} {what} {dataset}",
            id.escape_debug(),
            contributor.escape_debug()
        )?)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Every data set, or the contributions or versions of one. A contributor sees its own
    List,
    /// Take no more submissions or versions
    Close,
    /// Delete this server's shares of a data set for good, or of NAME@VERSION
    Delete,
    /// Have all its servers replace their shares, so that an old copy is useless
    Refresh,
    /// Let the role NAME, which has lost its disk, fetch its shares. Each other operator must too
    Rebuild,
}

#[derive(Args)]
pub struct Datasets {
    /// What to have this role's server do
    #[arg(default_value = "list")]
    action: Action,
    /// The data set
    name: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// List as JSON
    #[arg(long)]
    json: bool,
}

impl Datasets {
    fn command(&self) -> Result<Command> {
        Ok(match (self.action, self.name.clone()) {
            (Action::List, name) => Command::List(name),
            (Action::Rebuild, role) => Command::Rebuild(role.context("name the role to rebuild")?),
            (_, None) => bail!("name the data set"),
            (Action::Close, Some(name)) => Command::Close(name),
            (Action::Refresh, Some(name)) => Command::Refresh(name),
            (Action::Delete, Some(name)) => match name.split_once('@') {
                Some((name, version)) => Command::Delete(
                    name.into(),
                    Some(version.parse().context("write a version as NAME@3")?),
                ),
                None => Command::Delete(name, None),
            },
        })
    }

    pub async fn run(self) -> Result<()> {
        let ((cluster, identity), role) = (self.credentials.read()?, &self.credentials.role);
        let (client, command) = (Client::new(role, &cluster, &identity)?, self.command()?);
        if cluster.role(role)?.address.is_none() {
            ensure!(
                self.action == Action::List,
                "only a server's operator can do that, with that server's --role"
            );
            let servers = cluster.roles().iter().filter(|it| it.1.address.is_some());
            return self.list_own(&client, servers.map(|it| &**it.0).collect(), command).await;
        }
        let name = self.name.as_deref().unwrap_or_default();
        if self.action == Action::Delete && stdin().is_terminal() {
            eprint!("This cannot be undone. Type {name} to delete it: ");
            let answer = stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(answer.trim() == name, "nothing was deleted");
        }
        let text = match client.command(role, command).await? {
            Done::Listed(all) if self.json => format!("{:#}\n", json!(all)),
            Done::Listed(all) if all.is_empty() => format!("{role} keeps no data set\n"),
            Done::Listed(all) => all.iter().map(describe).collect(),
            Done::WaitingFor(others) => {
                let (whose, verb) =
                    if others.len() > 1 { ("operators", "give") } else { ("operator", "gives") };
                format!(
                    "{name} is rebuilt once the {whose} of {} {verb} this command too\n",
                    in_words(others)
                )
            }
            Done::Rebuilt(names) if names.is_empty() => {
                format!("{name} is back, and had no shares\n")
            }
            Done::Rebuilt(names) => format!(
                "{name} has its shares of {} again, and all have new ones\n",
                in_words(names)
            ),
            Done::Yes => match self.action {
                Action::Close => format!("{name} is closed\n"),
                Action::Refresh => format!("all servers have new shares of {name}\n"),
                _ => format!(
                    "{role} has deleted its shares of {name}; the other operators delete their own\n"
                ),
            },
        };
        Ok(write!(stdout(), "{text}")?)
    }

    /// What each of `servers` has from this contributor.
    async fn list_own(&self, client: &Client, servers: Vec<&str>, command: Command) -> Result<()> {
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        for server in servers {
            match client.command(server, command.clone()).await {
                Ok(Done::Listed(all)) => {
                    found.extend(all.into_iter().map(|listing| (server, listing)))
                }
                other => failures.extend(other.err()),
            }
        }
        if found.is_empty() {
            failures.pop().map_or(Ok(()), Err)?;
            bail!("{} contributes to no data set that these servers keep", client.role());
        }
        failures.iter().for_each(|error| eprintln!("warning: {error}"));
        if self.json {
            let each = found.iter().map(
                |(server, it)| json!({"server": server, "name": it.name, "changes": it.changes}),
            );
            return Ok(writeln!(stdout(), "{:#}", each.collect::<serde_json::Value>())?);
        }
        for (server, Listing { name, changes, .. }) in found {
            let nothing = if changes.is_empty() { " nothing has been submitted" } else { "" };
            write!(stdout(), "{} at {server}:{nothing}\n{}", name.escape_debug(), list(&changes))?;
        }
        Ok(())
    }
}

fn time(seconds: i64) -> String {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().to_string()
}

fn describe(Listing { name, summary, changes }: &Listing) -> String {
    let Some(Summary { standing, latest, max_runs, epsilon, expires, refreshed, in_doubt }) =
        summary
    else {
        return String::new();
    };
    let facts = [
        Some(standing.state.name().into()),
        Some(format!("version {} ({})", latest.version, latest.digest)),
        latest.contributors.map(|count| counted(count, "contributor")),
        latest.rows.map(|rows| counted(rows, "row")),
        max_runs
            .map(|most| format!("{} of {most} runs", standing.runs))
            .or(latest.rows.map(|_| counted(standing.runs as usize, "run"))),
        epsilon
            .map(|all| format!("epsilon {} of {all} spent", standing.spent as f64 / EPSILON_PARTS)),
        refreshed.map(|at| format!("refreshed {}", time(at))),
        expires.as_ref().map(|day| format!("last day {day}")),
        (*in_doubt > 0).then(|| format!("{in_doubt} in doubt")),
    ];
    format!("{name}: {}\n{}", Vec::from_iter(facts.into_iter().flatten()).join(", "), list(changes))
}

fn list(changes: &[Change]) -> String {
    let Some(first) = changes.first() else { return String::new() };
    let who = if first.slot.is_empty() { "version" } else { "contributor" };
    let row = |Change { slot, serial, kind, rows, receipt, time: at, is_pending, .. }: &Change| {
        let who =
            if slot.is_empty() { serial.to_string() } else { slot.escape_debug().to_string() };
        let state = if *is_pending { "in doubt" } else { kind.name() };
        [who, state.into(), rows.to_string(), time(*at), receipt.escape_debug().to_string()]
    };
    let header = [who, "state", "rows", "time", "receipt"].map(String::from);
    table(&Vec::from_iter([header].into_iter().chain(changes.iter().map(row))))
}
