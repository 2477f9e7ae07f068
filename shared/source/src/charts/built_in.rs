//! The chart repository that is compiled into Coracle. Its only chart is the app of `coracle doctor --smoke-test`.

use std::io;

use coracle_core::{
    revision::chart_version,
    spec::smoke_test::{CHART, REPOSITORY, VERSION},
};
use coracle_protocol::{Content, Fault, Reference, RepoUrl, Revision};

use crate::files::Archive;

const FILES: [(&str, &str); 2] = [
    ("Chart.yaml", include_str!("smoke-test/Chart.yaml")),
    (
        "templates/objects.yaml",
        include_str!("smoke-test/templates/objects.yaml"),
    ),
];

pub(crate) fn is_repository(url: &RepoUrl) -> bool {
    url.as_str() == REPOSITORY
}

pub(crate) fn resolve(reference: &Reference) -> Result<Revision, Fault> {
    let missing = || Fault::permanent(format!("it has only the chart `{CHART}`, at version {VERSION}"));
    if !matches!(&reference.content, Content::Chart(name) if name == CHART) {
        return Err(missing());
    }
    let version = chart_version(CHART, &reference.target, [VERSION])?;
    Revision::version(version).ok_or_else(missing)
}

pub(crate) fn archive(reference: &Reference, revision: &Revision) -> Result<Archive, Fault> {
    // An exact version is not resolved before it is fetched, so it is checked here.
    resolve(&Reference {
        target: revision.to_string(),
        ..reference.clone()
    })?;
    Ok(Archive {
        bytes: pack().map_err(Fault::permanent)?.into(),
        is_chart: true,
    })
}

fn pack() -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in FILES {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, format!("{CHART}/{path}"), text.as_bytes())?;
    }
    builder.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(chart: &str, target: &str) -> Reference {
        Reference {
            url: REPOSITORY.parse().unwrap(),
            target: target.into(),
            content: Content::Chart(chart.into()),
        }
    }

    #[test]
    fn only_the_one_chart_and_version_exist() {
        let any = reference(CHART, "*");
        let version = resolve(&any).unwrap();
        assert!(FILES[0].1.contains(&format!("\nversion: {version}\n")));
        assert!(archive(&any, &version).is_ok());
        assert!(archive(&any, &Revision::version("9.0.0").unwrap()).is_err());
        assert!(archive(&reference("other", VERSION), &version).is_err());
    }
}
