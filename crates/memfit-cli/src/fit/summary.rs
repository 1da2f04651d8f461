//! A finished search, as text.

use memfit::{
    Caveat,
    diagnose::Resource,
    fit::{Answer, Fit, Trial},
    job::{Ending, Outcome},
    text::shell_line,
};

use crate::view::{self, BAD, BOLD, GOOD};

pub fn results(fit: &Fit) -> String {
    let text = match &fit.results[..] {
        [answer] => trials(&answer.trials) + &conclusion(answer, fit.headroom),
        answers => comparison(answers),
    };
    text + &view::created(fit.files.as_ref())
}

/// Why searches stopped. In a comparison, the table has said so, and a job's output is shown once.
pub fn failures(fit: &Fit) -> String {
    let (mut text, mut has_shown_output) = (String::new(), false);
    for answer in &fit.results {
        let Some(failure) = &answer.failure else { continue };
        let is_the_jobs =
            ["job_failed", "timeout", "unsupported", "gpu_unused"].contains(&failure.kind.as_str());
        if let Some(trial) = answer.trials.last().filter(|_| is_the_jobs && !has_shown_output) {
            text += &view::output_tail(&trial.run.output);
            has_shown_output = true;
        }
        let place = if fit.results.len() > 1 { answer.title() + ": " } else { String::new() };
        text += &view::error(&(place + &failure.message), failure.hint.as_deref());
    }
    text
}

fn trials(trials: &[Trial]) -> String {
    let has_gpu = trials.iter().any(|trial| trial.tightest_gpu().is_some());
    let has_ram = !has_gpu || trials.iter().any(|trial| trial.run.host.limit_bytes.is_some());
    let takes_steps = trials.iter().any(|trial| trial.run.steps > Some(0));
    let mut headings = vec!["batch", "<result"];
    headings.extend(["allocated", "reserved", "GPU total", "GPU left"].iter().filter(|_| has_gpu));
    headings.extend(["peak RAM", "RAM left"].iter().filter(|_| has_ram));
    headings.push("time");
    let row = |trial: &Trial| {
        let (run, gpu) = (&trial.run, trial.tightest_gpu().cloned().unwrap_or_default());
        let passes = trial.accumulation_steps.map(|n| format!(" x {n}")).unwrap_or_default();
        let result = match run.diagnosis.as_ref().and_then(|diagnosis| diagnosis.resource) {
            Some(resource) => format!("out of {resource}"),
            None if run.outcome == Outcome::Ok && run.steps == Some(0) && takes_steps => {
                "no step taken".to_owned()
            }
            None if run.ended_by == Ending::Interrupt => "interrupted".to_owned(),
            None => view::outcome(run.outcome).1.to_owned(),
        };
        let (ram, mut sizes) = (run.host.peak.peak_bytes, Vec::new());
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

fn conclusion(answer: &Answer, headroom: f64) -> String {
    let Some(largest) = answer.largest else {
        return match answer.trials.last().filter(|_| answer.failure.is_none()) {
            Some(smallest) => nothing_fits(smallest) + &view::caveats(&answer.caveats),
            None => String::new(),
        };
    };
    let limit = answer.limited_by.map(|limit| format!(", limited by {limit}")).unwrap_or_default();
    let number = |batch: u64| view::styled(GOOD, &batch.to_string());
    let place = memfit::text::printable(&answer.title());
    let mut text = format!("Largest batch: {} on {place}{limit}\n", number(largest));
    if let Some(batch) = answer.recommended {
        let percent = (headroom * 1000.0).round() / 10.0;
        text += &format!(
            "Recommended:   {}, which leaves {percent}% of the memory free\n",
            number(batch)
        );
    }
    if let Some((micro, passes)) = answer.micro_batch.zip(answer.accumulation_steps) {
        let passes = view::counted(passes, "accumulation step");
        text += &format!("For the target: micro-batch {} with {passes}\n", number(micro));
    }
    if let Some(command) = &answer.next_command {
        text += &format!("\n  {}\n", view::styled(BOLD, &shell_line(command)));
    }
    let advice =
        answer.advice.iter().map(|advice| view::labelled(GOOD, "advice:", &advice.message));
    let remarks = advice.collect::<String>() + &view::caveats(&answer.caveats);
    if remarks.is_empty() { text } else { format!("{text}\n{remarks}") }
}

fn nothing_fits(smallest: &Trial) -> String {
    let Some(diagnosis) = &smallest.run.diagnosis else { return String::new() };
    let resource = diagnosis.resource.unwrap_or(Resource::Host);
    let need = match smallest.needed_bytes {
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
    let verdict = view::styled(BAD, "Nothing fits.");
    // Its advice to lower the batch would be no help here.
    let why = view::labelled(BOLD, "why:", &diagnosis.summary);
    format!("{verdict} Batch {} {need}{}.\n{why}", smallest.batch, budget.unwrap_or_default())
}

fn comparison(answers: &[Answer]) -> String {
    let mut headings = vec!["<GPU".to_owned()];
    headings.extend(
        answers.iter().take(1).flat_map(|a| a.variant.keys()).map(|name| format!("<{name}")),
    );
    let has_target = answers.iter().any(|answer| answer.micro_batch.is_some());
    headings.extend(["largest", "recommended"].map(String::from));
    headings.extend(has_target.then(|| "micro-batch x steps".to_owned()));
    headings.push("<limited by".to_owned());
    let row = |answer: &Answer| {
        let number = |batch: Option<u64>| batch.map_or("-".to_owned(), |batch| batch.to_string());
        let mut row = vec![answer.gpu.clone().unwrap_or_else(|| "this machine".into())];
        let values = answer.variant.values().map(|value| value.as_str().unwrap_or_default());
        row.extend(values.map(|value| if value.is_empty() { "(none)" } else { value }.to_owned()));
        row.extend([answer.largest, answer.recommended].map(number));
        let pair = answer.micro_batch.zip(answer.accumulation_steps);
        row.extend(has_target.then(|| pair.map_or("-".to_owned(), |(m, n)| format!("{m} x {n}"))));
        let needed = answer.trials.last().and_then(|trial| trial.needed_bytes);
        row.push(match (&answer.failure, answer.limited_by, needed) {
            (Some(failure), ..) if failure.kind == "interrupted" => "interrupted".to_owned(),
            (Some(_), ..) | (_, None, _) => "can't run: see below".to_owned(),
            (None, Some(limit), Some(need)) => format!("{limit}: the smallest needs {need}"),
            (None, Some(limit), None) => limit.to_string(),
        });
        row
    };
    let headings: Vec<&str> = headings.iter().map(String::as_str).collect();
    let mut text = view::table(&headings, &answers.iter().map(row).collect::<Vec<_>>()) + "\n";
    let mut shown: Vec<&Caveat> = Vec::new();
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
        for caveat in answer.caveats.iter().filter(|caveat| !kinds.contains(&caveat.kind.as_str()))
        {
            let is_shared = answers.iter().all(|other| other.caveats.contains(caveat));
            let alike =
                answers.iter().filter(|a| a.caveats.iter().any(|c| c.kind == caveat.kind)).count();
            let others =
                if alike > 1 { format!(" (and {} more alike)", alike - 1) } else { String::new() };
            let place =
                if is_shared { String::new() } else { format!("{}{others}: ", answer.title()) };
            text += &view::labelled(view::WARY, "note:", &(place + &caveat.message));
            shown.push(caveat);
        }
    }
    text
}
