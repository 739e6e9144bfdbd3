//! Why a build failed, in words for a kernel's author.

use std::fmt;
use std::path::Path;

use crate::location::Location;
use crate::message::Message;

/// A failed build. `Debug` prints the same text as `Display`, so that a build script can return it from `main`.
pub struct Error(Failure);

struct Failure {
    text: String,
    /// The errors in `text` that cargo can show as a compiler's.
    messages: Vec<Message>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(Failure { text: text.into(), messages: Vec::new() })
    }

    pub(crate) fn of_messages(summary: &str, messages: Vec<Message>) -> Self {
        let texts: String = messages.iter().map(Message::text).collect();
        Self(Failure { text: format!("{summary}\n{texts}").trim_end().to_owned(), messages })
    }

    /// An error that quotes the source at `location`, as rustc would. The location's file is relative to `folder`.
    pub(crate) fn at(folder: &Path, location: &Location, message: &str, help: &str) -> Self {
        Self::of_messages("a kernel cannot be built", vec![Message::refusal(folder, location, message, help)])
    }

    /// Points at `location` each message that mentions none of the author's files.
    pub(crate) fn or_at(mut self, folder: &Path, location: &Location) -> Self {
        self.0.messages.iter_mut().for_each(|message| message.point_at(folder, location));
        self
    }

    pub(crate) fn messages(&self) -> &[Message] {
        &self.0.messages
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl std::error::Error for Error {}

/// Names the file in an error from the operating system.
pub(crate) trait Doing<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::new(format!("cannot {verb} {}: {cause}", path.display())))
    }
}
