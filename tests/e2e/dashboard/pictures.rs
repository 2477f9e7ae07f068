//! `make screenshots`: every page, in both themes and at both widths, empty, busy and failing.

use std::{fs, path::PathBuf};

use coracle_rig::{Browser, Port, project_root, wait_for};
use serde_json::json;

use super::Ui;
use crate::{
    hooks::pod,
    manifests::{annotated, application, bare, claim, deployment, job, with_spec},
    world::{NO_SCHEDULE, World},
};

const APPS: [&str; 8] = [
    "billing", "catalog", "checkout", "gateway", "mailer", "orders", "reports", "search",
];

struct Camera {
    browser: Browser,
    url: String,
    folder: PathBuf,
}

impl Camera {
    /// Takes screenshots of the page at `path`, once it shows these words.
    fn take(&self, name: &str, path: &str, words: &str) {
        self.browser.visit(&format!("{}{path}", self.url));
        self.browser.shows("main", words);
        self.snap(name);
    }

    fn snap(&self, name: &str) {
        for (size, width, height) in [("phone", 390, 700), ("wide", 1280, 600)] {
            self.browser.resize(width, height);
            for theme in ["dark", "light"] {
                self.browser
                    .evaluate(&format!("document.documentElement.dataset.theme = '{theme}'"));
                fs::write(
                    self.folder.join(format!("{name}-{size}-{theme}.png")),
                    self.browser.screenshot(),
                )
                .unwrap();
            }
            let fits = self
                .browser
                .evaluate("document.documentElement.scrollWidth <= innerWidth");
            assert_eq!(fits, true, "{name} is wider than the {size} window");
        }
    }
}

fn write_web(world: &World, app: &str, image: &str) {
    let web = annotated(deployment(app, image), &[("sync-wave", "1")]);
    world.repo.write(&format!("{app}/web.json"), web);
}

fn write_settings(world: &World, app: &str, value: &str) {
    world.write_config_map_in(app, &format!("{app}-settings"), value);
}

fn write_job(world: &World, app: &str, phase: &str, name: &str, image: &str) {
    let hook = annotated(job(name, image), &[("hook", phase)]);
    world.repo.write(&format!("{app}/{name}.json"), hook);
}

fn commit(world: &World, message: &str, apps: &[&str]) {
    world.repo.push(message);
    for app in apps {
        world.refreshed(app);
    }
}

fn deploy(world: &World) {
    for app in APPS {
        let service = with_spec(bare("v1", "Service", app), json!({"ports": [{"port": 80}]}));
        world.write_json_in(app, &service);
        write_settings(world, app, "1");
        write_web(world, app, "shop/web:1.4.0");
    }
    let archive = annotated(claim("report-archive"), &[("sync-wave", "1")]);
    world.repo.write("reports/data.json", archive);
    world
        .write_config_map_in("checkout", "legacy-tax-rates", "1")
        .push("Release 1.4.0");
    for app in APPS {
        world.apply(&if app == "checkout" {
            world.manual_app(app)
        } else {
            world.app(app)
        });
    }
    world.coracle("app sync checkout");
    for app in APPS {
        world.settled(app);
    }
}

fn stir(world: &World) {
    write_settings(world, "checkout", "2");
    commit(world, "Raise the basket limit", &[]);
    world.coracle("app sync checkout");
    write_web(world, "checkout", "shop/web:1.5.0");
    world.repo.remove("checkout/legacy-tax-rates.yaml");
    world.write_config_map_in("checkout", "tax-rates", "2026");
    commit(world, "Move checkout to the new tax service", &["checkout"]);
    write_job(world, "orders", "PreSync", "migrate-orders", "default");
    write_job(world, "orders", "PostSync", "smoke-test", "default");
    write_web(world, "orders", "shop/never-start:2.0");
    commit(world, "Orders 2.0: split the ledger table", &["orders"]);
    write_job(world, "billing", "PreSync", "migrate-billing", "fail");
    write_settings(world, "billing", "2");
    commit(world, "Add invoice currency column", &["billing"]);
    world.repo.remove("reports/data.json");
    commit(world, "Keep reports in S3", &["reports"]);
    world.coracle("app pause mailer");
    pod(world, "orders", "Pending");
    world.says("billing", "SyncError", "");
}

#[test]
#[ignore = "it makes pictures for a person to look at: run `make screenshots`"]
fn screenshots() {
    let folder =
        std::env::var_os("SCREENSHOTS").map_or_else(|| project_root().join("target/screenshots"), PathBuf::from);
    fs::create_dir_all(&folder).unwrap();
    let mut world = World::new(NO_SCHEDULE);
    let ui = Ui::start(world.serve.cli_command());
    let mut camera = Camera {
        browser: Browser::start(),
        url: world.serve.url(),
        folder,
    };
    camera.take("empty-sign-in-serve", "/", "Sign in");
    camera.url.clone_from(&ui.url);
    camera.take("empty-sign-in-ui", "/", "Sign in");
    camera.browser.visit(&ui.link());
    camera.browser.shows("main", "No apps yet");
    camera.snap("empty-apps");
    camera.take("empty-clusters", "/clusters", "in-cluster");
    camera.take("empty-repositories", "/repositories", "No repository");

    deploy(&world);
    camera.take("empty-diff", "/apps/catalog/diff", "No difference");
    stir(&world);
    camera.browser.visit(&ui.url);
    camera.browser.shows("tr[data-key=billing]", "Failed");
    camera.browser.shows("tr[data-key=orders]", "Progressing");
    camera.snap("busy-apps");
    camera.take("empty-search", "/?q=nothing", "No app matches");
    camera.take("busy-overview", "/apps/orders", "Pods read");
    camera.take("busy-operation", "/apps/orders/operation", "Waiting");
    camera.take("busy-diff", "/apps/checkout/diff", "1.5.0");
    camera.take("busy-history", "/apps/checkout/history", "Raise");
    camera.take("busy-sync", "/apps/checkout/sync", "Prune");
    camera.take("busy-rollback", "/apps/checkout/rollback?id=0", "Roll back");
    camera.take("busy-terminate", "/apps/orders/terminate", "killed");
    camera.take(
        "busy-confirm-deletion",
        "/apps/reports/confirm-deletion",
        "report-archive",
    );
    camera.take("busy-resume", "/apps/mailer/resume", "policy");
    camera.take("failing-overview", "/apps/billing", "Pods read");
    camera.take("failing-operation", "/apps/billing/operation", "Failed");

    let dead = Port::reserve();
    world.apply(&application("wiki", &format!("{}/team/wiki.git", dead.url()), "wiki"));
    let mut far = world.app("edge");
    far["spec"]["destination"] = json!({"name": "eu-west", "namespace": "edge"});
    world.apply(&world.cluster_secret("eu-west", &format!("https://{}", dead.address())));
    world.apply(&far);
    world.says("wiki", "ComparisonError", "");
    world.says("edge", "ComparisonError", "");
    wait_for("the repository to fail", || {
        world.coracle("repo list -o json").contains("message")
    });
    camera.take("failing-apps", "/", "wiki");
    camera.take("failing-unknown", "/apps/wiki", "could not be compared");
    camera.take("failing-diff", "/apps/wiki/diff", "no diff");
    camera.take("empty-operation", "/apps/wiki/operation", "No operation");
    camera.take("empty-history", "/apps/wiki/history", "No history");
    camera.take("failing-sync", "/apps/wiki/sync", "could not be compared");
    camera.take("failing-clusters", "/clusters", "eu-west");
    camera.take("failing-repositories", "/repositories", "Failing");
    camera.take("failing-not-found", "/apps/nothing", "Not found");
    camera.browser.visit(&ui.url);
    camera.browser.shows("main", "wiki");
    world.serve.kill();
    camera.browser.shows("#contact", "Contact lost");
    camera.snap("failing-contact-lost");
    camera.take("failing-no-answer", "/apps/gateway", "No answer");
}
