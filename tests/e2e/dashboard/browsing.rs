//! A person at a real browser. One test, since Firefox is slow to start.

use coracle_rig::{Browser, wait_for};
use serde_json::json;

use super::Ui;
use crate::{
    hooks::pod,
    manifests::{RBAC, bare, claim, deployment, job, secret_with},
    policy::edit_by_hand,
    world::{NO_SCHEDULE, World},
};

const MARKUP: &str = "<img src=x class=planted onerror=\"window.planted=1\">";
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

#[track_caller]
fn shows_as_text(browser: &Browser, selector: &str, words: &str) {
    browser.shows(selector, &format!("{words}{MARKUP}"));
    assert_eq!(
        browser.evaluate("[document.querySelectorAll('.planted').length, 'planted' in window]"),
        json!([0, false])
    );
}

/// `shop` has drifted, `blog` is Synced and Healthy, and `broken` cannot be rendered.
fn prepare(world: &World) {
    world.write_config_map("a", "from-git");
    world.write_config_map("old", "1");
    world.write_object(&deployment("web", "nginx"));
    // A Role is one of the few kinds whose name may hold markup.
    world.repo.write(
        "shop/role.json",
        bare(RBAC, "Role", &format!("role{MARKUP}")).to_string(),
    );
    world.write_object(&secret_with("key", json!({"key": "CANARY-1"})));
    world.write_config_map_in("blog", "b", "1");
    world.write_json_in("blog", &claim("data"));
    world.repo.push("first");
    let mut broken = world.app("broken");
    broken["spec"]["source"]["path"] = format!("nowhere{MARKUP}").into();
    let mut shop = world.manual_app("shop");
    shop["metadata"]["labels"] = json!({"team": "payments"});
    for app in [shop, world.app("blog"), broken] {
        world.apply(&app);
    }
    world.coracle("app sync shop");
    world.settled("blog");
    world.write_object(&secret_with("key", json!({"key": "CANARY-2"})));
    world.repo.remove("shop/old.yaml").push(&format!("Drop {MARKUP}"));
    edit_by_hand(world, "a", "by-hand");
    world.refreshed("shop");
}

fn finds_the_drifted_app(browser: &Browser) {
    shows_as_text(browser, "tr[data-key=broken]", "nowhere");
    assert_eq!(browser.evaluate("[location.hash, document.cookie]"), json!(["", ""]));
    browser.press(TAB);
    assert_eq!(browser.text(":focus"), "Skip to content");
    browser.press(&format!("{ENTER}/payments"));
    wait_for("the search", || browser.evaluate("location.search") == "?q=payments");
    assert!(!browser.text("#apps").contains("blog"));
    assert_eq!(browser.evaluate("document.activeElement.value"), "payments");
    browser.shows("tr[data-key=shop]", "Out of sync");
    shows_as_text(browser, "tr[data-key=shop]", "Drop ");
    browser.choose("shop");
    shows_as_text(browser, "#objects", "role");
    browser.shows("#why", "differs from Git");
    browser.shows("#objects .depth-2", "Pod web-");
    browser.choose("Diff");
    browser.shows("[data-key$='/a'] .del", "by-hand");
    browser.shows("[data-key$='/a'] .ins", "from-git");
    browser.shows("#changes", "Secret key");
}

fn updates_do_not_disturb_the_reader(browser: &Browser, world: &World) {
    browser.resize(1280, 300);
    browser.click("[data-key$='/key'] summary");
    let place = "[scrollY, document.activeElement.innerText, document.querySelector('[data-key$=\"/key\"]').open]";
    let before = browser.evaluate(place);
    assert!(before[0] != 0 && before[2] == false, "{before}");
    edit_by_hand(world, "a", "by-foot");
    world.refreshed("shop");
    browser.shows("[data-key$='/a'] .del", "by-foot");
    assert_eq!(browser.evaluate(place), before);
    browser.resize(1280, 800);
}

fn syncs_only_what_was_shown(browser: &Browser, world: &World) {
    browser.choose("Sync…");
    browser.shows("#deletions", "/old");
    browser.shows("#changes", "by-foot");
    world.write_config_map("late", "1").push(&format!("Add {MARKUP}"));
    browser.click("#confirm button");
    browser.shows("#changed", "Nothing was done");
    browser.shows("#changes", "ConfigMap late");
    world.assert_value("a", "by-foot");
    assert_eq!(world.value("late"), None);

    browser.click("input[name=prune]");
    browser.click("#confirm button");
    browser.shows("#waves", "Deleted");
    browser.shows("#outcome", "Succeeded");
    browser.shows("#status", "Synced");
    world.assert_value("a", "from-git");
    assert_eq!(world.value("old"), None);
    browser.choose("History");
    shows_as_text(browser, "#history", "Add ");
}

fn terminates_a_waiting_operation(browser: &Browser, world: &World) {
    world.write_hook("PreSync", job("migrate", "run-forever"));
    world.write_config_map("a", "later").push("Migrate");
    browser.choose("Refresh");
    browser.shows(".facts", "Migrate");
    browser.choose("Sync…");
    browser.click("#confirm button");
    let running = pod(world, "migrate", "Running");
    browser.shows("#outcome", "migrate");
    browser.shows("#deadline", "in 1");
    assert!(browser.shows("#waves li", "Waiting").contains("PreSync"));
    browser.shows("#waves li + li", "Pending");
    browser.choose("Terminate…");
    browser.shows("#confirm", "killed");
    assert_eq!(world.status("shop")["operationState"]["phase"], "Running");
    browser.click("#confirm button");
    browser.shows("#outcome", "Terminated");
    world.wait_until_gone("pods", &running);
    world.assert_value("a", "from-git");
}

fn rolls_back(browser: &Browser, world: &World) {
    browser.choose("History");
    browser.click("#history tr[data-key='0'] a");
    browser.shows("#deletions", "/late");
    browser.shows("#changes", "ConfigMap old");
    browser.click("#confirm button");
    browser.shows("#outcome", "Succeeded");
    assert!(
        world.value("old").is_some() && world.value("late").is_some(),
        "no prune was asked for"
    );
}

fn confirms_a_deletion(browser: &Browser, world: &World) {
    world.repo.remove("blog/data.json").push("Drop the volume");
    world.refreshed("blog");
    browser.choose("Apps");
    browser.choose("blog");
    browser.choose("Confirm deletion…");
    browser.shows("#confirm", &format!("PersistentVolumeClaim {}/data", world.namespace));
    browser.click("#confirm button");
    world.wait_until_gone("persistentvolumeclaims", "data");
    browser.shows("#waves", "Deleted");
}

fn rests_while_hidden(browser: &Browser, other: &str) {
    let record = "addEventListener('visibilitychange', () => (window.states ??= []).push(document.documentElement.dataset.state))";
    browser.shows("#pulse", "Live");
    browser.evaluate(record);
    browser.behind_another_tab(|| {
        // The same host on another port shares cookies, and must not share the session.
        browser.visit(other);
        browser.shows("h1", "Sign in");
        assert_eq!(
            browser.evaluate("[localStorage.length, document.cookie]"),
            json!([0, ""])
        );
    });
    browser.shows("#pulse", "Live");
    assert_eq!(browser.evaluate("window.states[0]"), "resting");
}

#[test]
fn a_person_finds_drift_reads_its_diff_syncs_and_terminates_and_markup_stays_text() {
    let mut world = World::new(NO_SCHEDULE);
    prepare(&world);
    let (ui, browser) = (Ui::start(world.serve.cli_command()), Browser::start());
    browser.visit(&ui.link());
    finds_the_drifted_app(&browser);
    updates_do_not_disturb_the_reader(&browser, &world);
    syncs_only_what_was_shown(&browser, &world);
    terminates_a_waiting_operation(&browser, &world);
    rolls_back(&browser, &world);
    confirms_a_deletion(&browser, &world);
    rests_while_hidden(&browser, &world.serve.url());

    world.serve.kill();
    browser.shows("#contact", "Contact lost");
    assert_eq!(
        (browser.text("#pulse"), browser.text("h1")),
        ("Not live".into(), "blog".into())
    );
    world.serve.restart();
    browser.shows("#pulse", "Live");
    assert_eq!(browser.text("#contact"), "");

    browser.visit(&format!("{}/repositories", world.serve.url()));
    browser.click("input[name=token]");
    browser.press(&format!("{}{ENTER}", world.serve.token()));
    browser.shows("#repositories", "Reachable");
    browser.choose("Sign out");
    browser.shows("h1", "Sign in");
}
