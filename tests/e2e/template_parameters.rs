//! The template refuses the values that the functions could not start with.

use std::time::Duration;

use coracle_protocol::{ProxyUrl, SecretArn, Settings};
use coracle_rig::Template;
use coracle_webhook::HostAliases;
use regex_lite::Regex;
use serde_json::Value;

const MAX_ENVIRONMENT_BYTES: usize = 4096;
/// More than the URL or the ARN of any queue, secret, function or bucket that CloudFormation names.
const GENERATED_BYTES: usize = 160;
/// Nothing is checked more often than the sweep runs.
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);
const PLUGINS: (&str, &str) = ("EnablePlugins", "true");
const SECRET: &str = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:coracle/key-AbCdEf";

/// Returns a function that says whether CloudFormation accepts a value for the parameter.
fn admits(name: &str) -> impl Fn(&str) -> bool + use<> {
    let parameter = Template::parameter(name);
    assert!(parameter["ConstraintDescription"].is_string(), "{name}");
    // CloudFormation matches the pattern against the whole value.
    let pattern = Regex::new(&format!("^(?:{})$", parameter["AllowedPattern"].as_str().unwrap())).unwrap();
    assert!(pattern.is_match(parameter["Default"].as_str().unwrap()), "{name}");
    let longest = parameter["MaxLength"].as_u64().unwrap_or(u64::MAX);
    move |text| text.len() as u64 <= longest && pattern.is_match(text)
}

#[track_caller]
fn assert_agrees(name: &str, texts: &[impl AsRef<str>], function_accepts: impl Fn(&str) -> bool) {
    let admits = admits(name);
    let texts = || texts.iter().map(AsRef::<str>::as_ref);
    for text in texts() {
        assert_eq!(admits(text), function_accepts(text), "{name}={text}");
    }
    let admitted = texts().filter(|text| admits(text)).count();
    assert!(admitted > 0 && admitted < texts().count(), "{name}");
}

fn is_setting(variable: &str, text: &str) -> bool {
    Settings::read(|asked| (asked == variable).then(|| text.to_owned())).is_ok()
}

fn ports() -> impl Iterator<Item = u32> {
    (1..70).map(|step| step * 997).chain([1, 65_535, 65_536, 100_000])
}

fn environments(parameters: &[(&str, &str)]) -> Vec<Value> {
    let functions = Template::with(parameters).all("AWS::Lambda::Function").into_values();
    functions
        .map(|mut one| one["Environment"]["Variables"].take())
        .collect()
}

#[test]
fn durations_and_the_namespace() {
    let mut texts = Vec::new();
    for (unit, day) in [("", 86_400), ("s", 86_400), ("m", 1440), ("h", 24)] {
        let numbers = (0..=100)
            .chain((1..=100).map(|step| step * 997))
            .chain(day - 1..=day + 1);
        texts.extend(numbers.map(|number: u32| format!("{number}{unit}")));
    }
    let in_several_units = "1h30m 2m30s 1h5s 3m0s 23h59m59s 24h0m0s 1439m59s 0h0m0s 24h1s 23h61m 1440m1s 5m1h 1m1m";
    let malformed = "often 1d m -3m 1h30 99999999999999999999s";
    texts.extend(
        in_several_units
            .split(' ')
            .chain(malformed.split(' '))
            .map(str::to_owned),
    );
    assert_agrees("DriftInterval", &texts, |text| {
        Settings::read(|asked| (asked == "CORACLE_DRIFT_INTERVAL").then(|| text.to_owned()))
            .is_ok_and(|settings| settings.drift_interval >= SWEEP_INTERVAL)
    });
    assert_agrees("SyncTimeout", &texts, |text| is_setting("CORACLE_SYNC_TIMEOUT", text));

    let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
    let names = [
        "a",
        "argo-cd",
        "Argo",
        "a.b",
        "-a",
        "a-",
        longest.as_str(),
        too_long.as_str(),
    ];
    assert_agrees("ControlNamespace", &names, |text| is_setting("CORACLE_NAMESPACE", text));
}

#[test]
fn host_aliases() {
    let mut texts = Vec::from(
        [
            "",
            "ssh.test=git.test",
            "SSH.test:2222=git.test, old_git.test = 10.0.0.1,",
            ",a=b,,c=d",
            "git.test",
            "=git.test",
            "a=b=c",
            "a=b c=d",
            "a=b;c=d",
            "-a=b",
            "a:=b",
            "a:ssh=b",
            "*.test=b",
            "https://a.test=b.test",
            "git@a.test=b.test",
            "a.test/team=b.test",
        ]
        .map(str::to_owned),
    );
    texts.extend(ports().flat_map(|port| [format!("a:{port}=b"), format!("a=b:{port}")]));
    texts.extend([253, 600].map(|length| format!("{}=b", "a".repeat(length))));
    assert_agrees("HostAliases", &texts, |text| text.parse::<HostAliases>().is_ok());
}

#[test]
fn the_proxy() {
    let hosts = "proxy proxy.test/ Proxy_1.test. 10.0.0.255 10.0.0.256 10.0.0.1.2 proxy.1 proxy.0x1 a%b a|b proxy:http \
        proxy/path proxy?a :3128";
    let mut texts: Vec<_> = hosts.split(' ').map(|host| format!("http://{host}")).collect();
    texts.extend(ports().map(|port| format!("https://proxy.test:{port}")));
    assert_agrees("ProxyUrl", &texts, |text| text.parse::<ProxyUrl>().is_ok());

    // The function would start with these. It cannot call AWS through the first, and every viewer could read the second.
    let admits_url = admits("ProxyUrl");
    assert!(!admits_url("socks5://proxy.test") && !admits_url("http://me:word@proxy.test"));
    let admits_list = admits("NoProxy");
    assert!(admits_list("*.a.test, .b.test:8443,10.0.0.0/8,[::1]:443") && !admits_list("a.test;b.test"));
}

#[test]
fn the_secrets() {
    let is_arn = |text: &str| matches!(SecretArn::find(text), Ok(Some(_)));
    let mut texts = vec![
        SECRET.to_owned(),
        SECRET.replace("aws:", "aws-us-gov:").replace("eu-", "us-gov-"),
        SECRET.replace("secretsmanager", "ssm"),
        SECRET.replace("eu-west-1", ""),
        SECRET.replace("1111", "111"),
        SECRET.replace("key", "*"),
        "coracle/key".to_owned(),
    ];
    assert_agrees("ExistingSealingSecretArn", &texts, is_arn);
    assert!(!admits("ExistingSealingSecretArn")(SECRET.trim_end_matches("-AbCdEf")));
    texts.extend([":age", ":age::", "::", ":age:AWSPREVIOUS:", "::AWSPREVIOUS"].map(|end| format!("{SECRET}{end}")));
    assert_agrees("SopsAgeKeyArn", &texts, is_arn);
}

#[test]
fn the_longest_values_fit_in_lambdas_environment() {
    let reaches_a_function = |name: &str| {
        let all = environments(&[PLUGINS, (name, "MARKER")]);
        all.iter().any(|variables| variables.to_string().contains("MARKER"))
    };
    let longest = |name: &str| {
        let admits = admits(name);
        match (Template::parameter(name)["MaxLength"].as_u64(), name) {
            (Some(length), _) => usize::try_from(length).unwrap(),
            (None, "DriftInterval" | "SyncTimeout") => "23h59m59s".len(),
            (None, _) => {
                assert!(!admits(&"a".repeat(300)), "{name} has no limit");
                (1..300).rfind(|length| admits(&"a".repeat(*length))).unwrap()
            }
        }
    };
    let mut values = vec![("AWS::StackName".to_owned(), "a".repeat(128))];
    for name in Template::parameter_names() {
        if reaches_a_function(&name) {
            let value = "a".repeat(longest(&name));
            values.push((name, value));
        }
    }
    assert!(values.len() > 10, "{values:?}");

    let mut given = vec![PLUGINS];
    given.extend(values.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    for variables in environments(&given) {
        let text = variables.to_string();
        // The rig names each resource by its logical id.
        let generated = ["Queue", "Secret", "Plugin"].map(|id| text.matches(id).count());
        let bytes = text.len() + generated.iter().sum::<usize>() * GENERATED_BYTES;
        assert!(bytes <= MAX_ENVIRONMENT_BYTES, "{bytes} bytes: {text}");
    }
}

#[test]
fn a_parameter_that_needs_another_is_refused_alone() {
    let [subnets, groups, domain, certificate, zone] = [
        "SubnetIds",
        "SecurityGroupIds",
        "DomainName",
        "CertificateArn",
        "HostedZoneId",
    ]
    .map(|name| (name, "given"));
    let broken = |given: &[(&str, &str)]| Template::with(given).broken_rules();
    assert!(broken(&[]).is_empty() && broken(&[domain, certificate]).is_empty());
    assert!(broken(&[subnets, groups, domain, certificate, zone]).is_empty());
    for (alone, rule) in [
        (subnets, "SubnetsNeedSecurityGroups"),
        (groups, "SubnetsNeedSecurityGroups"),
        (domain, "DomainNeedsCertificate"),
        (certificate, "DomainNeedsCertificate"),
        (zone, "HostedZoneNeedsDomain"),
    ] {
        assert_eq!(broken(&[alone]), [rule]);
    }
}
