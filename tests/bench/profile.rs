//! Measures how much processor time each program uses.

use std::{process, time::Duration};

use coracle_rig::ProcessStat;

use crate::sheet::Sheet;

/// Returns the part of a process's time that belongs to a program.
type Share = fn(&ProcessStat) -> Option<Duration>;

/// The name is cut off as the kernel cuts it.
const RECONCILE: &str = "coracle-reconci";
const CONTROLLERS: &str = "kube-controller";
const BENCH: &str = "coracle-bench";
const PROGRAMS: [(&str, Share); 6] = [
    ("reconcile", |one| (one.name == RECONCILE).then_some(one.own)),
    ("Helm", |one| (one.name == RECONCILE).then_some(one.ended_children)),
    ("the API server and etcd", of_api_server),
    ("the controllers", |one| (one.name == CONTROLLERS).then_some(one.own)),
    ("the fakes and relays", |one| (one.name == BENCH).then_some(one.own)),
    ("Git's server, kubectl or flux", |one| {
        (one.name == BENCH).then_some(one.ended_children)
    }),
];

fn of_api_server(process: &ProcessStat) -> Option<Duration> {
    matches!(&*process.name, "kube-apiserver" | "etcd").then_some(process.own)
}

pub(crate) fn is_control_plane(process: &ProcessStat) -> bool {
    of_api_server(process).is_some() || process.name == CONTROLLERS
}

fn own_processes() -> Vec<ProcessStat> {
    ProcessStat::with_descendants(&[process::id()])
}

/// Returns the processor time that the API server and etcd have used so far.
pub(crate) fn api_server_time() -> Duration {
    own_processes().iter().filter_map(of_api_server).sum()
}

pub(crate) struct Profile([Duration; PROGRAMS.len()]);

impl Profile {
    pub(crate) fn start() -> Self {
        let processes = own_processes();
        Self(PROGRAMS.map(|(_, share)| processes.iter().filter_map(share).sum()))
    }

    pub(crate) fn note(self, sheet: &mut Sheet, what: &str) {
        let totals = self.0.into_iter().zip(Self::start().0);
        for ((program, _), (before, after)) in PROGRAMS.iter().zip(totals) {
            sheet.millis(
                &format!("{what}: processor ms in {program}"),
                after.saturating_sub(before),
            );
        }
    }
}
