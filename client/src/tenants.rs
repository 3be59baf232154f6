//! Reads and changes the tenants' settings.

use bucket_layout::tenant::{Tenant, Tenants, TenantsRecord};
use bucket_layout::{TenantName, keys};

use crate::{Client, Error, MAX_TRIES, unless_conflict};

impl Client {
    /// Every tenant that has settings.
    pub async fn tenants(&self) -> Result<Tenants, Error> {
        let record = self.bucket.read::<TenantsRecord>(&keys::tenants()).await?;
        Ok(record.map(|record| record.tenants).unwrap_or_default())
    }

    /// Changes one tenant's settings, and loses no concurrent change. Planners see it by themselves.
    pub async fn edit_tenant(
        &self,
        name: &TenantName,
        edit: impl Fn(&mut Tenant),
    ) -> Result<Tenant, Error> {
        let key = keys::tenants();
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace::<TenantsRecord>(&key).await?;
            let mut tenants = record.map(|record| record.tenants).unwrap_or_default();
            let mut tenant = tenants.remove(name).unwrap_or_default();
            edit(&mut tenant);
            tenants.extend((tenant != Tenant::default()).then(|| (name.clone(), tenant)));
            let record = TenantsRecord { tenants, write: self.surroundings.id() };
            if unless_conflict(self.bucket.write(&key, &record, when).await)?.is_some() {
                return Ok(tenant);
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended("the list of tenants".to_owned()))
    }
}
