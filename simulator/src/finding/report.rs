//! Lays a finding out as rustc lays out an error.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Finding, Site, SourceLocation};

const MAX_PTX_CHARACTERS: usize = 100;

/// Underlines from the column, or else from the first word, to the end of the line.
fn quote<'a>(group: Group<'a>, text: String, at: &SourceLocation, kind: AnnotationKind, label: String) -> Group<'a> {
    let (indent, end) = (text.len() - text.trim_start().len(), text.trim_end().len());
    let start = text.char_indices().nth((at.column as usize).wrapping_sub(1)).map_or(indent, |(start, _)| start);
    let annotation = kind.span(start.min(end)..end).label(label);
    group.element(Snippet::source(text).path(at.file.clone()).line_start(at.line as usize).annotation(annotation))
}

fn origin(location: &SourceLocation) -> Origin<'static> {
    let origin = Origin::path(location.file.clone()).line(location.line as usize);
    if location.column == 0 { origin } else { origin.char_column(location.column as usize) }
}

/// Quotes the source line if its file can be found, and otherwise names it and quotes the PTX.
fn show<'a>(finding: &Finding, mut group: Group<'a>, site: &Site, kind: AnnotationKind) -> Group<'a> {
    let [x, y, z] = site.block;
    let separator = if site.label.is_empty() { "" } else { ": " };
    let label = format!("block ({x}, {y}, {z}), warp {}{separator}{}", site.warp, site.label);
    if let Some(location) = &site.location {
        match location.read_line(&finding.source_folders) {
            Some(text) => return quote(group, text, location, kind, format!("{label} (PTX line {})", site.ptx_line)),
            None => group = group.element(origin(location)),
        }
    }
    let mut text: String = site.ptx.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = text.char_indices().nth(MAX_PTX_CHARACTERS) {
        text.replace_range(end.., "...");
    }
    quote(group, text, &SourceLocation { file: "PTX".to_owned(), line: site.ptx_line, column: 0 }, kind, label)
}

/// Names the innermost line in each file that an instruction was inlined from.
fn inlining_note(site: &Site) -> Option<String> {
    let mut frames = site.inlined_from.clone();
    frames.dedup_by(|outer, inner| outer.file == inner.file);
    let name = |at: &SourceLocation| format!("{}:{}", at.file.rsplit(['/', '\\']).next().unwrap_or_default(), at.line);
    let names: Vec<_> = frames.iter().map(name).collect();
    (!names.is_empty()).then(|| format!("PTX line {} is inlined from {}", site.ptx_line, names.join(", in ")))
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reports: Vec<_> = self.all().map(|finding| self.report(finding)).collect();
        if reports.len() > 1 {
            reports.push(format!("{} findings; the first may have caused the others", reports.len()));
        }
        f.write_str(&reports.join("\n\n"))
    }
}

impl Finding {
    /// The report of one of this launch's findings.
    fn report(&self, finding: &Self) -> String {
        let Self { kind, message, site, other, .. } = finding;
        let mut group = Group::with_title(Level::ERROR.with_name(kind.to_string()).primary_title(message));
        if let Some(site) = site {
            group = show(self, group, site, AnnotationKind::Primary);
        }
        if let Some(site) = other {
            group = show(self, group, site, AnnotationKind::Context);
        }
        let mut notes: Vec<_> = site.iter().chain(other).filter_map(inlining_note).collect();
        notes.dedup();
        notes.extend_from_slice(&finding.notes);
        if let Some(location) = &self.declaration {
            match location.read_line(&self.source_folders) {
                Some(text) => {
                    group = quote(group, text, location, AnnotationKind::Context, "in this kernel".to_owned())
                }
                None => notes.push(format!("the kernel is declared at {location}")),
            }
        }
        notes.extend(kind.rule().map(str::to_owned));
        notes.extend((self.seed != 0).then(|| format!("the schedule's seed was {}", self.seed)));
        let group = group
            .elements(notes.into_iter().map(|note| Level::NOTE.message(note)))
            .elements(finding.help.or(kind.help()).map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[group])
    }
}
