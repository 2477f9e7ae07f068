//! What the machine of a user does not have.

use std::fs;

use coracle_rig::{MiniStack, project_root, run};

/// The commands of a test must run outside the checkout, and find none of the tools that building a stack takes.
pub(crate) fn assert_has_only_the_archive(aws: &MiniStack) {
    let shell = |script: &str| run(aws.client("/bin/sh").args(["-c", script]), "").stdout;
    let found = shell("for name in cargo rustc python python3 sam docker coracle; do command -v $name; done");
    let [coracle] = found.lines().collect::<Vec<_>>()[..] else {
        panic!("PATH must lead to `coracle` alone, and leads to:\n{found}");
    };
    assert!(coracle.ends_with("/coracle"), "{coracle}");
    let checkout = project_root().canonicalize().unwrap();
    for path in [coracle, shell("pwd").trim_end()] {
        let real = fs::canonicalize(path).unwrap();
        assert!(!real.starts_with(&checkout), "{path} is in the checkout");
    }
}
