//! What users do with a cell's services. All of it goes through the bucket.
//!
//! | Module | Job |
//! |---|---|
//! | `pack` | From a file to a stored spec |
//! | `change` | Deploying, rolling back and removing, and who may have a host |
//! | `survey` | What the directory and the workers say |

mod change;
mod pack;
mod survey;

use std::sync::Arc;

use bucket_layout::service::{Directory, Service};
use bucket_layout::{BucketError, CellName, Followed, ServiceName};

pub use self::change::Deployed;
pub use self::pack::Packed;
pub use self::survey::{Printed, ServiceState, ServiceView};
use crate::{Client, Error, suggest};

/// A user's handle on one cell's services.
pub struct Services<'a> {
    /// Of its bucket.
    pub client: &'a Client,
    /// Which.
    pub cell: &'a CellName,
}

impl Services<'_> {
    /// An empty one if it has never had a service.
    pub async fn directory(&self) -> Result<Directory, Error> {
        let found = self.client.bucket.directory(self.cell).await.map_err(explain)?;
        Ok(found.map_or_else(|| self.empty(), |it| it.record))
    }

    /// The same for one who polls. It reads little unless there is news.
    pub async fn look_again(
        &self,
        seen: &mut Followed<Directory>,
    ) -> Result<Arc<Directory>, Error> {
        seen.look(&self.client.bucket).await.map_err(explain)?;
        Ok(seen.held().map_or_else(|| self.empty().into(), |(directory, _)| directory.clone()))
    }

    /// One service, which must exist.
    pub fn find<'d>(
        &self,
        directory: &'d Directory,
        name: &ServiceName,
    ) -> Result<&'d Service, Error> {
        directory.services.get(name).ok_or_else(|| {
            let names = Vec::from_iter(directory.services.keys().map(ToString::to_string));
            let help = suggest(name.as_str(), &names, "`holdfast service list` shows them");
            Error::Input(format!("no service `{name}` in cell {}\nhelp: {help}", self.cell))
        })
    }

    fn empty(&self) -> Directory {
        let (fleet, cell, write) =
            (self.client.fleet, self.cell.clone(), self.client.surroundings.id());
        Directory { fleet, cell, serial: 0, services: Default::default(), write }
    }
}

/// Starting afresh would take every service from every gateway.
fn explain(error: BucketError) -> Error {
    match error.is_flaw() {
        true => Error::Unable(format!(
            "{error}\nhelp: gateways serve on; copy `records/services` from one's state folder back to that key"
        )),
        false => error.into(),
    }
}
