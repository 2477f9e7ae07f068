//! Pins the control plane to half of the cores, and every other program to the other half.
//!
//! On AWS, the functions and DynamoDB take no processor time from the API server. With pinning they take none here
//! either, so a measurement shows whether the API server or Coracle is what a push waits for.

use std::{ops::Range, process, thread};

use coracle_rig::{ProcessStat, command, system_program};

use crate::profile::is_control_plane;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cores {
    Shared,
    Pinned,
}

/// Dropping it lets every program use all the cores again.
pub(crate) struct Pinning {
    cores: usize,
}

fn pin(process: &ProcessStat, cores: &Range<usize>) -> bool {
    let list = format!("{}-{}", cores.start, cores.end - 1);
    let mut taskset = command(system_program("taskset"));
    taskset.args(["--all-tasks", "--cpu-list", "--pid", &list, &process.id.to_string()]);
    taskset.output().unwrap().status.success()
}

impl Pinning {
    /// The control plane must be running. A program that starts later inherits the benchmark's own cores.
    pub(crate) fn start(arrangement: Cores) -> Option<Self> {
        if arrangement == Cores::Shared {
            return None;
        }
        let cores = thread::available_parallelism().unwrap().get();
        assert!(cores >= 2, "pinning needs two cores");
        let half = cores / 2;
        for process in ProcessStat::with_descendants(&[process::id()]) {
            let own = if is_control_plane(&process) {
                0..half
            } else {
                half..cores
            };
            // `taskset` fails if a thread ends while it runs.
            assert!((0..3).any(|_| pin(&process, &own)), "could not pin `{}`", process.name);
        }
        Some(Self { cores })
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        for process in ProcessStat::with_descendants(&[process::id()]) {
            pin(&process, &(0..self.cores));
        }
    }
}
