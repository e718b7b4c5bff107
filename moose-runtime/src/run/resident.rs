//! Which steps of a plan give the same value in every run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use moose_core::plan::{Bilinear, Kernel, ProductRule, Stage, Step};
use moose_core::{DType, Graph, HostId, NodeId, Op, host};

use super::load::is_resident;
use crate::executor::{Blended, KeptPacked, Part, Parts};
use crate::memory::share_bytes;

/// The steps that send resident loads, or what their owner makes of those alone.
#[derive(Default)]
pub(crate) struct ResidentSteps {
    pub parts: Parts,
    /// The loads that need not be read.
    pub skipped_loads: HashSet<NodeId>,
    /// Two plans of a graph share this only if their kept steps have the same values, encodings and
    /// limits. It is `None` if nothing is kept.
    pub digest: Option<[u8; 32]>,
    /// The most that one holder keeps.
    pub bytes: u64,
    /// What it keeps besides if it has room: the operands of products, blended and packed.
    pub packed_bytes: u64,
    pub blended: Arc<Blended>,
}

/// The resident loads whose shares a loop reads, and nothing but doubled matrix products does.
fn blended(graph: &Graph, stage: &Stage) -> Blended {
    if stage.first > 0 || stage.announcement.is_some() {
        return Blended::default();
    }
    let (mut repeated, mut others) = (HashSet::new(), HashSet::new());
    for (step, repeats) in stage.steps.iter().zip(stage.repeats()) {
        let is_doubled = matches!(&step.kernel, Kernel::Product { map, rule: ProductRule::Doubled }
            if matches!(**map, Bilinear::Matmul(_)));
        for input in step.inputs.iter().map(|&input| stage.step(input)) {
            if matches!(input.kernel, Kernel::Share { .. }) && is_resident(graph, input.node) {
                repeated.extend((repeats > 1).then_some(input.node));
                others.extend((!is_doubled || input.is_checked()).then_some(input.node));
            }
        }
    }
    Blended(&repeated - &others)
}

/// Whether a step on shares gives the same value each time, and opens nothing. One that rounds does not.
fn only_computes(kernel: &Kernel) -> bool {
    use Kernel::*;
    match kernel {
        Test { skip, .. } => *skip == 0,
        Fill(_) | Linear { .. } | Resize { .. } | Rearrange(_) => true,
        Exchange { .. } | Extend { .. } | Product { .. } | Multiply { .. } => true,
        Inject { .. } | Select { .. } | Guard { .. } | Require { .. } => true,
        _ => false,
    }
}

/// How a value follows from resident loads and constants alone.
#[derive(Clone, Copy)]
struct Recipe {
    hash: blake3::Hash,
    has_load: bool,
}

impl Recipe {
    fn of(step: &Step, earlier: &[Option<Recipe>]) -> Option<Recipe> {
        let (mut hash, mut has_load) = (blake3::Hasher::new(), matches!(step.kernel, Kernel::Load));
        for &input in &step.inputs {
            let input = earlier[input]?;
            hash.update(input.hash.as_bytes());
            has_load |= input.has_load;
        }
        let Step { node, site, kernel, ring, len, .. } = step;
        hash.update(format!("{node} {site:?} {kernel:?} {ring:?} {len}").as_bytes());
        if let Kernel::Constant(tensor) = kernel {
            hash.update(&host::to_bytes(&host::row_major_tensor(tensor)));
        }
        Some(Recipe { hash: hash.finalize(), has_load })
    }
}

impl ResidentSteps {
    /// Only a first stage keeps anything, and only in steps that `holders` run by themselves.
    pub fn new(graph: &Graph, stage: &Stage, holders: &[HostId]) -> ResidentSteps {
        use Kernel::*;
        let blended = Arc::new(blended(graph, stage));
        let mut resident = ResidentSteps { blended: blended.clone(), ..ResidentSteps::default() };
        if stage.first > 0
            || holders.is_empty()
            || !(0..graph.nodes().len()).any(|node| is_resident(graph, node))
        {
            return resident;
        }
        let (mut parts, mut recipes, mut digest) =
            (HashMap::new(), Vec::new(), blake3::Hasher::new());
        let (loops, mut passed) = (stage.loops(), HashSet::new());
        for (id, step) in stage.numbered() {
            // What could be moved out of a loop has been, and the rest may never run.
            let is_held = step.site.hosts.iter().all(|host| holders.contains(host))
                && !loops.iter().any(|span| span.contains(id));
            let recipe = || is_held.then(|| Recipe::of(step, &recipes)).flatten();
            let recipe = match &step.kernel {
                Load if is_resident(graph, step.node) => recipe(),
                Constant(tensor) if tensor.dtype() != DType::String => recipe(),
                Evaluate { op, .. } if matches!(**op, Op::NoisePart { .. }) => None,
                Evaluate { .. } | Encode { .. } => recipe(),
                Share { .. }
                | ShareFromClient
                | Scatter { .. }
                | Transfer(_)
                | MirroredInput { .. } => {
                    let recipe = recipe().filter(|recipe| recipe.has_load);
                    if let Some(recipe) = recipe {
                        parts.insert(id, Part::Kept(parts.len()));
                        let planes = if blended.has(step) { 1 } else { 2 };
                        digest.update(recipe.hash.as_bytes()).update(&[planes]);
                        resident.digest = Some(digest.finalize().into());
                        resident.bytes += share_bytes(step) / 2 * u64::from(planes);
                    }
                    recipe.filter(|_| step.is_checked())
                }
                // A checked placement tests each input in secret, which need not be done again for the same shares.
                _ if step.is_checked() && only_computes(&step.kernel) => {
                    let recipe = recipe();
                    if let Some(test) = recipe.filter(|it| it.has_load && step.is_secret_check()) {
                        resident.digest =
                            Some(digest.update(test.hash.as_bytes()).finalize().into());
                        passed.insert(id);
                    }
                    recipe
                }
                _ => None,
            };
            recipes.push(recipe);
        }
        let mut uses = HashMap::new();
        for step in stage.steps.iter().filter(|step| matches!(step.kernel, Product { .. })) {
            for (operand, input) in step.inputs.iter().enumerate() {
                if let Some(&Part::Kept(number)) = parts.get(input)
                    && !blended.has(stage.step(*input))
                {
                    uses.extend(KeptPacked::use_of(step, operand, number));
                }
            }
        }
        resident.packed_bytes = uses.values().sum();
        let mut is_needed = vec![false; stage.steps.len()];
        let announced = stage.announcement.map(|announcement| announcement.step);
        stage.keep.iter().chain(&announced).for_each(|&id| is_needed[id] = true);
        for (id, step) in stage.steps.iter().enumerate().rev() {
            // A mirrored step runs just if its forward one does, which only later steps read.
            let forward = step.noted_by().unwrap_or(id);
            let is_test = step.is_secret_check();
            let runs =
                if is_test { !passed.contains(&id) } else { is_needed[id] || is_needed[forward] };
            if recipes[id].is_some() && !runs && !parts.contains_key(&id) {
                parts.insert(id, Part::Skipped);
                resident.skipped_loads.extend(matches!(step.kernel, Load).then_some(step.node));
            } else if !parts.contains_key(&id) {
                step.inputs.iter().for_each(|&input| is_needed[input] = true);
            }
        }
        ResidentSteps { parts: Arc::new(parts), ..resident }
    }
}
