//! The routes that require authentication.

use axum::http::Method;
use coracle_protocol::{
    api::{DiffReply, TreeReply},
    inspect::{AncestryReply, DeleteResourceReply, DoctorReply, RestartReply, SealedLogs},
};
use serde_json::Value;

use crate::{
    app_list, applications, clusters, commands, controls, definitions, edits, export, openapi::Routes, previews,
    projects, queries, repositories, sets, terminate, unregister, validations,
};

pub(crate) fn all() -> Routes {
    of_commands(of_apps(of_projects_and_sets(of_checks(general()))))
}

fn general() -> Routes {
    Routes::default()
        .add(
            Method::POST,
            "/definitions",
            200,
            "Check definitions, and store all or none",
            definitions::apply,
        )
        .add(
            Method::GET,
            "/export",
            200,
            "Export a page of definitions, with no credentials and with secret parameters masked",
            export::masked,
        )
        .add(
            Method::POST,
            "/export/unmasked",
            200,
            "Export a page with secret parameters (administrators)",
            export::unmasked,
        )
        .add(
            Method::GET,
            "/clusters",
            200,
            "The default cluster and those that are registered, as their last drift checks found them",
            clusters::list,
        )
        .add(
            Method::DELETE,
            "/clusters",
            200,
            "Remove a cluster that no app uses. Nothing in it is deleted",
            clusters::remove,
        )
        .add(
            Method::POST,
            "/clusters/confirm",
            200,
            "Confirm that the cluster at this URL was replaced",
            clusters::confirm,
        )
        .add(
            Method::GET,
            "/repositories",
            200,
            "Repositories that are registered, in use, or named by a webhook",
            repositories::list,
        )
        .add(
            Method::DELETE,
            "/repositories",
            200,
            "Remove a repository's Secret",
            unregister::repository,
        )
        .add(
            Method::GET,
            "/previews",
            200,
            "The full preview of an open pull or merge request",
            previews::get,
        )
        .add(
            Method::POST,
            "/previews/repeat",
            202,
            "Run a pull request's preview again",
            previews::refresh,
        )
}

fn of_checks(routes: Routes) -> Routes {
    routes
        .add(
            Method::GET,
            "/doctor",
            200,
            "The checks that need no worker",
            queries::api_checks,
        )
        .add(
            Method::POST,
            "/doctor",
            202,
            "Ask a worker for the other checks",
            queries::examine,
        )
        .answering::<DoctorReply>()
        .add(
            Method::GET,
            "/doctor/requests/{id}",
            200,
            "The request's status",
            queries::status,
        )
        .add(
            Method::POST,
            "/validations",
            202,
            "Ask a worker to render an app or reach a repository, and store nothing",
            validations::validate,
        )
        .add(
            Method::POST,
            "/applications/{name}/validate-edit",
            202,
            "Ask a worker to render an app with these changes, and store nothing",
            edits::validate,
        )
        .add(
            Method::GET,
            "/validations/requests/{id}",
            200,
            "The request's status",
            queries::status,
        )
}

fn of_projects_and_sets(routes: Routes) -> Routes {
    routes
        .add(Method::GET, "/projects", 200, "A page of AppProjects", projects::list)
        .add(
            Method::GET,
            "/projects/{name}",
            200,
            "One AppProject. `default` always exists",
            projects::get,
        )
        .add(
            Method::DELETE,
            "/projects/{name}",
            200,
            "Remove a project that no app is in",
            projects::delete,
        )
        .add(
            Method::GET,
            "/applicationsets",
            200,
            "A page of ApplicationSets",
            sets::list,
        )
        .add(
            Method::GET,
            "/applicationsets/{name}",
            200,
            "One set, with `health`, `conditions` and `resources` in its status",
            sets::get,
        )
        .add(
            Method::DELETE,
            "/applicationsets/{name}",
            202,
            "Start deleting a set and, by default, its apps. GET returns 404 once that is done",
            sets::delete,
        )
        .add(
            Method::POST,
            "/applicationsets/{name}/generate",
            202,
            "Ask what the set in the body would generate",
            sets::generate,
        )
        .answering::<Vec<Value>>()
        .add(
            Method::POST,
            "/applicationsets/{name}/confirm-deletion",
            202,
            "Delete the set's apps that are waiting for confirmation",
            sets::confirm_deletion,
        )
        .add(
            Method::GET,
            "/applicationsets/{name}/requests/{id}",
            200,
            "A command's status",
            sets::status,
        )
}

fn of_apps(routes: Routes) -> Routes {
    routes
        .add(
            Method::GET,
            "/applications",
            200,
            "A page of apps, or with `since` their changes. With `brief`, objects, results and history are left out",
            app_list::list,
        )
        .add(Method::POST, "/applications", 200, "Define an app", edits::create)
        .add(Method::GET, "/applications/{name}", 200, "One app", applications::get)
        .add(
            Method::DELETE,
            "/applications/{name}",
            202,
            "Start deleting an app and, by default, its objects. GET returns 404 once that is done",
            controls::delete,
        )
        .add(
            Method::POST,
            "/applications/{name}/edit",
            200,
            "Change some of an app's definition",
            edits::edit,
        )
        .add(
            Method::POST,
            "/applications/{name}/sync-policy",
            202,
            "Change the given fields of the sync policy",
            controls::set_policy,
        )
        .add(
            Method::GET,
            "/applications/{name}/diff",
            200,
            "The last comparison's differences, with Secret values masked",
            applications::diff,
        )
        .add(
            Method::POST,
            "/applications/{name}/diff",
            202,
            "Ask for a diff of another revision, or of objects rendered elsewhere",
            commands::diff,
        )
        .answering::<DiffReply>()
        .add(
            Method::POST,
            "/applications/{name}/manifests",
            202,
            "Ask what a revision renders, with Secret values masked",
            commands::manifests,
        )
        .answering::<Vec<Value>>()
        .add(
            Method::POST,
            "/applications/{name}/current-manifests",
            202,
            "Ask what the app's target revision renders. Viewers may call this",
            commands::current_manifests,
        )
        .answering::<Vec<Value>>()
}

fn of_commands(routes: Routes) -> Routes {
    routes
        .add(
            Method::POST,
            "/applications/{name}/refresh",
            202,
            "Ask for a comparison",
            commands::refresh,
        )
        .add(
            Method::POST,
            "/applications/{name}/sync",
            202,
            "Ask for a sync or a rollback",
            commands::sync,
        )
        .add(
            Method::POST,
            "/applications/{name}/confirm-deletion",
            202,
            "Delete the app's objects that are waiting for confirmation",
            commands::confirm_deletion,
        )
        .add(
            Method::POST,
            "/applications/{name}/terminate-op",
            200,
            "End the running operation, and kill its hooks",
            terminate::terminate,
        )
        .add(
            Method::POST,
            "/applications/{name}/pause",
            202,
            "Stop automation",
            controls::pause,
        )
        .add(
            Method::POST,
            "/applications/{name}/resume",
            202,
            "Resume automation",
            controls::resume,
        )
        .add(
            Method::POST,
            "/applications/{name}/tree",
            202,
            "Ask for the app's objects, down to Pods",
            queries::tree,
        )
        .answering::<TreeReply>()
        .add(
            Method::POST,
            "/applications/{name}/logs",
            202,
            "Ask for a Pod's last lines, sealed to the caller's key",
            queries::logs,
        )
        .answering::<SealedLogs>()
        .add(
            Method::POST,
            "/applications/{name}/restart",
            202,
            "Restart workloads",
            queries::restart,
        )
        .answering::<RestartReply>()
        .add(
            Method::POST,
            "/applications/{name}/delete-resource",
            202,
            "Delete one of the app's objects (administrators)",
            queries::delete_resource,
        )
        .answering::<DeleteResourceReply>()
        .add(
            Method::POST,
            "/applications/{name}/ancestry",
            202,
            "Ask whether a commit is in what the app has deployed",
            queries::ancestry,
        )
        .answering::<AncestryReply>()
        .add(
            Method::GET,
            "/applications/{name}/requests/{id}",
            200,
            "A command's status. Answers are kept for an hour",
            commands::status,
        )
}
