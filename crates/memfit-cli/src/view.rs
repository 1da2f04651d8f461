//! Pieces of text that several commands show. Whatever a user or a job wrote is made printable here.

use anstyle::{AnsiColor, Style};
use memfit::{
    Bytes, Caveat,
    diagnose::Diagnosis,
    job::{Files, Outcome},
    text::{printable, some_paths},
};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARY: Style = AnsiColor::Yellow.on_default();

const WIDTH: usize = 100;

pub fn styled(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

pub fn size(bytes: Option<Bytes>) -> String {
    bytes.map_or("unknown".to_owned(), |bytes| bytes.to_string())
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A label, and text that wraps beneath itself.
pub fn labelled(style: Style, label: &str, text: &str) -> String {
    let (mut lines, indent) = (styled(style, label), label.chars().count());
    let mut column = indent;
    for word in printable(text).split(' ') {
        let length = 1 + word.chars().count();
        if column + length > WIDTH && column > indent {
            lines += &format!("\n{:indent$}", "");
            column = indent;
        }
        lines += &format!(" {word}");
        column += length;
    }
    lines + "\n"
}

/// An error stays on one line, so that it can be searched for.
pub fn error(message: &str, hint: Option<&str>) -> String {
    let line = |style, label, text| format!("{} {}\n", styled(style, label), printable(text));
    line(BAD, "error:", message) + &hint.map(|hint| line(BOLD, "hint:", hint)).unwrap_or_default()
}

pub fn caveats<'a>(caveats: impl IntoIterator<Item = &'a Caveat>) -> String {
    caveats.into_iter().map(|caveat| labelled(WARY, "note:", &caveat.message)).collect()
}

/// The files that a dry run left on the disk.
pub fn created(files: Option<&Files>) -> String {
    let created = files.map(|files| &files.created).filter(|created| !created.is_empty());
    created.map(|created| labelled(BOLD, "wrote:", &some_paths(created))).unwrap_or_default()
}

pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let advice = diagnosis.advice.iter().map(|advice| labelled(BOLD, "try:", advice));
    labelled(BOLD, "why:", &diagnosis.summary) + &advice.collect::<String>()
}

pub fn outcome(outcome: Outcome) -> (Style, &'static str) {
    match outcome {
        Outcome::Ok => (GOOD, "fits"),
        Outcome::Oom => (BAD, "out of memory"),
        Outcome::Failed => (BAD, "failed"),
        Outcome::Timeout => (BAD, "timed out"),
    }
}

/// Rows in columns, under a heading. Columns whose heading starts with `<` are aligned left.
pub fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let titles: Vec<String> =
        headings.iter().map(|h| h.trim_start_matches('<').to_owned()).collect();
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|c| printable(c)).collect()).collect();
    let all = || std::iter::once(&titles).chain(&rows);
    let width = |column: usize| all().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cell = |(column, text): (usize, &String)| match headings[column].starts_with('<') {
            true => format!("{text:<0$}", width(column)),
            false => format!("{text:>0$}", width(column)),
        };
        row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let body: String = rows.iter().map(|row| line(row) + "\n").collect();
    format!("{}\n{body}", styled(DIM, &line(&titles)))
}

/// The last lines of a job's output, as a terminal would have left them.
pub fn output_tail(output: &str) -> String {
    const LINES: usize = 25;
    const LONGEST: usize = 400;
    let shown = |line: &str| {
        let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let plain = anstream::adapter::strip_str(last).to_string().replace('\t', "    ");
        let cut = if plain.chars().count() > LONGEST { "…" } else { "" };
        format!("  | {}{cut}\n", printable(&plain.chars().take(LONGEST).collect::<String>()))
    };
    let lines: Vec<&str> = output.trim_end().lines().collect();
    if lines.is_empty() {
        return "The job printed nothing.\n".to_owned();
    }
    let end: String = lines[lines.len().saturating_sub(LINES)..].iter().map(|l| shown(l)).collect();
    format!("The end of the job's output:\n{end}")
}
