//! An interactive shell on a real terminal, by way of tmux.

use super::{Run, Scratch, comes_true};

pub struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    pub fn open(scratch: &'a Scratch, columns: u32) -> Self {
        let terminal = Self(scratch);
        let shell = "env PS1='ready> ' bash --norc --noprofile";
        terminal.tmux(&["new-session", "-d", "-x", &columns.to_string(), "-y", "50", shell]);
        terminal.shows("ready>");
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        tmux.env("SHELL", "/bin/sh").env("LANG", "C.UTF-8").args(["-S", "tmux.socket", "-f", "/dev/null"]);
        tmux.args(args).ran().succeeded().stdout
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", &format!("{line}\r")]);
    }

    /// In tmux's spelling, such as `C-c`.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// Waits for the text, and gives the screen.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        assert!(comes_true(|| screen().contains(text)), "{text:?} is not on the screen:\n{}", screen());
        screen()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.command("tmux").args(["-S", "tmux.socket", "kill-server"]).ran();
    }
}
