//! A finished search, as text.

use std::collections::BTreeSet;

use memfit::{
    Caveat,
    breakdown::Phase,
    diagnose::Resource,
    fit::{Answer, ChangedLine, Fit, Limit, Trial},
    gpu::Cards,
    job::{Outcome, Verdict},
    report::Report,
    text::{capitalised, printable, shell_line},
};
use memfit_protocol::{CaveatKind, FailureKind};

use super::{cost, remedies};
use crate::{
    memory, notes, range, serving,
    view::{self, BAD, BOLD, GOOD},
};

/// The answer comes first and last, with the evidence between.
pub fn results(fit: &Fit) -> String {
    let has_others = fit.results.len() > 1;
    let changes: String = fit.results.iter().map(|it| remedies::text(it, has_others)).collect();
    let changes = view::created(fit.files.as_ref()) + &changes;
    let lines = changed_lines(&fit.results);
    let offer = remedies::offer(&fit.results);
    let compared = |table| {
        let details = remarks(&fit.results, &[]) + &changes + &lines + &offer;
        [table, details.clone(), if details.is_empty() { details } else { closing(fit) }].concat()
    };
    match &fit.results[..] {
        answers if answers.iter().any(|answer| answer.only_run().is_some()) => {
            compared(serving::table(answers))
        }
        [answer] => {
            let (conclusion, details) =
                (conclusion(answer, fit.headroom, &offer), details(answer) + &changes);
            let gap = if details.is_empty() || conclusion.is_empty() { "" } else { "\n" };
            [&*opening(fit), &trials(answer), &details, gap, &conclusion, &lines].concat()
        }
        answers => compared(comparison(answers)),
    }
}

/// A search that failed has its error for an answer.
fn headline(fit: &Fit) -> Option<String> {
    let has_answer = |answer: &Answer| answer.failure.is_none() || answer.largest.is_some();
    fit.results.iter().any(has_answer).then(|| Report::from(fit.clone()).summary().headline)
}

fn opening(fit: &Fit) -> String {
    headline(fit).map(|it| view::styled(BOLD, &(it + &use_this(fit))) + "\n\n").unwrap_or_default()
}

fn use_this(fit: &Fit) -> String {
    let size = fit.best().and_then(|answer| answer.recommended);
    size.map(|size| format!(". Use {size}.")).unwrap_or_default()
}

pub fn closing(fit: &Fit) -> String {
    if fit.choice.is_some() {
        return cost::choice(fit);
    }
    let best = if fit.results.len() > 1 { ", the best of these" } else { "" };
    let best = best.to_owned() + &use_this(fit);
    let fits =
        fit.results.iter().any(|it| it.largest.is_some() || it.verdict == Some(Verdict::Fits));
    let words = |it: String| {
        if fits { view::closing(GOOD, &(it + &best)) } else { view::closing(BAD, &it) }
    };
    headline(fit).map(words).unwrap_or_default()
}

fn details(answer: &Answer) -> String {
    // A key that was added may well be the cause of a failure.
    let has_failed = answer.largest.is_none() && answer.failure.is_some();
    let caveats =
        answer.caveats.iter().filter(|it| !has_failed || it.kind == CaveatKind::EditedFile);
    let advice = answer.advice.iter().map(|it| view::labelled(GOOD, "advice:", &it.message));
    let outcome = if answer.largest.is_some() { Outcome::Ok } else { Outcome::Oom };
    notes::of(caveats.filter(notes::bears_on(outcome))) + &advice.collect::<String>()
}

/// What to change in config files, as a diff has it.
fn changed_lines(answers: &[Answer]) -> String {
    let mut text = String::new();
    for answer in answers.iter().filter(|answer| !answer.changed_lines.is_empty()) {
        let place =
            if answers.len() > 1 { format!(", for {}", answer.title()) } else { String::new() };
        text += &format!("\n{}\n", view::styled(BOLD, &format!("Lines to change{place}:")));
        for ChangedLine { file, line, before, after, .. } in &answer.changed_lines {
            text += &format!("  {}:{line}\n", printable(file));
            let sides = [(BAD, '-', before), (GOOD, '+', after)];
            for (style, sign, lines) in sides {
                let show = |line: &String| {
                    view::styled(style, &format!("{sign} {}", line.replace('\t', "    ")))
                };
                text.extend(lines.iter().map(|line| format!("  {}\n", show(line))));
            }
        }
    }
    text
}

/// Why searches stopped. In a comparison, the table has said so, and a job's output is shown once.
pub fn failures(fit: &Fit) -> String {
    let trials = fit.results.iter().flat_map(|it| it.trials.iter().chain(&it.superseded_trials));
    let mut text = view::faults(trials.flat_map(|trial| &trial.run.faults));
    let mut has_shown_output = false;
    for (index, answer) in fit.results.iter().enumerate() {
        let Some(failure) = &answer.failure else { continue };
        let is_alike = |other: &&Answer| other.failure == answer.failure;
        if fit.results[..index].iter().any(|other| is_alike(&other)) {
            continue;
        }
        let is_the_jobs = match failure.kind.parse() {
            Ok(FailureKind::JobFailed | FailureKind::Timeout | FailureKind::GpuUnused) => true,
            // Where the job ran on other cards, the message says all there is.
            Ok(FailureKind::Unsupported) => fit.results.iter().all(|it| it.largest.is_none()),
            _ => false,
        };
        if let Some(trial) = answer.trials.last().filter(|_| is_the_jobs && !has_shown_output) {
            text += &view::output_tail(&trial.run.output);
            has_shown_output = true;
        }
        let alike: Vec<String> = fit.results.iter().filter(is_alike).map(Answer::title).collect();
        let place = if fit.results.len() > 1 { alike.join(", ") + ": " } else { String::new() };
        text += &view::error(&(place + &failure.message), failure.hint.as_deref());
    }
    text
}

fn trials(answer: &Answer) -> String {
    let trials = &answer.trials;
    let has_gpu = trials.iter().any(|trial| trial.tightest_gpu().is_some());
    let has_ram = !has_gpu || trials.iter().any(|trial| trial.run.host.limit_bytes.is_some());
    let takes_steps = trials.iter().any(|trial| trial.run.steps > Some(0));
    let mut headings = vec![answer.searched.as_str(), "<result"];
    headings.extend(["allocated", "reserved", "GPU total", "GPU left"].iter().filter(|_| has_gpu));
    headings.extend(["peak RAM", "RAM left"].iter().filter(|_| has_ram));
    headings.extend(takes_steps.then_some("steps"));
    let has_time = trials.iter().any(|trial| trial.run.timing.is_some());
    headings.extend(has_time.then_some("samples/s"));
    headings.push(if has_time { "trial took" } else { "time" });
    let row = |trial: &Trial| {
        let (run, gpu) = (&trial.run, trial.tightest_gpu().cloned().unwrap_or_default());
        let passes = trial.accumulation_steps.map(|n| format!(" x {n}")).unwrap_or_default();
        let result = match run.diagnosis.as_ref().and_then(|diagnosis| diagnosis.resource) {
            Some(resource) => format!("out of {resource}"),
            None if run.outcome == Outcome::Ok && run.steps == Some(0) && takes_steps => {
                "no step taken".to_owned()
            }
            None if run.outcome == Outcome::Failed && answer.failure.is_none() => {
                "rejected".to_owned()
            }
            None if run.at_most && run.outcome == Outcome::Ok => {
                format!("{}, at most", view::verdict(run).1)
            }
            None => view::verdict(run).1.to_owned(),
        };
        let (ram, mut sizes) = (run.ram_bytes(), Vec::new());
        if has_gpu {
            sizes.extend([
                gpu.peak_allocated_bytes,
                gpu.peak_reserved_bytes,
                gpu.peak_total_bytes,
                gpu.room_bytes,
            ]);
        }
        if has_ram {
            sizes.extend([ram, run.host.limit_bytes.zip(ram).map(|(limit, peak)| limit - peak)]);
        }
        // A trial that was cut short never reached its peak.
        let cell = |size| if run.outcome == Outcome::Ok { view::size(size) } else { String::new() };
        let sizes = sizes.into_iter().map(cell).collect();
        [
            vec![format!("{}{passes}", trial.batch), result],
            sizes,
            Vec::from_iter(takes_steps.then(|| run.steps.unwrap_or(0).to_string())),
            Vec::from_iter(has_time.then(|| cost::rate(run.timing.as_ref()).unwrap_or_default())),
            vec![format!("{:.1} s", run.seconds)],
        ]
        .concat()
    };
    let mut sorted: Vec<&Trial> = trials.iter().collect();
    sorted.sort_by_key(|trial| (trial.accumulation_steps.is_some(), trial.batch));
    match sorted.is_empty() {
        true => String::new(),
        false => view::table(&headings, &sorted.into_iter().map(row).collect::<Vec<_>>()) + "\n",
    }
}

fn conclusion(answer: &Answer, headroom: f64, offer: &str) -> String {
    let Some(largest) = answer.largest else {
        return if answer.failure.is_none() { nothing_fits(answer, offer) } else { String::new() };
    };
    let limit = answer.limited_by.filter(|&limit| limit != Limit::Min || largest > 1);
    let limit = limit.map(|limit| format!(", limited by {limit}")).unwrap_or_default();
    let number = |batch: u64| view::styled(GOOD, &batch.to_string());
    let place = printable(&answer.title());
    let heading = capitalised(&answer.heading()) + ":";
    let label = |label: &str| format!("{label:width$}", width = heading.len().max(12));
    let mut text = format!("{} {} on {place}{limit}\n", label(&heading), number(largest));
    if let Some(batch) = answer.recommended {
        let percent = (headroom * 1000.0).round() / 10.0;
        text += &format!(
            "{} {}, which leaves {percent}% of the memory free\n",
            label("Recommended:"),
            number(batch)
        );
    }
    if answer.verdict == Some(Verdict::Unknown) {
        let words = "the evidence doesn't cover the whole job. The notes say what is missing.";
        text +=
            &format!("{} {}: {words}\n", label("Verdict:"), view::styled(view::WARY, "unknown"));
    }
    let size = answer.recommended.unwrap_or(largest);
    let close = answer.verdict_trial().filter(|trial| {
        [answer.verdict, trial.run.verdict] == [Some(Verdict::Close); 2] && answer.serving.is_none()
    });
    if let Some(range) = close.and_then(|trial| range::lines(trial.tightest_gpu()?, true)) {
        let close = view::styled(view::WARY, "close");
        text += &format!("{} {close}: {size} leaves little room{range}\n", label("Verdict:"));
    }
    if let Some((micro, passes)) = answer.micro_batch.zip(answer.accumulation_steps) {
        let passes = view::counted(passes, "accumulation step");
        text += &format!("For the target: micro-batch {} with {passes}\n", number(micro));
    }
    text += &cost::lines(answer, label);
    text.extend(answer.serving.iter().map(serving::lines));
    if let Some(command) = &answer.next_command {
        text += &format!("\n  {}\n", view::styled(BOLD, &shell_line(command)));
    }
    text
}

fn nothing_fits(answer: &Answer, offer: &str) -> String {
    let miss = answer.nearest_miss().and_then(|it| Some((it, it.run.diagnosis.as_ref()?)));
    let Some((smallest, diagnosis)) = miss else { return String::new() };
    let resource = diagnosis.resource.unwrap_or(Resource::Host);
    let need = match smallest.needed_bytes {
        None if smallest.run.serving.is_some() => format!("needs more {resource}"),
        Some(most) if smallest.run.at_most => format!("takes at most {most} of {resource}"),
        None if smallest.run.at_most => format!("ran out of {resource} with worst-case shapes"),
        Some(need) => format!("needs {need} of {resource}"),
        None => match (diagnosis.allocated_bytes, diagnosis.requested_bytes) {
            (None, None) => format!("needs more {resource}"),
            (held, asked) => {
                let least = held.unwrap_or_default() + asked.unwrap_or_default();
                format!("needs more than {least} of {resource}")
            }
        },
    };
    let budget = smallest.budget_of(resource).map(|budget| format!(", and the budget is {budget}"));
    let verdict = view::styled(BAD, &format!("{}.", smallest.nothing_fits()));
    let mut why = memory::findings(&smallest.run.breakdowns, &smallest.run.growth);
    why += &view::labelled(BOLD, "why:", &diagnosis.summary);
    // General advice is to lower the batch, which would be no help here.
    let is_informed = !smallest.run.breakdowns.is_empty();
    let advice = diagnosis.advice.iter().filter(|_| is_informed);
    why.extend(advice.map(|advice| view::labelled(BOLD, "try:", advice)));
    let is_in_evaluation =
        smallest.run.breakdowns.first().is_some_and(|it| it.phase == Some(Phase::Evaluation));
    let offer = if is_in_evaluation { "" } else { offer };
    let size = answer.size_text(smallest.batch);
    let size =
        if answer.is_for_ranks() && smallest.batch > 1 { format!("each of {size}") } else { size };
    let has_no_hope = answer.caveats.iter().any(|it| it.kind == CaveatKind::MoreGpusDontHelp);
    let is_top = answer.trials.iter().all(|it| it.batch <= smallest.batch);
    let more =
        match answer.is_for_ranks() && !has_no_hope && is_top && smallest.needed_bytes.is_some() {
            true => view::labelled(BOLD, "try:", "More GPUs may fit: raise --max."),
            false => String::new(),
        };
    let (why, size) = (why.trim_start_matches('\n'), capitalised(&size));
    format!("{why}{more}{offer}{verdict} {size} {need}{}.\n", budget.unwrap_or_default())
}

fn comparison(answers: &[Answer]) -> String {
    let has_target = answers.iter().any(|answer| answer.micro_batch.is_some());
    let figure = match answers.first() {
        Some(answer) if answer.searched != "batch" => answer.heading(),
        _ => "largest".to_owned(),
    };
    let mut headings = vec![figure.as_str(), "recommended"];
    headings.extend(has_target.then_some("micro-batch x steps"));
    headings.extend(cost::headings(answers));
    headings.push(if answers.iter().any(|it| it.timing.is_some()) {
        "<size limited by"
    } else {
        "<limited by"
    });
    let row = |answer: &Answer| {
        let number = |batch: Option<u64>| batch.map_or("-".to_owned(), |batch| batch.to_string());
        let mut row = Vec::from([answer.largest, answer.recommended].map(number));
        let pair = answer.micro_batch.zip(answer.accumulation_steps);
        row.extend(has_target.then(|| pair.map_or("-".to_owned(), |(m, n)| format!("{m} x {n}"))));
        row.extend(cost::cells(answer, answers));
        let miss = answer.nearest_miss().filter(|_| answer.largest.is_none());
        let needed = miss.and_then(|trial| trial.needed_bytes);
        let least = match miss.filter(|_| answer.is_for_ranks()) {
            Some(miss) => format!("each of {}", miss.batch),
            None => "the smallest".to_owned(),
        };
        row.push(match (&answer.failure, answer.limited_by, needed) {
            (Some(failure), ..) if failure.kind == FailureKind::Interrupted => {
                "interrupted".to_owned()
            }
            (Some(_), ..) | (_, None, _) => "can't run: see below".to_owned(),
            (None, Some(limit), Some(most)) if answer.verdict == Some(Verdict::Close) => {
                format!("{limit}: {least} takes at most {most}")
            }
            (None, Some(limit), None) if answer.verdict == Some(Verdict::Unknown) => {
                format!("{limit}, as far as was seen")
            }
            (None, Some(limit), Some(need)) => format!("{limit}: {least} needs {need}"),
            (None, Some(Limit::Min), _) if answer.largest == Some(1) => "-".to_owned(),
            (None, Some(limit), None) => limit.to_string(),
        });
        row
    };
    view::table_of(answers, &headings, row)
}

/// The advice and caveats of several searches, but for the kinds that are `left_out`.
pub fn remarks(answers: &[Answer], left_out: &[CaveatKind]) -> String {
    let mut text = String::new();
    let (mut shown, mut messages): (Vec<&Caveat>, _) = (Vec::new(), Vec::new());
    for answer in answers {
        for advice in &answer.advice {
            text += &view::labelled(
                GOOD,
                "advice:",
                &format!("{}: {}", answer.title(), advice.message),
            );
        }
        // One of each kind is enough here. The JSON has them all.
        let kinds: Vec<&str> = shown.iter().map(|caveat| caveat.kind.as_str()).collect();
        // That of a search which it stopped is in the error.
        let is_repeated = |caveat: &Caveat| {
            answer.failure.is_some() && caveat.kind == CaveatKind::UnsupportedCall
        };
        let is_wanted = |caveat: &&Caveat| {
            !is_repeated(caveat)
                && caveat.kind != CaveatKind::TimeEstimate
                && !kinds.contains(&caveat.kind.as_str())
                && left_out.iter().all(|it| caveat.kind != *it)
        };
        for caveat in answer.caveats.iter().filter(is_wanted) {
            let alike =
                answers.iter().filter(|it| it.caveats.iter().any(|c| c.kind == caveat.kind));
            let (same, others): (Vec<_>, Vec<_>) =
                alike.partition(|it| it.caveats.contains(caveat));
            let titles = Vec::from_iter(same.iter().map(|it| it.title())).join(", ");
            let place = if same.len() < answers.len() { titles + ": " } else { String::new() };
            let rest = match others.len() {
                0 => String::new(),
                count => format!(" (--json has the like for {count} more.)"),
            };
            messages.push(place + &caveat.message + &rest);
            shown.push(caveat);
        }
    }
    let unchecked =
        answers.iter().filter(|it| it.timing.is_some()).filter_map(|it| it.gpu.as_deref());
    let is_unchecked =
        |name: &&str| name.parse::<Cards>().is_ok_and(|it| !it.card.is_checked_for_time());
    let unchecked = Vec::from_iter(BTreeSet::from_iter(unchecked.filter(is_unchecked)));
    if answers.iter().any(|it| it.timing.as_ref().is_some_and(|it| it.bound.is_some())) {
        let mut note =
            "Times are predictions at the recommended size, and leave out loading data.".to_owned();
        note.extend((!unchecked.is_empty()).then(|| {
            format!(" No whole job on {} has been compared with them.", unchecked.join(" or "))
        }));
        messages.push(note);
    }
    notes::from_messages(messages) + &text
}
