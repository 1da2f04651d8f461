//! What the page's scripts are told about searches.

use serde_json::{Value, json};

use super::runs::memories;
use crate::{
    Caveat,
    model::{Answer, Fit, Limit, ModelFit, Outcome, Remedy, Resource, Trial, Verdict},
    report::{failure::Failure, model, next_command::NextCommand, runs::RecordedRun},
};

pub(super) fn all(fit: &Fit, model: Option<&ModelFit>) -> Value {
    let best = fit.best();
    json!({
        "headroom": fit.headroom,
        "best": fit.results.iter().position(|answer| Some(answer) == best),
        "answers": fit.results.iter().map(|it| search(it, model)).collect::<Vec<_>>(),
    })
}

/// The first release wrote no verdict.
pub(super) fn verdict(answer: &Answer) -> Verdict {
    answer.verdict.unwrap_or(match answer.largest {
        Some(_) => Verdict::Fits,
        None if answer.failure.is_some() => Verdict::Unknown,
        None => Verdict::DoesNotFit,
    })
}

fn search(answer: &Answer, model: Option<&ModelFit>) -> Value {
    let uses_a_gpu = answer.trials.iter().any(|trial| trial.tightest_gpu().is_some());
    let resource = match answer.limited_by {
        Some(Limit::Shm) => Resource::Shm,
        limit if uses_a_gpu && limit != Some(Limit::Host) => Resource::Gpu,
        _ => Resource::Host,
    };
    // A server neither takes steps nor ends, and a model's script is memfit's own.
    let coverage = answer.coverage.as_ref().filter(|_| answer.serving.is_none() && model.is_none());
    let coverage = coverage.map(ToString::to_string);
    let caveats = answer.caveats.iter().filter(|it| model.is_none() || model::is_relevant(it));
    let caveats = caveats.filter_map(|Caveat { message, .. }| {
        let rest = coverage.as_ref().and_then(|it| message.strip_suffix(it)).unwrap_or(message);
        (!rest.is_empty()).then(|| json!({"message": rest}))
    });
    let next = match model {
        Some(model) => NextCommand::after_model(model, answer),
        None => NextCommand::after_search(answer),
    };
    let trials = answer.trials.iter().filter(|_| answer.only_run().is_none());
    json!({
        "title": answer.title(),
        "name": if answer.is_for_ranks() { "GPUs" } else { &answer.searched },
        "is_for_ranks": answer.is_for_ranks(),
        "has_size": answer.only_run().is_none(),
        "heading": answer.heading(),
        "memory": resource.to_string(),
        "budget": answer.trials.iter().filter_map(|trial| trial.budget_of(resource)).min(),
        "largest": answer.largest,
        "recommended": answer.recommended,
        "needed": answer.nearest_miss().and_then(|trial| trial.needed_bytes),
        "limit": answer.limited_by.filter(|&it| it != Limit::Min).map(|limit| limit.to_string()),
        "target": answer.micro_batch.zip(answer.accumulation_steps),
        "verdict": verdict(answer),
        "coverage": coverage,
        "serving": answer.serving,
        "deciding": deciding(answer),
        "next": next,
        "lines": answer.changed_lines,
        "remedies": answer.remedies.iter().map(remedy).collect::<Vec<_>>(),
        "skipped": answer.skipped_remedies,
        "failure": answer.failure,
        "advice": answer.advice.iter().map(|advice| &advice.message).collect::<Vec<_>>(),
        "caveats": caveats.collect::<Vec<_>>(),
        "trials": trials.map(|it| trial(it, resource)).collect::<Vec<_>>(),
    })
}

/// The memories of the size to use, or of the nearest miss if nothing fits.
fn deciding(answer: &Answer) -> Option<Value> {
    let only = answer.trials.last().filter(|_| answer.only_run().is_some());
    let trial = only.or(answer.verdict_trial()).or(answer.nearest_miss())?;
    let recorded = RecordedRun::of_result(trial.run.clone());
    let run = recorded.part();
    Some(json!({
        "size": only.is_none().then(|| answer.size_text(trial.batch)),
        "uses": memories(&run),
        "failure": Failure::of(&run, &recorded.timeline),
        "summary": run.diagnosis.is_oom.then_some(&run.diagnosis.summary),
        // For a job with a size, they would advise a search.
        "advice": if only.is_some() { &run.diagnosis.advice[..] } else { &[] },
    }))
}

fn trial(trial: &Trial, resource: Resource) -> Value {
    let (run, gpu) = (&trial.run, trial.tightest_gpu().filter(|_| resource == Resource::Gpu));
    let peak = match resource {
        Resource::Gpu => gpu.and_then(|gpu| gpu.peak_total_bytes),
        Resource::Host => run.ram_bytes(),
        Resource::Shm => run.shm.map(|shm| shm.peak_bytes),
    };
    let ram = run.ram_bytes().filter(|_| resource != Resource::Host);
    // A trial that was cut short never reached its peak.
    let reached = |bytes: Option<_>| bytes.filter(|_| run.outcome == Outcome::Ok);
    json!({
        "batch": trial.batch,
        "passes": trial.accumulation_steps,
        "outcome": run.outcome,
        "verdict": run.verdict,
        "peak": reached(peak),
        "tensors": reached(gpu.and_then(|gpu| gpu.peak_allocated_bytes)),
        "ram": reached(ram),
        "why": run.diagnosis.as_ref().map(|it| &it.summary).or(run.failure.as_ref().map(|it| &it.message)),
        "seconds": run.seconds,
    })
}

fn remedy(remedy: &Remedy) -> Value {
    let Remedy { name, status, reason, largest, recommended, verdict, change, cost, .. } = remedy;
    json!({
        "name": name, "status": status, "reason": reason, "largest": largest,
        "recommended": recommended, "verdict": verdict, "needed": remedy.needed_bytes,
        "change": change, "cost": cost,
    })
}
