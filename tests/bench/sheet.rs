//! Repeats a measurement with and without network latency, and prints a table of the results.

use std::{collections::BTreeMap, time::Duration};

use coracle_rig::{Distance, Measured};
use jiff::Timestamp;

const MILLIS: [u64; 2] = [0, 5];

pub(crate) struct Sheet {
    pub(crate) distance: Distance,
    runs: usize,
    column: usize,
    rows: Vec<(String, [Vec<f64>; 2])>,
    targets: Vec<String>,
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

fn cell(samples: &[f64]) -> String {
    if samples.is_empty() {
        return String::new();
    }
    let [least, most] = [f64::min, f64::max].map(|pick| samples.iter().copied().reduce(pick).unwrap());
    let range = if most - least < 0.5 {
        String::new()
    } else {
        format!(" ({least:.0}–{most:.0})")
    };
    format!("{:.0}{range}", median(samples))
}

pub(crate) fn verdict(value: f64, target: f64) -> &'static str {
    if value > target { " **missed**" } else { "" }
}

/// Returns the partition key with the most units, and its units.
pub(crate) fn busiest<'a>(by_key: impl IntoIterator<Item = &'a BTreeMap<String, usize>>) -> Option<(&'a str, usize)> {
    let keys = by_key.into_iter().flatten().map(|(key, units)| (key.as_str(), *units));
    keys.max_by_key(|(_, units)| *units)
}

impl Sheet {
    pub(crate) fn new(runs: usize) -> Self {
        Self {
            distance: Distance::default(),
            runs,
            column: 0,
            rows: Vec::new(),
            targets: Vec::new(),
        }
    }

    /// Repeats `run`, giving each run a unique number from 1 on.
    pub(crate) fn repeat(&mut self, mut run: impl FnMut(&mut Self, usize)) {
        for number in 0..self.runs * MILLIS.len() {
            self.column = number % MILLIS.len();
            self.distance.set_millis(MILLIS[self.column]);
            run(self, number + 1);
        }
        self.distance.set_millis(0);
    }

    pub(crate) fn note(&mut self, row: &str, value: f64) {
        if self.rows.iter().all(|(name, _)| name != row) {
            self.rows.push((row.to_owned(), Default::default()));
        }
        self.rows.iter_mut().find(|(name, _)| name == row).unwrap().1[self.column].push(value);
    }

    pub(crate) fn count(&mut self, row: &str, count: usize) {
        self.note(row, count as f64);
    }

    pub(crate) fn millis(&mut self, row: &str, time: Duration) {
        self.note(row, time.as_secs_f64() * 1000.0);
    }

    pub(crate) fn time(&mut self, what: &str, start: Timestamp, end: Timestamp) {
        self.note(&format!("{what}, ms"), end.duration_since(start).as_secs_f64() * 1000.0);
    }

    /// Records the requests made until no work was left, including the rechecks during a rollout.
    pub(crate) fn requests(
        &mut self,
        what: &str,
        Measured {
            usage, cluster, git, ..
        }: &Measured,
    ) {
        for (kind, count) in [
            ("requests to the cluster in all", cluster.len()),
            ("dry runs", cluster.iter().filter(|request| request.dry_run).count()),
            ("requests to the table", usage.table_requests),
            ("ref lookups", git.ref_lookups),
            ("fetches", git.fetches),
            ("renders", usage.renders()),
            ("apps written", usage.apps_written().len()),
        ] {
            self.count(&format!("{what}: {kind}"), count);
        }
    }

    fn samples(&self, row: &str) -> [&[f64]; 2] {
        let (_, columns) = self.rows.iter().find(|(name, _)| name == row).unwrap();
        columns.each_ref().map(Vec::as_slice)
    }

    fn medians(&self, row: &str) -> [f64; 2] {
        self.samples(row).map(median)
    }

    fn judge(&mut self, what: &str, values: [f64; 2], target: f64) {
        let [near, far] = values.map(|value| format!("{value:.3}{}", verdict(value, target)));
        self.targets
            .push(format!("| {what}, at most {target} | {near} | {far} |"));
    }

    pub(crate) fn at_most(&mut self, row: &str, target: f64) {
        self.judge(row, self.medians(row), target);
    }

    /// Like [`Self::at_most`], but judges the worst run and not the median.
    pub(crate) fn always_at_most(&mut self, row: &str, target: f64) {
        let worst = self
            .samples(row)
            .map(|samples| samples.iter().copied().fold(0.0, f64::max));
        self.judge(&format!("{row}, in every run"), worst, target);
    }

    /// Records the ratio of two median times, and compares it with `target`.
    pub(crate) fn ratio(&mut self, own: &str, other: &str, target: f64) {
        let [above, below] = [own, other].map(|what| self.medians(&format!("{what}, ms")));
        self.judge(
            &format!("{own} ÷ {other}"),
            [0, 1].map(|column| above[column] / below[column]),
            target,
        );
    }

    /// Prints what has been recorded since the last call.
    pub(crate) fn print(&mut self) {
        if !self.rows.is_empty() {
            println!(
                "| Median (range) of {} | Loopback | With 5 ms |\n|---|---|---|",
                self.runs
            );
        }
        for (name, [near, far]) in self.rows.drain(..) {
            println!("| {name} | {} | {} |", cell(&near), cell(&far));
        }
        for target in self.targets.drain(..) {
            println!("{target}");
        }
    }
}
