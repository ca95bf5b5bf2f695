//! The dlock command: flock(1) for a fleet
fn main() {}
