//! The pool's own two processes. These are no commands for users.

use crate::error::Error;
use crate::hosts::engine;
use muster_model::status;
use muster_pool::controller::{Controller, announce, hear_charter};
use muster_pool::folder::Folder;
use muster_pool::keeper::Keeper;
use muster_pool::protocol::Charter;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Role {
    folder: PathBuf,
}

impl Role {
    fn brief(&self) -> Result<(Folder, Charter), Error> {
        Ok((Folder::new(&self.folder).map_err(Error::internal)?, hear_charter().map_err(Error::refused)?))
    }

    pub fn control(self) -> Result<u8, Error> {
        let (folder, charter) = self.brief()?;
        let started = Controller::start(folder, &charter);
        announce(started.as_ref().map(|(_, started)| started));
        started.and_then(|(controller, _)| controller.serve()).map(|()| status::SUCCESS).map_err(Error::internal)
    }

    pub fn keep(self) -> Result<u8, Error> {
        let (folder, charter) = self.brief()?;
        let names: Vec<_> = charter.wanted.hosts.iter().map(|(name, _)| name.clone()).collect();
        let engine = engine(&charter.remote, &charter.settings, &names)?;
        let started = Keeper::start(folder, charter, engine);
        announce(started.as_ref().map(Keeper::address));
        started.map(Keeper::serve).map(|()| status::SUCCESS).map_err(Error::internal)
    }
}
