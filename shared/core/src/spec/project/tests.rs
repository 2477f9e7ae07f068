use coracle_protocol::Timestamp;
use serde_json::json;

use super::{Attempted, cron::Schedule};
use crate::fixtures::{app, assert_error, prod_cluster, project};

#[test]
fn a_repository_matches_in_any_spelling_and_a_denial_wins() {
    for (patterns, url, expected) in [
        (&[][..], "https://git.test/a", false),
        (&["*"], "git@git.test:a/b.git", true),
        (&["https://git.test/Org/*"], "https://GIT.test:443/org/shop.git/", true),
        (&["https://git.test/org/*"], "https://git.test/org/group/shop", false),
        (&["https://git.test/org/**"], "https://git.test/org/group/shop", true),
        (&["https://git.test/org**"], "https://git.test/org/shop", true),
        (&["https://git.test/org/*"], "http://git.test/org/shop", false),
        (&["https://git.test*"], "https://git.test@other.test", false),
        (&["git@git.test:org/*"], "ssh://git@git.test:22/org/shop", true),
        (&["registry.test/charts"], "oci://registry.test/charts", true),
        (&["!https://git.test/org/secret"], "https://git.test/org/shop", true),
        (
            &["*", "!https://git.test/org/secret"],
            "https://me@git.test//org/./Secret.git",
            false,
        ),
        (
            &["*", "!https://git.test/org/secret"],
            "https://git.test/org/%73ecret",
            false,
        ),
    ] {
        let project = project(&json!({"sourceRepos": patterns})).unwrap();
        assert_eq!(project.repositories.admit(url).is_ok(), expected, "{patterns:?} {url}");
    }
}

#[test]
fn a_destination_needs_its_cluster_and_its_namespace_and_a_denial_wins() {
    let any = json!({"server": "*", "namespace": "*"});
    for (destinations, expected) in [
        (json!([]), false),
        (
            json!([{"server": "https://a.example.test/", "namespace": "team-*"}]),
            true,
        ),
        (json!([{"name": "prod", "namespace": "team-a"}]), true),
        (
            json!([{"name": "prod", "namespace": "other"}, {"name": "dev", "namespace": "team-a"}]),
            false,
        ),
        (json!([{"server": "*", "namespace": "!kube-system"}]), true),
        (json!([any, {"server": "*", "namespace": "!team-*"}]), false),
        (json!([any, {"name": "dev", "namespace": "!team-*"}]), true),
        (json!([any, {"server": "!https://a.*", "namespace": "*"}]), false),
        (json!([any, {"name": "!prod", "namespace": "*"}]), false),
    ] {
        let project = project(&json!({"destinations": destinations})).unwrap();
        assert_eq!(
            project.admit_destination(&prod_cluster(), "team-a").is_ok(),
            expected,
            "{destinations}"
        );
    }
}

#[test]
fn source_namespaces_are_globs_or_regular_expressions() {
    let project = project(&json!({"sourceNamespaces": ["team-*", r"/^app-\d+$/"]})).unwrap();
    let admitted = ["a", "team-a/a", "app-12/a", "app-x/a"]
        .map(|name| project.admit_namespace(&name.parse().unwrap(), true).is_ok());
    assert_eq!(admitted, [true, true, true, false]);
}

#[test]
fn a_rule_that_would_be_silently_ignored_is_refused_by_name() {
    let window = |field: &str, value: &str| {
        let mut window = json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h"});
        window[field] = value.into();
        json!({"syncWindows": [window]})
    };
    for (spec, cause) in [
        (
            json!({"signatureKeys": [{"keyID": "A"}]}),
            "`spec.signatureKeys`: it is not supported",
        ),
        (
            json!({"destinations": [{"namspace": "!a"}]}),
            "`spec.destinations[0].namspace`",
        ),
        (
            json!({"namespaceResourceBlacklist": [{"kind": "[a"}]}),
            "not a valid glob",
        ),
        (json!({"sourceNamespaces": ["/(/"]}), "not a regular expression"),
        (window("kind", "Deny"), "`kind` must be"),
        (window("schedule", "0 25 * * *"), "five-field"),
        (window("timeZone", "Mars/Olympus"), "not a time zone"),
    ] {
        assert_error(project(&spec), cause);
    }
}

#[test]
fn a_window_follows_its_zone_and_a_denial_wins() {
    let time = |text: &str| Timestamp::parse(&format!("2026-{text}:00Z")).unwrap();
    let office = json!({"kind": "allow", "schedule": "0 9 * * mon-fri", "duration": "8h", "timeZone": "Europe/Paris", "clusters": ["prod"], "manualSync": true});
    let freeze = json!({"kind": "deny", "schedule": "0 0 24 12 *", "duration": "48h", "applications": ["*"], "syncOverrun": true});
    let other = json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"], "clusters": ["dev"], "andOperator": true});
    let project = project(&json!({"syncWindows": [office, freeze, other]})).unwrap();
    for (now, manual, running, until) in [
        ("07-06T07:00", false, false, None),
        ("01-05T07:00", false, false, Some("01-05T08:00")),
        ("07-10T15:00", false, true, Some("07-13T07:00")),
        ("07-10T15:00", true, false, None),
        ("12-24T10:00", true, false, Some("12-26T00:00")),
        ("12-24T10:00", false, true, None),
    ] {
        let closed = project.closed(&app(), &prod_cluster(), Attempted { manual, running }, time(now));
        assert_eq!(closed.map(|closed| closed.until.unwrap()), until.map(time), "{now}");
    }
}

#[test]
fn no_schedule_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "*",
        "*",
        "*",
        "1",
        "2",
        "31",
        "*/0",
        "*/7",
        "5-2",
        "1,feb",
        "é",
        "-",
        "999",
        "3/999999999999",
    ];
    let text = |_| {
        (0..5)
            .map(|_| random.choice(pieces).unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let schedules: Vec<_> = (0..3000).map(text).filter_map(|text| Schedule::read(&text)).collect();
    let found = |at| {
        schedules
            .iter()
            .filter_map(|one| one.next(Timestamp::from_millis(at), &jiff::tz::TimeZone::UTC))
            .count()
    };
    assert!(found(0) > 20 && found(i64::MAX) == 0);
}
