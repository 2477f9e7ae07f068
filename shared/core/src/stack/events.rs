//! Reads the progress and the outcome of an operation from a stack's events.

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub id: String,
    pub logical_id: String,
    pub physical_id: String,
    pub resource_type: String,
    pub status: String,
    pub reason: String,
}

impl Event {
    fn is_of_stack(&self) -> bool {
        self.resource_type == "AWS::CloudFormation::Stack"
    }

    /// Whether it says that the stack has come to rest.
    pub fn ends_operation(&self) -> bool {
        self.is_of_stack() && !self.status.ends_with("_IN_PROGRESS")
    }

    fn is_failure(&self) -> bool {
        self.status.ends_with("_FAILED")
    }

    /// The line to show, unless the event only says that work on a resource has begun.
    pub fn line(&self) -> Option<String> {
        let Self {
            logical_id,
            status,
            reason,
            ..
        } = self;
        if self.is_failure() {
            Some(format!("{status:<18}  {logical_id}: {reason}"))
        } else {
            (self.is_of_stack() || !status.ends_with("_IN_PROGRESS")).then(|| format!("{status:<18}  {logical_id}"))
        }
    }
}

/// Returns the event that explains why an operation failed. `events` are the operation's own, oldest first.
///
/// After one resource fails, CloudFormation reports each other one that it was working on as failed too.
pub fn first_cause(events: &[Event]) -> Option<&Event> {
    let is_cancelled = |event: &Event| event.reason.starts_with("Resource ") && event.reason.ends_with(" cancelled");
    let of_resource = events
        .iter()
        .find(|event| !event.is_of_stack() && event.is_failure() && !is_cancelled(event));
    of_resource.or_else(|| {
        events
            .iter()
            .find(|event| event.is_of_stack() && !matches!(event.reason.as_str(), "" | "User Initiated"))
    })
}

/// Returns advice for the causes that users often meet.
pub fn advice(cause: &Event) -> Option<&'static str> {
    let has = |words: &str| cause.reason.contains(words);
    if has("iam:CreateRole") {
        Some(
            "you need to be allowed to create IAM roles; if your account requires a permissions boundary on them, add \
             `--parameter PermissionsBoundaryArn=ARN`",
        )
    } else if has("not authorized") || has("AccessDenied") {
        Some("CloudFormation acts with your permissions, and the guide to installing lists those that it needs")
    } else if cause.resource_type == "AWS::IAM::ManagedPolicy" && cause.status == "DELETE_FAILED" {
        Some("detach that policy from every role, user and group")
    } else {
        None
    }
}

/// Returns the last event of each resource that an update could not delete. CloudFormation still calls that a success.
pub fn undeleted(events: &[Event]) -> Vec<&Event> {
    let mut found: Vec<&Event> = Vec::new();
    for event in events {
        found.retain(|earlier| earlier.physical_id != event.physical_id);
        if event.status == "DELETE_FAILED" {
            found.push(event);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(logical_id: &str, status: &str, reason: &str) -> Event {
        let resource_type = if logical_id == "stack" {
            "AWS::CloudFormation::Stack"
        } else {
            "AWS::IAM::Role"
        };
        Event {
            logical_id: logical_id.into(),
            physical_id: logical_id.into(),
            resource_type: resource_type.into(),
            status: status.into(),
            reason: reason.into(),
            ..Event::default()
        }
    }

    #[test]
    fn the_cause_is_the_first_failure_that_is_no_cancellation() {
        let events = [
            event("stack", "CREATE_IN_PROGRESS", "User Initiated"),
            event("Queue", "CREATE_FAILED", "Resource creation cancelled"),
            event("Role", "CREATE_FAILED", "not authorized to perform: iam:CreateRole"),
            event("stack", "ROLLBACK_IN_PROGRESS", "The following resource(s) failed"),
            event("Logs", "DELETE_FAILED", "AccessDenied"),
        ];
        let cause = first_cause(&events).unwrap();
        assert_eq!(cause.logical_id, "Role");
        assert!(advice(cause).unwrap().contains("PermissionsBoundaryArn"));
    }

    #[test]
    fn without_a_failed_resource_the_stack_gives_the_cause() {
        let events = [
            event("stack", "DELETE_IN_PROGRESS", "User Initiated"),
            event("stack", "UPDATE_COMPLETE", "Delete canceled. An export is in use"),
        ];
        assert_eq!(first_cause(&events).unwrap().status, "UPDATE_COMPLETE");
        assert!(first_cause(&events[..1]).is_none());
    }

    #[test]
    fn only_the_stack_at_rest_ends_an_operation() {
        assert!(event("stack", "UPDATE_ROLLBACK_COMPLETE", "").ends_operation());
        assert!(!event("stack", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "").ends_operation());
        assert!(!event("Role", "CREATE_COMPLETE", "").ends_operation());
    }

    #[test]
    fn a_deletion_that_worked_at_a_later_try_is_not_reported() {
        let events = [
            event("Policy", "DELETE_FAILED", "first"),
            event("Bucket", "DELETE_FAILED", "not empty"),
            event("Policy", "DELETE_FAILED", "second"),
            event("Bucket", "DELETE_COMPLETE", ""),
        ];
        let reasons: Vec<_> = undeleted(&events).iter().map(|event| event.reason.as_str()).collect();
        assert_eq!(reasons, ["second"]);
    }
}
