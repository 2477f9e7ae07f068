use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::Render;
use serde_json::{Value, json};

use super::{between, carry_over, find, is_same_but_for_chance, keep, plain, with_live_values};
use crate::fixtures::{desired, object};

/// Each `?` in the Secret's value is replaced by the generated value `chance`.
fn render(secret: &str, hooks: &[&str], chance: &str) -> Vec<Value> {
    let mut db = object("v1", "Secret", "db");
    let mut web = object("apps/v1", "Deployment", "web");
    db["stringData"] = json!({"value": secret.replace('?', chance)});
    let hooks: Value = hooks.iter().map(|name| json!({"name": name, "ca": chance})).collect();
    web["spec"] = json!({"hooks": hooks, "template": {"metadata": {"annotations": {"a/b": chance}}}});
    vec![db, web, object("batch/v1", "Job", chance)]
}

/// Returns the Secret's value and the Deployment's spec that would be applied over an earlier render.
fn sent(earlier: &[Value], secret: &str, hooks: &[&str]) -> Result<(String, Value), String> {
    let mut new = desired(&render(secret, hooks, "new"));
    let old = desired(earlier);
    keep(
        &mut new,
        &between(&render(secret, hooks, "new"), &render(secret, hooks, "other")),
    );
    let pairs = new.manifests.values().zip(old.manifests.values());
    let sent: Vec<_> = pairs
        .map(|(new, old)| with_live_values(new, &old.body))
        .collect::<Result<_, _>>()?;
    Ok((
        plain("Secret", "/data/value", &sent[0].body["data"]["value"]),
        sent[1].body["spec"].clone(),
    ))
}

#[test]
fn generated_values_are_kept_together_and_copied_to_a_new_field() {
    let (secret, spec) = sent(&render("?", &["a"], "old"), "?", &["b", "a"]).unwrap();
    assert_eq!(
        (&*secret, &spec["hooks"]),
        ("old", &json!([{"name": "b", "ca": "old"}, {"name": "a", "ca": "old"}]))
    );
    assert_eq!(spec["template"]["metadata"]["annotations"]["a/b"], "new");
}

#[test]
fn nothing_is_kept_for_a_fixed_secret_or_a_salted_hash() {
    for (secret, expected) in [("fixed", "fixed"), ("admin:$2a$10$?", "admin:$2a$10$new")] {
        let (secret, spec) = sent(&render(secret, &["a"], "old"), secret, &["a"]).unwrap();
        assert_eq!((&*secret, &spec["hooks"][0]["ca"]), (expected, &json!("new")));
    }
}

#[test]
fn a_change_is_refused_if_the_live_value_cannot_be_found() {
    let earlier = render("password=?,debug=1", &[], "old");
    for after in ["password=?", "token: ?"] {
        assert!(
            sent(&earlier, after, &[])
                .unwrap_err()
                .starts_with("`/data/value` has changed"),
            "{after}"
        );
    }
}

#[test]
fn random_differences_are_distinguished_from_real_changes() {
    let secret = "level: info\n?";
    let objects = render(secret, &[], "a");
    let new = Render {
        nondeterministic: between(&objects, &render(secret, &[], "b")),
        objects,
        ..Render::default()
    };
    assert!(is_same_but_for_chance(&new, &render(secret, &[], "c")));
    assert!(!is_same_but_for_chance(&new, &render("level: debug\n?", &[], "c")));
    assert!(!is_same_but_for_chance(&new, &render(secret, &["a"], "c")));
}

fn secret(name: &str, values: &[(&str, &str)]) -> Value {
    let mut secret = object("v1", "Secret", name);
    secret["data"] = values
        .iter()
        .map(|(key, value)| (*key, BASE64_STANDARD.encode(value)))
        .collect();
    secret
}

/// Returns a render, or a cluster, that holds only the Secret `db`.
fn db(values: &[(&str, &str)]) -> Vec<Value> {
    vec![secret("db", values)]
}

/// Like [`db`], for a Secret whose only key is `config`.
fn config(text: &str) -> Vec<Value> {
    db(&[("config", text)])
}

/// Renders `chart` twice, and carries over the values of the `live` objects.
fn upgrade(chart: impl Fn(&str) -> Vec<Value>, live: &[Value]) -> Render {
    let objects = chart("NewPassword1");
    let nondeterministic = find(&objects, &chart("0therPassw0r"));
    let mut render = Render {
        objects,
        nondeterministic,
        ..Render::default()
    };
    carry_over(
        &mut render,
        "shop",
        &live.iter().map(|object| (object.clone(), false)).collect::<Vec<_>>(),
    );
    render
}

/// The value that a sync sends for a key of the render's first Secret.
fn sent_value(render: &Render, live: &[Value], key: &str) -> String {
    let mut wanted = desired(&render.objects[..1]);
    keep(&mut wanted, &render.nondeterministic);
    let sent = with_live_values(wanted.manifests.values().next().unwrap(), &live[0]).unwrap();
    plain("Secret", "/data/", &sent.body["data"][key])
}

#[test]
fn a_real_change_is_applied_around_the_live_password() {
    let cases = [
        (
            "postgres://shop:?@db-one/shop",
            "postgres://shop:?@db-two.internal/shop",
        ),
        (
            "level: info\npassword: \"?\"\n",
            "level: debug\nport: 1\npassword: \"?\"\n",
        ),
        ("level: info\npassword: ?\n", "password: ?\n"),
        ("user=? host=one.test key=?", "user=? host=two.test key=?"),
        ("db://shop:?@db/a", "db://admin:?@db/a"),
        ("password: ?", "password: ?"),
    ];
    for (before, after) in cases {
        let live = config(&before.replace('?', "LivePassword"));
        let chart = |chance: &str| config(&after.replace('?', chance));
        let sent = sent_value(&upgrade(chart, &live), &live, "config");
        assert_eq!(sent, after.replace('?', "LivePassword"), "{after}");
    }
}

#[test]
fn a_new_generated_line_is_added_beside_the_live_one() {
    let live = config("password: LivePassword\n");
    let chart = |chance: &str| config(&format!("password: {chance}\ntoken: {}\n", chance.to_uppercase()));
    let sent = sent_value(&upgrade(chart, &live), &live, "config");
    assert_eq!(sent, "password: LivePassword\ntoken: NEWPASSWORD1\n");
}

#[test]
fn a_hook_and_a_new_object_get_the_live_value() {
    let chart = |chance: &str| {
        let mut job = object("batch/v1", "Job", "migrate");
        job["spec"] = json!({"url": format!("postgres://shop:{chance}@db"), "encoded": BASE64_STANDARD.encode(chance)});
        vec![
            secret("db", &[("password", chance)]),
            secret("copy", &[("password", chance)]),
            job,
        ]
    };
    let render = upgrade(chart, &chart("LivePassword")[..1]);
    assert_eq!(render.objects, chart("LivePassword"));
}

/// Returns a hash like Helm's. The salt differs between renders, but is the same in every test run.
fn salted_hash(password: &str, chance: &str) -> String {
    let hash = bcrypt::hash_with_salt(password, 4, [chance.as_bytes()[0]; 16]).unwrap();
    hash.format_for_version(bcrypt::Version::TwoA)
}

#[test]
fn a_hash_follows_a_stated_password_and_stays_with_a_generated_one() {
    let chart = |stated: &str, chance: &str| {
        let hash = |password: &str| format!("admin:{}", salted_hash(password, chance));
        db(&[("key", chance), ("generated", &hash(chance)), ("stated", &hash(stated))])
    };
    let live = chart("leaked", "LivePassword");
    let render = upgrade(|chance| chart("new", chance), &live);
    let accepts =
        |key, password| bcrypt::verify(password, sent_value(&render, &live, key).trim_start_matches("admin:")).unwrap();
    assert!(accepts("stated", "new"));
    assert!(accepts("generated", "LivePassword"));
}

#[test]
fn a_time_of_day_is_not_kept_and_blocks_nothing() {
    let live = db(&[("password", "LivePassword"), ("at", "2027-01-01 09:31:45")]);
    let chart = |chance: &str| {
        let time = format!("2027-01-02 10:00:0{}", u8::from(chance.starts_with('0')));
        db(&[("password", chance), ("at", &time)])
    };
    let render = upgrade(chart, &live);
    assert_eq!(sent_value(&render, &live, "at"), "2027-01-02 10:00:00");
}

#[test]
fn a_certificate_is_renewed_with_its_key_only_when_its_names_change() {
    let chart = |host: &str, chance: &str| {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let certificate = made.cert.pem();
        let key = made.signing_key.serialize_pem();
        let unrelated = rcgen::KeyPair::generate().unwrap().serialize_pem();
        db(&[
            ("crt", &certificate),
            ("key", &key),
            ("password", chance),
            ("signing", &unrelated),
        ])
    };
    let live = chart("one.test", "LivePassword");
    for (host, is_renewed) in [("one.test", false), ("two.test", true)] {
        let render = upgrade(|chance| chart(host, chance), &live);
        let has_changed = |key| sent_value(&render, &live, key) != plain("Secret", "/data/", &live[0]["data"][key]);
        let changed = ["crt", "key", "password", "signing"].map(has_changed);
        assert_eq!(changed, [is_renewed, is_renewed, false, false], "{host}");
    }
}

#[test]
fn a_password_that_is_rotated_after_a_real_change_stays() {
    let url = |host: &str, password: &str| config(&format!("db://shop:{password}@{host}"));
    let render = upgrade(|chance| url("two", chance), &url("one", "LivePassword"));
    let rotated = url("two", "Rotated");
    assert_eq!(sent_value(&render, &rotated, "config"), "db://shop:Rotated@two");
}

#[test]
fn an_old_host_name_is_not_taken_for_a_password() {
    let live = config("host: one.internal\nport: 1\n");
    let chart = |chance: &str| config(&format!("password: {chance}\nport: 1\n"));
    let render = upgrade(chart, &live);
    assert_eq!(render.objects, chart("NewPassword1"));
}

#[test]
fn a_secret_of_the_same_name_in_another_namespace_is_not_read() {
    let chart = |chance: &str| db(&[("password", chance)]);
    let mut live = chart("LivePassword");
    live[0]["metadata"]["namespace"] = "other".into();
    assert_eq!(upgrade(chart, &live).objects, chart("NewPassword1"));
}

#[test]
fn a_new_hash_of_a_generated_password_accepts_the_live_password() {
    let chart = |chance: &str| db(&[("password", chance), ("hash", &salted_hash(chance, chance))]);
    let live = db(&[("password", "LivePassword")]);
    let render = upgrade(chart, &live);
    assert!(bcrypt::verify("LivePassword", &sent_value(&render, &live, "hash")).unwrap());
}
