//! The calling end.

use crate::wire::{AnyReply, Outgoing};
use crate::{ApiError, ErrorKind, JsonLines, Method, Reply};
use muster_io::{Address, Connection};
use serde::de::DeserializeOwned;
use std::io;
use std::path::Path;

/// A connection to a pool's controller, on this host or another. Its calls block.
#[derive(Debug)]
pub struct Client(Connection<JsonLines>);

impl Client {
    /// `folder` holds the controller's socket. The error is `Unsupported` if that controller has no API.
    pub fn connect(address: &Address, folder: &Path) -> io::Result<Self> {
        let connection = Connection::to_any_release(address, folder)?;
        if address.build().is_none() {
            return Err(address.other_build());
        }
        Ok(Self(connection))
    }

    pub fn call<M: Method>(&mut self, request: &M) -> Result<M::Answer, ApiError> {
        self.send(request);
        self.receive()
    }

    /// Queues a request without waiting for its answer. Those of one kind are answered in order, but for waits and
    /// for refusals.
    pub fn send<M: Method>(&mut self, request: &M) {
        self.0.send(&Outgoing { tag: None, request });
    }

    /// Waits for the next answer.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        match self.0.receive::<Reply<T>>() {
            Ok(reply) => reply.result,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(ApiError::new(ErrorKind::Malformed, format!("the pool's answer cannot be read: {error}")))
            }
            Err(_) => Err(ApiError::new(ErrorKind::Disconnected, "the pool's controller has ended the connection")),
        }
    }

    /// Waits until the controller has ended the connection.
    pub fn await_end(mut self) {
        while self.0.receive::<AnyReply>().is_ok() {}
    }
}
