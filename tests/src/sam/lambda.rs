//! Lambda's Invoke call, as `sam local start-lambda` serves it.

use serde_json::Value;

use crate::{TIMEOUT, function::read_answer, http_client};

pub(super) struct Lambda {
    pub(super) url: String,
}

impl Lambda {
    /// The answer of the template's resource `function`, or what SAM said of its failure.
    pub(super) fn invoke(&self, function: &str, event: &Value) -> Result<Value, String> {
        let url = format!("{}/2015-03-31/functions/{function}/invocations", self.url);
        // The first invocation waits for its image too.
        let response = http_client().post(url).json(event).timeout(TIMEOUT * 5).send();
        let response = response.map_err(|error| format!("{function} did not answer: {error:?}"))?;
        read_answer(response.status(), &response.text().unwrap_or_default())
            .map_err(|failure| format!("{function} failed with {failure}"))
    }
}
