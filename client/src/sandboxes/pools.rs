//! Sets and shows warm pools.

use bucket_layout::resident::{Pool, PoolsRecord};
use bucket_layout::{CellAddress, CellName, TemplateName, keys};

use super::{Sandboxes, Tries};
use crate::{CellView, Client, Error, Region};

/// One pool: what is asked for, beside what its workers have.
#[derive(Debug, Clone)]
pub struct PoolView {
    /// Where.
    pub cell: CellAddress,
    /// Of what.
    pub template: TemplateName,
    /// What is asked for.
    pub pool: Pool,
    /// How many VMs the plan has room for.
    pub granted: u32,
    /// How many can be claimed.
    pub ready: u32,
    /// Why some worker cannot make more.
    pub trouble: Option<String>,
}

impl Sandboxes<'_> {
    /// Every pool of every cell. It also remembers the workers, for claims with no bucket.
    pub async fn pools(&self) -> Result<Vec<PoolView>, Error> {
        let mut pools = Vec::new();
        for (region, view) in self.survey().await?.cells {
            let record = region
                .client
                .bucket
                .read::<PoolsRecord>(&keys::residents::pools(&view.name))
                .await?;
            pools.extend(
                record
                    .into_iter()
                    .flat_map(|it| it.pools)
                    .map(|(template, pool)| look(&region, &view, template, pool)),
            );
        }
        Ok(pools)
    }

    /// A count of none removes it.
    pub async fn set_pool(
        &self,
        client: &Client,
        cell: &CellName,
        template: &TemplateName,
        pool: Pool,
    ) -> Result<(), Error> {
        if pool.count > 0 {
            pool.size.check().map_err(|it| Error::Input(it.to_string()))?;
            self.fleet().await?.template(template, "cannot keep a pool").await?;
            self.introduce_key().await?;
        }
        let edit = |record: Option<PoolsRecord>| {
            let mut pools = record.map(|record| record.pools).unwrap_or_default();
            pools.remove(template);
            pools.extend((pool.count > 0).then(|| (template.clone(), pool.clone())));
            Ok(Some(PoolsRecord { pools, write: client.surroundings.id() }))
        };
        client
            .edit(&keys::residents::pools(cell), format!("the list of cell {cell}'s pools"), edit)
            .await
    }

    /// Waits until a pool has all the VMs that there is room for, or cannot get them.
    pub async fn until_stocked(
        &self,
        cell: &CellAddress,
        template: &TemplateName,
    ) -> Result<Option<PoolView>, Error> {
        let (tries, region) =
            (Tries::begin(), self.fleet().await?.first_where(|it| it == cell.region.as_ref()));
        // By then a planner has read the record, and its workers the plan.
        let heard_within = region
            .transpose()?
            .map(|it| it.client.bucket.pace())
            .map(|it| it.coalesce + 4 * it.poll);
        loop {
            let pool = self
                .pools()
                .await?
                .into_iter()
                .find(|it| it.cell == *cell && it.template == *template);
            let Some(pool) = pool else { return Ok(None) };
            let is_all_there_is = Some(tries.0.elapsed()) > heard_within
                && (pool.ready >= pool.granted || pool.trouble.is_some());
            if pool.ready >= pool.pool.count
                || is_all_there_is
                || !tries.again_within(self.patience).await
            {
                return Ok(Some(pool));
            }
        }
    }
}

fn look(region: &Region, view: &CellView, template: TemplateName, pool: Pool) -> PoolView {
    let grants = view.plan.logs.values().flat_map(|log| &log.orders.pools);
    let grants = grants.filter(|(_, it)| {
        it.count > 0
            && it.shape.name == template
            && it.shape.size == pool.size
            && it.network == pool.network
    });
    let (ids, counts): (Vec<_>, Vec<_>) = grants.map(|(id, grant)| (*id, grant.count)).unzip();
    let stocks = view.live_workers().flat_map(|status| &status.hosting).flat_map(|it| &it.pools);
    let stocks = Vec::from_iter(stocks.filter(|(id, _)| ids.contains(id)).map(|(_, stock)| stock));
    PoolView {
        cell: region.address(&view.name),
        granted: counts.into_iter().fold(0, u32::saturating_add),
        ready: stocks.iter().map(|stock| stock.ready).fold(0, u32::saturating_add),
        trouble: stocks.iter().find_map(|stock| stock.trouble.clone()),
        template,
        pool,
    }
}
