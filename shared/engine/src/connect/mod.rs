//! Finds credentials and settings, and connects to clusters, repositories and Git providers.

mod circuit_breaker;
mod cluster;
mod compared_objects;
mod config;
mod credentials;
mod identity;
mod impersonation;
mod provider;
mod proxy;
mod session;
mod slow_fetches;

pub(crate) use self::{
    circuit_breaker::BreakerPolicy,
    cluster::Opened,
    config::{ControlConfig, DriftCheckConfig, Items},
    credentials::StoredCredentials,
    session::{DryRun, Session, read_fault},
};
