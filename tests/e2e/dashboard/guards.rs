//! Another site, or another port, can neither read the dashboard nor act through it.

use coracle_rig::{Port, http_client};

use super::{Session, Ui, answer};
use crate::{
    replies::condition,
    world::{NO_SCHEDULE, World},
};

const APP: &str = "ledger";
const PAGES: [&str; 8] = [
    "/",
    "/clusters",
    "/repositories",
    "/apps/ledger",
    "/apps/ledger/diff",
    "/apps/ledger/operation",
    "/apps/ledger/history",
    "/apps/ledger/sync",
];

fn shows_nothing_without_a_session(url: &str) {
    for path in PAGES {
        let get = || http_client().get(format!("{url}{path}"));
        let response = get().header("sec-fetch-site", "cross-site").send().unwrap();
        let header = |name| {
            response
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap().to_owned())
        };
        let policy = header("content-security-policy").unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
        assert!(!policy.contains("unsafe"));
        assert_eq!(header("referrer-policy").unwrap(), "no-referrer");
        assert_eq!(
            (header("set-cookie"), header("access-control-allow-origin")),
            (None, None)
        );
        for (wanted, (status, page)) in [(200, answer(get())), (401, answer(get().bearer_auth("wrong")))] {
            assert!(
                status == wanted && page.contains("Sign in") && !page.contains(APP),
                "{path}: {status} {page}"
            );
        }
    }
}

fn serves_only_its_own_pages(world: &World, session: &Session) {
    let (url, other) = (&session.url, Port::reserve());
    let paused = || !condition(&world.status(APP), "PausedNotice").is_empty();
    for path in PAGES {
        assert!(!session.page(path).contains("<h1>Sign in"), "{path}");
    }
    let pause = || session.post("/apps/ledger/pause");
    for refused in [
        session.get("/").header("host", "rebound.example.test"),
        session.get("/").header("host", "localhost.example.test"),
        session.get("/").header("origin", other.url()),
        session.get("/").header("sec-fetch-site", "same-site"),
        pause(),
        pause().header("origin", "null"),
        pause().header("origin", other.url()),
        pause().header("origin", url).header("sec-fetch-site", "same-site"),
        pause()
            .header("origin", "http://rebound.example.test")
            .header("host", "rebound.example.test"),
    ] {
        let (status, page) = answer(refused);
        assert!(status == 403 && !page.contains(APP), "{status} {page}");
    }
    assert_eq!(
        answer(
            http_client()
                .post(format!("{url}/apps/ledger/pause"))
                .header("origin", url)
        )
        .0,
        401
    );
    assert_eq!(answer(session.get("/apps/ledger/pause")).0, 404);
    assert!(!paused());
    assert_eq!(answer(pause().header("origin", url)).0, 303);
    assert!(paused());
    assert_eq!(answer(session.post("/apps/ledger/resume").header("origin", url)).0, 303);
    assert!(!paused());

    for path in [
        "/?page=99999999999999999999&q=%ff%00&show=x",
        "/?page=0",
        "/apps/ledger?request=../x&page=-1",
    ] {
        assert!(session.page(path).contains("<main"));
    }
    for path in ["/apps/nothing", "/apps/..%2Fx", "/apps/ledger/rollback?id=x"] {
        assert_eq!(answer(session.get(path)).0, 404, "{path}");
    }
    let api = http_client().get(format!("{}/api/v1/applications", world.serve.url()));
    assert_eq!(answer(api.bearer_auth(&session.token)).0, 401);
    let sign_out = http_client().delete(format!("{url}/session")).header("origin", url);
    assert_eq!(answer(sign_out.bearer_auth(&session.token)).0, 204);
    assert_eq!(answer(session.get("/")).0, 401);
}

#[test]
fn only_a_session_from_the_dashboards_own_origin_reads_or_acts() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("ledger", "a", "1");
    world.deploy_app(APP);
    let (ui, served) = (Ui::start(world.serve.cli_command()), world.serve.url());
    assert!(matches!(&*ui.process.listeners(), [only] if only.ip().is_loopback()));
    for url in [&ui.url, &served] {
        shows_nothing_without_a_session(url);
        assert_eq!(
            [Session::open(url, "").err(), Session::open(url, "wrong").err()],
            [Some(401); 2]
        );
    }

    let (launch, other) = (ui.launch_token(), Port::reserve());
    let from_elsewhere = http_client()
        .post(format!("{}/session", ui.url))
        .header("origin", other.url());
    assert_eq!(answer(from_elsewhere.body(launch.clone())).0, 403);
    serves_only_its_own_pages(&world, &Session::open(&ui.url, &launch).unwrap());
    assert_eq!(Session::open(&ui.url, &launch).err(), Some(401), "a link works once");
    assert!(ui.session().page("/").contains(APP), "the next link works");

    serves_only_its_own_pages(&world, &Session::open(&served, world.serve.token()).unwrap());
    let direct = Session {
        url: served,
        token: world.serve.token().to_owned(),
    };
    assert!(direct.page("/").contains(APP));
}
