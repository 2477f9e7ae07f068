//! `coracle export`.

use anyhow::Result;
use clap::Args;
use coracle_core::spec::parameters::is_masked;
use coracle_protocol::api::ExportPage;
use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::{
    client::{Client, status_of},
    connection::Connection,
    output::{data, json, note},
    render::Format,
};

#[derive(Args)]
pub(crate) struct Export {
    /// Output format: a YAML stream or a JSON List
    #[arg(short, long, value_enum, default_value = "yaml", value_name = "FORMAT")]
    output: Format,
}

impl Export {
    /// Prints nothing until every page is read, so that a partial export cannot be mistaken for a complete one.
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let ExportPage {
            items: documents,
            notices,
            ..
        } = read(&connection.open().await?).await?;
        for notice in &notices {
            note(format!("notice: {notice}"));
        }
        match self.output {
            Format::Yaml => self.output.print(&documents),
            Format::Json => data(&json(&json!({"apiVersion": "v1", "kind": "List", "items": documents}))?),
        }
    }
}

/// Reads the whole export into one page. Secret parameters are masked unless the caller is an administrator.
pub(crate) async fn read(client: &Client) -> Result<ExportPage> {
    let masked = all_pages(client, Method::GET, "/export").await?;
    if !masked.items.iter().any(is_masked) {
        return Ok(masked);
    }
    match all_pages(client, Method::POST, "/export/unmasked").await {
        Err(error) if status_of(&error) == Some(StatusCode::FORBIDDEN) => Ok(masked),
        unmasked => unmasked,
    }
}

async fn all_pages(client: &Client, method: Method, path: &str) -> Result<ExportPage> {
    let mut all = ExportPage::default();
    loop {
        let page: ExportPage = client
            .read(|| client.request(method.clone(), path).query(&[("continue", &all.next)]))
            .await?;
        all.items.extend(page.items);
        all.notices.extend(page.notices);
        all.next = page.next;
        if all.next.is_none() {
            return Ok(all);
        }
    }
}
