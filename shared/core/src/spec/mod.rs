//! What users define: apps, projects, clusters, repositories and settings.

mod app;
pub mod config;
mod edit;
mod fields;
mod handover;
mod import_options;
pub mod metadata;
pub mod owner;
pub mod parameters;
mod plugin;
pub mod project;
pub mod provider;
pub mod repositories;
mod secret;
pub mod smoke_test;
mod source;
mod stored;
mod trust;

pub use self::{
    app::{App, RetryPolicy, automated_in, dependencies, project_of},
    edit::{touches_source_or_destination, with_edits},
    handover::{ArgoCdResult, Handover},
    import_options::{ImportOptions, SCRIPTS_NAME},
    plugin::read_plugin,
    secret::{ClusterSecret, GivenProxy, RepositorySecret, TYPE_LABEL, with_stored_settings},
    source::{MAX_FOLLOWED_REPOSITORIES, overridden, replica_count},
    stored::{
        AppDefinition, CONFIG_NAME, ClusterDefinition, ClusterMetadata, ConfigData, DEFAULT_USERNAME, Deletion,
        DiscoveredMap, ImportedObjects, MAX_SETTINGS_BYTES, Origin, Password, Pause, Provenance, ProviderSettings,
        ProxyCredential, ProxySettings, RepoKind, RepoSettings, RepositoryDefinition, Restore, Rollout, Versioned,
    },
    trust::TrustList,
};
pub(crate) use self::{
    handover::{are_same_revisions, revisions_in},
    import_options::{EXPORTED, IMPORTED, PAUSED, PINNED},
    secret::{ArgoSecret, read_secret},
};
