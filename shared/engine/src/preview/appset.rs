//! Previews one ApplicationSet: finds the apps that the merge would create, change and delete.

use std::collections::BTreeMap;

use coracle_core::{
    appset::{AppSet, Removals, Wanted, polled_generator},
    k8s::{kind::Kind, object::Ignored},
    preview::{Change, Effect, Entry, Job, NewDefinition, Problem, is_same_fault},
    spec::AppDefinition,
};
use coracle_protocol::{AppName, Fault, Revision};
use coracle_source::to_yaml;
use coracle_store::{StoreError, keys};
use serde_json::Value;

use super::PreviewContext;
use crate::{
    appset::{Generation, Inputs},
    step::Step,
};

pub(super) async fn preview(
    of: &PreviewContext<'_>,
    job: &Job,
    stored: Option<&AppDefinition>,
    entry: &mut Entry,
) -> Result<Vec<Job>, Fault> {
    let step = of.step;
    let settings = step.settings;
    let read = |one: &AppDefinition| AppSet::read(&one.manifest, settings, &mut Vec::new()).map_err(Fault::permanent);
    let Some(definition) = job.definition(stored, settings)? else {
        return Ok(Vec::new());
    };
    let set = read(&definition)?;
    let earlier = stored.and_then(|stored| read(stored).ok());
    let is_gone = job.new_definition == NewDefinition::Gone;
    // An unreviewed generator could send a token to any host, or publish what a plugin returns.
    let polled = polled_generator(&set.manifest).or_else(|| polled_generator(&earlier.as_ref()?.manifest));
    if !is_gone && let Some(kind) = polled {
        entry.withheld = Some(format!("it has a `{kind}` generator, and previews run none"));
        return Ok(Vec::new());
    }
    let (before, after) = if is_gone {
        (None, Wanted::default())
    } else {
        let inputs = Inputs::of(step, &set).await?;
        let credentials = of.credentials(inputs.permitted.clone());
        let generate = async |set: &AppSet, commit: &Revision| {
            let mut generation = Generation::new(step, set, &inputs, &[]);
            generation.context = Some((of.target, commit.clone(), credentials.clone()));
            Box::pin(generation.apps())
                .await
                .map(|generated| set.wanted(&generated, settings))
        };
        let before = match &earlier {
            Some(earlier) => Some(generate(earlier, &of.target.base).await),
            None => None,
        };
        credentials.distrust();
        match (generate(&set, &of.target.merge).await, before) {
            (Ok(after), before) => (before.and_then(Result::ok), after),
            (Err(fault), before) => {
                let known = before
                    .and_then(Result::err)
                    .filter(|known| is_same_fault(known, &fault, of.target));
                let known = known.map(|known| format!("it fails on the target branch too: {known}"));
                entry.withheld = Some(credentials.withheld().or(known).ok_or(fault)?);
                return Ok(Vec::new());
            }
        }
    };
    Box::pin(compare_apps(step, &set, before.as_ref(), &after, is_gone, entry)).await
}

/// Adds the changes of the set's apps to `entry`, and returns the jobs that preview those apps.
async fn compare_apps(
    step: &Step<'_>,
    set: &AppSet,
    before: Option<&Wanted>,
    after: &Wanted,
    is_gone: bool,
    entry: &mut Entry,
) -> Result<Vec<Job>, Fault> {
    let settings = step.settings;
    let stored = stored_apps(step, set, after).await?;
    let new_errors = after
        .errors
        .iter()
        .filter(|error| before.is_none_or(|before| !before.errors.contains(error)));
    entry.errors.extend(new_errors.map(|error| Problem {
        key: None,
        fault: Fault::permanent(error),
    }));

    let changes = app_changes(set, before, after, is_gone, &stored);
    let shown = changes
        .iter()
        .flat_map(|change| change.sides.iter().flatten())
        .collect();
    let masker = Box::pin(step.store.masker_for(shown, settings)).await?;
    let mut children = Vec::new();
    for SetAppChange {
        name,
        effect,
        note,
        sides: [old, new],
    } in changes
    {
        let key = Kind::App.key(&name, settings);
        let sides = [old.as_ref(), new.as_ref()];
        entry
            .changes
            .push(Change::new(&key, effect, note, sides, &masker, to_yaml));
        // A change with a note does not happen, so there is nothing to preview.
        if note.is_empty() {
            children.push(Job {
                kind: Kind::App,
                name,
                new_definition: new.map_or(NewDefinition::Gone, NewDefinition::Defined),
            });
        }
    }
    Ok(children)
}

/// Reads the apps that the set owns, and the others that have the name of an app that it would generate.
async fn stored_apps(
    step: &Step<'_>,
    set: &AppSet,
    after: &Wanted,
) -> Result<BTreeMap<AppName, AppDefinition>, StoreError> {
    let owned = step.store.apps_of_set(&set.name).await?;
    let mut apps: BTreeMap<_, _> = owned
        .into_iter()
        .map(|app| (app.value.name.clone(), app.value))
        .collect();
    let names = after.apps.values().map(|app| &app.name);
    let not_owned: Vec<_> = names.filter(|name| !apps.contains_key(*name)).collect();
    let others = step.store.get_many(&keys::apps(), not_owned).await?;
    apps.extend(others.into_iter().map(|(name, app)| (name, app.value)));
    Ok(apps)
}

struct SetAppChange {
    name: AppName,
    effect: Effect,
    /// Why the change would not happen. It is empty if it would.
    note: &'static str,
    /// The manifests before and after the merge, not yet masked.
    sides: [Option<Value>; 2],
}

fn app_changes(
    set: &AppSet,
    before: Option<&Wanted>,
    after: &Wanted,
    is_gone: bool,
    stored: &BTreeMap<AppName, AppDefinition>,
) -> Vec<SetAppChange> {
    let mut changes = Vec::new();
    let mut note = |app: &AppDefinition, effect, note: &'static str, sides: [Option<&AppDefinition>; 2]| {
        changes.push(SetAppChange {
            name: app.name.clone(),
            effect,
            note,
            sides: sides.map(|side| side.map(|one| one.manifest.clone())),
        });
    };
    let was = |app: &AppDefinition| before.and_then(|before| before.apps.get(&app.name));
    for new in after
        .apps
        .values()
        .filter(|new| was(new).is_none_or(|was| was.manifest != new.manifest))
    {
        match stored.get(&new.name) {
            None => note(new, Effect::Create, "", [None, Some(new)]),
            Some(old) if !set.owns(old) => {
                note(
                    new,
                    Effect::Change,
                    "it exists and is not this set's",
                    [None, Some(new)],
                );
            }
            Some(old) => {
                let updated = set.updated(old, new, &Ignored::default());
                if updated.manifest != old.manifest {
                    note(new, Effect::Change, "", [Some(old), Some(&updated)]);
                }
            }
        }
    }
    let owned: Vec<_> = stored
        .values()
        .filter(|app| set.owns(app) && app.deletion.is_none())
        .collect();
    let is_wanted = |app: &AppDefinition| after.names.contains(app.name.short());
    let removals = Removals::default().after(
        &owned,
        |name| after.names.contains(name.short()),
        !after.errors.is_empty(),
    );
    for app in owned
        .into_iter()
        .filter(|app| !is_wanted(app) && (before.is_none() || was(app).is_some()))
    {
        if !set.deletes() {
            note(app, Effect::Held, "kept: the set deletes no app", [None, None]);
        } else if !is_gone && removals.held.contains(&app.name) {
            note(
                app,
                Effect::Held,
                "kept until `coracle appset confirm-deletion`",
                [None, None],
            );
        } else {
            note(app, Effect::Delete, "", [Some(app), None]);
        }
    }
    changes
}
