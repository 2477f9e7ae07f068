//! The adapter for notifications: webhooks against a web server, and SNS and EventBridge against moto.

use std::sync::{Arc, mpsc};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use coracle_host::SystemClock;
use coracle_protocol::{Secret, Trust};
use coracle_report::{Channels, HttpCall, ProviderError, RemoteChannels, SnsMessage};
use coracle_rig::{Moto, Policy, Port, Proxy, REGION, Site, Template, Treatment, find_canary};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{providers::assert_permanent, replies::column};

const ELSEWHERE: &str = "eu-west-1";

/// `aws` is the endpoint for every AWS service.
fn send<T>(
    aws: Option<&str>,
    call: impl AsyncFnOnce(&RemoteChannels) -> Result<T, ProviderError>,
) -> Result<T, ProviderError> {
    let config = aws.map(|url| {
        let credentials = SharedCredentialsProvider::new(Credentials::new("id", "key", None, None, "test"));
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(REGION));
        config.credentials_provider(credentials).endpoint_url(url).build()
    });
    let result = Runtime::new()
        .unwrap()
        .block_on(call(&RemoteChannels::new(config, Arc::new(SystemClock))));
    result.inspect_err(|provider_error| assert_eq!(find_canary(&provider_error.fault.message), None))
}

fn publish(aws: Option<&str>, topic: &str, id: &str) -> Result<(), ProviderError> {
    let attributes = vec![("app".into(), "shop".into()), ("revision".into(), String::new())];
    let message = SnsMessage {
        subject: format!("shop\nis {}", "x".repeat(200)),
        body: id.into(),
        attributes,
    };
    send(aws, async |channels| channels.publish(topic, id, &message).await)
}

fn put_event(aws: Option<&str>, bus: &str) -> Result<(), ProviderError> {
    send(aws, async |channels| {
        channels.put_event(bus, "App Deployed", &json!({"app": "shop"})).await
    })
}

fn call(url: &str, token: &str) -> Result<Vec<u8>, ProviderError> {
    let (url, headers) = (Secret::new(url), vec![("X-Token".into(), Secret::new(token))]);
    let call = HttpCall {
        method: "put".into(),
        url,
        headers,
        body: b"text".into(),
        trust: Trust::default(),
    };
    send(None, async |channels| channels.call(&call).await)
}

#[test]
fn a_webhook_gets_the_request_unchanged_and_is_not_quoted_in_errors() {
    let (service, (seen, calls)) = (Proxy::to_moto(Moto::shared()), mpsc::channel());
    service.rule(move |call| {
        seen.send(format!(
            "{} {} {} {}",
            call.method,
            call.uri,
            call.header("x-token"),
            call.text()
        ))
        .unwrap();
        Treatment::Answer(400, json!({"error": format!("cannot take {}", call.uri)}))
    });
    assert_permanent(
        call(&format!("{}/CANARY?a=b", service.url()), "CANARY-token"),
        "HTTP 400",
    );
    assert_eq!(
        calls.try_iter().collect::<Vec<_>>(),
        ["PUT /CANARY?a=b CANARY-token text"]
    );
}

#[test]
fn a_webhooks_answer_says_whether_to_try_again() {
    let (site, closed) = (Site::start(), Port::reserve());
    let answer = |status| call(&site.fail("CANARY", status).url("CANARY"), "").unwrap_err();
    let kinds = [404, 429, 500]
        .map(answer)
        .map(|it| (it.fault.transient, it.retry_after.map(|wait| wait.as_secs())));
    assert_eq!(kinds, [(false, None), (true, Some(60)), (true, None)]);
    assert!(
        call(&format!("{}/CANARY", closed.url()), "")
            .unwrap_err()
            .fault
            .transient
    );

    site.redirect("old", &site.url("CANARY"));
    assert_permanent(call(&site.url("old"), ""), "redirects are not followed");
    assert_eq!(site.visits().last().unwrap().path, "old");
    assert_eq!(
        call(&site.put("big", vec![0; 1 << 20]).url("big"), "").unwrap().len(),
        256 << 10
    );
    assert_permanent(call("CANARY", ""), "not an HTTP(S) URL");
    assert_permanent(call(&site.url("big"), "CANARY\n"), "the header `x-token`");
}

#[test]
fn a_message_reaches_a_topic_of_another_region_and_a_fifo_topic_drops_its_repeat() {
    let moto = Moto::shared();
    let url = moto.url();
    let (topic, queue) = moto.create_topic(ELSEWHERE, false);
    publish(Some(&url), &topic, "one").unwrap();
    let notices = moto.take_notices(REGION, &queue);
    assert_eq!((notices.len(), &notices[0]["Message"]), (1, &json!("one")));
    assert_eq!(notices[0]["Subject"], format!("shop is {}", "x".repeat(91)));
    assert_eq!(
        notices[0]["MessageAttributes"],
        json!({"app": {"Type": "String", "Value": "shop"}})
    );

    let (fifo, queue) = moto.create_topic(REGION, true);
    for id in ["the first é", "the first é", "the second"] {
        publish(Some(&url), &fifo, id).unwrap();
    }
    let notices = json!(moto.take_notices(REGION, &queue));
    assert_eq!(column(&notices, "Message"), ["the first é", "the second"]);
    assert_permanent(publish(Some(&url), &format!("{topic}-gone"), "one"), "NotFound");
    assert_permanent(publish(Some(&url), "deploys", "one"), "is not an SNS topic's ARN");
    assert_permanent(publish(None, &topic, "one"), "started without AWS");
}

#[test]
fn an_event_reaches_a_bus_by_its_name_or_by_its_arn() {
    let moto = Moto::shared();
    let url = moto.url();
    for region in [REGION, ELSEWHERE] {
        let (arn, queue) = moto.create_bus(region);
        put_event(
            Some(&url),
            if region == REGION {
                arn.rsplit('/').next().unwrap()
            } else {
                &arn
            },
        )
        .unwrap();
        let events = moto.take_notices(region, &queue);
        let told: Vec<_> = events
            .iter()
            .map(|it| json!([it["source"], it["detail-type"], it["detail"]]))
            .collect();
        assert_eq!(told, [json!(["coracle", "App Deployed", {"app": "shop"}])]);
    }
    assert_permanent(put_event(None, "default"), "started without AWS");
}

#[test]
fn an_entry_that_eventbridge_refuses_is_a_fault_although_the_answer_is_200() {
    let aws = Proxy::to_moto(Moto::shared());
    let refused = |code: &'static str| {
        let answer = json!({"FailedEntryCount": 1, "Entries": [{"ErrorCode": code, "ErrorMessage": "no"}]});
        aws.rule(move |_| Treatment::Answer(200, answer.clone()));
        put_event(Some(aws.url()), "default")
    };
    for code in ["ThrottlingException", "InternalFailure"] {
        assert!(refused(code).unwrap_err().fault.transient, "{code}");
    }
    assert_permanent(refused("MalformedDetail"), "MalformedDetail: no");
    assert_permanent(refused("AccessDeniedException"), "the stack's `EventBusArns`");
}

#[test]
fn reconcile_may_send_only_to_the_topics_and_buses_that_the_stack_lists() {
    let (moto, aws) = (Moto::shared(), Proxy::to_moto(Moto::shared()));
    let ((topic, _), (bus, _)) = (moto.create_topic(REGION, false), moto.create_bus(REGION));
    let (seen, needs) = mpsc::channel();
    aws.rule(move |call| {
        seen.send(coracle_rig::Need::of(call)).unwrap();
        Treatment::Pass
    });
    publish(Some(aws.url()), &topic, "one").unwrap();
    put_event(Some(aws.url()), bus.rsplit('/').next().unwrap()).unwrap();
    let needs: Vec<_> = needs.try_iter().flatten().collect();

    let policy = |parameters: &[(&str, &str)]| Policy::of_function(&Template::with(parameters), "ReconcileFunction");
    let (plain, listed) = (policy(&[]), policy(&[("SnsTopicArns", &topic), ("EventBusArns", &bus)]));
    assert!(
        needs.iter().all(|need| listed.allows(need) && !plain.allows(need)),
        "{needs:?}"
    );
    let added: Vec<_> = listed
        .grants()
        .into_iter()
        // SNS itself calls KMS, for an encrypted topic.
        .filter(|grant| !plain.grants().contains(grant) && !grant.0.starts_with("kms:"))
        .collect();
    assert_eq!(
        added,
        needs
            .iter()
            .map(|need| (&*need.action, &*need.resource))
            .collect::<Vec<_>>()
    );
    assert_eq!(added.len(), 2);
}
