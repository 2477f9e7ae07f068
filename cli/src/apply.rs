//! `coracle apply`.

use std::{fmt::Write as _, io::Read, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use coracle_protocol::api::{ApplyReply, ApplyRequest, Change, Document};
use serde_json::Value;

use crate::{
    client::Client,
    connection::Connection,
    output::{Output, note},
};

#[derive(Args)]
pub(crate) struct Apply {
    /// A YAML or JSON file, a directory of them, or `-` for stdin
    #[arg(
        short = 'f',
        long = "filename",
        required_unless_present = "scripts",
        value_name = "FILE|DIR|-"
    )]
    files: Vec<PathBuf>,
    /// A directory of health scripts, laid out as GROUP/KIND/health.lua. Replaces the stored scripts
    #[arg(long, value_name = "DIR")]
    scripts: Option<PathBuf>,
    /// Include subdirectories
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Validate everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

impl Apply {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let documents = read(&self.files, self.recursive)?;
        crate::scripts::check(&documents)?;
        let scripts = self.scripts.as_deref().map(crate::scripts::read_library).transpose()?;
        let request = ApplyRequest {
            documents,
            scripts,
            dry_run: self.dry_run,
            ..ApplyRequest::default()
        };
        store(connection, &request, self.output).await
    }
}

pub(crate) fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        let files = if path.as_os_str() == "-" {
            let mut bytes = Vec::new();
            let mut stdin = std::io::stdin().take(coracle_source::MAX_INPUT_BYTES as u64 + 1);
            stdin.read_to_end(&mut bytes).context("could not read stdin")?;
            vec![("stdin".to_owned(), coracle_source::read_documents("stdin", &bytes)?)]
        } else {
            coracle_source::read_path(path, recursive)?
        };
        for (origin, objects) in files {
            documents.extend(objects.into_iter().map(|object| Document {
                origin: origin.clone(),
                object,
            }));
        }
    }
    Ok(documents)
}

/// Returns the request of `cluster add` or `repo add`.
pub(crate) fn secret_request(secret: Value, upsert: bool) -> ApplyRequest {
    ApplyRequest {
        documents: vec![Document {
            origin: String::new(),
            object: secret,
        }],
        keep_stored_settings: !upsert,
        ..ApplyRequest::default()
    }
}

pub(crate) async fn store(connection: &Connection, request: &ApplyRequest, output: Output) -> Result<()> {
    show(
        &send(&connection.open().await?, request).await?,
        request.dry_run,
        output,
    )
}

pub(crate) async fn send(client: &Client, request: &ApplyRequest) -> Result<ApplyReply> {
    client.send(client.post("/definitions").json(request)).await
}

pub(crate) fn show(reply: &ApplyReply, dry_run: bool, output: Output) -> Result<()> {
    for notice in &reply.notices {
        note(format!("notice: {notice}"));
    }
    output.print(reply, |reply| {
        reply.results.iter().fold(String::new(), |mut text, result| {
            let change = match result.change {
                Change::Created => "created",
                Change::Configured => "configured",
                Change::Unchanged => "unchanged",
            };
            let dry_run = if dry_run { " (dry run)" } else { "" };
            let _ = writeln!(text, "{} {} {change}{dry_run}", result.kind.to_lowercase(), result.name);
            text
        })
    })
}
