//! The graphs by which a contributor changes its contribution. Both sides derive them from the declaration, so
//! approving that approves them.

use std::sync::Arc;

use super::Dataset;
use crate::{Graph, GraphBuilder, Op, Placement, Result, closest};

/// What a contributor puts in place of its last contribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offering {
    /// At least one row.
    Rows,
    /// No rows. It has taken part, and does not count.
    Nothing,
    /// It leaves.
    Withdrawal,
}

/// What the graph of a submission is for.
#[derive(Clone, Debug)]
pub struct Submission {
    /// The contributor's role.
    pub role: String,
    /// What it brings.
    pub offering: Offering,
}

impl Offering {
    /// Each of them.
    pub const ALL: [Offering; 3] = [Offering::Rows, Offering::Nothing, Offering::Withdrawal];
}

impl Submission {
    /// The key at which the contributor has its table.
    pub const KEY: &str = "contribution.parquet";
}

impl Graph {
    /// A graph that only declares `dataset`, which is one of this one's.
    pub fn declaring(&self, dataset: &Arc<Dataset>) -> GraphBuilder {
        let mut builder = GraphBuilder::new(None);
        let keepers = self.members(self.keeper_of(dataset)).into_iter();
        let keepers = Vec::from_iter(keepers.map(|host| self.name(host).to_string()));
        keepers.iter().for_each(|keeper| builder.host(keeper));
        Placement::secret_among(&keepers)
            .into_iter()
            .for_each(|it| builder.placement(&dataset.on, it));
        builder.datasets.push(dataset.clone());
        builder
    }

    /// The graph by which `role` brings `offering` to `dataset`, which is one of this one's.
    pub fn submitting(
        &self,
        dataset: &Arc<Dataset>,
        role: &str,
        offering: Offering,
    ) -> Result<Graph> {
        let Dataset { name, on, contributors, pad_to, .. } = &**dataset;
        let Some(columns) = dataset.columns.clone().filter(|_| dataset.is_contributed()) else {
            bail!("the data set {name:?} has no contributors; graphs write it")
        };
        if !contributors.iter().any(|it| it == role) {
            let advice = closest(role, contributors.iter().map(String::as_str));
            bail!("{role} is no contributor to the data set {name:?}; {advice}")
        }
        let mut builder = self.declaring(dataset);
        builder.host(role);
        builder.submission = Some(Submission { role: role.into(), offering });
        if offering == Offering::Rows {
            let load = Op::LoadTable {
                key: Submission::KEY.into(),
                columns,
                unique: vec![],
                pad_to: *pad_to,
                min_group: None,
                allow: vec![],
                unit: None,
                cleaning: None,
                contributor: None,
                position: None,
            };
            let table = builder.op(role, load, &[]);
            builder.name(table, "contribution");
            builder.op(on, Op::SaveTable { key: name.clone(), index: vec![] }, &[table]);
        } else {
            // The name sets the two digests apart.
            let mark = builder.scalar(role, 0.0);
            builder
                .name(mark, if offering == Offering::Nothing { "nothing" } else { "withdrawal" });
        }
        builder.build()
    }
}
