//! Diagnostics in rustc's JSON format, which cargo and editors read.

use std::fs;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use jzon::{JsonValue, array, object};

use crate::location::{Location, is_authors};

/// rustc's codes for an import, a path and an `extern crate` that it cannot resolve.
const UNRESOLVED: [&str; 3] = ["E0432", "E0433", "E0463"];

/// One diagnostic of rustc's, or one refusal of the builder's.
#[derive(Clone)]
pub(crate) struct Message(pub JsonValue);

impl Message {
    /// Reads a line of rustc's standard error, if it is a diagnostic.
    pub fn parse(line: &str) -> Option<Self> {
        jzon::parse(line).ok().filter(|json| json["rendered"].is_string()).map(Self)
    }

    /// An error that quotes the source at `location`, as rustc would. The location's file is relative to `folder`.
    pub fn refusal(folder: &Path, location: &Location, message: &str, help: &str) -> Self {
        let span = span(folder, location, Some(help));
        let rendered = match span["text"][0]["text"].as_str() {
            Some(line) => {
                let start = line.char_indices().nth(location.column.saturating_sub(1)).map_or(0, |(byte, _)| byte);
                let snippet = Snippet::source(line)
                    .line_start(location.line)
                    .path(&location.file)
                    .annotation(AnnotationKind::Primary.span(start..start).label(help));
                Renderer::styled().term_width(400).render(&[Level::ERROR.primary_title(message).element(snippet)])
            }
            None => format!("error: {message}\n --> {}:{}:{}: {help}", location.file, location.line, location.column),
        };
        Self(object! {
            "$message_type": "diagnostic",
            message: message,
            code: null,
            level: "error",
            spans: [span],
            children: [],
            rendered: rendered + "\n\n",
        })
    }

    /// The errors among `messages`, without rustc's closing count. Each takes in the notes that follow it, which say
    /// where a generic function was instantiated.
    pub fn errors(messages: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut errors: Vec<Self> = Vec::new();
        for message in messages {
            match (message.0["level"].as_str().unwrap_or_default(), errors.last_mut()) {
                ("note", Some(error)) => {
                    error.0["rendered"] = format!("{}{}", error.rendered(), message.rendered()).into();
                    error.add_note(message.title(), message.0["spans"].clone());
                }
                (level, _) if level.starts_with("error") && !message.title().starts_with("aborting due to") => {
                    errors.push(message);
                }
                _ => {}
            }
        }
        errors
    }

    fn add_note(&mut self, text: &str, spans: JsonValue) {
        let note = object! { message: text, code: null, level: "note", spans: spans, children: [], rendered: null };
        self.0["children"].push(note).expect("a diagnostic has a list of children");
    }

    fn title(&self) -> &str {
        self.0["message"].as_str().unwrap_or_default()
    }

    fn rendered(&self) -> &str {
        self.0["rendered"].as_str().unwrap_or_default()
    }

    /// The message as rustc prints it, without colours.
    pub fn text(&self) -> String {
        let mut pieces = self.rendered().split('\x1b');
        let first = pieces.next();
        first.into_iter().chain(pieces.filter_map(|piece| Some(piece.split_once('m')?.1))).collect()
    }

    /// The first segments of the paths that rustc could not resolve. Each may be a crate's name.
    pub fn unresolved_names(&self) -> impl Iterator<Item = &str> {
        let is_unresolved = UNRESOLVED.iter().any(|code| self.0["code"]["code"] == *code);
        let paths = self.title().split('`').skip(1).step_by(2).filter(move |_| is_unresolved);
        paths.filter_map(|path| path.split("::").find(|segment| !segment.is_empty()))
    }

    /// Whether the message says that rustc cannot find the crate `name`.
    pub fn misses_crate(&self, name: &str) -> bool {
        self.0["code"]["code"] == "E0463" && self.unresolved_names().next() == Some(name)
    }

    /// The first place in the author's files that the message mentions.
    pub fn location(&self) -> Option<Location> {
        let span = self.authors_span()?;
        let (line, column) = (span["line_start"].as_usize()?, span["column_start"].as_usize()?);
        Some(Location { file: span["file_name"].as_str()?.to_owned(), line, column })
    }

    fn authors_span(&self) -> Option<&JsonValue> {
        let (primary, others): (Vec<_>, Vec<_>) =
            self.0["spans"].members().partition(|span| span["is_primary"] == true);
        let of_notes = self.0["children"].members().flat_map(|note| note["spans"].members());
        let with_macro_calls = |span| {
            std::iter::successors(Some(span), |span: &&JsonValue| {
                Some(&span["expansion"]["span"]).filter(|call| call.is_object())
            })
        };
        let mut spans = primary.into_iter().chain(others).chain(of_notes).flat_map(with_macro_calls);
        spans.find(|span| span["file_name"].as_str().is_some_and(is_authors))
    }

    /// Points the message at `location`, if it mentions none of the author's files.
    pub fn point_at(&mut self, folder: &Path, location: &Location) {
        if self.location().is_none() {
            self.0["spans"] = array![span(folder, location, None)];
        }
    }

    /// The message as a line of the host compiler's output. `folder` leads from that compiler's working folder to
    /// the device compiler's.
    pub fn for_host(mut self, folder: &Path) -> String {
        // An editor underlines only the primary span, which may be in a library.
        let is_shown =
            |span: &JsonValue| span["is_primary"] == true && self.0["spans"].members().any(|it| std::ptr::eq(it, span));
        if let Some(mut span) = self.authors_span().filter(|span| !is_shown(span)).cloned() {
            span["is_primary"] = true.into();
            self.0["spans"] = array![span];
        }
        let mut files = Vec::new();
        relocate(&mut self.0, folder, &mut files);
        files.sort_by_key(|file| std::cmp::Reverse(file.len()));
        let relocate_line = |line: &str| {
            let is_header = line.contains("-->") || line.contains(":::");
            match files.iter().find(|file| is_header && line.contains(&format!("{file}:"))) {
                Some(file) => line.replacen(file, &folder.join(file).to_string_lossy(), 1),
                None => line.to_owned(),
            }
        };
        let mut rendered: String = self.rendered().split_inclusive('\n').map(relocate_line).collect();
        // A syntax error has no code. The host's parser may report it too, and cargo drops only exact duplicates.
        if !self.0["code"].is_null() {
            let note = "this is the build for the GPU, where `target_arch` is \"nvptx64\" and there is no `std`";
            rendered = format!("{}\n  = note: {note}\n\n", rendered.trim_end());
            self.add_note(note, array![]);
        }
        self.0["rendered"] = rendered.into();
        self.0.dump()
    }
}

/// Puts `folder` before the name of each of the author's files in `json`, and adds the old names to `files`.
fn relocate(json: &mut JsonValue, folder: &Path, files: &mut Vec<String>) {
    if let Some(file) = json["file_name"].as_str().filter(|file| is_authors(file)).map(str::to_owned) {
        json["file_name"] = folder.join(&file).to_string_lossy().as_ref().into();
        files.push(file);
    }
    json.members_mut().for_each(|member| relocate(member, folder, files));
    json.entries_mut().for_each(|(_, value)| relocate(value, folder, files));
}

/// A primary span that covers the word at `location`.
fn span(folder: &Path, location: &Location, label: Option<&str>) -> JsonValue {
    let source = fs::read_to_string(folder.join(&location.file)).unwrap_or_default();
    let (row, column) = (location.line.saturating_sub(1), location.column.max(1));
    let line = source.lines().nth(row);
    let before: String = line.unwrap_or_default().chars().take(column - 1).collect();
    let rest = line.unwrap_or_default()[before.len()..].chars();
    let word: String = rest.take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect();
    let start = source.split_inclusive('\n').take(row).map(str::len).sum::<usize>() + before.len();
    let end_column = column + word.chars().count();
    let text = line.map(|line| object! { text: line, highlight_start: column, highlight_end: end_column });
    object! {
        file_name: location.file.as_str(),
        byte_start: start,
        byte_end: start + word.len(),
        line_start: location.line,
        line_end: location.line,
        column_start: column,
        column_end: end_column,
        is_primary: true,
        text: Vec::from_iter(text),
        label: label,
        suggested_replacement: null,
        suggestion_applicability: null,
        expansion: null,
    }
}
