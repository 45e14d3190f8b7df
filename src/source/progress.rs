//! How far the source's log has been read and served, in the source's own positions.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::status::SourcePosition;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Place {
    pub file: Arc<str>,
    pub offset: u64,
}

impl From<&Place> for SourcePosition {
    fn from(place: &Place) -> Self {
        Self { file: place.file.to_string(), offset: place.offset }
    }
}

/// What one read from the source brought, up to its last whole transaction.
#[derive(Debug, Clone)]
pub(super) struct Mark {
    /// What `Log::served` will be once all of it is served.
    pub ticket: u64,
    pub end: Place,
    pub first_commit: Option<u64>,
    /// The last event in it that a semi-sync source wants acknowledged.
    pub ack: Option<Place>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Progress {
    pub read: Place,
    pub served: Place,
    /// The commit time of the transaction that is half received.
    pub arriving: Option<u64>,
    unserved: VecDeque<Mark>,
}

impl Progress {
    pub fn add(&mut self, mark: Mark) {
        match self.unserved.back_mut() {
            Some(last) if last.ticket == mark.ticket => {
                last.end = mark.end;
                last.ack = mark.ack.or(last.ack.take());
            }
            _ => self.unserved.push_back(mark),
        }
    }

    /// Moves past what the log now serves, and returns the place to acknowledge, if one is due.
    pub fn settle(&mut self, served: u64) -> Option<Place> {
        let mut ack = None;
        while let Some(mark) = self.unserved.pop_front_if(|mark| mark.ticket <= served) {
            self.served = mark.end;
            ack = mark.ack.or(ack);
        }
        ack
    }

    /// Forgets what was received and then cut off.
    pub fn rewind(&mut self, served: u64) {
        self.settle(served);
        *self = Self { read: self.served.clone(), served: self.served.clone(), ..Self::default() };
    }

    /// The commit time of the oldest transaction that has been seen and is not yet served.
    pub fn oldest_unserved(&self) -> Option<u64> {
        self.unserved.iter().find_map(|mark| mark.first_commit).or(self.arriving)
    }
}
