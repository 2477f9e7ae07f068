//! Go's `text/template` with Sprig's functions, as in Argo CD's ApplicationSets.

mod format;
mod functions;
mod lex;
mod literal;
mod parse;
mod quoting;
mod run;
#[cfg(test)]
mod tests;
mod value;
mod yaml;

use quoting::Quoting;
use run::MissingKey;
use value::Value;

use crate::limits;

type Result<T> = std::result::Result<T, String>;

const QUOTED_CHARS: usize = 60;

/// Runs [`crate::Scripts::expand`] in this process, with no time or memory limit. Use it only for trusted templates.
pub fn expand_here(texts: &[String], data: &serde_json::Value, options: &[String]) -> Result<Vec<String>> {
    expand(texts, data, options, |_| {})
}

/// Calls `begin` with each template's name before expanding it, so that the caller can name a template that it has to
/// stop.
pub(crate) fn expand(
    texts: &[String],
    data: &serde_json::Value,
    options: &[String],
    begin: impl Fn(&str),
) -> Result<Vec<String>> {
    let (escapes, options): (Vec<_>, Vec<_>) = options.iter().partition(|option| *option == "escape=json");
    let quoting = if escapes.is_empty() {
        Quoting::Off
    } else {
        Quoting::Start
    };
    let missing = options
        .iter()
        .try_fold(MissingKey::Invalid, |_, option| MissingKey::parse(option))?;
    let mut room = limits::TEMPLATE_BYTES;
    let one = |text: &String| {
        if !text.contains("{{") {
            return Ok(text.clone());
        }
        let name = name(text);
        begin(&name);
        // `set` and `merge` change maps in place, so each template gets its own copy of the data.
        let output = run::expand(text, &Value::parameters(data), (missing, quoting), room, 0);
        let output = output.map_err(|cause| format!("{name}: {cause}"))?;
        room -= output.len();
        Ok(output)
    };
    texts.iter().map(one).collect()
}

fn name(text: &str) -> String {
    let line = coracle_protocol::single_spaced(text);
    let start: String = line.chars().take(QUOTED_CHARS).collect();
    format!(
        "the template `{start}{}`",
        if start.len() < line.len() { "…" } else { "" }
    )
}

fn too_large() -> String {
    format!("the result is over the limit of {} MiB", limits::TEMPLATE_BYTES >> 20)
}

/// Checks the size limit. Call this before allocating anything whose size a template controls.
fn affordable(count: usize, bytes_each: usize) -> Result<usize> {
    if count.saturating_mul(bytes_each) > limits::TEMPLATE_BYTES {
        Err(too_large())
    } else {
        Ok(count)
    }
}
