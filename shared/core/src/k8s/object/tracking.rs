//! Argo CD's tracking annotation, which names the app that owns an object.

use coracle_protocol::{AppName, ObjectKey};
use serde_json::Value;

use crate::Json;

pub(crate) const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
pub(crate) const LABELS: [&str; 2] = ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"];

/// Whether an object gets the annotation. As in Argo CD, CRDs do not, because several charts often include the same
/// CRD.
pub fn is_stamped(key: &ObjectKey) -> bool {
    !super::is_crd(key)
}

pub(super) fn stamp(body: &mut Value, key: &ObjectKey, app: &AppName, destination_namespace: &str) {
    if is_stamped(key) {
        let namespace = if key.namespace.is_empty() {
            destination_namespace
        } else {
            &key.namespace
        };
        let id = format!("{}:{}/{}:{namespace}/{}", app.instance(), key.group, key.kind, key.name);
        body.annotate(TRACKING_ID, id);
    }
}

/// Copies the tracking annotation, which `ignoreDifferences` must not override.
pub(super) fn copy(from: &Value, to: &mut Value) {
    if let Some(id) = from.annotation(TRACKING_ID) {
        to.annotate(TRACKING_ID, id);
    }
}

pub fn labelled(live: &Value) -> Vec<String> {
    let values = LABELS.iter().filter_map(|label| live.label(label));
    values
        .filter(|_| live.annotation(TRACKING_ID).is_none())
        .map(str::to_owned)
        .collect()
}

/// Returns the app in a live object's tracking annotation. Controllers copy annotations, so an id that describes a
/// different object is ignored.
pub fn owner(live: &Value, key: &ObjectKey) -> Option<AppName> {
    let (app, rest) = live.annotation(TRACKING_ID)?.split_once(':')?;
    let (kind, place) = rest.split_once(':')?;
    let (group, kind) = kind.split_once('/')?;
    let (namespace, name) = place.split_once('/')?;
    let this_object =
        key.is(group, kind) && key.name == name && (key.namespace.is_empty() || key.namespace == namespace);
    this_object.then(|| app.replacen('_', "/", 1).parse().ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stamp_names_its_app_only_on_its_own_object() {
        let app: AppName = "team/shop".parse().unwrap();
        let role = ObjectKey::new("rbac.authorization.k8s.io", "ClusterRole", "", "system:shop:view");
        let mut body = json!({});
        stamp(&mut body, &role, &app, "prod");
        assert_eq!(
            body.annotation(TRACKING_ID),
            Some("team_shop:rbac.authorization.k8s.io/ClusterRole:prod/system:shop:view")
        );
        assert_eq!(owner(&body, &role), Some(app));
        assert_eq!(
            owner(
                &body,
                &ObjectKey {
                    name: "copy".into(),
                    ..role
                }
            ),
            None
        );
    }
}
