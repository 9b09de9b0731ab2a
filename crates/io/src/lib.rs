//! What muster's loops are made of: waiting for descriptors, links between processes, the heartbeat, and threads for
//! the work that may block.
//!
//! Nothing here blocks unless it says so, and nothing knows what the messages mean.

mod address;
mod background;
mod build;
mod connection;
mod framing;
mod heartbeat;
mod link;
mod listener;
mod noise;
mod noise_listener;
mod poller;
mod sys;
mod waker;

pub use address::Address;
pub use background::Background;
pub use build::{build_id, release};
pub use connection::Connection;
pub use framing::{Framing, Postcard, Unframe};
pub use heartbeat::{Beat, Heartbeat, lag_of_cut_off_side};
pub use link::Link;
pub use listener::{ClientEvent, ClientId, Listener, OWN_TOKENS};
pub use noise::Key;
pub use noise_listener::{Channel, HandshakeResult, NoiseListener};
pub use poller::{Interest, Poller, wait_for};
pub use waker::Waker;
