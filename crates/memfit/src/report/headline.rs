//! Puts a report's outcome into words: a headline, and the figures behind it.

use super::summary::{Summary, Tightest};
use crate::{
    model::{Answer, Ending, Fit, Limit, Outcome, Verdict},
    text::capitalised,
};

pub(super) fn of(summary: &Summary) -> (String, String) {
    let Some(run) = summary.deciding() else {
        return summary.search.as_ref().map(search).unwrap_or_default();
    };
    let is_shared = summary.current().count() > 1;
    let place = if is_shared { format!(" on {}", run.name) } else { String::new() };
    let result = run.result.as_ref();
    let is_virtual = result.is_some_and(|run| run.gpus.iter().any(|gpu| gpu.is_virtual));
    let room = summary.tightest.as_ref().map(|it| room(summary, it)).unwrap_or_default();
    let headline = match (run.diagnosis.resource, run.outcome) {
        (Some(resource), None) => format!("Probably out of {resource}{place}"),
        (Some(resource), _) if result.is_some_and(|run| run.verdict == Some(Verdict::Close)) => {
            let is_a_cache = result.and_then(|run| run.serving).is_some_and(|it| it.is_close());
            let how = if is_a_cache { "for the KV cache" } else { "with worst-case shapes" };
            format!("Close: out of {resource}{place} {how}")
        }
        (Some(resource), _) if is_virtual => format!("Doesn't fit: out of {resource}{place}"),
        (Some(resource), _) => format!("Out of {resource}{place}"),
        (None, None) => format!("Cut off{place}"),
        (None, Some(Outcome::Ok)) if run.devices.is_some() => {
            let name =
                if is_shared { format!("The fullest is {}. ", run.name) } else { String::new() };
            return ("Not out of memory".to_owned(), name + &run.diagnosis.summary);
        }
        (None, Some(Outcome::Ok)) => {
            let timing = result.and_then(|run| run.timing.as_ref());
            let time = timing.map(|it| format!(" It takes {it}.")).unwrap_or_default();
            return (fitted(summary, is_virtual), room + &time);
        }
        (None, Some(Outcome::Timeout)) => format!("Timed out{place}"),
        _ if result.is_some_and(|run| run.ended_by == Ending::Interrupt) => {
            "Interrupted".to_owned()
        }
        _ => format!("Failed{place}"),
    };
    let room = if run.diagnosis.is_oom { "" } else { &room };
    (headline, format!("{} {room}", run.diagnosis.summary).trim_end().to_owned())
}

fn fitted(summary: &Summary, is_virtual: bool) -> String {
    let results = || summary.current().filter_map(|run| run.result.as_ref());
    let has = |verdict| results().any(|run| run.verdict == Some(verdict));
    let word = match is_virtual {
        false => "Finished",
        true if has(Verdict::Unknown) => return "Unknown: it fitted as far as it was seen".into(),
        true if has(Verdict::Close) => "Close",
        true => "Fits",
    };
    match summary.tightest.as_ref().and_then(|tightest| tightest.memory.room_bytes) {
        _ if !summary.is_complete() => format!("{word}, as far as these records go"),
        Some(room) => format!("{word}, with {room} to spare"),
        None => word.to_owned(),
    }
}

fn room(summary: &Summary, tightest: &Tightest) -> String {
    let memory = &tightest.memory;
    let budget = memory.capacity_bytes.map(|it| format!(" of {it}")).unwrap_or_default();
    let peak = format!("{} peaked at {}{budget}", memory.place(), memory.peak_bytes);
    let run = &summary.runs[tightest.run];
    match (memory.rank, summary.current().count() > 1) {
        (Some(rank), true) => format!("The tightest is rank {rank} on {}, where {peak}.", run.name),
        (None, true) => format!("The tightest is {}, where {peak}.", run.name),
        (Some(rank), false) if run.ranks.len() > 1 => {
            format!("The tightest is rank {rank}: {peak}.")
        }
        _ => format!("{peak}."),
    }
}

fn search(fit: &Fit) -> (String, String) {
    let reason = |answer: &Answer| {
        let diagnosis = answer.nearest_miss().and_then(|trial| trial.run.diagnosis.as_ref());
        let failure = answer.failure.as_ref().map(|it| format!("It stopped: {}.", it.message));
        failure.or(diagnosis.map(|diagnosis| diagnosis.summary.clone())).unwrap_or_default()
    };
    if let Some(words) = without_a_size(fit) {
        return words;
    }
    let best = fit.best();
    let Some((answer, largest)) = best.and_then(|answer| Some((answer, answer.largest?))) else {
        let has_failed = fit.results.iter().any(|answer| answer.failure.is_some());
        let headline = if has_failed {
            "The search found no answer"
        } else {
            best.and_then(Answer::nearest_miss).map_or("Nothing fits", |it| it.nothing_fits())
        };
        return (headline.to_owned(), best.map(reason).unwrap_or_default());
    };
    let percent = (fit.headroom * 1000.0).round() / 10.0;
    let sentences = [
        (fit.results.len() > 1).then(|| format!("That is the best of {}.", fit.results.len())),
        (answer.verdict == Some(Verdict::Close)).then(|| "It is close.".into()),
        (answer.verdict == Some(Verdict::Unknown))
            .then(|| "The evidence doesn't cover the whole job.".into()),
        answer
            .limited_by
            .filter(|&it| it != Limit::Min)
            .map(|limit| format!("It is limited by {limit}.")),
        (answer.recommended).map(|batch| {
            format!("Use {batch}, which leaves at least {percent}% of the memory free.")
        }),
    ];
    let time = answer.timing.as_ref().map(|timing| format!("That takes {timing}."));
    let detail = sentences.into_iter().chain([time]).flatten().collect::<Vec<_>>().join(" ");
    (format!("{}: {largest} on {}", capitalised(&answer.heading()), answer.title()), detail)
}

fn without_a_size(fit: &Fit) -> Option<(String, String)> {
    let answer = fit.best()?;
    let serving = answer.served()?;
    let headline = format!("KV cache: {} tokens on {}", serving.kv_cache_tokens, answer.title());
    let (requests, length) = (serving.concurrency, serving.max_length);
    Some((headline, format!("It holds {requests:.2} requests of {length} tokens at once.")))
}
