//! Workers as `holdfast workers` prints them, which for several cells is with the cell.

use std::str::FromStr;

use bucket_layout::{CellAddress, CellName, InvalidName, WorkerName};
use client::Client;

use crate::connect::{Globals, no_such_cell};
use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Workers {
    /// The workers, all of one cell
    #[arg(value_name = "[[REGION/]CELL/]WORKER", required = true)]
    workers: Vec<WorkerAddress>,
}

#[derive(Clone)]
struct WorkerAddress {
    cell: Option<CellAddress>,
    name: WorkerName,
}

impl FromStr for WorkerAddress {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Ok(match text.rsplit_once('/') {
            Some((cell, name)) => Self { cell: Some(cell.parse()?), name: name.parse()? },
            None => Self { cell: None, name: text.parse()? },
        })
    }
}

impl Workers {
    /// Their bucket, their cell and their names.
    pub(crate) async fn locate(
        &self,
        globals: &Globals,
    ) -> Result<(Client, CellName, Vec<WorkerName>), Failure> {
        let given = globals.address.clone().unwrap_or_else(|| globals.cell.clone().into());
        let cells = self.workers.iter().map(|it| it.cell.as_ref().unwrap_or(&given));
        let cell = cells.clone().next().unwrap_or(&given);
        if let Some(other) =
            cells.chain(globals.is_cell_typed.then_some(&given)).find(|it| *it != cell)
        {
            return Err(Failure::bad_input(format_args!(
                "the workers are named in both cell {cell} and cell {other}\nhelp: name those of one cell, and give no other --cell"
            )));
        }
        let client = globals.client_in(cell.region.as_ref()).await?;
        if *cell != CellName::default().into() && !client.bucket.cells().await?.contains(&cell.cell)
        {
            return Err(no_such_cell(cell));
        }
        Ok((client, cell.cell.clone(), self.workers.iter().map(|it| it.name.clone()).collect()))
    }
}
