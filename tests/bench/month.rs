//! Estimates a month's bill from the measured usage of each kind of work, with 5 ms of latency on every call.

use std::time::Duration;

use coracle_protocol::Subject;
use coracle_rig::{Distance, Invocations, Usage, poll_server};
use serde_json::json;

use crate::{
    bill::{Bill, read_units},
    fleet::{Fleet, SETS, app_name},
    lists::{self, Dashboard},
    sheet::{busiest, median, verdict},
    statuses::autoscaler_path,
};

/// How many times each kind of work is measured, after one run that warms the functions.
const SAMPLES: usize = 3;

const DAYS: f64 = 30.0;
const SWEEPS: f64 = DAYS * 24.0 * 60.0;
const DRIFT_INTERVALS: f64 = SWEEPS / 3.0;
const PUSHES_A_DAY: f64 = 50.0;
const PUSHES: f64 = DAYS * PUSHES_A_DAY;
/// How long a rollout takes, and how often it is rechecked. Neither is measured, since the rig's rollouts end at once.
const ROLLOUT_SECONDS: f64 = 90.0;
const RECHECKS_PER_PUSH: f64 = 10.0;
/// Six environments, each replaced every two hours.
const COLD_STARTS: f64 = DAYS * 6.0 * 12.0;
const APP_LIST_PAGES: f64 = DAYS * 100.0;

const WORKING_DAYS: f64 = 22.0;
/// The hours of a working day in which a dashboard tab is open, and those of them in which someone is using it.
const OPEN_HOURS: f64 = 8.0;
const USED_HOURS: f64 = 1.0;
/// All of a working day's pushes fall in its working hours.
const PUSHES_SEEN: f64 = WORKING_DAYS * PUSHES_A_DAY;
/// The dashboard reads the whole list after each push, and every ten minutes.
const WHOLE_LISTS: f64 = PUSHES_SEEN + WORKING_DAYS * OPEN_HOURS * 6.0;
/// The seconds between the dashboard's requests for changes, while it is used and while it is idle.
const USED_INTERVAL: f64 = 4.0;
const IDLE_INTERVAL: f64 = 30.0;
/// A changed app comes again in the requests of this many seconds.
const REPEATED_SECONDS: f64 = 15.0;

/// A month of the dashboard's requests for changes.
struct Updates {
    empty: f64,
    with_changes: f64,
    apps_in_each: f64,
}

impl Updates {
    fn new(apps: usize, used_hours: f64) -> Self {
        let open_seconds = WORKING_DAYS * OPEN_HOURS * 3600.0;
        let all = WORKING_DAYS * 3600.0 * (used_hours / USED_INTERVAL + (OPEN_HOURS - used_hours) / IDLE_INTERVAL);
        let interval = open_seconds / all;
        // An app is written by its daily comparison, and throughout the rollout of a push.
        let comparisons = WORKING_DAYS * apps as f64 * OPEN_HOURS / 24.0;
        let replies_with_app = |written_for: f64| (written_for + REPEATED_SECONDS + interval) / interval;
        let apps_sent = comparisons * replies_with_app(0.0) + PUSHES_SEEN * replies_with_app(ROLLOUT_SECONDS);
        let with_changes = apps_sent.min(all);
        Self {
            empty: all - with_changes,
            with_changes,
            apps_in_each: (apps_sent / with_changes).round(),
        }
    }
}

/// What one kind of work takes from the functions, and what it costs each time.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) processor_millis: f64,
    pub(crate) peak_mib: f64,
    dollars: f64,
}

struct Month<'a> {
    fleet: &'a Fleet<'a>,
    bill: Bill,
}

/// Prints the month's work and its bill. Returns the load of the work that must grow no faster than the fleet.
pub(crate) fn measure(fleet: &Fleet<'_>, distance: &Distance, budget: f64) -> [(&'static str, Load); 3] {
    println!(
        "\nA month of {} {}, in {SETS} sets:\n",
        fleet.size(),
        fleet.kind.description()
    );
    println!(
        "| Work | Times | Duration, ms | Processor ms | Peak MiB | Apps written | Write units | Busiest key \
         | Read units | Busiest key | $ |"
    );
    println!("{}|", "|---".repeat(11));
    distance.set_millis(5);
    let mut month = Month {
        fleet,
        bill: Bill::default(),
    };
    // The sweep comes first, while nothing is due. The work that writes an app comes last, because the dashboard and
    // the self-check read what was just written.
    month.add("A sweep", SWEEPS, |_| fleet.cloud.sweep());
    month.polls();
    month.image_pushes();
    let drift_check = month.drift_checks();
    let app_list = month.app_list();
    let mut dashboard = month.dashboard_lists();
    month.housekeeping();
    let cost_of_constant_use = month.dashboard_updates(&mut dashboard);
    month.daily_comparisons();
    let push = month.pushes();
    distance.set_millis(0);

    let total = month.print_bill();
    println!("| **Total**, at most {budget} | {total:.2}{} |", verdict(total, budget));
    println!(
        "| Total if the dashboard is never idle | {:.2} |",
        total + cost_of_constant_use
    );
    [
        ("A drift check", drift_check),
        ("One changed app", push),
        ("`app list`", app_list),
    ]
}

impl<'a> Month<'a> {
    /// Runs `work` in new execution environments, so that their peak memory is that of this work. Each run gets a
    /// number from 1 on.
    fn sample(&self, mut work: impl FnMut(usize)) -> Vec<Usage> {
        let cloud = self.fleet.cloud;
        cloud.settle();
        cloud.recycle();
        let mut run = |number| {
            work(number);
            cloud.settle()
        };
        run(1);
        (2..2 + SAMPLES).map(run).collect()
    }

    /// Bills the mean of the samples this many times, and prints it.
    fn charge(&mut self, what: &str, times: f64, samples: &[Usage]) -> Load {
        let count = samples.len() as f64;
        let cost: f64 = samples.iter().map(|usage| self.bill.add(usage, times / count)).sum();
        let mean = |figure: fn(&Usage) -> f64| samples.iter().map(figure).sum::<f64>() / count;
        let processor_millis: Vec<_> = samples
            .iter()
            .map(|usage| millis(usage, |one| one.processor_time))
            .collect();
        let functions = samples.iter().flat_map(|usage| usage.functions.values());
        let invoked = functions.filter(|one| one.count > 0);
        let load = Load {
            processor_millis: median(&processor_millis),
            peak_mib: invoked.map(|one| one.peak_mib).max().unwrap() as f64,
            dollars: samples
                .iter()
                .map(|usage| Bill::default().add(usage, 1.0 / count))
                .sum(),
        };
        println!(
            "| {what} | {times:.0} | {:.0} | {:.0} | {:.0} | {:.0} | {:.0} | {} | {:.1} | {} | {cost:.2} |",
            mean(|usage| millis(usage, |one| one.time)),
            load.processor_millis,
            load.peak_mib,
            mean(|usage| usage.apps_written().len() as f64),
            mean(|usage| usage.write_units as f64),
            key_cell(busiest(samples.iter().map(|usage| &usage.writes_by_key))),
            mean(read_units),
            key_cell(busiest(samples.iter().map(|usage| &usage.reads_by_key))),
        );
        load
    }

    fn add(&mut self, what: &str, times: f64, work: impl FnMut(usize)) -> Load {
        let samples = self.sample(work);
        self.charge(what, times, &samples)
    }

    fn polls(&mut self) {
        let fleet = self.fleet;
        self.add("A poll of each repository", DRIFT_INTERVALS, |_| {
            fleet.wake_each(&fleet.polls());
        });
        self.add("A cold start, with one poll", COLD_STARTS, |_| {
            fleet.cloud.recycle();
            fleet.wake_each(&fleet.polls()[..1]);
        });
    }

    /// Each push to Git is assumed to build one image.
    fn image_pushes(&mut self) {
        let cloud = self.fleet.cloud;
        let mut samples = self.sample(|_| cloud.push_image("team/shop"));
        // EventBridge sends the message.
        for usage in &mut samples {
            usage.queue_sends += 1;
        }
        self.charge("A push to ECR that no app follows", PUSHES, &samples);
    }

    fn drift_checks(&mut self) -> Load {
        let fleet = self.fleet;
        self.add(
            "A drift check of each cluster, with every autoscaler changed",
            DRIFT_INTERVALS,
            |run| {
                fleet.update_autoscalers(run);
                fleet.wake_each(&fleet.drift_checks());
            },
        )
    }

    fn app_list(&mut self) -> Load {
        let samples = self.sample(|_| drop(lists::all_apps(self.fleet.cloud)));
        let pages = samples[0].functions["api"].count as f64;
        self.charge("`app list`", APP_LIST_PAGES / pages, &samples)
    }

    /// Returns an open tab, once the API no longer counts any app as just changed.
    fn dashboard_lists(&mut self) -> Dashboard<'a> {
        let cloud = self.fleet.cloud;
        let mut dashboard = None;
        self.add("The dashboard reads the whole list", WHOLE_LISTS, |_| {
            dashboard = Some(Dashboard::open(cloud));
        });
        let mut dashboard = dashboard.unwrap();
        poll_server("the dashboard to get no change", || dashboard.update() == Some(0));
        dashboard
    }

    fn housekeeping(&mut self) {
        let fleet = self.fleet;
        self.add("The hourly step of each set", DAYS * 24.0, |_| {
            fleet.wake_each(&Fleet::sets());
        });
        self.add("The self-check", DRIFT_INTERVALS, |_| {
            fleet.wake_each(&[Subject::SelfCheck]);
        });
    }

    /// Returns how much more the updates would cost if someone used the dashboard all day.
    fn dashboard_updates(&mut self, dashboard: &mut Dashboard<'_>) -> f64 {
        let fleet = self.fleet;
        let usual = Updates::new(fleet.size(), USED_HOURS);
        let empty = self.add("The dashboard asks for changes, and gets none", usual.empty, |_| {
            dashboard.update();
        });
        let changed = || (0_usize..).take_while(|index| (*index as f64) < usual.apps_in_each);
        let what = format!("The dashboard asks for changes, and gets {}", usual.apps_in_each);
        let with_changes = self.add(&what, usual.with_changes, |_| {
            changed().for_each(|index| compare_again(fleet, &app_name(0, index)));
            // The comparisons have a row of their own, so their usage is left out of this one.
            fleet.cloud.settle();
            dashboard.update();
        });
        let cost = |updates: &Updates| updates.empty * empty.dollars + updates.with_changes * with_changes.dollars;
        cost(&Updates::new(fleet.size(), OPEN_HOURS)) - cost(&usual)
    }

    fn daily_comparisons(&mut self) {
        let fleet = self.fleet;
        let times = DAYS * fleet.size() as f64;
        self.add("An app's daily comparison, taken as a hard refresh", times, |_| {
            compare_again(fleet, Fleet::CHANGED_APP);
        });
    }

    fn pushes(&mut self) -> Load {
        let fleet = self.fleet;
        let work = &fleet.repositories[0];
        // A tag that an earlier push has used would change nothing.
        let load = self.add("A push that changes one app", PUSHES, |run| {
            fleet
                .cloud
                .announce(&fleet.change_one_app(fleet.size() * 100 + run).commit());
        });

        // Each recheck is assumed to find a changed object, and to queue the next recheck.
        let autoscaler = autoscaler_path(&work.namespace, Fleet::CHANGED_APP);
        let mut rechecks = self.sample(|run| {
            let change = json!({"metadata": {"annotations": {"recheck": run.to_string()}}});
            work.cluster.kube.patch(&autoscaler, &change);
            fleet.wake_each(&[Subject::App(Fleet::CHANGED_APP.parse().unwrap())]);
        });
        for usage in &mut rechecks {
            usage.queue_sends += 1;
        }
        self.charge("A recheck of a rollout", PUSHES * RECHECKS_PER_PUSH, &rechecks);
        load
    }

    /// Returns the total. Each secret is assumed to be read once in a drift interval.
    fn print_bill(&self) -> f64 {
        let lines = self.bill.lines(DRIFT_INTERVALS);
        println!("\n| {} apps | $ a month |\n|---|---|", self.fleet.size());
        for (name, cost) in lines {
            println!("| {name} | {cost:.2} |");
        }
        lines.iter().map(|(_, cost)| cost).sum()
    }
}

fn compare_again(fleet: &Fleet<'_>, app: &str) {
    let path = format!("applications/{app}/refresh");
    fleet.cloud.call("POST", &path, Some(&json!({"hard": true})));
}

/// Adds up one of the times of every function.
fn millis(usage: &Usage, time: fn(&Invocations) -> Duration) -> f64 {
    usage.functions.values().map(time).sum::<Duration>().as_secs_f64() * 1000.0
}

fn key_cell(busiest: Option<(&str, usize)>) -> String {
    busiest.map_or_else(String::new, |(key, units)| format!("{units} for `{key}`"))
}
