//! Work that spans several apps: parents and children, and objects that move between apps.

mod changed_files;
mod hierarchy;
mod new_owners;
pub(crate) mod orphans;
mod scan;
mod shortlist;
mod unrendered_owners;
mod virtual_resources;

pub use self::unrendered_owners::FleetScans;
pub(crate) use self::{
    changed_files::logged_change,
    new_owners::ToDelete,
    unrendered_owners::Unrendered,
    virtual_resources::{Parent, VirtualResources},
};
