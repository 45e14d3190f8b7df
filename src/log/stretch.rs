//! Following the log for its statements, without reading the rows between them.

use std::sync::Arc;
use std::time::Duration;

use super::{Cursor, Error, Log, Position, Result, Segment};

/// The rest of one segment.
pub(crate) struct Stretch {
    pub segment: Arc<Segment>,
    pub start: Position,
    /// The top of the next segment, or else the end of the log.
    pub end: Position,
    /// How many GTIDs come before `end`.
    pub executed: u64,
    /// From here to the end of the log, each transaction has only rows.
    pub statements_end: Position,
}

impl Log {
    /// If the segment of `position` is gone, the next that is kept stands in.
    pub fn stretch_after(&self, position: Position) -> Result<Stretch> {
        let state = self.state.lock();
        if self.is_closed() {
            return Err(Error::Closed);
        }
        let at = state.segments.partition_point(|segment| segment.number < position.segment);
        let segment = state.segments.get(at).ok_or(Error::NotStarted)?.clone();
        let top = |segment: &Segment| Position { segment: segment.number, offset: segment.start };
        let (end, executed) = match state.segments.get(at + 1) {
            Some(next) => (top(next), next.previous.count()),
            None => (segment.end_position(), state.executed.count()),
        };
        let (start, statements_end) = (position.max(top(&segment)), state.statements_end);
        Ok(Stretch { segment, start, end, executed, statements_end })
    }

    pub fn cursor_in_stretch(self: &Arc<Self>, stretch: &Stretch) -> Result<Cursor> {
        let mut cursor = self.cursor_at_top(stretch.start.segment)?;
        cursor.set_holder("the schema history");
        cursor.jump(stretch.start.offset);
        Ok(cursor)
    }

    /// Waits until a statement or a new segment comes after `position`. Rows do not wake it.
    pub fn wait_for_landmark(&self, position: Position, timeout: Duration) {
        self.landmarks.wait_until(timeout, || {
            let state = self.state.lock();
            let has_rotated = state.segments.back().is_some_and(|it| it.number > position.segment);
            has_rotated || state.statements_end > position || self.is_closed()
        });
    }
}
