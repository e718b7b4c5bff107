//! Saving at every party or at none: each writes temporary files and says that it is ready, and puts
//! them in place only when all are.

use std::sync::Arc;

use moose_core::table::Frame;
use moose_core::{DType, Node, NodeId, Op, Tensor, Type};
use moose_storage::{Content, Save, Storage};

use super::agree::Agreement;
use super::blocking;
use crate::datasets::{Receipt, Writing, agreed_receipts, reach};
use crate::executor::Output;
use crate::proto::frame::Body;
use crate::session::Links;
use crate::shares::{self, Header, Holder};
use crate::{Error, Failure, serial};

/// Something that a run saved.
#[derive(Clone, Debug)]
pub struct Saved {
    /// Where it is.
    pub location: String,
    /// Its type. A table has that of a bool for each row.
    pub ty: Type,
    /// Its value, unless it is a share or a table.
    pub tensor: Option<Tensor>,
    /// Its value, if it is a table.
    pub table: Option<Frame>,
}

/// Saves this party's outputs. A failure of the run never cuts staging or committing short, since a
/// process that exits meanwhile would leave files behind.
pub(super) async fn save(
    links: &Links,
    agreement: &mut Agreement,
    (storage, mut writing): (&Arc<dyn Storage>, Writing),
    mut outputs: Vec<(NodeId, Output)>,
) -> Result<(Vec<Saved>, Vec<Receipt>), Error> {
    let is_writing = Writing::is_needed(links);
    if is_writing {
        writing.take(links, &agreement.save_id(NodeId::MAX), &mut outputs);
    }
    let (saves, saved): (Vec<Save>, Vec<Saved>) =
        outputs.into_iter().map(|output| to_save(links, agreement, &**storage, output)).unzip();
    // A host that has failed a check still says that it is ready, or its silence would single it out.
    // The judges of its stop never do, so nobody saves.
    let (mut staged, failure) = (None, links.faults.own());
    if !saves.is_empty() && failure.is_none() {
        let fail =
            |error| Error::new(Failure::Save, "its outputs cannot be saved").privately(error);
        let (storage, _busy) = (storage.clone(), links.activity.busy());
        let stage = move || serial::time("writing", || storage.stage(saves)).map_err(fail);
        staged = Some(blocking(stage).await?);
    }
    let all_ready = async {
        links.commit.set_ready();
        agreement.barrier().await;
        Ok(())
    };
    links.unless_failed(all_ready).await?;
    failure.map_or(Ok(()), Err)?;
    // Data sets come first, since their servers can still refuse.
    let mut receipts = Vec::new();
    if is_writing {
        reach("ready");
        let told = links
            .unless_failed(async { agreement.record(&writing.commit(links).await?).await })
            .await?;
        receipts = agreed_receipts(links, &told)?;
        reach("told");
    }
    if let Some(staged) = staged {
        let fail = |error| {
            Error::new(Failure::Commit, "its outputs cannot be put in place").privately(error)
        };
        blocking(move || staged.commit().map_err(fail)).await?;
    }
    Ok((saved, receipts))
}

/// Says that this party's outputs are in place, and waits until everyone's are.
pub(super) async fn confirm(links: &Links) -> Result<(), Error> {
    links.tell_all(Body::Done(true));
    let all_done = async {
        links.commit.all_done(&links.linked().collect::<Vec<_>>()).await;
        Ok(())
    };
    links.unless_failed(all_done).await
}

fn to_save(
    links: &Links,
    agreement: &Agreement,
    storage: &dyn Storage,
    (node, output): (NodeId, Output),
) -> (Save, Saved) {
    let Node { op, on, .. } = &links.graph.nodes()[node];
    let (key, columns) = match op {
        Op::Save { key, columns } => (key, columns),
        Op::SaveTable { key, .. } => (key, &None),
        _ => unreachable!("only a save has an output"),
    };
    let (content, ty, tensor) = match output {
        Output::Tensor(tensor) => (
            Content::Tensor { tensor: tensor.clone(), columns: columns.clone() },
            Type::of(&tensor),
            Some(tensor),
        ),
        Output::Table(table) => {
            let ty = Type { scalar: DType::Bool.into(), shape: vec![table.rows()] };
            (Content::Frame(table), ty, None)
        }
        Output::Shares(secret, share) => {
            let holder = Holder::new(&links.graph, *on, links.host);
            let header = Header { holder, save: agreement.save_id(node), secret };
            (Content::Bytes(shares::write(&header, &share)), header.secret.ty, None)
        }
    };
    let table = if let Content::Frame(table) = &content { Some(table.clone()) } else { None };
    (Save { key: key.clone(), content }, Saved { location: storage.locate(key), ty, tensor, table })
}
