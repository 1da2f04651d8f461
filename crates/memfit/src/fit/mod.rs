//! Finds the largest batch that fits, by running the job in a fresh process for each size.

mod advice;
mod allocator;
mod answer;
mod doubts;
mod forecast;
mod foresight;
mod request;
mod runner;
mod search;
mod sequels;
mod session;
mod template;

pub use answer::{Advice, Answer, Fit, Limit, Trial};
pub use request::{Request, Vary};
pub use session::Progress;

use std::collections::HashMap;

use crate::{FORMAT, Result, job::Signals};

/// Searches once for each card and variant. `observe` hears of each trial as it goes.
///
/// An error means that the request was wrong, or that the job couldn't be started.
pub fn fit(
    request: &Request,
    signals: &mut Signals,
    observe: &mut dyn FnMut(Progress<'_>),
) -> Result<Fit> {
    request.check()?;
    let (mut results, mut runner) = (Vec::new(), runner::Runner::new(signals, observe));
    let mut learned = HashMap::new();
    for (cards, variant) in request.combinations() {
        let foresight = learned.entry(variant.clone()).or_default();
        results.push(session::search(request, cards, variant, &mut runner, foresight)?);
        if runner.signals.interrupt().is_some() {
            break;
        }
    }
    let advice = results.iter().flat_map(|answer| &answer.advice).flat_map(|it| &it.trials);
    let trials = results.iter().flat_map(|answer| &answer.trials).chain(advice);
    let files = runner.real_files.summary(trials.map(|trial| &trial.run));
    Ok(Fit {
        format: FORMAT,
        command: request.job.words(),
        headroom: request.headroom,
        results,
        files,
    })
}
