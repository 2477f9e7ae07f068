use coracle_protocol::{AppName, Settings};
use serde_json::{Value, json};

use super::{AppSet, Generator, Git, Produces, Removals, params, params::Params, template};
use crate::{
    fixtures::{assert_error, object, random_text},
    k8s::kind::Kind,
    spec::AppDefinition,
    util::labels::Labels,
};

fn read(spec: &Value) -> Result<AppSet, String> {
    let mut object = object(Kind::API_VERSION, "ApplicationSet", "all");
    object["spec"] = json!({"generators": [{"clusters": {}}], "template": {}});
    crate::util::json::merge(&mut object["spec"], spec);
    AppSet::read(&object, &Settings::default(), &mut Vec::new())
}

fn git(fields: &Value) -> Git {
    let Produces::Git(git) = Generator::read(&json!({"git": fields}), "").unwrap().produces else {
        unreachable!()
    };
    git
}

fn map(value: Value) -> Params {
    params::shaped(value, true).unwrap()
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let nest = |inner: Value| json!({"matrix": {"generators": [{"clusters": {}}, inner]}});
    assert!(read(&json!({"generators": [nest(nest(json!({"list": {}})))]})).is_ok());
    for (generator, cause) in [
        (
            json!({"scmProvider": {"awsCodeCommit": {}}}),
            "`spec.generators[0].scmProvider.awsCodeCommit` is not supported",
        ),
        (json!({"scmProvider": {}}), "needs either `github` or `gitlab`"),
        (
            json!({"scmProvider": {"github": {"organization": "a"}, "cloneProtocol": "git"}}),
            "`cloneProtocol`",
        ),
        (json!({"plugin": {}}), "needs a `configMapRef`"),
        (
            nest(json!({"clusterDecisionResource": {}})),
            "`spec.generators[0].matrix.generators[1].clusterDecisionResource` is not supported",
        ),
        (
            json!({"clusters": {"selectr": {}}}),
            "`spec.generators[0].clusters.selectr`: it is not supported",
        ),
        (
            json!({"clusters": null, "selector": {}}),
            "all clusters are `clusters: {}`",
        ),
        (json!({"clusters": {}, "list": {}}), "exactly one of"),
        (
            json!({"clusters": {"values": {"a": 1}}}),
            "`spec.generators[0].clusters.values.a`",
        ),
        (
            json!({"git": {"repoURL": "https://git.test/a"}}),
            "either `directories` or `files`",
        ),
        (
            json!({"merge": {"generators": [{"list": {}}, {"list": {}}]}}),
            "needs `mergeKeys`",
        ),
        (nest(nest(nest(json!({"list": {}})))), "nested too deeply"),
    ] {
        assert_error(read(&json!({"generators": [generator]})), cause);
    }
    assert_error(
        read(&json!({"syncPolicy": {"applicationsSync": "create"}})),
        "applicationsSync",
    );
    assert_error(
        read(&json!({"strategy": {"type": "RollingSync"}})),
        "needs `rollingSync.steps`",
    );
}

#[test]
fn a_polled_generator_is_found_inside_a_matrix() {
    let plugin = json!({"configMapRef": {"name": "a"}, "input": {"parameters": {"b": null}}, "values": {"c": "d"}});
    let matrix = json!({"matrix": {"generators": [{"clusters": {}}, {"plugin": plugin}]}});
    let polled = |spec: &Value| super::polled_generator(&read(spec).unwrap().manifest);
    assert_eq!(polled(&json!({"generators": [matrix]})), Some("plugin"));
    assert_eq!(polled(&json!({})), None);
}

#[test]
fn nulls_are_ignored_and_a_generators_template_overrides_only_non_empty_fields() {
    let nulls = json!({"matchLabels": null, "matchExpressions": [{"key": "a", "operator": "Exists", "values": null}]});
    assert!(Generator::read(&json!({"clusters": {"selector": nulls}, "selector": nulls}), "").is_ok());
    let own = json!({"metadata": {}, "spec": {"project": "", "destination": {}, "syncPolicy": {"automated": {}}}});
    let merged = template::overridden(&json!({"spec": {"project": "team"}}), &own);
    assert_eq!(
        merged,
        json!({"spec": {"project": "team", "syncPolicy": {"automated": {}}}})
    );
}

#[test]
fn a_star_stops_at_a_slash_among_folders_and_crosses_it_among_files() {
    let folders = git(&json!({"directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": true}]}))
        .paths()
        .unwrap();
    assert_eq!(
        ["apps/a", "apps/a/b", "apps/old", "apps/.git", "apps"].map(|path| folders.wants(path)),
        [true, false, false, false, false]
    );
    assert_eq!(
        ["apps", "apps/a", "app", "docs"].map(|path| folders.may_lie_in(path)),
        [true, false, false, false]
    );
    let files = git(&json!({"files": [{"path": "env/**/config.json"}]}))
        .paths()
        .unwrap();
    assert_eq!(
        ["env/a/config.json", "env/a/b/config.json", "env/config.json"].map(|path| files.wants(path)),
        [true, true, false]
    );
    assert!(files.may_lie_in("env/a/b") && !files.may_lie_in("docs"));
}

#[test]
fn a_files_values_are_flat_in_the_simple_syntax_and_nested_for_go() {
    let generator = git(&json!({"pathParamPrefix": "at"}));
    let content = json!([{"db": {"ports": [5432], "tls": true}}]);
    let [simple, go] = [false, true].map(|go| {
        json!(
            generator
                .params("env/My_Shop/a.json", Some(content.clone()), go)
                .unwrap()[0]
        )
    });
    let names = [
        "db.ports.0",
        "db.tls",
        "at.path",
        "at.path[1]",
        "at.path.basenameNormalized",
        "at.path.filename",
    ];
    assert_eq!(
        names.map(|name| simple[name].as_str().unwrap()),
        ["5432", "true", "env/My_Shop", "My_Shop", "my-shop", "a.json"]
    );
    assert_eq!(
        (&go["db"]["ports"], &go["at"]["path"]["segments"]),
        (&json!([5432]), &json!(["env", "My_Shop"]))
    );
    assert_error(
        generator.params("a.json", Some(json!("text")), true),
        "`a.json` must hold a map",
    );
}

#[test]
fn a_matrix_clashes_only_in_the_simple_syntax_and_a_merge_keeps_its_base() {
    let one = map(json!({"name": "a"}));
    let other = map(json!({"name": "b", "more": "c"}));
    assert_eq!(
        params::combine(&one, other.clone(), true),
        Ok(map(json!({"name": "a", "more": "c"})))
    );
    assert!(params::combine(&one, other, false).is_err());
    let base = vec![
        map(json!({"id": 1, "values": {"a": "1", "b": "1"}})),
        map(json!({"id": 2})),
    ];
    let later = vec![map(json!({"id": 1, "values": {"b": "2"}})), map(json!({"id": 3}))];
    let merged = params::merge(vec![base, later], &["id".into()]).unwrap();
    assert_eq!(
        json!(merged),
        json!([{"id": 1, "values": {"a": "1", "b": "2"}}, {"id": 2}])
    );
    assert_error(params::merge(vec![vec![one.clone(), one]], &["name".into()]), "twice");
}

#[test]
fn the_simple_syntax_keeps_unknown_names_and_does_not_expand_values() {
    let values = Labels::from([("a".into(), "{{b}}".into()), ("b".into(), "no".into())]);
    assert_eq!(
        template::substitute("{{ a }}-{{ .Values.x }}-{{b", &values),
        "{{b}}-{{ .Values.x }}-{{b"
    );
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["{", "}", "{{", "}}", "é", " ", "c"];
    for _ in 0..20_000 {
        let text = random_text(&mut random, &pieces, 9);
        assert_eq!(template::substitute(&text, &values), text);
    }
}

#[test]
fn dropping_most_of_a_generators_apps_is_held_and_stays_held() {
    let apps: Vec<_> = ["a", "b", "c", "d", "z"]
        .map(|name| {
            let mut app = AppDefinition::new(name.parse().unwrap(), json!({}));
            app.provenance.generator = Some(usize::from(name == "z"));
            app
        })
        .into();
    let owned: Vec<_> = apps.iter().collect();
    let after = |earlier: &Removals, wanted: &str, uncertain| {
        earlier.after(&owned, |name| wanted.contains(name.as_str()), uncertain)
    };
    let names = |removals: Removals| {
        [removals.held, removals.approved].map(|set| set.iter().map(AppName::as_str).collect::<String>())
    };
    let none = Removals::default();
    assert_eq!(names(after(&none, "abz", false)), ["", "cd"]);
    assert_eq!(names(after(&none, "abcz", true)), ["d", ""]);
    assert_eq!(names(after(&after(&none, "abcz", true), "abcz", false)), ["", "d"]);
    assert_eq!(names(after(&none, "abc", false)), ["z", "d"]);
    let restored = AppDefinition::new("r".parse().unwrap(), json!({}));
    assert_eq!(
        names(none.after(&[&apps[0], &apps[1], &restored], |name| name.as_str() != "r", false)),
        ["r", ""]
    );
    let mut held = after(&none, "az", false);
    assert_eq!(names(after(&held, "abcz", false)), ["d", ""]);
    held.confirm();
    assert_eq!(names(after(&held, "abz", false)), ["", "cd"]);
    // A confirmation no longer applies once its app is generated again.
    assert_eq!(names(after(&after(&held, "abcdz", false), "az", false)), ["bcd", ""]);
}
