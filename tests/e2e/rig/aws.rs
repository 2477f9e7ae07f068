use coracle_rig::{Function, GitHost, Moto, Webhook, unique};
use serde_json::json;

#[test]
fn the_table_matches_the_template() {
    let moto = Moto::shared();
    let table = json!({"TableName": moto.create_table()});
    assert_eq!(
        moto.call("dynamodb", "DescribeTable", &table)["Table"]["GlobalSecondaryIndexes"][0]["IndexName"],
        "due"
    );
    assert_eq!(
        moto.call("dynamodb", "DescribeTimeToLive", &table)["TimeToLiveDescription"]["AttributeName"],
        "ttl"
    );
}

#[test]
fn every_sender_reaches_the_queue_through_the_emulator() {
    const SECRET: &str = "whsec_Q0FOQVJZLXNpZ25pbmcta2V5LW9mLTMyLWJ5dGVzISE=";
    let moto = Moto::shared();
    let stack = moto.create_stack(SECRET);
    let function = Function::start("coracle-webhook", &stack.env);
    let path = unique("team/hooks");
    let repo = GitHost::shared().repo(&path);
    let push = repo.push("First");
    let tag = repo.annotated_tag("v1");

    for hook in [
        Webhook::github(&push, SECRET),
        Webhook::github_form(&push, SECRET),
        Webhook::gitlab(&push, SECRET),
        Webhook::gitlab(&tag, SECRET),
        Webhook::gitlab_signed(&push, SECRET),
    ] {
        assert_eq!(function.invoke(&hook.event())["statusCode"], 202, "{hook:?}");
        let batch = moto.take_batch(&stack.urgent_queue).unwrap();
        assert!(batch["Records"][0]["body"].as_str().unwrap().contains(&path), "{batch}");
    }
    assert_eq!(moto.take_batch(&stack.urgent_queue), None);
    assert_eq!(
        function
            .listeners()
            .iter()
            .map(|at| at.ip().is_loopback())
            .collect::<Vec<_>>(),
        [true; 2]
    );
}

#[test]
fn a_function_that_cannot_start_is_an_error() {
    let function = Function::start("coracle-webhook", &Moto::shared().env());
    assert!(function.try_invoke(&json!({})).is_err());
    assert!(function.log().contains("CORACLE_"), "{}", function.log());
}
