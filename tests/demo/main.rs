//! A short demo on real programs: a push is deployed, a hand edit is undone, and a removed file is pruned.
#![expect(
    clippy::print_stdout,
    clippy::indexing_slicing,
    reason = "the story is told on stdout, and reads JSON"
)]

use std::{io, time::Instant};

use coracle_rig::{GitHost, Kube, Repo, Serve, User, Webhook, binary, project_root, tool, wait_for};

const BANNER: &str = "/api/v1/namespaces/shop/configmaps/banner";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/shop/deployments/web";

struct Demo {
    kube: Kube,
    repo: Repo,
    serve: Serve,
}

fn main() -> io::Result<()> {
    let keep = std::env::args().any(|argument| argument == "--keep");
    println!("Starting etcd, kube-apiserver, its controller manager, a Git host and `coracle serve`, all on loopback.");
    let kube = Kube::start();
    let host = GitHost::start();
    let serve = Serve::start(kube.kubeconfig(User::Coracle), &[("CORACLE_DRIFT_INTERVAL", "3s")]);
    let demo = Demo {
        kube,
        repo: host.repo("team/shop"),
        serve,
    };
    demo.tell()?;
    if keep {
        demo.invite();
        loop {
            std::thread::park();
        }
    }
    println!("\nThat is all. `make demo KEEP=1` stays up to be played with.");
    Ok(())
}

fn chapter(title: &str) {
    println!("\n== {title}");
}

impl Demo {
    fn tell(&self) -> io::Result<()> {
        chapter("An Argo CD Application is applied, unchanged");
        for entry in std::fs::read_dir(project_root().join("examples/directory"))? {
            let entry = entry?;
            self.repo.write(
                &format!("shop/{}", entry.file_name().display()),
                std::fs::read(entry.path())?,
            );
        }
        self.repo.push("Add the shop");
        let application = include_str!("application.yaml").replace("REPOSITORY", self.repo.url());
        println!("{application}\n$ coracle apply -f shop.yaml");
        print!(
            "{}",
            self.serve.cli_with_stdin(&["apply", "-f", "-"], &application).success()
        );
        self.coracle("app wait shop");
        self.coracle("app get shop");

        chapter("A push is deployed");
        let manifest = std::fs::read_to_string(self.repo.dir().join("shop/deployment.yaml"))?;
        self.repo
            .write("shop/deployment.yaml", manifest.replace("nginx:1.27", "nginx:1.28"));
        let sent = self.push("Move to nginx 1.28");
        self.kube.wait_for_object(DEPLOYMENT, |live| {
            live["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:1.28"
        });
        println!(
            "The cluster had the new image {:.2?} after the webhook.",
            sent.elapsed()
        );
        self.coracle("app wait shop");
        self.kubectl(&["get", "deployment", "web", "-o", "wide"]);

        chapter("A hand edit is undone");
        self.kubectl(&[
            "patch",
            "configmap",
            "banner",
            "-p",
            r#"{"data":{"text":"Everything free"}}"#,
            "-o",
            "jsonpath={.data}",
        ]);
        let edited = Instant::now();
        self.kube
            .wait_for_object(BANNER, |live| live["data"]["text"] != "Everything free");
        println!(
            "The drift check, which runs every 3 s here, undid it after {:.2?}.",
            edited.elapsed()
        );
        self.kubectl(&["get", "configmap", "banner", "-o", "jsonpath={.data}"]);

        chapter("A removed file is pruned");
        self.repo.remove("shop/banner.yaml");
        let sent = self.push("End the sale");
        wait_for("the banner to be pruned", || self.kube.get(BANNER).is_none());
        println!("The ConfigMap was gone {:.2?} after the webhook.", sent.elapsed());
        self.coracle("app wait shop");
        self.kubectl(&["get", "deployments,services,configmaps"]);
        self.coracle("app history shop");
        Ok(())
    }

    /// Pushes, and returns the time at which the webhook was sent.
    fn push(&self, message: &str) -> Instant {
        let push = self.repo.push(message);
        println!("$ git commit -am '{message}' && git push    # {}", push.commit);
        let sent = Instant::now();
        let status = Webhook::github(&push, self.serve.webhook_secret()).send(&self.serve.url());
        assert_eq!(status, 202, "the webhook was not accepted");
        println!("A signed GitHub webhook was answered with {status}.");
        sent
    }

    fn coracle(&self, line: &str) {
        println!("\n$ coracle {line}");
        let output = self.serve.cli(&line.split(' ').collect::<Vec<_>>());
        print!("{}", output.stderr);
        print!("{}", output.success());
    }

    fn kubectl(&self, arguments: &[&str]) {
        let quoted = arguments.iter().map(|word| {
            if word.contains('{') {
                format!("'{word}'")
            } else {
                (*word).to_owned()
            }
        });
        println!("\n$ kubectl -n shop {}", quoted.collect::<Vec<_>>().join(" "));
        println!(
            "{}",
            self.kube
                .kubectl(&[&["-n", "shop"], arguments].concat())
                .success()
                .trim_end()
        );
    }

    fn invite(&self) {
        let folder = |program: std::path::PathBuf| program.with_file_name("").display().to_string();
        chapter("It is all still running. Paste this into another terminal");
        println!(
            "export PATH=\"{}:{}:$PATH\"",
            folder(binary("coracle")),
            folder(tool("kubectl"))
        );
        println!(
            "export CORACLE_SERVER={} CORACLE_TOKEN={}",
            self.serve.url(),
            self.serve.token()
        );
        println!("export KUBECONFIG=\"{}\"", self.kube.kubeconfig(User::Tester).display());
        println!("git clone {} shop-repo && cd shop-repo", self.repo.url());
        println!("\nThen edit `shop/`, commit and push, or try:\n");
        println!("kubectl -n shop scale deployment web --replicas=5\ncoracle app get shop\ncoracle app diff shop");
        println!("\nNo container really runs: a stand-in marks Pods ready. Ctrl-C here stops and removes everything.");
    }
}
