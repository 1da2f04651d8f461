//! What a search tells its caller as it goes.

use crate::model::{Answer, Entry, Trial};

/// News of a search under way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A search begins, for the card and variant in this empty answer.
    Search(&'a Answer),
    /// The trials that follow are apart from the search, under the conditions that this describes.
    Aside(&'a str),
    /// This search's trials can't be forked from a warm Python, for this reason.
    Cold(&'a str),
    /// The script is slow to start, and each trial must repeat that, for this reason.
    NoHeadStart(&'a str),
    /// A trial of this size begins.
    Trial(u64),
    /// The running trial has this to record.
    Entry(&'a Entry),
    /// A trial has ended.
    Tried(&'a Trial),
}
