//! The step that reads rows by private information retrieval.

use super::{Backend, Held};
use crate::plan::numeric::{Asked, Secret};
use crate::plan::{Form, Kernel, Retrieval, Ring};

impl Backend {
    /// The `count` rows of `x` that are `asked` for.
    pub(super) fn retrieve(&mut self, own: Secret, x: Secret, asked: Asked, count: usize) -> Held {
        let (ring, len) = (self[own].bound.ring(), self[own].len);
        let row = len / count;
        let mut retrieval = Retrieval { rows: self[x].len / row, row, count, owner: None };
        let positions = match asked {
            Asked::InSecret(positions) => {
                self.replicated_in(positions, Ring::Z64, retrieval.bits()).step
            }
            Asked::By(owner, positions) => {
                retrieval.owner = Some(self.site_with(owner).0);
                let (site, source) = (self.placements[owner].site.clone(), self.step(positions.0));
                let encode = Kernel::Encode { fraction: 0, limit: None };
                self.push(site, encode, vec![source], Some(Ring::Z64), count)
            }
        };
        let table = self.replicated(x, ring);
        let step = self.emit(Kernel::Retrieve(retrieval), &[table.step, positions], ring, len);
        Held { step, form: Form::Sum, ring, width: table.width }
    }
}
