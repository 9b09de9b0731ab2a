//! The keeper's lines for the pool's own log, which is its stderr.

/// So much may wait for a log that has stalled. Further lines are only counted.
const MOST_PENDING: usize = 1 << 20;

/// The lines that wait to be written.
#[derive(Debug, Default)]
pub struct DaemonLog {
    pending: String,
    dropped: u64,
    is_writing: bool,
}

impl DaemonLog {
    pub fn add(&mut self, message: &str) {
        if self.pending.len() < MOST_PENDING {
            self.pending += &crate::log_line(message);
        } else {
            self.dropped += 1;
        }
    }

    /// One write is under way at a time, until [`DaemonLog::write_has_ended`].
    pub fn next_write(&mut self) -> Option<String> {
        if self.is_writing || self.pending.is_empty() {
            return None;
        }
        if self.dropped > 0 {
            let dropped = muster_model::counted(std::mem::take(&mut self.dropped), "line");
            self.pending += &crate::log_line(format!("this log has stalled, and lacks {dropped}"));
        }
        self.is_writing = true;
        Some(std::mem::take(&mut self.pending))
    }

    pub fn write_has_ended(&mut self) {
        self.is_writing = false;
    }
}

/// It may block. It avoids the lock of `std::io::stderr`, which a shepherd that is forked meanwhile would inherit.
pub fn write(lines: &str) {
    let mut rest = lines.as_bytes();
    while let Ok(written @ 1..) = rustix::io::write(rustix::stdio::stderr(), rest) {
        rest = &rest[written..];
    }
}
