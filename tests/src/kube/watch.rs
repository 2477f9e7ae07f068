//! A watch of the API server that starts again whenever it ends.

use std::{
    error::Error,
    io::{BufRead, BufReader},
    sync::Arc,
    thread,
    time::Duration,
};

use reqwest::blocking::Response;
use serde_json::Value;

/// A running watch. Its thread ends silently once this is dropped and the cluster has stopped.
pub struct Watch {
    _running: Arc<()>,
}

impl Watch {
    /// Calls `on_event` with each event of the watch that `open` requests. After an error, it waits for `pause`.
    pub fn start(
        name: &'static str,
        pause: Duration,
        open: impl Fn() -> reqwest::Result<Response> + Send + 'static,
        on_event: impl Fn(Value) -> Result<(), Box<dyn Error>> + Send + 'static,
    ) -> Self {
        let follow = move || -> Result<(), Box<dyn Error>> {
            for line in BufReader::new(open()?.error_for_status()?).lines() {
                let event: Value = serde_json::from_str(&line?)?;
                if event["type"] == "ERROR" {
                    return Err(event["object"].to_string().into());
                }
                on_event(event)?;
            }
            Ok(())
        };
        let running = Arc::new(());
        let wanted = Arc::downgrade(&running);
        thread::spawn(move || {
            // The server ends a watch that falls behind. A new watch begins with every object, so nothing is missed,
            // and whatever failed is tried again.
            while wanted.strong_count() > 0 {
                if let Err(error) = follow()
                    && wanted.strong_count() > 0
                {
                    eprintln!("the watch of {name} starts again: {error}");
                    thread::sleep(pause);
                }
            }
        });
        Self { _running: running }
    }
}
