//! OpenEvolve's projects as tasks.
