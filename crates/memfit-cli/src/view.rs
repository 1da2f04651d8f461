//! Pieces of text that several commands show. Whatever a user or a job wrote is made printable here.

use std::collections::HashSet;

use anstyle::{AnsiColor, Style};
use memfit::{
    Bytes,
    diagnose::Diagnosis,
    fit::Answer,
    job::{Ending, Fault, Files, Outcome, Run, Verdict},
    text::{self, printable, some_paths},
};
use textwrap::{Options, WordSplitter, core::display_width};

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

/// Both ends in the higher one's unit.
pub fn range(low: Bytes, high: Bytes) -> String {
    let text = high.to_string();
    let (number, unit) = text.split_once(' ').unwrap_or_default();
    let decimals = number.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let power = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].iter().position(|it| *it == unit);
    let low = low.share_of(Bytes(1 << (10 * power.unwrap_or(0))));
    format!("{low:.decimals$} {unit} to {text}")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A label and its text. Long text wraps at spaces, and is indented past the label.
pub fn labelled(style: Style, label: &str, text: &str) -> String {
    let indent = display_width(label) + 1;
    // Paths and flags stay whole, so that they can be copied.
    let options = Options::new(WIDTH.saturating_sub(indent))
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    let wrapped = textwrap::wrap(&printable(text), options).join(&format!("\n{:indent$}", ""));
    format!("{} {wrapped}\n", styled(style, label))
}

/// Printable text of at most `columns`, which ends in `…` if it was cut.
pub fn shortened(text: &str, columns: usize) -> String {
    console::truncate_str(&printable(text), columns, "…").into_owned()
}

/// An error stays on one line, so that it can be searched for.
pub fn error(message: &str, hint: Option<&str>) -> String {
    let line = |style, label, text| format!("{} {}\n", styled(style, label), printable(text));
    line(BAD, "error:", message) + &hint.map(|hint| line(BOLD, "hint:", hint)).unwrap_or_default()
}

/// The tracebacks of memfit's own errors, each once.
pub fn faults<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> String {
    let mut seen = HashSet::new();
    let show = |fault: &Fault| {
        let lines = fault.traceback.lines().map(|line| format!("  | {}\n", printable(line)));
        format!("An error in memfit's own code:\n{}", lines.collect::<String>())
    };
    faults.into_iter().filter(|fault| seen.insert(&fault.message)).map(show).collect()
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

/// The answer once more, as the last line, which is the one that stays on the screen.
pub fn closing(style: Style, answer: &str) -> String {
    format!("{} {}\n", styled(BOLD, "answer:"), styled(style, answer))
}

/// How a run or a trial went, in a word or two.
pub fn verdict(run: &Run) -> (Style, &'static str) {
    match (run.outcome, run.verdict) {
        (Outcome::Failed, _) if run.ended_by == Ending::Interrupt => (WARY, "interrupted"),
        (Outcome::Ok, Some(Verdict::Close)) => (WARY, "close"),
        (Outcome::Ok, Some(Verdict::Unknown)) => (WARY, "unknown"),
        (other, _) => outcome(other),
    }
}

pub fn outcome(outcome: Outcome) -> (Style, &'static str) {
    match outcome {
        Outcome::Ok => (GOOD, "fits"),
        Outcome::Oom => (BAD, "out of memory"),
        Outcome::Failed => (BAD, "failed"),
        Outcome::Timeout => (BAD, "timed out"),
    }
}

/// A [`text::table`] with dim headings.
pub fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let mut lines = text::table(headings, rows);
    lines[0] = styled(DIM, &lines[0]);
    lines.join("\n") + "\n"
}

/// The last lines of a job's output, as a terminal would have left them.
pub fn output_tail(output: &str) -> String {
    const LINES: usize = 25;
    const LONGEST: usize = 400;
    let shown = |line: &str| {
        let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let plain = anstream::adapter::strip_str(last).to_string().replace('\t', "    ");
        format!("  | {}\n", shortened(&plain, LONGEST))
    };
    let lines: Vec<&str> = output.trim_end().lines().collect();
    if lines.is_empty() {
        return "The job printed nothing.\n".to_owned();
    }
    let end: String = lines[lines.len().saturating_sub(LINES)..].iter().map(|l| shown(l)).collect();
    format!("The end of the job's output:\n{end}")
}

/// A table whose rows begin with each answer's card and variant.
pub fn table_of(
    answers: &[Answer],
    headings: &[&str],
    figures: impl Fn(&Answer) -> Vec<String>,
) -> String {
    let names = answers.iter().take(1).flat_map(|answer| answer.variant.keys());
    let names: Vec<String> = names.map(|name| format!("<{name}")).collect();
    let first = ["<GPU"].into_iter().chain(names.iter().map(String::as_str));
    let headings: Vec<&str> = first.chain(headings.iter().copied()).collect();
    let row = |answer: &Answer| {
        let mut row = vec![answer.gpu.clone().unwrap_or_else(|| "this machine".into())];
        let values = answer.variant.values().map(|value| value.as_str().unwrap_or_default());
        row.extend(values.map(|value| if value.is_empty() { "(none)" } else { value }.to_owned()));
        row.extend(figures(answer));
        row
    };
    table(&headings, &answers.iter().map(row).collect::<Vec<_>>()) + "\n"
}
