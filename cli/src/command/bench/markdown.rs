//! Formats a report as `bench.md`. Names may come from a file, so any Markdown in them is escaped.

use super::report::Report;
use super::table::Table;

pub fn text(report: &Report) -> String {
    let table = Table::of(&report.cases);
    let row = |cells: Vec<String>| format!("| {} |", cells.iter().map(|it| inline(it)).collect::<Vec<_>>().join(" | "));
    let mut lines = vec![line(&report.title()), String::new(), row(table.headings())];
    lines.push(format!("|{}|", table.rules().join("|")));
    lines.extend(report.cases.iter().flat_map(|case| table.cells(case)).map(row));
    lines.push(String::new());
    lines.extend(report.summary_lines().map(|summary| format!("- {}", line(&summary))));
    lines.join("\n").trim_end().to_owned() + "\n"
}

/// Escapes what would end a cell, or start a tag, a link, code or emphasis.
fn inline(text: &str) -> String {
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        let is_in_a_word =
            || text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric);
        match letter {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if is_in_a_word() => escaped.push(letter),
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// Escapes as `inline` does, and also what would start a heading or a list.
fn line(text: &str) -> String {
    let text = inline(text.trim_start());
    let (number, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    if rest.starts_with(['#', '-', '+', '.', ')']) { format!("{number}\\{rest}") } else { text }
}
