//! The processor time that a process has used, from `/proc`.

use std::{fs, time::Duration};

/// The kernel reports times to programs in hundredths of a second, whatever its own tick is.
const TICK: Duration = Duration::from_millis(10);
/// The positions of fields in `/proc/ID/stat`, counted from after the name. Each time is a pair: user, then system.
const PARENT: usize = 1;
const OWN_TIME: usize = 11;
const CHILDREN_TIME: usize = 13;

pub struct ProcessStat {
    pub id: u32,
    parent: u32,
    /// The first 15 bytes of the program's name, which is all that the kernel keeps.
    pub name: String,
    pub own: Duration,
    /// The time of the children that have ended, such as Helm.
    pub ended_children: Duration,
}

impl ProcessStat {
    /// Returns `None` if the process has ended.
    pub(super) fn of(id: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let number = |at: usize| fields[at].parse::<u32>().unwrap();
        let time = |at: usize| TICK * (number(at) + number(at + 1));
        Some(Self {
            id,
            parent: number(PARENT),
            name: name.to_owned(),
            own: time(OWN_TIME),
            ended_children: time(CHILDREN_TIME),
        })
    }

    /// Returns these processes and all of their running descendants.
    pub fn with_descendants(ids: &[u32]) -> Vec<Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let all = entries.filter_map(|entry| Self::of(entry.file_name().to_str()?.parse().ok()?));
        let (mut found, mut others): (Vec<_>, Vec<_>) = all.partition(|process| ids.contains(&process.id));
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|process| process.id) {
            found.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        found
    }

    pub fn total(&self) -> Duration {
        self.own.max(self.time_of_live_threads()) + self.ended_children
    }

    /// The scheduler counts in nanoseconds, but forgets a thread that has ended. So this is exact only if none has.
    fn time_of_live_threads(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id)).into_iter().flatten();
        let time = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            stat.split(' ').next()?.parse().ok().map(Duration::from_nanos)
        };
        threads.flatten().filter_map(time).sum()
    }
}
