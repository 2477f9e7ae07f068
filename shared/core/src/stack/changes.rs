//! What a change set does to each resource.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Add,
    Modify,
    Replace,
    /// CloudFormation will know only during the update whether it must replace the resource.
    MayReplace,
    /// The resource leaves the stack, and is deleted unless its `DeletionPolicy` keeps it.
    Remove,
    /// The resource leaves the stack, and is deleted.
    Delete,
    /// The resource leaves the stack, and stays in the account.
    Retain,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub logical_id: String,
    pub physical_id: String,
    pub resource_type: String,
    pub effect: Effect,
    /// What a modification touches: each property by its name, and attributes such as `Tags`.
    pub targets: Vec<String>,
}

impl Effect {
    /// Reads a change's `Action`, `Replacement` and `PolicyAction`. What is not known to be harmless may replace.
    pub fn of(action: &str, replacement: &str, policy: &str) -> Self {
        match (action, replacement, policy) {
            ("Add" | "Import", ..) => Self::Add,
            ("Modify", "False", _) => Self::Modify,
            ("Modify", "True", _) => Self::Replace,
            ("Remove", _, "Retain") => Self::Retain,
            ("Remove", _, "") => Self::Remove,
            ("Remove", ..) => Self::Delete,
            _ => Self::MayReplace,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Add => "Add",
            Self::Modify => "Modify",
            Self::Replace => "Replace",
            Self::MayReplace => "May replace",
            Self::Remove => "Remove",
            Self::Delete => "Delete",
            Self::Retain => "Remove, and retain",
        }
    }
}

/// Whether a change set failed only because the stack already is what it describes. The words differ with a transform.
pub fn means_no_changes(reason: &str) -> bool {
    reason.contains("didn't contain changes") || reason.contains("No updates are to be performed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definite_answer_rules_out_a_replacement() {
        assert_eq!(Effect::of("Modify", "False", ""), Effect::Modify);
        for (action, replacement) in [("Modify", "Conditional"), ("Modify", ""), ("Dynamic", "False")] {
            assert_eq!(Effect::of(action, replacement, ""), Effect::MayReplace);
        }
    }
}
