//! One task: its kernel, on a fitting thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::OptionFuture;
use moose_core::layout::Layout;
use moose_core::plan::{
    Access, Kernel, Limit, Pass, Position, Ring, Stage, Step, StoredSecret, Task, Underflow,
};
use moose_core::shape::{Tuple, size};
use moose_core::table::{Frame, Part};
use moose_core::{DType, NodeId, Op, Scalar, Tensor, host, lock};
use moose_mpc::{Chunks, Context, Fault, Keys, Path, Piece, Stored, Verifier};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::packing::Bands;
use super::values::{Data, Timed};
use super::{Blended, Resident, SPREAD_FROM, is_dealt};
use crate::memory::RunMemory;
use crate::report::Usage;
use crate::session::{Links, Place, Route};
use crate::{Error, Failure, serial, shares, threads};

/// Host ops and sorts of more elements can take a millisecond, and run away from the threads that do I/O.
const HEAVY_FROM: usize = 1 << 15;
/// The same for kernels that do little more than move each element.
const HEAVY_TO_MOVE_FROM: usize = 1 << 19;
/// The same for the [work](moose_mpc::work) that a kernel has for each thread: some milliseconds.
const LONG_FROM: usize = 1 << 28;

/// What a `save` was given.
pub(crate) enum Output {
    Tensor(Tensor),
    Shares(StoredSecret, Stored),
    Table(Frame),
}

/// One run of a task.
#[derive(Clone, Copy)]
pub(super) struct Instance {
    pub task: Task,
    /// The position in the schedule at which its block began, this time.
    pub began: Position,
    /// How often it has run before.
    pub iteration: u64,
    /// The lane that runs it.
    pub lane: usize,
}

impl Instance {
    pub fn place(self) -> Place {
        (self.began, self.task.step, self.task.chunk)
    }

    fn path(self) -> Path {
        Path {
            step: self.task.step as u32,
            chunk: self.task.chunk as u32,
            iteration: self.iteration,
        }
    }
}

/// What the tasks of one run share.
pub(crate) struct Run {
    pub links: Arc<Links>,
    pub resident: Resident,
    pub blended: Arc<Blended>,
    /// Whether its threads have nothing else to do while they wait for a peer in another process.
    pub is_eager: bool,
    memory: Arc<RunMemory>,
    keys: Keys,
    verifier: Verifier,
    /// What the keys of tables are hashed with.
    pub salt: [u8; Part::SALT_BYTES],
    loaded: Mutex<HashMap<NodeId, Data>>,
    /// Whether a later stage may ask for a part of a table again.
    pub has_stages: bool,
    outputs: Mutex<Vec<(NodeId, Output)>>,
    /// Keeps heavy kernels from outnumbering the threads.
    heavy: Semaphore,
    bands: Bands,
}

impl Run {
    pub fn new(
        links: Arc<Links>,
        keys: Keys,
        loaded: HashMap<NodeId, Data>,
        resident: Resident,
        memory: Arc<RunMemory>,
        is_eager: bool,
    ) -> Run {
        let heavy = Semaphore::new(threads::count());
        Run {
            links,
            resident,
            blended: Arc::default(),
            is_eager,
            memory,
            keys,
            verifier: Verifier::default(),
            salt: Default::default(),
            loaded: Mutex::new(loaded),
            has_stages: false,
            outputs: Mutex::default(),
            heavy,
            bands: Bands::default(),
        }
    }

    /// What the saves were given, in the order of the graph.
    pub fn take_outputs(&self) -> Vec<(NodeId, Output)> {
        let mut outputs = std::mem::take(&mut *lock(&self.outputs));
        outputs.sort_by_key(|output| output.0);
        outputs
    }

    /// Runs a task whose inputs were ready in `round`.
    pub(super) async fn task(
        self: &Arc<Run>,
        stage: &Arc<Stage>,
        at: Instance,
        inputs: Vec<Data>,
        round: u32,
    ) -> Result<(Timed, Usage), Error> {
        let step = stage.step(at.task.step);
        if let Some(data) = self.resident.recall(at.task) {
            let now = Instant::now();
            return Ok(((data, 0), Usage { start: now, end: now, bytes_sent: 0, rounds: 0 }));
        }
        let work = moose_mpc::work(step);
        if !self.is_long(step, &inputs, work) {
            let is_spread = work >= SPREAD_FROM && !is_dealt(step);
            let _permit = OptionFuture::from(is_spread.then(|| self.heavy.acquire())).await;
            return self.compute(step, at, Some(at.lane), inputs, round).await;
        }
        // A kernel that waits for peers takes no turn, since they may start theirs in another order.
        let waits = step.kernel.is_sort() || step.bytes(step.len) > 0;
        let _permit = OptionFuture::from((!waits).then(|| self.heavy.acquire())).await;
        let _busy = (!waits).then(|| self.links.activity.busy());
        let (run, stage, runtime) = (self.clone(), stage.clone(), Handle::current());
        let work = Box::pin(async move {
            let work = run.compute(stage.step(at.task.step), at, None, inputs, round);
            run.links.unless_failed(work).await
        });
        let outcome = tokio::task::spawn_blocking(move || runtime.block_on(work)).await;
        outcome.unwrap_or_else(|_| Err(stopped().at(&self.links.graph, step.node)))
    }

    /// Whether a task takes so long that the links would suffer if it ran on their thread.
    fn is_long(&self, step: &Step, inputs: &[Data], work: usize) -> bool {
        let is_large =
            |data: &Data| matches!(data, Data::Tensor(tensor) if tensor.len() > HEAVY_FROM);
        match step.kernel {
            Kernel::Product { .. } => work > LONG_FROM * threads::count(),
            _ if step.access() != Access::Whole => false,
            Kernel::Load | Kernel::LoadPart { .. } if step.is_checked() => {
                step.len > HEAVY_TO_MOVE_FROM
            }
            Kernel::Save | Kernel::SaveShares(_) | Kernel::LoadPart { .. } => false,
            Kernel::MirroredInput { .. } => false,
            Kernel::SaveTable(_) => inputs.iter().any(is_large),
            Kernel::Evaluate { .. } => step.len > HEAVY_FROM || inputs.iter().any(is_large),
            Kernel::Load => step.len > HEAVY_TO_MOVE_FROM && self.bound_of(step).is_some(),
            Kernel::Arrange(_) => step.len > HEAVY_FROM,
            Kernel::Route(ref route) => route.longest() > HEAVY_FROM,
            Kernel::Summand(_) => false,
            _ => step.len > HEAVY_TO_MOVE_FROM || work > LONG_FROM * threads::count(),
        }
    }

    /// One of `parts`, which stays only if a later stage may read it.
    fn take_part<K: Ord, T: Clone>(
        &self,
        parts: &mut std::collections::BTreeMap<K, T>,
        part: &K,
    ) -> Option<T> {
        if self.has_stages { parts.get(part).cloned() } else { parts.remove(part) }
    }

    /// The bound that a `load` declares.
    fn bound_of(&self, step: &Step) -> Option<f64> {
        let Op::Load { bound, .. } = self.links.graph.nodes()[step.node].op else { return None };
        bound
    }

    async fn compute(
        &self,
        step: &Step,
        at: Instance,
        lane: Option<usize>,
        inputs: Vec<Data>,
        round: u32,
    ) -> Result<(Timed, Usage), Error> {
        let start = Instant::now();
        let seat = step.role(self.links.host).unwrap_or_default();
        let route = Route { links: &self.links, lane };
        let mut ctx = Context::new(&route, &self.keys, step, seat, at.path(), round);
        self.verifier.begin(&mut ctx, at.began);
        if matches!(step.kernel, Kernel::Product { .. }) && step.access() != Access::Chunks {
            let of_bands = |operand| self.bands.take(at.task.step, step, operand);
            let is_blended =
                |it: usize| inputs.get(it).is_some_and(|it| Chunks(it.pieces()).has_one_plane());
            let kept = |it| (!is_blended(it)).then(|| self.resident.packed(step, it)).flatten();
            ctx.packed = [0, 1].map(|it| kept(it).or_else(|| of_bands(it)));
            ctx.is_alone = is_dealt(step);
        }
        let part = (serial::is_measured() && !is_dealt(step)).then(|| serial::name(&step.kernel));
        let outcome = {
            let kernel = std::pin::pin!(self.kernel(&mut ctx, step, at, inputs));
            serial::time_polls(part.as_deref(), kernel).await
        };
        let mut data = outcome.map_err(|error| {
            // A stop or a comparison tests many ops, and is the fault of none.
            if matches!(error.kind, Failure::Range | Failure::Cheat) {
                error
            } else {
                error.at(&self.links.graph, step.node)
            }
        })?;
        self.verifier.end(&mut ctx, at.began);
        if let (Some(witness), Data::Chunk(accumulators)) = (self.links.faults.witness.get(), &data)
            && step.is_secret_check()
            && step.site.pass != Pass::Mirror
            && seat < 3
        {
            witness.add(at.place(), step, accumulators);
        }
        if let (Data::Chunk(piece), Some(ring)) = (&mut data, step.ring)
            && self.blended.has(step)
        {
            *piece = moose_mpc::blended(ring, ctx.role, piece);
        }
        self.resident.remember(at.task, &data);
        Ok((
            (data, ctx.round),
            Usage { start, end: Instant::now(), bytes_sent: ctx.bytes_sent, rounds: ctx.rounds },
        ))
    }

    fn explain(&self, fault: Fault) -> Error {
        match fault {
            Fault::Range => Error::range(),
            Fault::Cheat => Error::cheat(),
            Fault::Malformed(host) => self
                .links
                .misbehaved(host, "it sent a malformed message, or shares that do not agree"),
        }
    }

    /// Keeps a failed check for its stop, so that the task can go on with a dummy value. No stop
    /// waits for a step that is not a check, so that ends the run at once, unless a dummy may be why.
    fn defer(&self, step: &Step, at: Instance, error: Error) -> Result<(), Error> {
        let Links { graph, faults, .. } = &*self.links;
        if !step.is_check(graph) && faults.own().is_none() {
            return Err(error);
        }
        faults.defer(at.place(), error.at(graph, step.node));
        Ok(())
    }

    fn check_bound(&self, step: &Step, at: Instance, x: &Tensor, bound: f64) -> Result<(), Error> {
        host::first_past(x, bound)
            .map_or(Ok(()), |position| self.defer(step, at, out_of_range(x, position, bound)))
    }

    fn keep(&self, step: &Step, output: Output) -> Data {
        lock(&self.outputs).push((step.node, output));
        Data::Chunk(Piece::default())
    }

    async fn kernel(
        &self,
        ctx: &mut Context<'_>,
        step: &Step,
        at: Instance,
        inputs: Vec<Data>,
    ) -> Result<Data, Error> {
        let (range, ring) = (step.range(at.task.chunk), step.ring.unwrap_or(Ring::Bit));
        Ok(match (&step.kernel, inputs.first()) {
            (Kernel::Load, _) => {
                let data = lock(&self.loaded).remove(&step.node).expect("every load has been read");
                if let Some(bound) = self.bound_of(step)
                    && let Data::Tensor(tensor) = &data
                {
                    self.check_bound(step, at, tensor, bound)?;
                }
                if let Data::Stored(share) = data { Data::Chunk(share.load(ctx)) } else { data }
            }
            (Kernel::LoadPart { part: Part::Salt, .. }, _) => {
                Data::Tensor(host::shaped(&[self.salt.len()], self.salt.into()))
            }
            (Kernel::LoadPart { part, .. }, _) => {
                let found = match lock(&self.loaded).get_mut(&step.node) {
                    Some(Data::Table(parts)) => self.take_part(parts, part).map(Data::Tensor),
                    Some(Data::Kept(parts)) => self.take_part(parts, part).map(Data::Stored),
                    _ => None,
                };
                match found.expect("every part that a plan names has been read") {
                    Data::Stored(share) => Data::Chunk(share.load(ctx)),
                    tensor => tensor,
                }
            }
            (Kernel::SaveTable(op), _) => {
                let tensors: Vec<Tensor> = inputs.iter().filter_map(Data::tensor).collect();
                let table = Frame::written(&self.links.graph, step.node, op, &tensors)?;
                self.keep(step, Output::Table(table))
            }
            (&Kernel::CheckBound(bound), Some(Data::Tensor(tensor))) => {
                self.check_bound(step, at, tensor, bound)?;
                Data::Chunk(Piece::default())
            }
            (Kernel::Constant(tensor), _) => Data::Tensor(host::row_major_tensor(tensor)),
            (Kernel::Evaluate { op, result }, _) => {
                let tensors: Vec<Tensor> = inputs.iter().filter_map(Data::tensor).collect();
                let evaluate = || host::evaluate(op, &tensors, *result);
                // The plan gives no length to a value whose shape depends on data.
                let value = match step.len {
                    0 => self.memory.cover_unplanned((op, &tensors, *result), evaluate),
                    _ => evaluate(),
                };
                Data::Tensor(value.or_else(|cause| {
                    let error = Error::new(Failure::Evaluate, "it cannot be computed on its data");
                    self.defer(step, at, error.privately(cause))
                        .map(|()| dummy(op, &tensors, *result, step.len))
                })?)
            }
            (Kernel::Transfer(_), Some(Data::Tensor(tensor))) if ctx.seat < step.site.members => {
                ctx.send_to(step.site.members, host::to_bytes(tensor).into());
                Data::Tensor(tensor.clone())
            }
            (Kernel::Transfer(ty), _) => {
                let bytes = ctx
                    .receive_from_all(step.site.members, step.len * ty.scalar.dtype.size())
                    .await
                    .map_err(|fault| self.explain(fault))?;
                Data::Tensor(
                    host::from_bytes(ty.scalar.dtype, &ty.shape, &bytes)
                        .expect("the length was checked"),
                )
            }
            (Kernel::Compare, Some(Data::Tensor(tensor))) => {
                ctx.compare_with_all(step.site.members, &host::to_bytes(tensor))
                    .await
                    .map_err(|fault| self.explain(fault))?;
                Data::Chunk(Piece::default())
            }
            (Kernel::Pick(picking), Some(x)) => {
                let positions: Vec<Tensor> = inputs[1..].iter().filter_map(Data::tensor).collect();
                if step.site.pass == Pass::Forward {
                    ctx.agree_with_all(|| positions.iter().flat_map(host::to_bytes).collect());
                }
                let layout = picking.layout(&positions).or_else(|cause| {
                    let error = Error::new(Failure::Evaluate, "it cannot be computed on its data");
                    self.defer(step, at, error.privately(cause)).map(|()| Layout::fill(&picking.to))
                })?;
                match x {
                    Data::Tensor(x) => {
                        Data::Tensor(host::rearrange(&layout, std::slice::from_ref(x)))
                    }
                    shares => {
                        Data::Chunk(moose_mpc::rearrange(ring, &layout, Chunks(shares.pieces())))
                    }
                }
            }
            (Kernel::While, Some(Data::Tensor(condition))) if ctx.seat < step.site.members => {
                let holds = host::to::<bool>(condition)[0];
                let (tells, told) = (ctx.seat < step.tellers(), || vec![u8::from(holds)].into());
                ctx.agree_with_all(told);
                for seat in (step.site.members..step.site.hosts.len()).filter(|_| tells) {
                    ctx.send_to(seat, told());
                }
                Data::Tensor(Tensor::scalar(holds))
            }
            (Kernel::While, _) => {
                let told = ctx.receive_from_all(step.tellers(), 1).await;
                Data::Tensor(Tensor::scalar(told.map_err(|fault| self.explain(fault))?[0] != 0))
            }
            (Kernel::Save, Some(Data::Tensor(tensor))) => {
                self.keep(step, Output::Tensor(tensor.clone()))
            }
            (Kernel::SaveShares(stored), _) => {
                let passes: Vec<Chunks> = inputs.iter().map(Data::pieces).map(Chunks).collect();
                let planes = shares::planes(&self.links.graph, step.site.placement);
                let share = Stored::of(ring, &passes, ctx.role, planes);
                self.keep(step, Output::Shares(stored.clone(), share))
            }
            (&Kernel::Encode { fraction, limit }, Some(Data::Tensor(tensor))) => {
                if limit.is_some()
                    && at.task.chunk == 0
                    && let Some(it) = Underflow::of(&self.links.graph, step.node, tensor, fraction)
                {
                    self.defer(
                        step,
                        at,
                        Error::new(Failure::Input, Underflow::CAUSE).privately(it),
                    )?;
                }
                let encoded = moose_mpc::encode(tensor, range.clone(), ring, fraction, limit);
                let limit = if let Some(Limit::Owner(limit)) = step.limit() {
                    limit
                } else {
                    f64::INFINITY
                };
                let encoded = encoded.or_else(|position| {
                    self.defer(step, at, out_of_range(tensor, position, limit))
                        .map(|()| Piece::zeros(ring, range.len()))
                })?;
                ctx.agree_with_all(|| encoded.bytes());
                Data::Chunk(encoded)
            }
            (Kernel::Decode { fraction, width, ty }, Some(words)) => {
                Data::Tensor(moose_mpc::decode(Chunks(words.pieces()), ring, *fraction, *width, ty))
            }
            (Kernel::Arrange(arrange), _) => {
                let tensors: Vec<Tensor> = inputs.iter().filter_map(Data::tensor).collect();
                let shares: Vec<Chunks> = inputs.iter().map(Data::pieces).map(Chunks).collect();
                let lists = moose_mpc::arrange(ctx, arrange, &tensors, &shares).await;
                Data::Chunks(lists.map_err(|fault| self.explain(fault))?.into())
            }
            _ => {
                let objects = step.is_stop() && !matches!(step.kernel, Kernel::Verify);
                let objection = objects.then(|| self.links.faults.objection()).transpose()?;
                let pieces = objection.iter().map(std::slice::from_ref);
                let inputs: Vec<Chunks> =
                    pieces.chain(inputs.iter().map(Data::pieces)).map(Chunks).collect();
                Data::Chunk(
                    moose_mpc::run(ctx, step, range, &inputs)
                        .await
                        .map_err(|fault| self.explain(fault))?,
                )
            }
        })
    }
}

/// The failure of work that panicked on another thread.
pub(super) fn stopped() -> Error {
    Error::new(Failure::Unknown, "a kernel stopped unexpectedly")
}

/// Zeros, in place of the result of an op that failed. The plan gave it `len` elements, or none if its
/// shape depends on data. Such a shape cannot leave this host before a stop, so any will do.
fn dummy(op: &Op, inputs: &[Tensor], result: Scalar, len: usize) -> Tensor {
    let shapes: Vec<&[usize]> = inputs.iter().map(Tensor::shape).collect();
    let is_planned =
        !matches!(op, Op::Select { .. }) && op.operand_count(shapes.len()) == shapes.len();
    let shape = is_planned.then(|| op.result_shape(&shapes).ok()).flatten();
    let shape = shape.filter(|shape| size(shape) == len).unwrap_or(vec![0]);
    if result.dtype == DType::String {
        return host::shaped(&shape, vec![String::new(); size(&shape)]);
    }
    let zeros = host::shaped(&shape, vec![false; size(&shape)]);
    host::cast(&zeros, result).unwrap_or(zeros)
}

/// The failure of a tensor whose element at `position` is NaN or past `limit`.
fn out_of_range(tensor: &Tensor, position: usize, limit: f64) -> Error {
    let shape = tensor.shape();
    let index: Vec<usize> =
        (0..shape.len()).map(|axis| position / size(&shape[axis + 1..]) % shape[axis]).collect();
    let value = host::to::<f64>(tensor)[position];
    let advice = if value.is_finite() {
        "; scale the data, or see `moose check` for a type that fits"
    } else {
        "; fill or drop missing values on their host"
    };
    let fault = match limit < f64::MAX {
        true => format!("a value is NaN, infinite or past the limit of {limit}"),
        false => "a value is NaN or infinite, which no secret can be".into(),
    };
    Error::new(Failure::Input, fault)
        .privately(format_args!("element {} is {value}{advice}", Tuple(&index)))
}
