//! The pool's own two processes. These are no commands for users.

use crate::error::Error;
use crate::launch::hosts::engine;
use muster_model::status;
use muster_pool::controller::{Controller, announce, read_pool_config};
use muster_pool::folder::Folder;
use muster_pool::keeper::Keeper;
use muster_pool::protocol::PoolConfig;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Role {
    folder: PathBuf,
}

impl Role {
    fn brief(&self) -> Result<(Folder, PoolConfig), Error> {
        Ok((Folder::new(&self.folder).map_err(Error::internal)?, read_pool_config().map_err(Error::refused)?))
    }

    pub fn control(self) -> Result<u8, Error> {
        let (folder, pool_config) = self.brief()?;
        let started = Controller::start(folder, &pool_config, crate::format_1::convert);
        announce(started.as_ref().map(|(_, started)| started));
        started.and_then(|(controller, _)| controller.serve()).map(|()| status::SUCCESS).map_err(Error::internal)
    }

    pub fn keep(self) -> Result<u8, Error> {
        let (folder, pool_config) = self.brief()?;
        let names: Vec<_> = pool_config.wanted.hosts.iter().map(|(name, _)| name.clone()).collect();
        let engine = engine(&pool_config.remote, &pool_config.settings, &names)?;
        let started = Keeper::start(folder, pool_config, engine);
        announce(started.as_ref().map(Keeper::address));
        started.map(Keeper::serve).map(|()| status::SUCCESS).map_err(Error::internal)
    }
}
