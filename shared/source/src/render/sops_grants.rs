//! Gives `sops` only the keys that an app's project is granted.
//!
//! A file's list of recipients cannot be trusted, because `sops` tries every key that it has on every entry.

use aws_lc_rs::agreement::{PrivateKey, X25519};
use bech32::{Bech32, Hrp};
use coracle_core::{Json as _, spec::project::SopsKeys};
use coracle_protocol::{Fault, Secret, read_text_file};
use serde_json::Value;

use super::case_folded;
use crate::yaml;

const AGE_KEY: &str = "SOPS_AGE_KEY";
const AGE_KEY_FILE: &str = "SOPS_AGE_KEY_FILE";

/// Removes from the variables for `sops` every age identity whose recipient is not granted.
pub(super) fn with_granted_age_keys(
    granted: &SopsKeys,
    variables: Vec<(String, Secret)>,
) -> Result<Vec<(String, Secret)>, Fault> {
    if *granted == SopsKeys::All {
        return Ok(variables);
    }
    let mut kept = Vec::new();
    let mut identities = Vec::new();
    for (name, value) in variables {
        let keys = match name.as_str() {
            AGE_KEY => value.expose().to_owned(),
            AGE_KEY_FILE => read_text_file(value.expose())
                .map_err(|error| Fault::permanent(format!("could not read `{AGE_KEY_FILE}`: {error}")))?,
            _ => {
                kept.push((name, value));
                continue;
            }
        };
        let is_granted = |identity: &&str| recipient_of(identity).is_some_and(|recipient| granted.contains(&recipient));
        identities.extend(keys.split_whitespace().filter(is_granted).map(str::to_owned));
    }
    if !identities.is_empty() {
        kept.push((AGE_KEY.to_owned(), Secret::new(identities.join("\n"))));
    }
    Ok(kept)
}

/// Returns the public key of an X25519 identity. Other kinds of identity can be granted only by `*`.
fn recipient_of(identity: &str) -> Option<String> {
    let (prefix, private) = bech32::decode(identity).ok()?;
    let private = PrivateKey::from_private_key(&X25519, &private).ok();
    let public = private
        .filter(|_| prefix.to_lowercase() == "age-secret-key-")?
        .compute_public_key()
        .ok()?;
    bech32::encode::<Bech32>(Hrp::parse("age").ok()?, public.as_ref()).ok()
}

/// Whether `sops` may have the AWS credentials for this file. The credentials work for every key that the role may use,
/// so each KMS key that the file names must be granted. KMS itself checks that an entry was encrypted with the key that
/// it names.
pub(super) fn covers_kms_keys(granted: &SopsKeys, text: &str, format: &str) -> bool {
    if *granted == SopsKeys::All {
        return true;
    }
    let mut arns = Vec::new();
    if ["dotenv", "ini"].contains(&format) {
        let fields = text.lines().filter_map(|line| line.split_once(['=', ':']));
        let of_keys = fields.filter(|(name, _)| case_folded(name).contains("__map_arn"));
        arns.extend(of_keys.map(|(_, arn)| Some(arn.trim().to_owned())));
    } else {
        let Ok(documents) = yaml::read_as_written("", text.as_bytes()) else {
            return false;
        };
        let fields = documents.iter().filter_map(Value::as_object).flatten();
        fields
            .filter(|(name, _)| case_folded(name) == "sops")
            .for_each(|(_, metadata)| find_arns(metadata, &mut arns));
    }
    !arns.is_empty()
        && arns
            .iter()
            .all(|arn| arn.as_ref().is_some_and(|arn| granted.contains(arn)))
}

fn find_arns(value: &Value, arns: &mut Vec<Option<String>>) {
    for item in value.list("") {
        find_arns(item, arns);
    }
    for (name, value) in value.entries("") {
        if case_folded(name) == "arn" {
            arns.push(value.as_str().map(str::to_owned));
        }
        find_arns(value, arns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aws_credentials_are_given_only_if_every_kms_key_of_the_file_is_granted() {
        let [own, other] = ["own", "other"].map(|id| format!("arn:aws:kms:eu-west-1:111122223333:key/{id}"));
        let granted = SopsKeys::Only([own.clone()].into());
        for (format, is_covered, text) in [
            (
                "yaml",
                true,
                format!("note: {{arn: '{other}'}}\nsops: {{kms: [{{arn: '{own}'}}]}}"),
            ),
            (
                "yaml",
                false,
                format!("sops: {{kms: [{{arn: '{own}'}}, {{arn: '{other}'}}]}}"),
            ),
            (
                "yaml",
                false,
                format!("sops: {{kms: [{{arn: '{own}'}}], key_groups: [{{kms: [{{arn: '{other}'}}]}}]}}"),
            ),
            (
                "json",
                false,
                format!(r#"{{"sops": {{"kms": [{{"arn": "{own}"}}, {{"\u0041rn": "{other}"}}]}}}}"#),
            ),
            ("dotenv", true, format!("sops_kms__list_0__map_arn={own}\n")),
            (
                "ini",
                false,
                format!("[sops]\nkms__list_0__map_arn = {own}\nkms__list_1__map_arn : {other}\n"),
            ),
        ] {
            assert_eq!(covers_kms_keys(&granted, &text, format), is_covered, "{text}");
        }
    }
}
