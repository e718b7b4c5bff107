//! One party's whole run: load, agree, execute, then save with everyone else or not at all.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use moose_core::plan::{Loaded, Stage, Task, schedule};
use moose_core::{Graph, HostId, NodeId, Op, Tensor, Type, host};
use moose_mpc::Chunks;
use moose_storage::{Content, LoadOptions, Save, Storage};

use crate::agree::Agreement;
use crate::executor::{Data, Executor, Output, Run, out_of_range};
use crate::proto::frame::Body;
use crate::session::Links;
use crate::shares::{self, Header, Holder};
use crate::standing::{Plan, Stay, Terms};
use crate::{Error, Failure, Figures, Report, Session};

/// Something that a user may want to see while a run goes on.
#[derive(Clone, Debug)]
pub enum Event {
    /// These roles have not connected yet.
    Waiting(Vec<String>),
    /// This much of the work is done.
    Progress {
        /// The work done, in arbitrary units.
        done: u64,
        /// All the work, in the same units.
        total: u64,
    },
}

/// How to run. None of this affects the results.
#[derive(Clone)]
pub struct Options {
    /// How long to wait for the other parties to come.
    pub connect_timeout: Duration,
    /// Shares all inputs, then computes, then opens the outputs, so that the report can time the
    /// middle part alone. It takes more memory, and all parties must set it alike.
    pub staged: bool,
    /// Refuses a run in which one value would take more bytes than this, before it is allocated.
    pub largest_value: Option<u64>,
    /// Told of each [`Event`].
    pub observer: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            connect_timeout: Duration::from_secs(60),
            staged: false,
            largest_value: None,
            observer: Arc::new(|_| {}),
        }
    }
}

/// Something that a run saved.
#[derive(Clone, Debug)]
pub struct Saved {
    /// Where it is.
    pub location: String,
    /// Its type.
    pub ty: Type,
    /// Its value, unless it is a share.
    pub tensor: Option<Tensor>,
}

/// What a run gave one party.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What it took.
    pub report: Report,
    /// What it saved, in the order of the graph.
    pub saved: Vec<Saved>,
}

/// One host of a graph, with what it needs to run.
pub struct Party {
    /// Its data.
    pub storage: Arc<dyn Storage>,
    /// How to run.
    pub options: Options,
    /// The certificate that it presents, if its peers are in other processes.
    pub certificate: Vec<u8>,
    /// The hosts that have no address, and so no links to each other.
    pub dial_only: Vec<HostId>,
    /// [`Cluster::round_bytes`](crate::Cluster::round_bytes), if it has a cluster file.
    pub round_bytes: Option<u64>,
}

/// Runs `work` where it cannot hold up the links.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::new(Failure::Unknown, "it stopped unexpectedly").privately(error))?
}

impl Party {
    /// Runs over a session that has all its links, and ends the session.
    pub async fn run(&self, session: Session) -> Result<Outcome, Error> {
        self.run_on(session, &Terms::alone(self.options.largest_value)).await
    }

    /// As [`Party::run`], for a party that has limits, or keeps things between runs.
    pub(crate) async fn run_on(&self, session: Session, terms: &Terms) -> Result<Outcome, Error> {
        let outcome = self.run_and_save(&session.links, terms).await;
        session.finish(outcome).await
    }

    async fn run_and_save(&self, links: &Arc<Links>, terms: &Terms) -> Result<Outcome, Error> {
        let (start, graph) = (Instant::now(), &links.graph);
        let mut agreement = Agreement::new(links.clone(), &self.dial_only)?;
        let mut stay = Stay::new(terms, links.host);
        let (executor, outputs, compute) =
            links.unless_failed(self.compute(links, &mut agreement, terms, &mut stay)).await?;
        let (saves, saved): (Vec<Save>, Vec<Saved>) =
            outputs.into_iter().map(|output| self.to_save(links, &agreement, output)).unzip();
        // Staging is never abandoned, since a process that exits meanwhile would leave files behind.
        let mut staged = None;
        if !saves.is_empty() {
            let storage = self.storage.clone();
            let fail =
                |error| Error::new(Failure::Save, "its outputs cannot be saved").privately(error);
            let _working = links.working.clone();
            staged = Some(blocking(move || storage.stage(saves).map_err(fail)).await?);
        }
        let all_ready = async {
            links.is_ready.store(true, Ordering::SeqCst);
            Ok(agreement.gather(Bytes::new()).await)
        };
        links.unless_failed(all_ready).await?;
        if let Some(staged) = staged {
            let fail = |error| {
                Error::new(Failure::Commit, "its outputs cannot be put in place").privately(error)
            };
            blocking(move || staged.commit().map_err(fail)).await?;
        }
        links.tell_all(Body::Done(true));
        links.unless_failed(links.all_done().map(Ok)).await?;
        let (total, ops) = (executor.ledger.total(start), executor.ledger.ops(graph));
        tracing::info!(
            role = links.role(),
            total.seconds,
            total.bytes_sent,
            total.rounds,
            "finished"
        );
        Ok(Outcome {
            report: Report { role: links.role().into(), run: None, total, compute, ops },
            saved,
        })
    }

    async fn compute(
        &self,
        links: &Arc<Links>,
        agreement: &mut Agreement,
        terms: &Terms,
        stay: &mut Stay,
    ) -> Result<(Executor, Vec<(NodeId, Output)>, Option<Figures>), Error> {
        let host = links.host;
        let (found, mut loaded) = stay.read(links, &self.storage).await?;
        let (inputs, offers, round_bytes) = agreement.open(self, found, stay.offer()).await?;
        tracing::debug!(role = links.role(), inputs = inputs.len(), "the input shapes are agreed");

        let (mut planner, mut plan) = terms.first_plan(links, inputs, round_bytes).await?;
        let resident = stay.choose(&plan, &offers);
        stay.read_rest(links, &self.storage, &resident, &mut loaded).await?;
        agreement.confirm(&plan).await?;
        links.has_begun.store(true, Ordering::SeqCst);
        let run = Arc::new(Run::new(links.clone(), agreement.keys().await?, loaded, resident));
        let (mut executor, mut compute) = (Executor::new(run.clone()), None);
        loop {
            let Plan { stage, tasks, .. } = &*plan;
            tracing::debug!(
                role = links.role(),
                steps = stage.steps.len(),
                tasks = tasks.len(),
                "running a stage"
            );
            if self.options.staged && stage.announcement.is_none() {
                compute =
                    Some(self.execute_in_phases(&mut executor, stage, tasks, agreement).await?);
            } else {
                executor.execute(stage, tasks, &stage.keep, &*self.options.observer).await?;
            }
            let (Some(announcement), Some(mut unfinished)) = (stage.announcement, planner) else {
                break;
            };
            let own = executor.shape_of(announcement.step).filter(|_| announcement.host == host);
            let shape = agreement.record(&own).await?.swap_remove(announcement.host);
            unfinished.learn(
                announcement,
                shape
                    .ok_or_else(|| links.misbehaved(announcement.host, "it announced no shape"))?,
            )?;
            let end = tasks.last().map_or(0, |task| task.position + task.weight);
            (planner, plan) = terms.next_plan(links, unfinished, end).await?;
            agreement.confirm(&plan).await?;
        }
        stay.keep(&run.resident, || agreement.save_id(links.graph.nodes().len()));
        Ok((executor, run.take_outputs(), compute))
    }

    /// Runs the three phases of a stage with barriers between, and measures the middle one.
    async fn execute_in_phases(
        &self,
        executor: &mut Executor,
        stage: &Arc<Stage>,
        tasks: &[Task],
        agreement: &Agreement,
    ) -> Result<Figures, Error> {
        let (mut position, mut figures) =
            (tasks.first().map_or(0, |task| task.position), Vec::new());
        for (steps, keep) in stage.phases() {
            let tasks =
                schedule(steps.iter().map(|&id| (id, &stage.steps[id - stage.first])), position);
            position += tasks.iter().map(|task| task.weight).sum::<u64>();
            agreement.gather(Bytes::new()).await;
            tracing::debug!(phase = figures.len(), "a phase begins");
            let start = Instant::now();
            executor.execute(stage, &tasks, &keep, &*self.options.observer).await?;
            figures.push(executor.ledger.total(start));
            tracing::debug!(phase = figures.len() - 1, "a phase ends");
        }
        let (before, after) = (figures[0], figures[1]);
        Ok(Figures {
            bytes_sent: after.bytes_sent - before.bytes_sent,
            rounds: after.rounds - before.rounds,
            ..after
        })
    }

    fn to_save(
        &self,
        links: &Links,
        agreement: &Agreement,
        (node, output): (NodeId, Output),
    ) -> (Save, Saved) {
        let moose_core::Node { op: Op::Save { key, columns }, on, .. } = &links.graph.nodes()[node]
        else {
            unreachable!("only a save has an output")
        };
        let (content, ty, tensor) = match output {
            Output::Tensor(tensor) => (
                Content::Tensor { tensor: tensor.clone(), columns: columns.clone() },
                Type::of(&tensor),
                Some(tensor),
            ),
            Output::Shares(secret, data) => {
                let header = Header {
                    holder: Holder::new(&links.graph, *on, links.host),
                    save: agreement.save_id(node),
                    secret,
                };
                (
                    Content::Bytes(shares::write(&header, Chunks(data.pieces()))),
                    header.secret.ty,
                    None,
                )
            }
        };
        (
            Save { key: key.clone(), content },
            Saved { location: self.storage.locate(key), ty, tensor },
        )
    }
}

/// Reads one `load`, and checks it against the graph.
pub(crate) fn load(
    graph: &Graph,
    host: HostId,
    node: NodeId,
    storage: &dyn Storage,
) -> Result<(NodeId, Loaded, Data), Error> {
    let moose_core::Node { op: op @ Op::Load { key, dtype, bound, columns, .. }, on, .. } =
        &graph.nodes()[node]
    else {
        unreachable!("only loads are read")
    };
    let unreadable = |error: moose_storage::Error| {
        let detail =
            if error.is_missing() { "its input is missing" } else { "its input cannot be read" };
        Error::new(Failure::Load, detail).privately(error).at(graph, node)
    };
    let (found, data) = if graph.placements()[*on].is_secret() {
        let read = shares::read(
            &storage.load_bytes(key).map_err(unreadable)?,
            &Holder::new(graph, *on, host),
        );
        let unusable = |cause| {
            Error::new(Failure::Load, "its shares cannot be used")
                .privately(format_args!("{}: {cause}", storage.locate(key)))
        };
        let (header, piece) = read.map_err(|cause| unusable(cause).at(graph, node))?;
        (Loaded::Shares(header.secret, header.save), Data::Chunk(piece))
    } else {
        let tensor = host::row_major_tensor(
            &storage
                .load(
                    key,
                    &LoadOptions { columns: columns.clone(), dtype: dtype.map(|it| it.dtype) },
                )
                .map_err(unreadable)?,
        );
        if let Some((bound, position)) =
            bound.and_then(|bound| Some((bound, host::first_past(&tensor, bound)?)))
        {
            return Err(out_of_range(&tensor, position, bound).at(graph, node));
        }
        (Loaded::Tensor(Type::of(&tensor)), Data::Tensor(tensor))
    };
    found.check(op).map_err(|error| {
        Error::new(Failure::Load, error.message).privately(storage.locate(key)).at(graph, node)
    })?;
    Ok((node, found, data))
}
