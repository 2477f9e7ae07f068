//! Runs an ApplicationSet's generators, and expands its template with each set of parameters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use coracle_core::{
    Json,
    appset::{
        AppSet, Generated, Generator, Git, MAX_APPS, PluginGenerator, Polling, Produces, PullRequests, ScmProvider,
        params::{self, Params},
        template,
    },
    preview::Target,
    revision::{RepoSubscription, ResolvedRef},
    spec::MAX_FOLLOWED_REPOSITORIES,
};
use coracle_protocol::{Fault, Reference, Revision};
use coracle_report::ProviderError;
use coracle_source::BrowseRequest;
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use super::{Inputs, plugin, pull_requests, scm_provider};
use crate::{connect::BreakerPolicy, preview::PreviewCredentials, step::Step};

/// Keeps a set's state within one table item.
const MAX_REFERENCES: usize = 256;
/// Keeps a set's subscriptions small. A set with more is woken for every commit.
const MAX_GLOB_BYTES: usize = 2 << 10;

pub(crate) struct Generation<'a> {
    step: &'a Step<'a>,
    set: &'a AppSet,
    inputs: &'a Inputs,
    /// Refs that were just resolved, and need not be resolved again.
    known: &'a [ResolvedRef],
    /// The refs that the generators have used so far, including those that failed to resolve.
    pub(crate) refs: Vec<ResolvedRef>,
    /// The parameters of each generator that calls a host, by its settings. A matrix often runs one many times.
    yields: BTreeMap<String, Vec<Params>>,
    pub(crate) polling: Polling,
    /// The globs of the files that the Git generators have read. `None` if a commit to any other file may matter.
    pub(crate) globs: Option<BTreeSet<String>>,
    /// Set for a preview: the target branch, the commit to use in its place, and the credentials that limit what is
    /// fetched.
    pub(crate) context: Option<(&'a Target, Revision, Arc<PreviewCredentials>)>,
}

fn one_document(what: &str, text: &str) -> Result<Option<Value>, Fault> {
    let mut documents = coracle_source::read_documents(what, text.as_bytes())?;
    if documents.len() > 1 {
        Err(Fault::permanent(format!("{what} holds more than one document")))
    } else {
        Ok(documents.pop())
    }
}

fn bounded<T>(items: Vec<T>) -> Result<Vec<T>, Fault> {
    if items.len() > MAX_APPS {
        Err(Fault::permanent(format!("a set may yield up to {MAX_APPS} apps")))
    } else {
        Ok(items)
    }
}

impl<'a> Generation<'a> {
    pub(crate) fn new(step: &'a Step<'a>, set: &'a AppSet, inputs: &'a Inputs, known: &'a [ResolvedRef]) -> Self {
        Self {
            step,
            set,
            inputs,
            known,
            refs: Vec::new(),
            yields: BTreeMap::new(),
            polling: Polling::default(),
            globs: Some(BTreeSet::new()),
            context: None,
        }
    }

    /// Returns all the generated apps. Any error fails the whole generation.
    pub(crate) async fn apps(&mut self) -> Result<Vec<Generated>, Fault> {
        let set = self.set;
        let mut apps = Vec::new();
        for (index, generator) in set.spec.generators.iter().enumerate() {
            let failed = |fault: Fault| fault.context(format!("`spec.generators[{index}]`"));
            let own = template::overridden(&set.spec.template, Generator::part(generator, "template"));
            let both = json!([own, set.spec.template_patch]);
            for (position, params) in self.params(generator, None).await.map_err(failed)?.iter().enumerate() {
                let failed = |fault: Fault| failed(fault.context(params::label(params, position)));
                let expanded = self
                    .expand(&both, params)
                    .await
                    .map_err(|fault| failed(fault.context("the template")))?;
                let patch = one_document("`templatePatch`", expanded.text("/1")).map_err(failed)?;
                let request = params.get("number").and_then(|number| number.as_str()?.parse().ok());
                apps.push(Generated {
                    generator: index,
                    request,
                    manifest: set.application(expanded.at("/0"), patch.as_ref()),
                });
                apps = bounded(apps)?;
                self.step.keep_lease().await;
            }
        }
        Ok(apps)
    }

    async fn expand(&self, value: &Value, params: &Params) -> Result<Value, Fault> {
        let spec = &self.set.spec;
        if !spec.go_template {
            let values = params::flat(params);
            return Ok(template::map_texts(value, &mut |text| {
                template::substitute(text, &values)
            }));
        }
        let mut texts = Vec::new();
        template::map_texts(value, &mut |text| {
            texts.push(text.to_owned());
            String::new()
        });
        if !texts.is_empty() {
            texts = self
                .step
                .engine
                .scripts
                .expand(&texts, &params.clone().into(), &spec.go_template_options)
                .await?;
        }
        let mut texts = texts.into_iter();
        Ok(template::map_texts(value, &mut |_| texts.next().unwrap_or_default()))
    }

    /// Runs one generator. Inside a matrix, `outer` holds the parameters from the generators before it.
    fn params<'b>(
        &'b mut self,
        generator: &'b Value,
        outer: Option<&'b Params>,
    ) -> BoxFuture<'b, Result<Vec<Params>, Fault>> {
        async move {
            let mut settings = Generator::settings(generator);
            let go = self.set.spec.go_template;
            if let Some(outer) = outer {
                settings = self.expand(&settings, outer).await?;
            }
            let Generator { produces, selector } = Generator::read(&settings, "generator").map_err(Fault::permanent)?;
            let cache_key = settings.to_string();
            let mut all = if let Some(known) = self.yields.get(&cache_key) {
                known.clone()
            } else {
                let all = self.produce(&produces, generator, outer).await?;
                if matches!(
                    produces,
                    Produces::Git(_) | Produces::Requests(_) | Produces::ScmProvider(_) | Produces::Plugin(_)
                ) {
                    self.yields.insert(cache_key, all.clone());
                }
                all
            };
            for params in &mut all {
                self.add_values(Generator::part(generator, "values"), params, outer)
                    .await?;
            }
            if matches!(&produces, Produces::Clusters(clusters) if clusters.flat_list) {
                all = vec![params::shaped(json!({"clusters": all}), go).map_err(Fault::permanent)?];
            }
            all.retain(|params| selector.is_empty() || selector.matches(&params::flat(params)));
            bounded(all)
        }
        .boxed()
    }

    /// Returns a generator's parameters, before its `values` and its `selector` apply.
    async fn produce(
        &mut self,
        produces: &Produces,
        generator: &Value,
        outer: Option<&Params>,
    ) -> Result<Vec<Params>, Fault> {
        let go = self.set.spec.go_template;
        let children = Generator::part(generator, "generators").list("");
        match produces {
            Produces::Matrix => self.matrix(children, outer).await,
            Produces::Merge { keys } => {
                let mut lists = Vec::new();
                for child in children {
                    lists.push(self.params(child, outer).await?);
                }
                params::merge(lists, keys).map_err(Fault::permanent)
            }
            Produces::List(list) => {
                let more = one_document("`elementsYaml`", &list.elements_yaml)?.unwrap_or_else(|| json!([]));
                let more = more
                    .as_array()
                    .ok_or_else(|| Fault::permanent("`elementsYaml` must hold a list"))?;
                let elements = list
                    .elements
                    .iter()
                    .chain(more)
                    .map(|element| params::shaped(element.clone(), go));
                elements.collect::<Result<_, _>>().map_err(Fault::permanent)
            }
            Produces::Clusters(clusters) => clusters
                .params(&self.inputs.clusters, self.step.settings, go)
                .map_err(Fault::permanent),
            Produces::Git(git) => self.git(git).await,
            Produces::Requests(requests) => Box::pin(self.requests(requests)).await,
            Produces::ScmProvider(provider) => Box::pin(self.repositories(provider)).await,
            Produces::Plugin(plugin) => Box::pin(self.plugin(plugin)).await,
        }
    }

    async fn matrix(&mut self, children: &[Value], outer: Option<&Params>) -> Result<Vec<Params>, Fault> {
        let [first, second] = children else {
            return Err(Fault::permanent("a matrix needs two generators"));
        };
        let mut cells = Vec::new();
        for row in self.params(first, outer).await? {
            let known = outer.into_iter().fold(row.clone(), params::overlay);
            for column in self.params(second, Some(&known)).await? {
                cells.push(params::combine(&row, column, self.set.spec.go_template).map_err(Fault::permanent)?);
            }
            cells = bounded(cells)?;
        }
        Ok(cells)
    }

    /// Adds a generator's `values` to `params`. In a matrix, Argo CD expands them twice, and users' escaping relies on
    /// that.
    async fn add_values(&self, values: &Value, params: &mut Params, outer: Option<&Params>) -> Result<(), Fault> {
        if values.is_null() {
            return Ok(());
        }
        let mut values = values.clone();
        if let Some(outer) = outer {
            values = self.expand(&values, &params::overlay(params.clone(), outer)).await?;
        }
        let values = params::shaped(
            json!({"values": self.expand(&values, params).await?}),
            self.set.spec.go_template,
        );
        *params = params::overlay(std::mem::take(params), &values.map_err(Fault::permanent)?);
        Ok(())
    }

    async fn git(&mut self, git: &Git) -> Result<Vec<Params>, Fault> {
        let reference = git.reference().map_err(Fault::permanent)?;
        let paths = git.paths().map_err(Fault::permanent)?;
        self.inputs.permitted.admit(reference.url.as_str())?;
        if let Some((.., credentials)) = &self.context {
            credentials.admit(&reference.url).await?;
        }
        let revision = match &self.context {
            Some((target, commit, _)) if target.is(&reference) => commit.clone(),
            _ => self.resolve(&reference).await?,
        };
        let credentials = self.step.credentials(self.inputs.permitted.clone());
        if let Some(globs) = &mut self.globs {
            globs.extend(paths.file_globs().cloned());
        }
        let request = BrowseRequest {
            reference,
            revision,
            paths,
            credentials,
        };
        let found = self.step.engine.sources.browse(request).await?;
        self.globs
            .take_if(|globs| found.has_links || globs.iter().map(String::len).sum::<usize>() > MAX_GLOB_BYTES);
        let mut all = Vec::new();
        for (path, content) in found.entries {
            all.extend(
                git.params(&path, content, self.set.spec.go_template)
                    .map_err(Fault::permanent)?,
            );
        }
        Ok(all)
    }

    async fn requests(&mut self, generator: &PullRequests) -> Result<Vec<Params>, Fault> {
        let query = generator.query().map_err(Fault::permanent)?;
        self.polling.repositories.extend(query.names());
        if self.polling.repositories.len() > MAX_REFERENCES * 2 {
            return Err(Fault::permanent(format!(
                "a set may follow the pull requests of up to {MAX_REFERENCES} repositories"
            )));
        }
        self.expire_after(generator.poll());
        let open = pull_requests::list(self.step, self.set, &query, generator.state(), &self.inputs.permitted).await;
        let open = open.map_err(|error| self.call_failed(error, &format!("the pull requests of `{}`", query.path)))?;
        let all = bounded(
            generator
                .params(
                    &open,
                    coracle_core::appset::takes_forks(&self.set.manifest),
                    self.set.spec.go_template,
                )
                .map_err(Fault::permanent)?,
        )?;
        self.polling.taken.extend(
            all.iter()
                .filter_map(|params| params.get("number")?.as_str()?.parse::<u64>().ok()),
        );
        Ok(all)
    }

    async fn repositories(&mut self, generator: &ScmProvider) -> Result<Vec<Params>, Fault> {
        let query = generator.query().map_err(Fault::permanent)?;
        self.expire_after(generator.poll());
        let all = Box::pin(scm_provider::run(
            self.step,
            self.set,
            generator,
            &query,
            &self.inputs.permitted,
        ))
        .await;
        all.map_err(|error| self.call_failed(error, &format!("the repositories of `{}`", query.path)))
    }

    async fn plugin(&mut self, generator: &PluginGenerator) -> Result<Vec<Params>, Fault> {
        let name = generator.config_map().map_err(Fault::permanent)?;
        self.expire_after(generator.poll());
        let all = Box::pin(plugin::run(self.step, self.set, generator, name)).await;
        all.map_err(|error| self.call_failed(error, &format!("the plugin `{name}`")))
    }

    /// Makes this generation expire after `poll`, unless another generator makes it expire sooner.
    fn expire_after(&mut self, poll: Option<Duration>) {
        let at = poll.map(|poll| self.step.now() + poll);
        self.polling.stale_at = self.polling.stale_at.into_iter().chain(at).min();
    }

    /// Records a rate limit, and returns the fault with `subject` in front.
    fn call_failed(&mut self, error: ProviderError, subject: &str) -> Fault {
        let ProviderError { fault, retry_after } = error;
        let fault = fault.context(subject);
        self.polling.limited = retry_after.map(|delay| (self.step.now() + delay, fault.clone()));
        fault
    }

    async fn resolve(&mut self, reference: &Reference) -> Result<Revision, Fault> {
        let is_it = |one: &&ResolvedRef| one.resolution.reference == *reference;
        if let Some(own) = self.refs.iter().find(is_it) {
            return own.resolution.commit.clone();
        }
        let mut repositories = RepoSubscription::of(&self.refs);
        repositories.entry(reference.url.key()).or_default();
        if repositories.len() > MAX_FOLLOWED_REPOSITORIES || self.refs.len() == MAX_REFERENCES {
            return Err(Fault::permanent(format!(
                "a set may follow up to {MAX_REFERENCES} revisions of {MAX_FOLLOWED_REPOSITORIES} repositories"
            )));
        }
        let found = match self.known.iter().find(is_it) {
            Some(known) => Some(known.clone()),
            None => self
                .step
                .look_up([], std::slice::from_ref(reference), None, BreakerPolicy::Respect)
                .await
                .pop(),
        };
        let found = found.ok_or_else(|| coracle_core::revision::unknown(&reference.target))?;
        self.refs.push(found.clone());
        found.resolution.commit
    }
}
