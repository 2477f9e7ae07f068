//! Compares the account's Lambda concurrency with what the stack may use at once.

use coracle_protocol::inspect::Check;

use super::{Target, parameters::Parameters, preflight::Preflight};

const SWEEP: i64 = 1;
/// What should be left for webhooks and the API when every worker is busy.
const SPARE: i64 = 3;
/// The least that each queue's trigger accepts.
const MIN_WORKERS: i64 = 2;
/// A new account starts below AWS's default quota of 1,000. This is an increase over both.
const MIN_REQUEST: i64 = 1001;

#[derive(Clone, Copy, Debug)]
pub struct Concurrency {
    pub quota: i64,
    /// What other functions have not reserved.
    pub unreserved: i64,
}

pub fn check(target: &Target, account: Concurrency, parameters: &Parameters) -> Check {
    let count = |name| parameters.value(name).parse::<u32>().map(i64::from);
    let (Ok(urgent), Ok(scheduled)) = (count("UrgentWorkers"), count("ScheduledWorkers")) else {
        return Preflight::Concurrency.failed(
            "the numbers of workers are not whole numbers",
            "correct `UrgentWorkers` and `ScheduledWorkers`",
        );
    };
    let workers = urgent + scheduled;
    // A worker that runs a plugin waits for a second invocation.
    let has_plugins = parameters.value("EnablePlugins") == "true" || !parameters.value("PluginLayerArn").is_empty();
    let wanted = workers * (1 + i64::from(has_plugins)) + SWEEP + SPARE;
    let Concurrency { quota, unreserved } = account;
    let message =
        format!("the account can run {unreserved} more Lambda invocations at once, and the stack wants {wanted}");
    if unreserved >= wanted {
        return Preflight::Concurrency.passed(message);
    }
    let desired = MIN_REQUEST.max(quota - unreserved + wanted);
    let request = target.aws(&format!(
        "service-quotas request-service-quota-increase --service-code lambda --quota-code L-B99A9384 \
         --desired-value {desired}"
    ));
    let fewer = (unreserved - SWEEP - SPARE - MIN_WORKERS).min(urgent);
    let flags = if fewer >= MIN_WORKERS && !has_plugins {
        format!(
            "\nor use fewer workers:\n  --parameter UrgentWorkers={fewer} --parameter ScheduledWorkers={MIN_WORKERS}"
        )
    } else {
        String::new()
    };
    let remedy = format!("ask for a higher quota:\n  {request}{flags}");
    if unreserved > workers + SWEEP {
        Preflight::Concurrency.warning(format!("{message}, so it can be throttled when it is busy"), remedy)
    } else {
        Preflight::Concurrency.failed(
            format!("{message}; busy workers would shut out webhooks and the API"),
            remedy,
        )
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Passed, Warning};

    use super::*;
    use crate::stack::fixtures::{assert_check, merged, target};

    fn checked(quota: i64, unreserved: i64, given: &[(&str, &str)]) -> Check {
        check(&target(), Concurrency { quota, unreserved }, &merged(&[], given))
    }

    #[test]
    fn the_defaults_fit_a_new_account_and_no_smaller_one() {
        assert_check(&checked(10, 10, &[]), Passed, "wants 10");
        assert_check(&checked(8, 8, &[]), Warning, "UrgentWorkers=2");
        assert_check(&checked(7, 7, &[]), Failed, "--desired-value 1001 --region eu-west-1");
        assert_check(&checked(10, 10, &[("EnablePlugins", "true")]), Warning, "wants 16");
    }

    #[test]
    fn reserved_concurrency_does_not_count_and_both_remedies_are_enough() {
        let check = checked(1000, 100, &[("UrgentWorkers", "200")]);
        assert_check(&check, Failed, "--desired-value 1106");
        assert_check(&check, Failed, "UrgentWorkers=94 --parameter ScheduledWorkers=2");
        assert_eq!(checked(1106, 206, &[("UrgentWorkers", "200")]).status, Passed);
        assert_eq!(checked(1000, 100, &[("UrgentWorkers", "94")]).status, Passed);
    }
}
