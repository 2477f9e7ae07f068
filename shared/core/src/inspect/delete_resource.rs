//! Deleting one of an app's objects because a user asks for it.

use coracle_protocol::{
    ObjectKey,
    inspect::{DeleteResourceRequest, ObjectFilter},
};
use serde_json::Value;

use crate::{
    diff::Resource,
    k8s::{
        SyncOptions,
        object::{Directives, Removal, stores_data},
    },
    util::text::some_of,
};

/// Returns the object that the request names, and the UID that it had at the app's last comparison.
pub fn choose<'a>(
    resources: &'a [Resource],
    request: &DeleteResourceRequest,
) -> Result<(&'a ObjectKey, &'a str), String> {
    let filter = ObjectFilter {
        group: request.group.clone(),
        kind: Some(request.kind.clone()),
        namespace: request.namespace.clone(),
        name: Some(request.name.clone()),
    };
    let matching: Vec<_> = resources.iter().filter(|one| filter.matches(&one.key)).collect();
    match matching.as_slice() {
        [] => Err("none of its objects matches; `coracle app resources` lists them".into()),
        [resource] => match resource.present() {
            Some(live) => Ok((&resource.key, live.uid.as_str())),
            None => Err(format!(
                "its last comparison did not find {} in the cluster; `coracle app get --refresh` compares it again",
                resource.key
            )),
        },
        several => Err(format!(
            "several of its objects match ({}); choose one with `--group` or `--namespace`",
            some_of(several.iter().map(|one| &one.key), ", ")
        )),
    }
}

/// Returns why the user must confirm the deletion, if they must. `app_options` are the app's sync options.
pub fn reason_to_confirm(
    key: &ObjectKey,
    live: &Value,
    app_options: &SyncOptions,
    deletes_claims: bool,
) -> Option<&'static str> {
    let own = Directives::of_live(live);
    let defaults = &app_options.defaults;
    let policies = [own.prune.or(defaults.prune), own.delete.or(defaults.delete)];
    if stores_data(key) {
        Some("deleting an object of this kind can lose data")
    } else if deletes_claims {
        Some("deleting it also deletes persistent volume claims")
    } else if policies.into_iter().flatten().any(|policy| policy != Removal::Allow) {
        Some("an annotation or a sync option protects it from deletion")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diff::Live,
        fixtures::{annotated, assert_error, config_map, in_sync, key, present, wanted},
    };

    #[test]
    fn a_request_must_name_exactly_one_object_that_exists() {
        let resources = [
            wanted(&ObjectKey::new("", "ConfigMap", "one", "twin"), in_sync()),
            wanted(&ObjectKey::new("", "ConfigMap", "two", "twin"), in_sync()),
            wanted(&ObjectKey::new("", "ConfigMap", "one", "absent"), Live::Absent),
        ];
        let chosen = |name: &str, namespace: Option<&str>| {
            let request = DeleteResourceRequest {
                kind: "configmap".into(),
                name: name.into(),
                namespace: namespace.map(Into::into),
                ..DeleteResourceRequest::default()
            };
            choose(&resources, &request)
        };
        assert_eq!(
            chosen("twin", Some("two")),
            Ok((&resources[1].key, present().uid.as_str()))
        );
        assert_error(chosen("twin", None), "several of its objects");
        assert_error(chosen("absent", None), "did not find");
        assert_error(chosen("", None), "none of its objects");
    }

    #[test]
    fn data_claims_and_protections_need_a_confirmation() {
        let plain = config_map("a");
        let with_option = |option: &str| annotated(config_map("a"), "argocd.argoproj.io/sync-options", option);
        let map = key("ConfigMap", "a");
        let none = SyncOptions::default();
        let cautious = SyncOptions::of_app(&["Delete=confirm".to_owned()], &mut Vec::new()).unwrap();
        assert_eq!(reason_to_confirm(&map, &plain, &none, false), None);
        assert_eq!(
            reason_to_confirm(&map, &with_option("Delete=true"), &cautious, false),
            None
        );
        let namespace = ObjectKey::new("", "Namespace", "", "a");
        for (reason, words) in [
            (reason_to_confirm(&namespace, &plain, &none, false), "lose data"),
            (reason_to_confirm(&map, &plain, &none, true), "claims"),
            (reason_to_confirm(&map, &plain, &cautious, false), "protects"),
            (
                reason_to_confirm(&map, &with_option("Prune=false"), &none, false),
                "protects",
            ),
        ] {
            assert!(reason.unwrap().contains(words), "{reason:?}");
        }
    }
}
