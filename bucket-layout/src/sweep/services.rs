//! Finds the parts that a cell's services use, in any deployment that they keep.

use std::collections::BTreeMap;

use crate::part::Part;
use crate::{Bucket, BucketError, CellName, CopyId};

/// What each spec that has been read names. A spec never changes.
pub(super) type Specs = BTreeMap<Part, Vec<CopyId>>;

/// A directory that is damaged, or that has gone, stops the count.
pub(super) async fn specs_in(
    bucket: &Bucket,
    cell: &CellName,
    known: &Specs,
) -> Result<Specs, BucketError> {
    let (directory, mut specs) = (bucket.directory(cell).await?, Specs::new());
    for service in directory.iter().flat_map(|it| it.record.services.values()) {
        for part in service.specs() {
            let named = match known.get(&part) {
                Some(named) => named.clone(),
                None => match bucket.service_spec(part).await {
                    // Its deployer fails to hold it.
                    Err(error) if error.is_missing() && service.is_staged => continue,
                    spec => spec?.parts().map(|part| part.copy).collect(),
                },
            };
            specs.insert(part, named);
        }
    }
    Ok(specs)
}
