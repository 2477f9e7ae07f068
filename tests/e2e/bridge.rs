//! Add-ons in the pattern of the GitOps Bridge: Terraform describes each cluster in its Secret, and sets do the rest.

use coracle_rig::{Relay, User};
use serde_json::{Value, json};

use crate::{
    control_namespace::{controlled, put},
    manifests::{cluster_secret, patched},
    publishing::Charts,
};

const BOOTSTRAP: &str = "
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: bootstrap}
spec:
  syncPolicy: {preserveResourcesOnDeletion: true}
  generators:
    - clusters: {selector: {matchLabels: {role: hub}}}
  template:
    metadata: {name: add-ons}
    spec:
      project: default
      destination: {name: '{{name}}', namespace: '{{metadata.annotations.control}}'}
      source:
        repoURL: '{{metadata.annotations.platform_url}}'
        targetRevision: '{{metadata.annotations.platform_branch}}'
        path: '{{metadata.annotations.platform_root}}sets'
        directory: {recurse: true, exclude: 'drafts/*'}
      syncPolicy: {automated: {}}
";

const ADD_ON: &str = "
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: api}
spec:
  syncPolicy: {preserveResourcesOnDeletion: true}
  generators:
    - merge:
        mergeKeys: [server]
        generators:
          - clusters:
              selector:
                matchExpressions:
                  - {key: example.test/retired, operator: NotIn, values: ['true']}
                  - {key: wants_api, operator: In, values: ['true']}
              values: {chart: api, version: 1.0.0, from: CHARTS}
          - clusters:
              selector: {matchLabels: {stage: canary}}
              values: {version: 2.0.0}
  template:
    metadata: {name: '{{values.chart}}-on-{{name}}'}
    spec:
      project: default
      destination: {name: '{{name}}', namespace: '{{metadata.annotations.api_namespace}}'}
      sources:
        - repoURL: '{{metadata.annotations.platform_url}}'
          targetRevision: '{{metadata.annotations.platform_branch}}'
          ref: values
        - repoURL: '{{values.from}}'
          chart: '{{values.chart}}'
          targetRevision: '{{values.version}}'
          helm:
            releaseName: '{{values.chart}}'
            ignoreMissingValueFiles: true
            valueFiles:
              - $values/{{metadata.annotations.platform_root}}values/all/{{values.chart}}.yaml
              - $values/{{metadata.annotations.platform_root}}values/{{metadata.labels.stage}}/{{values.chart}}.yaml
              - $values/{{metadata.annotations.platform_root}}values/{{name}}/{{values.chart}}.yaml
            values: |
              role: {{metadata.annotations.api_role}}
      syncPolicy:
        automated: {}
        syncOptions: [CreateNamespace=true, ServerSideApply=true]
";

#[test]
fn sets_merge_cluster_generators_and_take_their_sources_from_a_clusters_annotations() {
    let ((world, control), charts) = (controlled(User::Coracle), Charts::start());
    charts.publish("api", "1.0.0").publish("api", "2.0.0");
    world
        .repo
        .write("platform/sets/aws/api.yaml", ADD_ON.replace("CHARTS", &charts.url()))
        .write("platform/sets/drafts/a.yaml", "kind: [");
    world
        .repo
        .write("platform/values/all/api.yaml", "value: shared")
        .write("platform/values/canary/api.yaml", "value: small")
        .push("first");
    let spoke = Relay::start(world.kube);
    let described = |secret: Value, name: &str, labels: Value| {
        let annotations = json!({
            "control": control,
            "platform_url": world.repo.url(),
            "platform_branch": "main",
            "platform_root": "platform/",
            "api_namespace": format!("{}-{name}", world.namespace),
            "api_role": "arn:aws:iam::123456789012:role/api",
        });
        put(
            world.kube,
            &control,
            &patched(
                secret,
                json!({"metadata": {"labels": labels, "annotations": annotations}}),
            ),
        );
    };
    let has = |name: &str, value: &str| {
        world.kube.wait_for_object(
            &format!("/api/v1/namespaces/{}-{name}/configmaps/api", world.namespace),
            |api| api["data"]["value"] == value,
        )
    };
    let hub = patched(
        cluster_secret("hub", "https://kubernetes.default.svc", "", ""),
        json!({"stringData": {"config": r#"{"tlsClientConfig": {"insecure": false}}"#}}),
    );
    let far = world.cluster_secret("spoke", &spoke.server());
    described(hub, "hub", json!({"role": "hub", "stage": "prod", "wants_api": "true"}));
    described(far.clone(), "spoke", json!({"stage": "canary"}));
    world.try_apply(BOOTSTRAP).success();
    has("hub", "1.0.0 shared");
    assert_eq!(world.apps(""), ["add-ons", "api-on-hub"]);

    described(far.clone(), "spoke", json!({"stage": "canary", "wants_api": "true"}));
    has("spoke", "2.0.0 small");
    world.repo.write("platform/values/spoke/api.yaml", "value: own");
    world.push();
    has("spoke", "2.0.0 own");
    described(far, "spoke", json!({"stage": "canary", "wants_api": "false"}));
    world.has_apps(&["add-ons", "api-on-hub"]);
    has("spoke", "2.0.0 own");
}
