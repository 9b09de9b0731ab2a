//! Cuts one rank's stream of bytes into whole lines, and labels them.

use std::time::SystemTime;

/// Bytes that are ready to be passed on.
#[derive(Debug, Default, PartialEq)]
pub struct OutputPiece {
    pub bytes: Vec<u8>,
    /// It ends in the middle of a line.
    pub unfinished: bool,
    /// The label of the line that it goes on with, if it does.
    pub label: Vec<u8>,
}

/// The unfinished line of one stream.
#[derive(Debug, Default)]
pub struct Lines {
    label: Vec<u8>,
    timestamps: bool,
    /// The bytes since the last newline that have not been passed on.
    pending: Vec<u8>,
    /// The start of the current line has been passed on.
    is_mid_line: bool,
}

impl Lines {
    pub fn new(label: Vec<u8>, timestamps: bool) -> Self {
        Self { label, timestamps, ..Self::default() }
    }

    /// For another stream with the same labels.
    pub fn fresh(&self) -> Self {
        Self::new(self.label.clone(), self.timestamps)
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The lines that `bytes` complete.
    pub fn feed(&mut self, bytes: &[u8], now: SystemTime) -> Option<OutputPiece> {
        self.pending.extend_from_slice(bytes);
        self.cut(bytes.len(), now)
    }

    /// Where bytes can be read to without a copy. [`Self::cut`] must follow.
    pub fn inlet(&mut self) -> &mut Vec<u8> {
        &mut self.pending
    }

    /// The lines that the last `added` bytes complete.
    pub fn cut(&mut self, added: usize, now: SystemTime) -> Option<OutputPiece> {
        let start = self.pending.len() - added;
        let rest = self.pending.split_off(start + memchr::memrchr(b'\n', &self.pending[start..])? + 1);
        let piece = self.pass_on(false, now);
        self.pending = rest;
        Some(piece)
    }

    /// Passes on the start of a line without waiting for its end.
    pub fn flush(&mut self, now: SystemTime) -> Option<OutputPiece> {
        (!self.pending.is_empty()).then(|| self.pass_on(true, now))
    }

    /// At the end of the stream. Only a labelled line gets a newline, since other output must arrive unchanged.
    pub fn finish(&mut self, now: SystemTime) -> Option<OutputPiece> {
        (self.is_mid_line || !self.pending.is_empty()).then(|| {
            self.pending.extend((self.timestamps || !self.label.is_empty()).then_some(b'\n'));
            self.pass_on(false, now)
        })
    }

    fn pass_on(&mut self, unfinished: bool, now: SystemTime) -> OutputPiece {
        let mut label = Vec::new();
        if self.timestamps {
            label.extend(format!("{} ", humantime::format_rfc3339_millis(now)).bytes());
        }
        label.extend(&self.label);
        let goes_on = std::mem::replace(&mut self.is_mid_line, unfinished);
        let bytes = std::mem::take(&mut self.pending);
        let bytes = if label.is_empty() { bytes } else { labelled(&bytes, &label, goes_on) };
        OutputPiece { bytes, unfinished, label: if goes_on { label } else { Vec::new() } }
    }
}

/// If the first line goes on from earlier bytes, it has had its label.
fn labelled(text: &[u8], label: &[u8], goes_on: bool) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len() + text.len() / 4 + label.len());
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', text).map(|newline| newline + 1).chain([text.len()]) {
        if start < end && (start > 0 || !goes_on) {
            bytes.extend_from_slice(label);
        }
        bytes.extend_from_slice(&text[start..end]);
        start = end;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn however_the_bytes_come_each_line_gets_one_label(
            writes in prop::collection::vec(("[ab\n]{0,6}", any::<bool>()), 0..12),
            label in "(7: )?",
        ) {
            let (mut lines, mut pieces, now) = (Lines::new(label.clone().into(), false), Vec::new(), SystemTime::now());
            for (text, then_pause) in &writes {
                pieces.extend(lines.feed(text.as_bytes(), now));
                pieces.extend(then_pause.then(|| lines.flush(now)).flatten());
            }
            prop_assert!(pieces.iter().all(|piece| piece.unfinished != piece.bytes.ends_with(b"\n")));
            pieces.extend(lines.finish(now));
            let written: String = writes.iter().map(|(text, _)| text.as_str()).collect();
            let labelled = written.lines().map(|line| format!("{label}{line}\n")).collect();
            let shown = String::from_utf8(pieces.into_iter().flat_map(|piece| piece.bytes).collect()).unwrap();
            prop_assert_eq!(shown, if label.is_empty() { written } else { labelled });
        }
    }

    #[test]
    fn the_time_comes_before_the_label() {
        let piece = Lines::new(b"0: ".into(), true).feed(b"up\n", SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(piece.bytes, b"1970-01-01T00:00:00.000Z 0: up\n");
    }
}
