//! A headless Firefox, driven through geckodriver.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Port, Process, canary, command, http_client, scratch_dir, string, tool, wait_for};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// Without this style sheet, Firefox's window cannot be as narrow as a phone.
const NARROW_WINDOW: &str = ":root, #nav-bar, #navigator-toolbox { min-width: 0 !important; } \
                             #navigator-toolbox { visibility: collapse !important; }";

/// A Firefox session. The browser and its driver are killed when this is dropped.
pub struct Browser {
    _driver: Process,
    session: String,
    /// The driver's port, Marionette's port, and a port where nothing listens.
    _ports: [Port; 3],
    _profile: TempDir,
}

/// Returns preferences that send all traffic except loopback to a dead proxy, with no fallback and no DNS lookups.
fn preferences(dead: &Port, prefix: &Path) -> Value {
    json!({
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1", "network.proxy.http_port": dead.number(),
        "network.proxy.ssl": "127.0.0.1", "network.proxy.ssl_port": dead.number(),
        "network.proxy.allow_bypass": false, "network.proxy.failover_direct": false,
        "network.dns.forceResolve": "127.0.0.1", "network.dns.native_https_query": false,
        "network.dns.disablePrefetch": true, "network.trr.mode": 5,
        "network.captive-portal-service.enabled": false, "network.connectivity-service.enabled": false,
        "app.update.disabledForTesting": true, "app.normandy.enabled": false,
        "datareporting.healthreport.uploadEnabled": false, "toolkit.telemetry.enabled": false,
        "dom.push.connection.enabled": false, "media.peerconnection.enabled": false,
        "dom.ipc.processPrelaunch.enabled": false,
        "security.sandbox.content.read_path_whitelist": format!("{}/fonts/", prefix.display()),
        "toolkit.legacyUserProfileCustomizations.stylesheets": true,
    })
}

#[track_caller]
fn call(request: RequestBuilder) -> Result<Value, String> {
    let response = request.send().expect("geckodriver did not answer");
    let fine = response.status().is_success();
    let mut answer = response.json::<Value>().unwrap();
    if fine {
        Ok(answer["value"].take())
    } else {
        Err(answer["value"]["message"].to_string())
    }
}

impl Browser {
    pub fn start() -> Self {
        let ports = [(); 3].map(|()| Port::reserve());
        let profile = scratch_dir("profile");
        let [port, marionette, dead] = &ports;
        let firefox = fs::canonicalize(tool("firefox")).unwrap();
        let prefix = firefox.ancestors().nth(2).unwrap();
        // Only the pinned fonts, so that pages are laid out alike on every machine.
        let fonts = format!(
            "<fontconfig><dir>{}/fonts</dir><cachedir>{}/fonts</cachedir>\
             <alias><family>system-ui</family><prefer><family>Ubuntu</family></prefer></alias>\
             <alias><family>sans</family><prefer><family>Ubuntu</family></prefer></alias>\
             <alias><family>sans-serif</family><prefer><family>Ubuntu</family></prefer></alias>\
             <alias><family>monospace</family><prefer><family>Source Code Pro</family></prefer></alias></fontconfig>",
            prefix.display(),
            profile.path().display(),
        );
        fs::write(profile.path().join("fonts.conf"), fonts).unwrap();
        fs::create_dir(profile.path().join("chrome")).unwrap();
        fs::write(profile.path().join("chrome/userChrome.css"), NARROW_WINDOW).unwrap();

        let mut driver = command(tool("geckodriver"));
        driver.args(["--host", "127.0.0.1", "--port", &port.number().to_string()]);
        driver.args(["--marionette-port", &marionette.number().to_string()]);
        driver
            .env("LD_LIBRARY_PATH", prefix.join("lib"))
            .env("FONTCONFIG_FILE", profile.path().join("fonts.conf"));
        let driver = Process::start(&mut driver);
        driver.wait_until_listening(&[port]);
        let options = json!({
            "binary": prefix.join("bin/FirefoxApp/firefox"),
            "args": ["-headless", "-profile", profile.path()],
            "prefs": preferences(dead, prefix),
        });
        let wanted = json!({"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}});
        let session =
            call(http_client().post(format!("{}/session", port.url())).json(&wanted)).expect("Firefox did not start");
        let session = format!("{}/session/{}", port.url(), session["sessionId"].as_str().unwrap());
        let browser = Self {
            _driver: driver,
            session,
            _ports: ports,
            _profile: profile,
        };
        browser.resize(1280, 800);
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Result<Value, String> {
        call(http_client().post(format!("{}{path}", self.session)).json(body))
    }

    #[track_caller]
    fn get(&self, path: &str) -> String {
        string(&call(http_client().get(format!("{}{path}", self.session))).unwrap())
    }

    #[track_caller]
    pub fn visit(&self, url: &str) {
        self.post("/url", &json!({"url": url})).unwrap();
    }

    #[track_caller]
    pub fn resize(&self, width: u32, height: u32) {
        self.post("/window/rect", &json!({"width": width, "height": height}))
            .unwrap();
        wait_for("the window's new width", || {
            let found = self.evaluate("innerWidth");
            if found == width { Ok(()) } else { Err(found) }
        });
    }

    /// The value of a JavaScript expression in the page. A promise is waited for.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            &json!({"script": format!("return ({expression})"), "args": []}),
        )
        .unwrap()
    }

    /// Retries a command until it works, since the page may change while it runs.
    #[track_caller]
    fn on(&self, using: &str, value: &str, action: &str, body: &Value) {
        wait_for(&format!("`{value}`, for {action}"), || {
            let element = self.post("/element", &json!({"using": using, "value": value}))?;
            self.post(
                &format!("/element/{}/{action}", element[ELEMENT].as_str().unwrap()),
                body,
            )
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.on("css selector", selector, "click", &json!({}));
    }

    /// Clicks the link or button whose label starts with the given text.
    #[track_caller]
    pub fn choose(&self, words: &str) {
        let path = format!("//*[self::a or self::button][starts-with(normalize-space(), '{words}')]");
        self.on("xpath", &path, "click", &json!({}));
    }

    /// Presses these keys, wherever the focus is. The protocol spells Tab `\u{e004}` and Enter `\u{e007}`.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", &json!({"actions": [keyboard]})).unwrap();
    }

    /// Returns the visible text of the first matching element, after searching it for the canary.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let text = string(&self.evaluate(&format!("document.querySelector({})?.innerText ?? ''", json!(selector))));
        canary::search("the dashboard", &text);
        text
    }

    /// Waits until the element shows these words, and returns all of its text.
    #[track_caller]
    pub fn shows(&self, selector: &str, words: &str) -> String {
        wait_for(&format!("`{selector}` to show {words:?}"), || {
            let text = self.text(selector);
            if text.contains(words) {
                Ok(text)
            } else {
                Err(self.text("body"))
            }
        })
    }

    /// Runs `meanwhile` with another tab in front.
    pub fn behind_another_tab(&self, meanwhile: impl FnOnce()) {
        let own = self.get("/window");
        self.post("/window", &self.post("/window/new", &json!({"type": "tab"})).unwrap())
            .unwrap();
        meanwhile();
        self.post("/window", &json!({"handle": own})).unwrap();
    }

    /// A PNG of the whole page.
    pub fn screenshot(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(self.get("/moz/screenshot/full")).unwrap()
    }
}
