//! GitOps for Amazon EKS with no controller to run.
fn main() {}
