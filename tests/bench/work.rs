//! The workloads of standalone apps, each of which has a performance target.

use std::fs;

use coracle_rig::{Cloud, ManagedCluster, Measured, Workload, binary, unit};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    peers::{Peer, admit_flux},
    pinning::{Cores, Pinning},
    profile::Profile,
    sheet::{Sheet, busiest},
};

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("web-{number}")).collect()
}

fn objects(units: usize, label: usize) -> Vec<Value> {
    names(units).iter().flat_map(|name| unit(name, label, 0)).collect()
}

/// Runs two tools in alternating order, so that each goes first equally often.
pub(crate) fn in_turn(sheet: &mut Sheet, run: usize, one: impl FnOnce(&mut Sheet), other: impl FnOnce(&mut Sheet)) {
    if ((run - 1) / 2).is_multiple_of(2) {
        one(sheet);
        other(sheet);
    } else {
        other(sheet);
        one(sheet);
    }
}

fn landed_at(measured: &Measured) -> Timestamp {
    measured
        .cluster
        .iter()
        .rfind(|request| request.is_write())
        .unwrap()
        .answered_at
}

/// An app with no object yet, and these units ready to be pushed.
fn empty_app<'a>(sheet: &Sheet, cloud: &'a Cloud, cluster: &'a ManagedCluster, units: usize) -> Workload<'a> {
    let work = Workload::new(cloud, cluster, &sheet.distance);
    work.repo.write("apps/shop/README", "");
    work.deploy(&[work.app("shop")]);
    for name in names(units) {
        work.write("shop", &name, 0, 0);
    }
    work
}

fn sync(sheet: &mut Sheet, what: &str, work: &Workload<'_>, apps: usize) -> Measured {
    let measured = push(sheet, what, work, apps);
    work.quieten();
    measured
}

fn push(sheet: &mut Sheet, what: &str, work: &Workload<'_>, apps: usize) -> Measured {
    let push = work.commit();
    let profile = Profile::start();
    let measured = work.measure(|| {
        work.cloud.announce(&push);
        work.cloud.wait();
        profile.note(sheet, what);
    });
    sheet.time(what, measured.start, measured.usage.synced_at(&push, apps));
    sheet.count(
        &format!("{what}: requests to the cluster until Synced"),
        measured.until_synced(&push, apps).len(),
    );
    measured
}

/// Measures a push of what has been written, which must change one app.
pub(crate) fn push_one_change(sheet: &mut Sheet, what: &str, work: &Workload<'_>) {
    let measured = push(sheet, &format!("{what}, to Synced"), work, 1);
    sheet.time(what, measured.start, landed_at(&measured));
    sheet.requests(what, &measured);
}

/// Measures a push that changes the first unit's image.
fn change_one(sheet: &mut Sheet, what: &str, work: &Workload<'_>, app: &str, image: usize) {
    work.write(app, "web-0", 0, image);
    push_one_change(sheet, what, work);
    work.quieten();
}

/// Measures a drift check, together with a poll.
fn drift_check(sheet: &mut Sheet, what: &str, work: &Workload<'_>) {
    let measured = work.round();
    sheet.millis(&format!("{what}, ms"), measured.usage.functions["reconcile"].time);
    sheet.requests(what, &measured);
}

/// Pushes until every worker that handles pushes has fetched the repository.
fn warm_up(work: &Workload<'_>, app: &str) {
    for image in 1000..1003 {
        work.write(app, "web-0", 0, image);
        work.push();
    }
    work.quieten();
}

/// The API server's first objects of a kind take longer, whoever sends them.
fn warm_up_cluster(cluster: &ManagedCluster) {
    Peer::new(cluster).baseline(&mut Sheet::new(1), "", &objects(10, 0));
}

/// The runs share a cluster, and each has a stack and namespaces of its own.
pub(crate) fn first_sync(sheet: &mut Sheet, cores: Cores) {
    let cluster = ManagedCluster::start(&sheet.distance);
    let _pinning = Pinning::start(cores);
    warm_up_cluster(&cluster);
    sheet.repeat(|sheet, run| {
        let cloud = Cloud::start(&cluster, &sheet.distance);
        let work = empty_app(sheet, &cloud, &cluster, 100);
        let bare = Peer::new(&cluster);
        in_turn(
            sheet,
            run,
            |sheet| {
                let measured = push(sheet, "First sync", &work, 1);
                sheet.requests("First sync", &measured);
            },
            |sheet| bare.baseline(sheet, "The baseline", &objects(100, 0)),
        );
    });
    sheet.ratio("First sync", "The baseline", 1.15);
}

pub(crate) fn one_app(sheet: &mut Sheet) {
    sheet.repeat(|sheet, run| {
        let cluster = ManagedCluster::start(&sheet.distance);
        admit_flux(&cluster);
        let cloud = Cloud::start(&cluster, &sheet.distance);
        let tools = Peer::new(&cluster);
        warm_up_cluster(&cluster);
        let work = empty_app(sheet, &cloud, &cluster, 100);
        let mut all = objects(100, 0);
        in_turn(
            sheet,
            run,
            |sheet| drop(sync(sheet, "First sync", &work, 1)),
            |sheet| tools.kubectl(sheet, "kubectl, first", &all),
        );
        all.splice(..4, unit("web-0", 0, 1));
        in_turn(
            sheet,
            run,
            |sheet| change_one(sheet, "One changed", &work, "shop", 1),
            |sheet| tools.kubectl(sheet, "kubectl, one changed", &all),
        );
        in_turn(
            sheet,
            run,
            |sheet| {
                drift_check(sheet, "Drift check", &work);
                cloud.recycle();
                drift_check(sheet, "Drift check, cold", &work);
            },
            |sheet| tools.flux_diff(sheet, "flux diff"),
        );
    });
    sheet.ratio("First sync", "kubectl, first", 1.0);
    sheet.ratio("One changed", "kubectl, one changed", 0.1);
    sheet.at_most("One changed, to Synced: requests to the cluster until Synced", 12.0);
    sheet.at_most("Drift check, cold: requests to the cluster in all", 10.0);
    sheet.ratio("Drift check", "flux diff", 0.05);
    sheet.ratio("Drift check, cold", "flux diff", 0.05);
}

pub(crate) fn all_apps_change(sheet: &mut Sheet, cores: Cores) {
    let cluster = ManagedCluster::start(&sheet.distance);
    let _pinning = Pinning::start(cores);
    let cloud = Cloud::start(&cluster, &sheet.distance);
    let bare = Peer::new(&cluster);
    let work = Workload::new(&cloud, &cluster, &sheet.distance);
    for name in names(100) {
        work.write(&name, &name, 0, 0);
    }
    work.deploy(&names(100).iter().map(|name| work.app(name)).collect::<Vec<_>>());
    bare.baseline(&mut Sheet::new(1), "", &objects(100, 0));
    sheet.repeat(|sheet, run| {
        for name in names(100) {
            work.write(&name, &name, run, 0);
        }
        in_turn(
            sheet,
            run,
            |sheet| {
                let measured = sync(sheet, "100 apps", &work, 100);
                sheet.requests("100 apps", &measured);
                let (key, units) = busiest([&measured.usage.writes_by_key]).unwrap();
                sheet.count(&format!("100 apps: write units for the busiest key, `{key}`"), units);
            },
            |sheet| bare.baseline(sheet, "The baseline", &objects(100, run)),
        );
    });
    sheet.ratio("100 apps", "The baseline", 1.5);
}

pub(crate) fn large_app(sheet: &mut Sheet) {
    sheet.repeat(|sheet, run| {
        // The small app always goes first, so that it does not share the cluster with the large app's objects.
        let cluster = ManagedCluster::start(&sheet.distance);
        warm_up_cluster(&cluster);
        for (what, units) in [("500 objects", 125), ("5,000 objects", 1250)] {
            let cloud = Cloud::start(&cluster, &sheet.distance);
            // The large app's rollout takes longer than its sync, so it is awaited only once at each latency.
            let work = empty_app(sheet, &cloud, &cluster, units);
            let is_followed = units == 125 || run <= 2;
            let (usage, until) = if is_followed {
                sync(sheet, what, &work, 1);
                (cloud.settle(), "Healthy")
            } else {
                cloud.ignore_rollouts();
                (push(sheet, what, &work, 1).usage, "Synced")
            };
            sheet.count(
                &format!("{what}: MiB resident until {until}"),
                usage.functions["reconcile"].peak_mib,
            );
            cloud.status("shop");
            let api = cloud.settle().functions.remove("api").unwrap();
            sheet.millis(&format!("{what}: `api` reads the app, ms"), api.time);
            sheet.count(&format!("{what}: `api` reads the app, MiB resident"), api.peak_mib);
        }
    });
    sheet.ratio("5,000 objects", "500 objects", 12.0);
    sheet.at_most("5,000 objects: MiB resident until Healthy", 256.0);
}

pub(crate) fn many_files(sheet: &mut Sheet) {
    let cluster = ManagedCluster::start(&sheet.distance);
    let clouds = [(); 2].map(|()| Cloud::start(&cluster, &sheet.distance));
    let [large, small] = [(0, 49_980), (1, 0)].map(|(cloud, others)| {
        let work = Workload::new(&clouds[cloud], &cluster, &sheet.distance);
        for number in 0..others {
            let path = format!("src/{}/{}/{number}.txt", number / 2500, number / 50);
            work.repo.write(&path, format!("line {number}\n").repeat(40));
        }
        for name in names(5) {
            work.write("shop", &name, 0, 0);
        }
        work.deploy(&[work.app("shop")]);
        warm_up(&work, "shop");
        work
    });
    sheet.repeat(|sheet, run| {
        in_turn(
            sheet,
            run,
            |sheet| change_one(sheet, "Of 50,000 files", &large, "shop", run),
            |sheet| change_one(sheet, "Of 20 files", &small, "shop", run),
        );
    });
    sheet.repeat(|sheet, run| {
        large.cloud.recycle();
        change_one(sheet, "Of 50,000 files, cold", &large, "shop", 100 + run);
    });
    sheet.ratio("Of 50,000 files, to Synced", "Of 20 files, to Synced", 2.0);
}

pub(crate) fn webhook(sheet: &mut Sheet) {
    let cluster = ManagedCluster::start(&sheet.distance);
    let cloud = Cloud::start(&cluster, &sheet.distance);
    let push = Workload::new(&cloud, &cluster, &sheet.distance).repo.push("first");
    sheet.repeat(|sheet, _| {
        cloud.recycle();
        for what in ["From process start to first answer, ms", "A later answer, ms"] {
            sheet.millis(what, cloud.announce(&push));
            sheet.count(
                &format!("{what}: MiB resident").replace(", ms", ""),
                cloud.settle().functions["webhook"].peak_mib,
            );
        }
        sheet.note(
            "The binary, MiB",
            fs::metadata(binary("coracle-webhook")).unwrap().len() as f64 / f64::from(1 << 20),
        );
    });
    sheet.at_most("From process start to first answer, ms", 50.0);
}
