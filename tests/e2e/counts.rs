//! How many requests each kind of work takes. `make bench` times the same work.

use coracle_protocol::Subject;
use coracle_rig::{AuditEntry, Cloud, Distance, ManagedCluster, Measured, Workload};
use serde_json::json;

use crate::manifests::with_destination_namespace;

/// Each test has a cluster of its own, since a request for discovery names no namespace.
pub(crate) fn with_workload(test: impl FnOnce(&Workload<'_>)) {
    let distance = Distance::default();
    let cluster = ManagedCluster::start(&distance);
    let cloud = Cloud::start(&cluster, &distance);
    test(&Workload::new(&cloud, &cluster, &distance));
}

fn names(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| format!("web-{number}")).collect()
}

/// Counts dry runs, writes and other requests. A write that conflicts with a controller's is retried after one more
/// read, and those two extra requests are not counted.
pub(crate) fn kinds(requests: &[&AuditEntry]) -> [usize; 3] {
    let count = |is: fn(&AuditEntry) -> bool| requests.iter().filter(|one| is(one) && one.status != 409).count();
    let (dry_runs, writes) = (count(|one| one.dry_run), count(AuditEntry::is_write));
    let again = requests.iter().filter(|one| one.status == 409).count();
    [dry_runs, writes, requests.len() - dry_runs - writes - 2 * again]
}

/// An idle drift check makes three requests for discovery, one for the cluster's identity, two for the control
/// namespace, and one for each kind.
#[track_caller]
fn assert_quiet(
    Measured {
        usage, cluster, git, ..
    }: &Measured,
) {
    assert_eq!(kinds(&cluster.iter().collect::<Vec<_>>()), [0, 0, 10], "{cluster:#?}");
    assert_eq!(
        (git.ref_lookups, git.fetches, usage.renders(), usage.saves.len()),
        (1, 0, 0, 0)
    );
}

#[test]
fn an_app_of_400_objects_its_one_change_and_its_drift_check() {
    with_workload(|work| {
        work.repo.write("apps/shop/README", "");
        work.deploy(&[work.app("shop")]);
        for name in names(0..100) {
            work.write("shop", &name, 0, 0);
        }
        let (push, first) = work.push();
        assert_eq!(kinds(&first.until_synced(&push, 1)), [400, 400, 8]);
        assert_eq!(first.usage.renders(), 1);
        work.quieten();

        work.write("shop", "web-0", 0, 1);
        let (push, change) = work.push();
        assert_eq!(kinds(&change.until_synced(&push, 1)), [1, 1, 9]);
        assert_eq!((change.git.ref_lookups, change.usage.renders()), (1, 1));
        work.quieten();

        let warm = work.round();
        assert_quiet(&warm);
        assert_eq!(warm.git.requests, 1, "the host's greeting is remembered");
        work.cloud.recycle();
        assert_quiet(&work.round());
    });
}

#[test]
fn a_fleets_cost_depends_on_what_changed_and_not_on_its_size() {
    with_workload(|work| {
        let costs = |image| {
            work.write("web-0", "web-0", 0, image);
            let (push, change) = work.push();
            assert_eq!((change.git.ref_lookups, change.usage.renders()), (1, 1));
            assert_eq!(change.usage.apps_written(), ["web-0"].into());
            assert_eq!(kinds(&change.until_synced(&push, 1)), [1, 1, 8]);
            let other = work.cloud.status("web-1");
            assert_eq!(other["sync"], json!({"status": "Synced", "revision": push.commit}));
            assert_ne!(
                other["commits"].as_array().unwrap().last().unwrap()["revision"],
                push.commit
            );
            work.quieten();
            let round = work.round();
            assert_quiet(&round);
            assert!(
                round.usage.table_requests <= 34 && round.usage.write_units <= 22,
                "{:?}",
                round.usage
            );
        };
        for (image, range) in [(1, 0..2), (2, 2..40)] {
            let added = names(range);
            for name in &added {
                work.write(name, name, 0, 0);
            }
            work.deploy(&added.iter().map(|name| work.app(name)).collect::<Vec<_>>());
            // An app that has just resolved its ref itself would do so again, since clocks cannot tell whose result is
            // newer.
            work.cloud.wake(
                &added
                    .iter()
                    .map(|name| Subject::App(name.parse().unwrap()))
                    .collect::<Vec<_>>(),
            );
            costs(image);
        }
        let census = work.measure(|| work.cloud.wake(&[Subject::SelfCheck])).usage;
        let of_states = census
            .reads_by_key
            .iter()
            .filter(|(key, _)| key.starts_with("state#app#"));
        assert!(
            (1..=30).contains(&of_states.map(|(_, units)| units).sum::<usize>()),
            "{:?}",
            census.reads_by_key
        );

        for name in names(0..40) {
            work.write(&name, &name, 1, 0);
        }
        let (push, all) = work.push();
        assert_eq!((all.git.ref_lookups, all.usage.renders()), (1, 40));
        // Four workers handle pushes. The worker that polls may also have to fetch the previous commit.
        assert!(all.git.fetches <= 7, "{:?}", all.git);
        let requests = all.until_synced(&push, 40);
        assert_eq!(kinds(&requests)[1], 160);
        let sign_ins = requests
            .iter()
            .filter(|request| request.uri.starts_with("/version"))
            .count();
        let per_app = all.usage.table_requests / 40;
        assert!(per_app <= 16, "{per_app} requests to the table for each app");
        assert!(sign_ins < 30, "{sign_ins} steps of 40 signed in for themselves");
    });
}

#[test]
fn a_drift_check_lists_each_kind_once_for_all_namespaces_and_wakes_only_the_changed_app() {
    with_workload(|work| {
        let namespaces = [(); 3].map(|()| work.cluster.kube.namespace("own"));
        let mut apps = Vec::new();
        for (name, namespace) in names(0..3).iter().zip(&namespaces) {
            work.write(name, name, 0, 0);
            apps.push(with_destination_namespace(work.app(name), namespace));
        }
        work.deploy(&apps);
        for namespace in &namespaces {
            work.cluster.settle(namespace);
        }
        work.quieten();
        assert_quiet(&work.round());

        let account = format!("/api/v1/namespaces/{}/serviceaccounts/web-1", namespaces[1]);
        work.cluster.kube.delete(&account);
        assert_eq!(work.round().usage.apps_written(), ["web-1"].into());
        assert!(work.cluster.kube.get(&account).is_some());
    });
}
