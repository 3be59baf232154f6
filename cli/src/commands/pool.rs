//! `holdfast pool`.

use bucket_layout::TemplateName;
use bucket_layout::resident::{self, MAX_POOL_SIZE};
use client::sandboxes::PoolView;
use serde_json::json;

use super::sandbox::Shape;
use crate::connect::{Globals, no_such_cell};
use crate::failure::{Exit, Failure, Outcome};
use crate::table::{Table, or_dash};
use crate::{output, sandboxes};

#[derive(clap::Subcommand)]
pub(crate) enum Pool {
    /// Set a cell's pool of one template, and wait until it is filled
    Set {
        /// What its VMs boot
        template: TemplateName,
        /// How many VMs; 0 removes the pool
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_POOL_SIZE)))]
        size: u32,
        #[command(flatten)]
        shape: Shape,
        /// Return once it is asked for
        #[arg(long)]
        no_wait: bool,
    },
    /// List the pools of every cell
    List,
}

impl Pool {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let all = sandboxes::open(globals, sandboxes::PATIENCE)?;
        let Self::Set { template, size: count, shape, no_wait } = self else {
            return print(globals, all.pools().await?).map(|()| Exit::Done);
        };
        let (client, cell, claim) =
            (globals.client().await?, globals.cell_address()?, shape.of(template.clone()));
        if globals.address.is_some() && !client.bucket.cells().await?.contains(&cell.cell) {
            return Err(no_such_cell(cell));
        }
        let pool = resident::Pool {
            count,
            size: claim.size(),
            network: claim.rules().map_err(Failure::bad_input)?,
        };
        all.set_pool(&client, &cell.cell, &template, pool).await?;
        if count == 0 {
            output::note(format_args!("cell {cell} has no pool of {template} now"));
        }
        if count == 0 || no_wait {
            return Ok(Exit::Done);
        }
        let pool = all.until_stocked(&cell, &template).await?;
        if let Some(pool) = pool.as_ref().filter(|it| it.granted < count) {
            tracing::warn!(
                "the cell's live workers have room for {} of {count} so far; see `holdfast workers`",
                pool.granted
            );
        }
        let exit = if pool.as_ref().is_some_and(|it| it.trouble.is_some()) {
            Exit::No
        } else {
            Exit::Done
        };
        print(globals, Vec::from_iter(pool)).map(|()| exit)
    }
}

fn print(globals: &Globals, pools: Vec<PoolView>) -> Result<(), Failure> {
    if pools.is_empty() {
        output::note("there is no pool; `holdfast pool set` makes one");
    }
    let mut table = Table::new([
        "TEMPLATE", "CELL", "SIZE", "GRANTED", "READY", "CPUS", "MEMORY", "NETWORK", "TROUBLE",
    ]);
    for PoolView {
        cell,
        template,
        pool: resident::Pool { count, size, network },
        granted,
        ready,
        trouble,
    } in pools
    {
        if globals.json {
            output::json(&json!({
                "template": template, "cell": cell, "size": count, "granted": granted, "ready": ready,
                "cpus": size.cpus, "memory_mib": size.memory, "disk_mib": size.disk, "network": network,
                "trouble": trouble,
            }))?;
            continue;
        }
        let [count, granted, ready, cpus] =
            [count, granted, ready, size.cpus.0].map(|it| it.to_string());
        let network = or_dash((!network.is_empty()).then(|| network.join(" ")));
        table.push([
            template.to_string(),
            cell.to_string(),
            count,
            granted,
            ready,
            cpus,
            size.memory.to_string(),
            network,
            or_dash(trouble),
        ])?;
    }
    table.flush()
}
