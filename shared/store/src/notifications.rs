//! Reading notification settings and subscriptions.

use std::collections::BTreeMap;

use coracle_core::{
    app::Undelivered,
    notify::{NotificationConfig, Subscribers},
    spec::{AppDefinition, project_of},
};

use crate::{AppWithState, Store, StoreError, keys};

impl Store {
    /// Permanently unreadable settings become a warning on each app, and do not fail any sync.
    pub async fn notification_config(&self) -> Result<NotificationConfig, StoreError> {
        match self.values(&keys::notification_settings()).await {
            Err(error) if error.is_permanently_unreadable() => Ok(NotificationConfig::unreadable(error.to_string())),
            settings => Ok(NotificationConfig::new(settings?)),
        }
    }

    /// Returns the subscribers of each app, in the order of `apps`.
    pub async fn subscribers_of(&self, apps: Vec<&AppDefinition>) -> Result<Vec<Subscribers>, StoreError> {
        if apps.is_empty() {
            return Ok(Vec::new());
        }
        let partition = keys::projects();
        let (notification_config, projects) =
            futures_util::join!(Box::pin(self.notification_config()), Box::pin(self.list(&partition)));
        let notification_config = notification_config?;
        let projects = match projects {
            // Ignore the error here, because every app already reports it.
            Err(error) if error.is_permanently_unreadable() => Vec::new(),
            projects => projects?,
        };
        let projects: BTreeMap<_, _> = projects
            .iter()
            .map(|one| (one.key.as_str(), &one.value.manifest))
            .collect();
        let of = |app: &AppDefinition| {
            Subscribers::of(
                &notification_config,
                &app.manifest,
                projects.get(project_of(&app.manifest)).copied(),
            )
        };
        Ok(apps.into_iter().map(of).collect())
    }

    /// Returns the subscriptions that cannot be served. They are computed at each read, so they need no event and no
    /// write.
    pub(crate) async fn unserved(&self, apps: &[AppWithState]) -> Result<Vec<Undelivered>, StoreError> {
        let subscribers_of = self
            .subscribers_of(apps.iter().map(|app| &app.definition).collect())
            .await?;
        let unserved = apps
            .iter()
            .zip(subscribers_of)
            .filter(|(_, subscribers)| !subscribers.problems.is_empty());
        let shown = unserved.map(|(app, subscribers)| {
            let mut own = Undelivered::default();
            for problem in &subscribers.problems {
                own.add(problem, [app.definition.name.clone()]);
            }
            own
        });
        Ok(shown.collect())
    }
}
