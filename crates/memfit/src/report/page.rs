//! Puts a report, its styles and its scripts into one page.

mod runs;
mod searches;

use serde_json::json;

use super::{model, runs::RecordedRun, summary::Summary};
use crate::{
    model::{Fit, ModelFit, Outcome, Verdict},
    text::{printable, shell_line},
};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = concat!(
    include_str!("page/vendor/uPlot.min.css"),
    include_str!("page/page.css"),
    include_str!("page/charts.css")
);
const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("page/vendor/uPlot.LICENSE"),
    "\n*/\n",
    include_str!("page/vendor/uPlot.iife.min.js"),
    include_str!("page/parts.js"),
    include_str!("page/findings.js"),
    include_str!("page/zoom.js"),
    include_str!("page/marks.js"),
    include_str!("page/timeline.js"),
    include_str!("page/run.js"),
    include_str!("page/trials.js"),
    include_str!("page/search.js"),
    include_str!("page/main.js"),
);

pub(super) fn render(
    recorded: &[RecordedRun],
    summary: &Summary,
    model: Option<&ModelFit>,
) -> String {
    let subject = match summary.deciding() {
        Some(run) if run.devices.is_some() => run.file.as_deref().map(printable),
        Some(run) => Some(shell_line(&run.command)),
        None => model
            .map(model::command)
            .or(summary.search.as_ref().map(|fit| fit.command.clone()))
            .map(|it| shell_line(&it)),
    };
    let data = json!({
        "subject": subject,
        "deciding": summary.deciding,
        "tightest": summary.tightest,
        "runs": runs::all(recorded, summary),
        "search": summary.search.as_ref().map(|fit| searches::all(fit, model)),
        "model": model.map(|it| json!({"facts": model::facts(it)})),
        "caveats": summary.caveats,
        // The parts that aren't tensors are grey, wherever they come. Others get colours in turn.
        "inks": {
            "tensors": "teal", "unused cache": "pale", "overhead": "grey",
            "outside the allocator": "grey", "everything else": "grey",
        },
    });
    // A `<` in a user's text could end the script element. JSON has it only in strings, so escape it.
    let data = data.to_string().replace('<', "\\u003c");
    let mut page = String::new();
    // In one pass, so that a user's `{{data}}` is left alone.
    for (index, part) in TEMPLATE.split("{{").flat_map(|part| part.split("}}")).enumerate() {
        page += &match (index % 2, part) {
            (0, _) => part.to_owned(),
            (_, "headline") => escaped(&summary.headline),
            (_, "detail") => escaped(&summary.detail),
            (_, "tone") => tone(summary).to_owned(),
            (_, "style") => STYLE.to_owned(),
            (_, "script") => SCRIPT.to_owned(),
            (_, "data") => data.clone(),
            _ => unreachable!("the template has no other slot"),
        };
    }
    page
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn tone(summary: &Summary) -> &'static str {
    let best = summary.search.as_ref().and_then(Fit::best);
    let verdicts: Vec<_> = match summary.outcome {
        Some(Outcome::Oom) => {
            summary.deciding().iter().flat_map(|it| &it.result).map(|it| it.verdict).collect()
        }
        _ => summary.current().flat_map(|it| &it.result).map(|it| it.verdict).collect(),
    };
    match (summary.outcome, best) {
        (Some(Outcome::Oom), _) if verdicts.contains(&Some(Verdict::Close)) => "warn",
        (Some(Outcome::Oom), _) => "bad",
        (Some(Outcome::Ok), _) if verdicts.iter().flatten().any(|&it| it != Verdict::Fits) => {
            "warn"
        }
        (Some(Outcome::Ok), _) if summary.is_complete() => "good",
        (None, Some(answer)) => match searches::verdict(answer) {
            Verdict::Fits => "good",
            Verdict::DoesNotFit => "bad",
            Verdict::Close | Verdict::Unknown => "warn",
        },
        _ => "warn",
    }
}
