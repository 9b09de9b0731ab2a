//! What each of a shepherd's descriptors stands for.

/// In the order in which they are served: a rank's last words come before its end, and an end that has already
/// happened before an order to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Listener(u32),
    Client(u32),
    Output(u32),
    Input(u32),
    Rank(u32),
    Tracer,
    Signals,
    Link,
}

impl Token {
    /// Keeps the order within each kind, which for ranks is that of their ends.
    pub fn sort(mut ready: Vec<u64>) -> impl Iterator<Item = Self> {
        ready.sort_by_key(|token| token >> 32);
        ready.into_iter().map(|token| match (token >> 32, token as u32) {
            (0, index) => Self::Listener(index),
            (1, index) => Self::Client(index),
            (2, index) => Self::Output(index),
            (3, index) => Self::Input(index),
            (4, index) => Self::Rank(index),
            (5, _) => Self::Tracer,
            (6, _) => Self::Signals,
            _ => Self::Link,
        })
    }
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        let (kind, index) = match token {
            Token::Listener(index) => (0, index),
            Token::Client(index) => (1, index),
            Token::Output(index) => (2, index),
            Token::Input(index) => (3, index),
            Token::Rank(index) => (4, index),
            Token::Tracer => (5, 0),
            Token::Signals => (6, 0),
            Token::Link => (7, 0),
        };
        kind << 32 | Self::from(index)
    }
}
