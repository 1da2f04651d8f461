//! Keeps users' text as text, in a terminal and in commands that they will paste.

use std::{env, fmt::Write, path::Path};

/// Replaces control characters, so that the text can't move the cursor or retitle the window.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Writes a command so that a shell reads back the same arguments.
pub fn shell_line<S: AsRef<str>>(arguments: &[S]) -> String {
    arguments.iter().map(|argument| quote(argument.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The shortest few of these paths for a sentence, from the working folder where they are in it.
#[doc(hidden)]
pub fn some_paths(paths: &[String]) -> String {
    const SHOWN: usize = 5;
    let here = env::current_dir().unwrap_or_default();
    let short = |path| Path::new(path).strip_prefix(&here).unwrap_or(Path::new(path)).display();
    let mut names: Vec<String> = paths.iter().map(|it| short(it).to_string()).collect();
    names.sort_by_key(String::len);
    names.truncate(SHOWN);
    names.sort();
    if paths.len() > SHOWN {
        names.push(format!("{} more", paths.len() - SHOWN));
    }
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// Control characters proper, and those that reorder the text around them.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn quote(argument: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=/.,:@%".contains(c);
    if !argument.is_empty() && argument.chars().all(is_plain) {
        return argument.to_owned();
    }
    if !argument.chars().any(is_control) {
        return format!("'{}'", argument.replace('\'', r"'\''"));
    }
    let mut quoted = String::from("$'");
    for character in argument.chars() {
        match character {
            '\n' => quoted.push_str(r"\n"),
            '\\' | '\'' => quoted.extend(['\\', character]),
            _ if is_control(character) => {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(quoted, "\\x{byte:02x}");
                }
            }
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b[2Jb\r"), r"a\u{1b}[2Jb\r");
    }

    #[test]
    fn a_shell_reads_a_quoted_command_back_unchanged() {
        let arguments = ["a b", "", "it's", "$(id)", "{\"a\": 1}", "x\ny\x1b'\\", "é", "*", "~"];
        let line = format!("printf '%s\\0' {}", shell_line(&arguments));
        assert!(!line.chars().any(char::is_control));
        let output = std::process::Command::new("bash").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), arguments.join("\0") + "\0");
    }
}
