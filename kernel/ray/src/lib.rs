//! scoring on a Ray cluster.
