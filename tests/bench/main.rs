//! `make bench`: compares Coracle with Argo CD, `kubectl`, `flux` and bare API requests, and prices a month of use.
//! It prints Markdown tables.
#![expect(
    clippy::cast_precision_loss,
    clippy::disallowed_methods,
    clippy::indexing_slicing,
    clippy::print_stderr,
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "it reads the clock, averages counts and prints them, and a fault ends it"
)]

mod api_server;
mod argo_cd;
mod bill;
mod fleet;
mod lists;
mod manifests;
mod month;
mod peers;
mod pinning;
mod profile;
mod scale;
mod sheet;
mod statuses;
mod work;

use std::{env, panic, process::ExitCode, time::Instant};

use self::{pinning::Cores, sheet::Sheet};

type Work = (&'static str, fn(&mut Sheet));

const DEFAULT_WORK: [Work; 11] = [
    ("argo-cd", argo_cd::compare),
    ("first-sync", |sheet| work::first_sync(sheet, Cores::Shared)),
    ("first-sync-pinned", |sheet| work::first_sync(sheet, Cores::Pinned)),
    ("apps", |sheet| work::all_apps_change(sheet, Cores::Shared)),
    ("apps-pinned", |sheet| work::all_apps_change(sheet, Cores::Pinned)),
    ("fleet-100", scale::hundred_apps),
    ("fleet-1000", scale::thousand_apps),
    ("app", work::one_app),
    ("large", work::large_app),
    ("files", work::many_files),
    ("webhook", work::webhook),
];
/// This runs only if it is named, because deploying its apps takes so long.
const SLOW_WORK: Work = ("fleet-10000", scale::ten_thousand_apps);

fn all_work() -> impl Iterator<Item = Work> {
    DEFAULT_WORK.into_iter().chain([SLOW_WORK])
}

/// Returns the number of runs and the workloads, or `None` if the arguments are wrong.
fn parse(arguments: &[String]) -> Option<(usize, Vec<Work>)> {
    let (runs, names) = arguments.split_first()?;
    let runs = runs.parse().ok().filter(|runs| *runs > 0)?;
    if names.is_empty() {
        return Some((runs, DEFAULT_WORK.into()));
    }
    let named = names.iter().map(|wanted| all_work().find(|(name, _)| name == wanted));
    Some((runs, named.collect::<Option<_>>()?))
}

fn main() -> ExitCode {
    let Some((runs, wanted)) = parse(&env::args().skip(1).collect::<Vec<_>>()) else {
        let names: Vec<_> = all_work().map(|(name, _)| name).collect();
        eprintln!("usage: make bench [RUNS=5] [WORK='{}']", names.join(" "));
        return ExitCode::FAILURE;
    };
    let mut code = ExitCode::SUCCESS;
    for (name, work) in wanted {
        println!("\n## {name}\n");
        let start = Instant::now();
        // The workloads share nothing, so the others still run after one has failed.
        let outcome = panic::catch_unwind(|| {
            let mut sheet = Sheet::new(runs);
            work(&mut sheet);
            sheet.print();
        });
        let seconds = start.elapsed().as_secs();
        if outcome.is_ok() {
            println!("\n`{name}` took {seconds} s.");
        } else {
            println!("\n`{name}` **failed** after {seconds} s.");
            code = ExitCode::FAILURE;
        }
    }
    code
}
