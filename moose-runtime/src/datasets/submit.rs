//! A contributor's side of a submission.

use std::sync::Arc;

use moose_core::dataset::{Dataset, Offering, Submission};
use moose_core::table::Frame;
use moose_core::{Graph, host};
use moose_storage::{Memory, Storage, TableOptions};

use super::Receipt;
use crate::{Client, Error, Failure, Options, Outcome};

/// A change that one role makes to its contribution, ready to run.
pub struct Contribution {
    /// Its rows, without padding.
    pub rows: usize,
    pub(super) graph: Arc<Graph>,
    pub(super) storage: Arc<dyn Storage>,
}

/// The data set of `declaring` that has contributors.
fn dataset_of(declaring: &Graph) -> Result<&Arc<Dataset>, Error> {
    match Vec::from_iter(declaring.datasets().iter().filter(|it| it.is_contributed()))[..] {
        [dataset] => Ok(dataset),
        [] => Err(Error::setup("it declares no data set with contributors")),
        _ => Err(Error::setup(
            "it declares several data sets; give the file of one, as `Dataset.save` writes it",
        )),
    }
}

impl Contribution {
    /// The table that `storage` has at `key`, from `role` to the data set that `declaring` declares. A bad cell is found
    /// here, where it can be named.
    pub fn read(
        declaring: &Graph,
        role: &str,
        storage: &dyn Storage,
        key: &str,
    ) -> Result<Contribution, Error> {
        let dataset = dataset_of(declaring)?;
        let columns = moose_core::table::Named(dataset.column_types().to_vec());
        let fail = |cause: String| Error::new(Failure::Load, "").privately(cause);
        let table = storage.load_table(
            key,
            TableOptions { columns: &columns, keep: &vec![true; columns.0.len()] },
        );
        let table = table.map_err(|error| fail(error.to_string()))?;
        dataset
            .check_contribution(&table)
            .map_err(|error| fail(format!("{}: {error}", storage.locate(key))))?;
        let has_values =
            table.columns().any(|(.., cells)| host::to::<bool>(&cells.valid).contains(&true));
        let offering = if has_values { Offering::Rows } else { Offering::Nothing };
        Contribution::new(declaring, role, offering, Some(table))
    }

    /// The end of the contribution of `role`.
    pub fn withdrawal(declaring: &Graph, role: &str) -> Result<Contribution, Error> {
        Contribution::new(declaring, role, Offering::Withdrawal, None)
    }

    fn new(
        declaring: &Graph,
        role: &str,
        offering: Offering,
        table: Option<Frame>,
    ) -> Result<Contribution, Error> {
        let graph =
            declaring.submitting(dataset_of(declaring)?, role, offering).map_err(Error::setup)?;
        let (storage, rows) = (Memory::default(), table.as_ref().map_or(0, Frame::rows));
        table.into_iter().for_each(|table| storage.insert_table(Submission::KEY, table));
        Ok(Contribution { rows, graph: Arc::new(graph), storage: Arc::new(storage) })
    }

    pub(super) fn receipt(outcome: Outcome) -> Result<Receipt, Error> {
        outcome
            .report
            .written
            .into_iter()
            .next()
            .ok_or_else(|| Error::new(Failure::Protocol, "the servers gave no receipt"))
    }
}

impl Client {
    /// Puts `contribution` in place of this contributor's last. Once it has the receipt, all its servers have made
    /// that durable. After a failure [in doubt](Error::in_doubt), all will have made the change or none.
    pub async fn submit(
        &self,
        contribution: Contribution,
        options: Options,
    ) -> Result<Receipt, Error> {
        let name = contribution.graph.datasets()[0].name.clone();
        let explain = |error: Error| {
            match error.kind {
            Failure::Unapproved => error.reworded(format_args!("it does not serve the data set {name:?} on these terms; ask its operator for the declaration")),
            _ => error,
        }
        };
        let outcome = self.run(contribution.graph, contribution.storage, options).await;
        Contribution::receipt(outcome.map_err(explain)?)
    }
}
