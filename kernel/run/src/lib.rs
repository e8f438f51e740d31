//! tasks, and starting, resuming and replaying their runs.
