//! The workloads of fleets in ApplicationSets. Each prices a month of its fleet, since deploying one takes long.

use coracle_rig::{Cloud, ManagedCluster, Workload};

use crate::{
    fleet::{AppKind, Fleet, evenly},
    month,
    sheet::{Sheet, verdict},
    work::{in_turn, push_one_change},
};

/// The most that a month may cost, in dollars.
const BUDGET_OF_100: f64 = 5.0;
const BUDGET_OF_1000: f64 = 10.0;
const BUDGET_OF_10000: f64 = 40.0;
/// Ten times as many apps may take this many times the processor time and memory.
const MAX_GROWTH: f64 = 10.0;

fn with_fleet(sheet: &mut Sheet, kind: AppKind, work: impl FnOnce(&mut Sheet, &mut Fleet<'_>)) {
    let cluster = ManagedCluster::without_controllers(&sheet.distance);
    let cloud = Cloud::start(&cluster, &sheet.distance);
    let mut fleet = Fleet::new(&cloud, &cluster, &sheet.distance, kind);
    work(sheet, &mut fleet);
}

pub(crate) fn hundred_apps(sheet: &mut Sheet) {
    with_fleet(sheet, AppKind::Helm, |sheet, fleet| {
        fleet.grow(evenly(100));
        month::measure(fleet, &sheet.distance, BUDGET_OF_100);
    });
}

pub(crate) fn thousand_apps(sheet: &mut Sheet) {
    with_fleet(sheet, AppKind::Helm, |sheet, fleet| {
        // The other sets have one app each, so that the month still pays for their polls and drift checks.
        fleet.grow([1000, 1, 1]);
        println!();
        compare_with_one_app(sheet, fleet);
        sheet.print();
        month::measure(fleet, &sheet.distance, BUDGET_OF_1000);
    });
}

/// Compares a change to one of a set's apps with the same change to an app that has a stack to itself.
fn compare_with_one_app(sheet: &mut Sheet, fleet: &Fleet<'_>) {
    const IN_SET: &str = "One of a set's 1,000 apps";
    const ALONE: &str = "An app alone";
    let cluster = fleet.repositories[0].cluster;
    let cloud = Cloud::start(cluster, &sheet.distance);
    let alone = Workload::new(&cloud, cluster, &sheet.distance);
    let change_alone = |tag| {
        fleet.kind.write(&alone.repo, Fleet::CHANGED_APP, tag);
        &alone
    };
    fleet.kind.write_shared(&alone.repo);
    change_alone(0).deploy(&[fleet.kind.application(&alone, Fleet::CHANGED_APP)]);
    // These pushes make every worker that handles pushes fetch the repository.
    for tag in [1000, 1001] {
        fleet.change_one_app(tag).push();
        change_alone(tag).push();
    }
    sheet.repeat(|sheet, run| {
        in_turn(
            sheet,
            run,
            |sheet| push_one_change(sheet, IN_SET, fleet.change_one_app(run)),
            |sheet| push_one_change(sheet, ALONE, change_alone(run)),
        );
    });
    sheet.ratio(IN_SET, ALONE, 1.3);
    sheet.ratio(&format!("{IN_SET}, to Synced"), &format!("{ALONE}, to Synced"), 1.3);
    sheet.always_at_most(
        &format!("{IN_SET}, to Synced: requests to the cluster until Synced"),
        12.0,
    );
    sheet.always_at_most(&format!("{IN_SET}: apps written"), 1.0);
}

pub(crate) fn ten_thousand_apps(sheet: &mut Sheet) {
    with_fleet(sheet, AppKind::Small, |sheet, fleet| {
        fleet.grow(evenly(1000));
        let before = month::measure(fleet, &sheet.distance, BUDGET_OF_1000);
        println!();
        fleet.grow(evenly(10_000));
        let after = month::measure(fleet, &sheet.distance, BUDGET_OF_10000);

        println!("\n| The functions' use | 1,000 apps | 10,000 | Ratio, at most {MAX_GROWTH} |\n|---|---|---|---|");
        for ((what, before), (_, after)) in before.into_iter().zip(after) {
            for (unit, before, after) in [
                ("processor ms", before.processor_millis, after.processor_millis),
                ("peak MiB", before.peak_mib, after.peak_mib),
            ] {
                let ratio = after / before;
                println!(
                    "| {what}, {unit} | {before:.0} | {after:.0} | {ratio:.1}{} |",
                    verdict(ratio, MAX_GROWTH)
                );
            }
        }
    });
}
