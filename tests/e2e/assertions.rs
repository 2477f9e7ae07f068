//! Assertions that show the whole status or output when they fail.

use coracle_rig::Output;
use serde_json::Value;

use crate::replies::condition;

/// The app's first condition of this type must contain these words.
#[track_caller]
pub(crate) fn assert_condition(status: &Value, kind: &str, words: &str) {
    assert!(
        condition(status, kind).contains(words),
        "expected {words:?} in the {kind} of {status:#}"
    );
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

#[track_caller]
pub(crate) fn assert_names(text: &str, names: &[&str]) {
    assert!(
        names.iter().all(|name| text.contains(name)),
        "expected all of {names:?} in:\n{text}"
    );
}

/// The command must have exited with 1, and named the cause on standard error.
#[track_caller]
pub(crate) fn assert_failed(output: &Output, cause: &str) {
    assert!(
        output.code == 1 && output.stderr.contains(cause),
        "expected {cause:?} with {output}"
    );
}
