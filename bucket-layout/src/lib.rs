//! Ids, units, keys, versioned formats and typed access to a bucket.
