//! A record or a result that a release wrote opens, whole, in every later one. Never edit these samples.

use memfit::{fit::Fit, job::Run, report::Report};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

const SAMPLES: [&str; 1] = [include_str!("data/record-1.jsonl")];

/// Whether all that was written is still there. Later releases may add keys.
fn is_kept(written: &Value, read: &Value) -> bool {
    match (written, read) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, value)| new.get(key).is_some_and(|now| is_kept(value, now)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_kept(old, new))
        }
        _ => written == read,
    }
}

#[test]
fn every_released_format_opens_whole() {
    for sample in SAMPLES {
        let mut entries = Vec::new();
        let damaged = memfit::record::read(sample.as_bytes(), |_, entry| entries.push(entry));
        assert_eq!((damaged.unwrap(), entries.len()), (0, sample.lines().count()));
        for (line, entry) in sample.lines().zip(entries) {
            let mut written: Value = serde_json::from_str(line).unwrap();
            written.as_object_mut().unwrap().retain(|key, _| key != "format" && key != "run");
            assert!(is_kept(&written, &serde_json::to_value(entry).unwrap()), "{line}");
        }
    }
}

fn assert_opens_whole<T: DeserializeOwned + Serialize>(sample: &str) {
    let read = serde_json::to_value(serde_json::from_str::<T>(sample).unwrap()).unwrap();
    assert!(is_kept(&serde_json::from_str(sample).unwrap(), &read));
    Report::default().read(None, sample.as_bytes()).unwrap();
}

#[test]
fn every_released_json_result_opens_whole() {
    assert_opens_whole::<Run>(include_str!("data/run-1.json"));
    assert_opens_whole::<Fit>(include_str!("data/fit-1.json"));
}
