//! `moose import`.

mod generate;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use moose_core::explain::{Forecast, in_words};
use moose_core::plan::{Cost, Inputs, Loaded};
use moose_core::{Fixed, Op, Placement, Tensor, Type, closest};
use moose_onnx::{
    Dimension, Imported, Model, Options, Port, Roles, Table, Translation, WEIGHTS_FILE, file_name,
};
use moose_runtime::rehearse::{Rehearsal, Scale, Search};
use moose_storage::{Folder, LoadOptions, Memory, Save, Storage};

use crate::run::folder_of;
use crate::table::table;

/// The errors that a sample may show: see [`Scale::Whole`].
const NETWORK_TOLERANCE: f64 = 0.02;
const CLASSICAL_TOLERANCE: f64 = 1e-4;

#[derive(Args)]
pub struct Import {
    /// The ONNX model
    model: PathBuf,
    /// The folder for graph.json and each party's data
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Who has the inputs
    #[arg(long, default_value = "alice", value_name = "ROLE")]
    data_owner: String,
    /// Who has the weights
    #[arg(long, default_value = "bob", value_name = "ROLE")]
    model_owner: String,
    /// Who gets the outputs [default: the data owner]
    #[arg(long, value_name = "ROLE")]
    receiver: Option<String>,
    /// The three that compute, or four of which one may cheat [default: the two owners and carol]
    #[arg(long, value_name = "A,B,C[,D]", value_parser = parties)]
    parties: Option<Box<[String]>>,
    /// Let the parties see the weights, for an open model
    #[arg(long)]
    public_weights: bool,
    /// Reveal only the predicted class, and no scores
    #[arg(long)]
    label_only: bool,
    /// Compute only these outputs
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    outputs: Vec<String>,
    /// The names of the input's columns, by which tables and DataFrames are matched with it
    /// [default: the model's `feature_names`]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Read the inputs from the columns of this CSV or Parquet file, in the data owner's folder
    /// [default: one NAME.npy for each]
    #[arg(long, value_name = "FILE")]
    table: Option<String>,
    /// The fixed-point type to compute in, as integer and fraction bits [default: one that the
    /// model shows to be right, or else floats]
    #[arg(long, value_name = "I,F", value_parser = fixed)]
    fixed: Option<Fixed>,
    /// Compute in floats, even if the model shows that fixed point is right for it
    #[arg(long, conflicts_with = "fixed")]
    floats: bool,
    /// Real inputs to choose the fastest type on: a folder with one NAME.npy for each, or one
    /// file with all of them
    #[arg(long, value_name = "PATH")]
    sample: Option<PathBuf>,
    /// The error that the sample may show, relative to max(1, |value|), or to an output's largest
    /// value if that is under 1 [default: 0.02 for a network, otherwise 0.0001]
    #[arg(long, requires = "sample", value_name = "ERROR")]
    tolerance: Option<f64>,
    /// An example of a symbolic size, for checking the model and for the cost. Runs may use others
    #[arg(long, value_name = "NAME=N", value_parser = size)]
    size: Vec<(String, usize)>,
    #[command(flatten)]
    generation: generate::Generate,
}

fn parties(text: &str) -> Result<Box<[String]>> {
    let names: Box<[String]> = text.split(',').map(|name| name.trim().into()).collect();
    let repeated = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name));
    if let Some((_, name)) = repeated {
        return Err(anyhow!("{name:?} is named twice"));
    }
    let advice = || anyhow!("name three parties, as bob,carol,dave, or four to catch a cheat");
    Placement::secret_among(&names).map(|_| names).ok_or_else(advice)
}

/// The parties, as those of whom one may be corrupt.
fn any_of(parties: &[String]) -> String {
    let is_checked = matches!(Placement::secret_among(parties), Some(Placement::Checked(_)));
    let even = if is_checked { ", even if it cheats" } else { "" };
    format!("{}{even}", in_words(parties.iter().map(String::as_str)))
}

fn fixed(text: &str) -> Result<Fixed> {
    let (integer, fraction) = text.split_once(',').context("write it as 12,16")?;
    Ok(Fixed::new(integer.trim().parse()?, fraction.trim().parse()?)?)
}

fn size(text: &str) -> Result<(String, usize)> {
    let (name, len) = text.rsplit_once('=').context("write it as sequence=128")?;
    Ok((name.into(), len.trim().parse()?))
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let named = || self.model.display().to_string();
        let mut model = Model::open(&self.model).with_context(named)?;
        if let Some(generation) = self.generation.chosen() {
            return self.generate(model, &generation);
        }
        let renames = self.table.is_some() && model.inputs().with_context(named)?.len() > 1;
        if !self.columns.is_empty() && !renames {
            model.name_columns(self.columns.clone()).context("--columns")?;
        }
        let ports = model.inputs().with_context(named)?;
        let table = self.table.as_ref().map(|file| self.table_at(file, &ports));
        let table = table.transpose().context("--table")?;
        let symbols = ports.iter().flat_map(|port| &port.shape).filter_map(|axis| match axis {
            Dimension::Symbolic(name) => Some(name.as_str()),
            Dimension::Fixed(_) => None,
        });
        if let Some((name, _)) = self.size.iter().find(|size| !symbols.clone().any(|s| s == size.0))
        {
            bail!(
                "--size: the model has no size {name:?}; {}",
                closest(name, symbols).escape_debug()
            );
        }
        let mut sizes: BTreeMap<_, _> = self.size.iter().cloned().collect();
        let (sample, tensors) = (Memory::default(), self.read_sample(&ports).context("--sample")?);
        for (port, tensor) in ports.iter().zip(&tensors) {
            for (axis, &len) in port.shape.iter().zip(tensor.shape()).skip(1) {
                if let Dimension::Symbolic(name) = axis {
                    sizes.entry(name.clone()).or_insert(len);
                }
            }
            sample.insert(file_name(&port.name), tensor.clone());
        }
        let options = Options {
            owners: vec![Some(self.data_owner.clone()); ports.len()],
            outputs: self.outputs.clone(),
            label_only: self.label_only,
            sizes,
            floats: self.floats,
        };
        let translation = model.translate(&options).with_context(named)?;
        drop(model);

        let roles = self.roles();
        let (fixed, reason) = match (&self.sample, self.fixed) {
            (Some(_), _) => self.confirm(&translation, &roles, sample)?,
            (None, Some(fixed)) => (Some(fixed), "you chose it".into()),
            (None, None) => match translation.suggested_type() {
                (None, reason) => (None, format!("{reason}; --sample may find a faster type")),
                (fixed, reason) => {
                    (fixed, format!("{reason}; --sample confirms it on real inputs"))
                }
            },
        };
        let imported =
            translation.graph_reading(table.as_ref(), &roles, fixed).with_context(named)?;
        let costed = |shapes: Vec<_>| cost(&translation, &imported, &shapes).map(|c| (shapes, c));
        let [one_row, several] = translation.examples(&options.sizes);
        let has_cache = ports.iter().any(|port| port.name.starts_with("past_key_values"));
        let hint = if has_cache { " has a cache, so to make text give --generate N" } else { "" };
        let costed = costed(one_row).or_else(|_| costed(several));
        let (shapes, cost) = costed.with_context(|| named() + hint)?;
        self.write(&imported)?;

        let mut out = std::io::stdout().lock();
        let graph = self.output.join("graph.json");
        writeln!(out, "Wrote {}, of {} ops.", graph.display(), imported.graph.nodes().len())?;
        let ring = |fixed: Fixed| format!("are {fixed}, in the {}-bit ring", fixed.ring_bits());
        writeln!(out, "Secret floats {}: {reason}.", fixed.map_or("stay floats".into(), ring))?;
        translation.notes().iter().try_for_each(|note| writeln!(out, "{note}"))?;
        write!(out, "{}", self.disclosure(&translation, &roles, fixed))?;
        write!(out, "\nFiles\n{}", self.files(&translation, &imported, &roles))?;
        write!(out, "\nCost\n{}", describe_cost(&translation, &imported, &shapes, &cost))?;
        Ok(())
    }

    fn table_at(&self, file: &str, ports: &[Port]) -> Result<Table> {
        Ok(Table::new(file, ports, if ports.len() > 1 { &self.columns } else { &[] })?)
    }

    /// The sample of each input, or nothing.
    fn read_sample(&self, ports: &[Port]) -> Result<Vec<Tensor>> {
        let Some(path) = &self.sample else { return Ok(vec![]) };
        let load = |folder: &Path, key: &str, port: &Port| {
            let dtype = (!port.dtype.is_float()).then_some(port.dtype);
            Ok(Folder::new(folder)
                .load(key, &LoadOptions { columns: port.columns.clone(), dtype })?)
        };
        let files: Vec<String> = ports.iter().map(|port| file_name(&port.name)).collect();
        if path.is_dir() {
            return files.iter().zip(ports).map(|(file, port)| load(path, file, port)).collect();
        }
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Ok(table) = self.table_at(&file, ports) {
            let column = |port: &Port| {
                let columns = Some(table.columns_of(port)?);
                load(&folder_of(path), &file, &Port { columns, ..port.clone() })
            };
            return ports.iter().map(column).collect();
        }
        ensure!(
            files.len() == 1,
            "the model has several inputs, so name a folder that holds {}",
            in_words(files.iter().map(|file| file.escape_debug().to_string()))
        );
        Ok(vec![load(&folder_of(path), &file, &ports[0])?])
    }

    fn roles(&self) -> Roles {
        let (data_owner, model_owner) = (self.data_owner.clone(), self.model_owner.clone());
        let parties = self.parties.clone().map(Vec::from).unwrap_or_else(|| {
            let mut all = vec![data_owner.as_str()];
            for name in [model_owner.as_str(), "carol", "bob", "alice"] {
                all.extend(Some(name).filter(|name| !all.contains(name)));
            }
            all[..3].iter().map(|&name| name.into()).collect()
        });
        let receiver = self.receiver.clone().unwrap_or(data_owner.clone());
        Roles { data_owner, model_owner, receiver, parties, public_weights: self.public_weights }
    }

    /// The fastest type at which a run in secret agrees with one in the clear. `None` stands for floats.
    fn confirm(
        &self,
        translation: &Translation,
        roles: &Roles,
        sample: Memory,
    ) -> Result<(Option<Fixed>, String)> {
        let mut candidates = match self.fixed {
            Some(fixed) => vec![Some(fixed)],
            None if self.floats => vec![None],
            // Labels that agree say little about how close the scores are.
            None if self.label_only => vec![translation.suggested_type().0, None],
            None => vec![Some(Translation::NARROW), Some(Fixed::DEFAULT), None],
        };
        candidates.dedup();
        let mut failures = String::new();
        for fixed in candidates {
            let name = fixed.map_or("floats".into(), |fixed| fixed.to_string());
            writeln!(std::io::stderr(), "Trying {name} on the sample")?;
            match self.error_on(&sample, translation, roles, fixed) {
                Ok(error) => {
                    return Ok((fixed, format!("the largest error on the sample is {error:.1e}")));
                }
                Err(reason) => failures += &format!("\n  {name}: {reason:#}"),
            }
        }
        bail!("no type keeps the model's answers on the sample; try --tolerance{failures}")
    }

    /// The largest error on `sample` at one type, unless that is past the tolerance.
    fn error_on(
        &self,
        sample: &Memory,
        translation: &Translation,
        roles: &Roles,
        fixed: Option<Fixed>,
    ) -> Result<f64> {
        let usual = if translation.is_network() { NETWORK_TOLERANCE } else { CLASSICAL_TOLERANCE };
        let tolerance = self.tolerance.unwrap_or(usual);
        let Imported { graph, weights, .. } = translation.graph(roles, fixed)?;
        weights.into_iter().for_each(|(key, tensor)| sample.insert(key, tensor));
        let storage = |_: &str| -> Arc<dyn Storage> { Arc::new(sample.clone()) };
        let rehearsal = Rehearsal::new(Arc::new(graph), &storage)?;
        let search = Search { tolerance, scale: Scale::Whole, needs_room: false };
        let Some(fixed) = fixed else {
            return search.with_floats(&rehearsal)?.context("they fail, or pass the tolerance");
        };
        let choice = search.run([fixed], |_| anyhow::Ok(&rehearsal))?;
        let reasons = choice.rejected.into_iter().map(|(_, reason)| reason);
        choice.found.map(|found| found.error).with_context(|| reasons.collect::<String>())
    }

    /// Replaces the graph and the weights only once both are written.
    fn write(&self, imported: &Imported) -> Result<()> {
        let failed = || format!("cannot write to {}", self.output.display());
        for host in imported.graph.hosts() {
            std::fs::create_dir_all(self.output.join(host)).with_context(failed)?;
        }
        let saves = imported.weights.iter().map(|(key, tensor)| Save::tensor(key, tensor.clone()));
        let weights = Folder::new(self.output.join(&self.model_owner)).stage(saves.collect())?;
        let draft = self.output.join("graph.json.part");
        std::fs::write(&draft, imported.graph.to_json()).with_context(failed)?;
        weights.commit()?;
        std::fs::rename(draft, self.output.join("graph.json")).with_context(failed)
    }

    fn disclosure(&self, translation: &Translation, roles: &Roles, fixed: Option<Fixed>) -> String {
        let Roles { data_owner, model_owner, receiver, parties, public_weights } = roles;
        let weights = format!("the {} weights", translation.weight_count());
        let (kept, shown) = match public_weights {
            true => (String::new(), weights),
            false => (
                format!("  {weights}, which stay with {model_owner}\n"),
                match fixed {
                    Some(_) => "a power of two above each tensor of weights".into(),
                    None => {
                        "a power of two above each table of integers, such as a forest's".into()
                    }
                },
            ),
        };
        let columns = match translation.shows_columns() {
            true => "  which columns some steps pick: the graph lists them\n",
            false => "",
        };
        format!(
            "\nSecret from any one of {}\n  the inputs, which stay with {data_owner}\n{kept}  \
             every value in between, and the outputs, which only {receiver} gets\n\
             \nPublic\n  the architecture, with its shapes, integer tables, class labels and lone constants\n  \
             of trees, their number and size; of encoders, the number of categories; of picks, the number of columns\n{columns}  \
             {shown}\n  the shapes of the inputs, and whether a run failed\n",
            any_of(parties)
        )
    }

    fn files(&self, translation: &Translation, imported: &Imported, roles: &Roles) -> String {
        let path = |role: &str, file: &str| {
            self.output.join(role).join(Path::new(file)).display().to_string()
        };
        let inputs = translation.inputs.iter().zip(&imported.inputs).filter_map(|(port, &load)| {
            let Op::Load { key, columns, .. } = &imported.graph.nodes()[load].op else {
                return None;
            };
            let columns = columns.as_ref().map(|names| format!(", of {names:?}"));
            let about = format!("{port}{}", columns.unwrap_or_default());
            Some(["provide".into(), path(&roles.data_owner, key), about])
        });
        let weights = (!imported.weights.is_empty()).then(|| {
            [
                "written".into(),
                path(&roles.model_owner, WEIGHTS_FILE),
                format!("{} tensors", imported.weights.len()),
            ]
        });
        let outputs = translation.outputs.iter().map(|output| {
            let classes = output.classes.as_ref().map(|names| format!("string, of {names:?}"));
            let about = classes.unwrap_or(output.dtype.to_string());
            ["result".into(), path(&roles.receiver, &file_name(&output.name)), about]
        });
        table(&inputs.chain(weights).chain(outputs).collect::<Vec<_>>())
    }
}

/// What the loads of weights find, and those of a conversation's state in its first turn.
fn stored_inputs(graph: &moose_core::Graph) -> Inputs {
    let mut inputs = Inputs::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        if let Op::Load { dtype: Some(scalar), shape: Some(shape), resident: true, .. } = &node.op {
            let shape = shape.iter().map(|&len| len as usize).collect();
            let state = graph.conversation_state(index).map(|it| Loaded::Shares(it, String::new()));
            inputs.insert(index, state.unwrap_or(Loaded::Tensor(Type { scalar: *scalar, shape })));
        }
    }
    inputs
}

/// Plans a run on inputs of these shapes, which also finds whatever a run would refuse.
fn cost(translation: &Translation, imported: &Imported, shapes: &[Vec<usize>]) -> Result<Cost> {
    let mut inputs = stored_inputs(&imported.graph);
    for ((&node, port), shape) in imported.inputs.iter().zip(&translation.inputs).zip(shapes) {
        inputs
            .insert(node, Loaded::Tensor(Type { scalar: port.dtype.into(), shape: shape.clone() }));
    }
    let forecast = Forecast::new(&Arc::new(imported.graph.clone()), inputs, |_| None)?;
    ensure!(forecast.stops_at.is_none(), "a shape depends on secret data");
    Ok(forecast.cost)
}

fn describe_cost(
    translation: &Translation,
    imported: &Imported,
    shapes: &[Vec<usize>],
    cost: &Cost,
) -> String {
    let nodes = imported.graph.nodes().iter().zip(&cost.op_bytes);
    let once: u64 = nodes
        .filter(|(node, _)| matches!(node.op, Op::Load { resident: true, .. }))
        .map(|pair| pair.1)
        .sum();
    let (all, rounds) = (cost.bytes.iter().sum::<u64>(), cost.rounds.iter().max().unwrap_or(&0));
    let given = translation
        .inputs
        .iter()
        .zip(shapes)
        .map(|(port, shape)| format!("{} {shape:?}", port.name.escape_debug()));
    format!(
        "  {:.3} MB in {rounds} rounds for a query of {}\n  {:.3} MB to share the weights, which a server does once\n",
        (all - once) as f64 / 1e6,
        in_words(given),
        once as f64 / 1e6
    )
}
