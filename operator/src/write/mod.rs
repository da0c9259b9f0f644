//! What every write of an object shares.

pub mod backup;
