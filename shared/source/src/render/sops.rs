//! Decrypts SOPS files with the `sops` program.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::{
    Json as _,
    spec::project::{SOPS_KEYS, SopsKeys},
};
use coracle_protocol::Fault;
use serde_json::Value;

use super::{
    Context, case_folded,
    objects::any_string,
    program::{Exit, Program},
    scratch::{Inputs, Scratch},
    sops_grants,
};
use crate::{read_documents, yaml};

const CIPHER: &str = "ENC[AES256_GCM,data:";
/// This kind must reach the cluster encrypted, because its operator holds the key.
const OPERATORS_KIND: &str = "SopsSecret";
/// A file can name key services at any address. Each variable makes one type of service fail before it connects.
const OTHER_SERVICES_OFF: [(&str, &str); 5] = [
    ("SOPS_HC_VAULT_ALLOWLIST", "none"),
    ("AZURE_TOKEN_CREDENTIALS", "none"),
    ("GOOGLE_CREDENTIALS", "none"),
    ("SOPS_GPG_EXEC", "/dev/null"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];
/// No variable disables this service, so its keys are renamed to a name that `sops` ignores.
const HUAWEI_KEYS: &str = "hckms";

/// Returns the `sops` name for an encrypted file's format, or `None` for any other file.
pub(super) fn format(name: &str, bytes: &[u8]) -> Option<&'static str> {
    let text = yaml::decode(bytes).ok().filter(|text| text.contains(CIPHER))?;
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    if has_line("sops_mac=") {
        return Some("dotenv");
    } else if has_line("[sops]") {
        return Some("ini");
    }
    let documents = read_documents(name, bytes).ok()?;
    let first = documents.first().filter(|first| !is_for_operator(first))?;
    // Also check the text, because parsing flattens a List and drops its `sops` field.
    let is_marked = first.pointer("/sops/mac").is_some() || has_line("sops:");
    let is_json = text.trim_start().starts_with('{');
    is_marked.then_some(match name.rsplit_once('.') {
        _ if !is_json => "yaml",
        Some((_, "json")) => "json",
        _ if is_opaque(first) => "binary",
        _ => "json",
    })
}

/// Whether the file was encrypted as a whole, so that nothing shows what it contains.
pub(super) fn is_opaque(document: &Value) -> bool {
    document
        .as_object()
        .is_some_and(|map| map.len() == 2 && map.contains_key("sops") && map.get("data").is_some_and(Value::is_string))
}

fn is_for_operator(object: &Value) -> bool {
    object.text("/kind") == OPERATORS_KIND
}

pub(super) fn holds_ciphertext(object: &Value) -> bool {
    fn is_cipher(text: &str) -> bool {
        text.split(CIPHER).skip(1).any(|rest| {
            rest.split(']')
                .next()
                .is_some_and(|value| value.contains(",iv:") && value.contains(",tag:"))
        })
    }
    let encoded = object.entries("/data").chain(object.entries("/binaryData"));
    let mut decoded =
        encoded.filter_map(|(_, value)| BASE64_STANDARD.decode(value.as_str()?.replace(['\r', '\n'], "")).ok());
    !is_for_operator(object)
        && (object.pointer("/sops/mac").is_some()
            || any_string(object, &is_cipher)
            || decoded.any(|bytes| is_cipher(&String::from_utf8_lossy(&bytes))))
}

fn without_huawei_keys(text: String) -> Result<String, Fault> {
    let rename = |text: String, end| text.replace(&format!("{HUAWEI_KEYS}{end}"), &format!("unused{end}"));
    let text = [":", "\":", "__"].into_iter().fold(text, rename);
    // Go also accepts the name escaped, or in another case.
    let parsed = Value::from(yaml::read_as_written("", text.as_bytes()).unwrap_or_default());
    let folded = case_folded(&format!("{parsed} {text}"));
    if ["\":", "__"]
        .iter()
        .any(|end| folded.contains(&format!("{HUAWEI_KEYS}{end}")))
    {
        return Err(Fault::permanent(format!(
            "its `{HUAWEI_KEYS}` keys are not written as `sops` writes them"
        )));
    }
    Ok(text)
}

pub(super) fn decrypt(bytes: &[u8], format: &str, context: &Context<'_>) -> Result<Vec<u8>, Fault> {
    let text = without_huawei_keys(
        yaml::decode(bytes)
            .map_err(|parse_error| parse_error.in_file("it"))?
            .replace("\r\n", "\n"),
    )?;
    let kms = text.contains(":kms:");
    if !kms && !text.contains("AGE ENCRYPTED FILE") {
        return Err(Fault::permanent(
            "it is encrypted for neither an age key nor an AWS KMS key",
        ));
    }
    let granted = context.credentials.sops_keys();
    let kms = kms && sops_grants::covers_kms_keys(&granted, &text, format);
    let variables = context.caller().wait(context.credentials.sops_variables(kms))?;
    let variables = sops_grants::with_granted_age_keys(&granted, variables)?;
    let variables = variables
        .iter()
        .map(|(name, value)| (name.as_str(), value.expose()))
        .chain(OTHER_SERVICES_OFF);
    let mut scratch = Scratch::new(&Inputs::default(), context.caller())?;
    let file = scratch.write("encrypted", text.as_bytes())?;
    let types = ["input", "output"].map(|side| format!("--{side}-type={format}"));
    let arguments = ["--config=/dev/null", "decrypt", "--decryption-order=age,kms"].map(str::to_owned);
    let sops = Program::find("sops")?
        .arguments(arguments.into_iter().chain(types).chain([file]))
        .variables(variables);
    match sops.run(&scratch, context.caller())? {
        Exit::Success(plain) => Ok(plain),
        Exit::Failure { unredacted } => Err(explain(&unredacted, &granted)),
    }
}

/// `sops` can quote decrypted text, so its stderr is never passed on.
fn explain(stderr: &str, granted: &SopsKeys) -> Fault {
    let said = stderr
        .split(|c: char| c.is_whitespace() || c == '|')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if !says(&["Failed to get the data key"]) {
        Fault::permanent("it is damaged, or was edited without `sops`")
    } else if says(&["AccessDenied"]) {
        Fault::permanent(
            "KMS denied Coracle access to its key; list the key in the stack's `SopsKeyArns`, by its key ARN and not an \
             alias; another account's key must also allow the stack's output `ReconcileRoleArn`",
        )
    } else if says(&[
        "request send failed",
        "Throttling",
        "StatusCode: 5",
        "deadline exceeded",
    ]) {
        Fault::transient("KMS did not answer")
    } else if *granted != SopsKeys::All {
        Fault::permanent(format!(
            "the app's project is granted no key that opens it; list one of its age recipients, or all of its KMS keys, in \
             the project's annotation `{SOPS_KEYS}`"
        ))
    } else {
        Fault::permanent(
            "none of its keys is available: Coracle has the age keys in `SOPS_AGE_KEY`, and the KMS keys that its role may use",
        )
    }
}
