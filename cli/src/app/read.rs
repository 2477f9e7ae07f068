//! `app list`, `app get` and `app history`.

use anyhow::Result;
use clap::Args;
use coracle_protocol::{AppName, api::ApplicationPage};
use reqwest::Method;

use super::show;
use crate::{client::Client, output::Output};

pub(super) async fn list(client: &Client, output: Output) -> Result<()> {
    let (mut apps, mut next) = (Vec::new(), None::<String>);
    loop {
        let request = || {
            let request = client.request(Method::GET, "/applications").query(&[("brief", output.is_for_people())]);
            request.query(&[("continue", &next)])
        };
        let page: ApplicationPage = client.read(request).await?;
        apps.extend(page.items);
        next = page.next;
        if next.is_none() {
            return output.print(&apps, |apps| show::list(apps));
        }
    }
}

#[derive(Args)]
pub(crate) struct Get {
    app: AppName,
    #[command(flatten)]
    refresh: Refresh,
    #[command(flatten)]
    output: Output,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Refresh {
    /// Compare with Git and the cluster first
    #[arg(long)]
    refresh: bool,
    /// Compare first, rendering again and trusting nothing remembered
    #[arg(long)]
    pub(super) hard_refresh: bool,
}

impl Get {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let Refresh { refresh, hard_refresh } = self.refresh;
        if refresh || hard_refresh {
            client.refresh(&self.app, hard_refresh).await?;
        }
        self.output.print(&client.application(&self.app).await?, show::application)
    }
}

#[derive(Args)]
pub(crate) struct History {
    app: AppName,
    #[command(flatten)]
    output: Output,
}

impl History {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        self.output.print(&client.application(&self.app).await?.status.history, |history| show::history(history))
    }
}
