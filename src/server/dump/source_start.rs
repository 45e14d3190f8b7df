//! Telling a source's file name from the hub's, and finding where such a dump begins.

use std::time::{Duration, Instant};

use binrelay_protocol::event::MAGIC;

use super::End;
use super::out::Out;
use super::start::{UNKNOWN_FILE, file_name};
use crate::config::Positions;
use crate::log::positions::{Found, Miss};
use crate::log::{is_low_number, segment_number};
use crate::source::Link;

/// How long a question about the source's files may stay open before a reader is refused.
const SHORT_WAIT: Duration = Duration::from_secs(5);
/// A hub that has kept up with its source for so long has all that the source had before.
const CAUGHT_UP_FOR: Duration = Duration::from_secs(10);
/// A high number may be the source's only if the source has come within so many files of it.
const FILES_AHEAD: u64 = 1000;

/// Whether the request names a file of the source.
pub(super) fn is_meant(link: &Link, out: &mut Out<'_>) -> Result<bool, End> {
    let (log, reader, started) = (&link.log, out.reader, Instant::now());
    let name = file_name(&reader.request);
    let Some(number) = segment_number(name) else { return Ok(!name.is_empty()) };
    loop {
        let names = log.source_names();
        let files_until = names.files_until(name);
        let may_be_sources = if is_low_number(number) {
            names.is_empty() || files_until.is_some()
        } else {
            files_until.is_some_and(|files| files <= FILES_AHEAD)
        };
        if !may_be_sources || !log.has_given_out(number) {
            return Ok(may_be_sources);
        }
        if let Some(positions) = reader.user.positions {
            return Ok(positions == Positions::Source);
        }
        // The way to rescue an old log whose source is gone, and it leaves nothing out.
        let is_whole_log = reader.request.non_blocking
            && reader.request.offset == MAGIC.len() as u64
            && log.segments().first().is_some_and(|oldest| oldest.number == number);
        if names.is_empty() && is_whole_log {
            return Ok(false);
        }
        let is_current = || link.status().lag.is_small();
        if files_until.is_some_and(|files| files > 0) && is_current() {
            return Ok(false);
        }
        if files_until == Some(0) || started.elapsed() > SHORT_WAIT {
            return Err(End::Refused(format!(
                "{name} could be the source's file or the hub's own of that name, and the wrong one would skip or repeat \
                 transactions. Say which with positions = \"source\" or positions = \"hub\" for user '{}' in the hub's \
                 configuration, or use auto-position",
                reader.user.name
            )));
        }
        out.hold(log)?;
    }
}

/// Waits for a position that the source may have and the hub has yet to receive.
pub(super) fn find(link: &Link, out: &mut Out<'_>) -> Result<Found, End> {
    let (log, request) = (&link.log, &out.reader.request);
    let (name, offset) = (file_name(request), request.offset);
    if !out.reader.user.filter.is_empty() {
        return Err(End::Refused(
            "This user has a filter, and a filtered stream does not have the source's positions: name no file, and dump \
             by GTID set alone"
                .into(),
        ));
    }
    let started = Instant::now();
    let mut last_behind = started;
    let miss = loop {
        let miss = match log.find_source_position(name, offset, None) {
            Ok(found) => {
                match log.doubt_while_behind(&found).filter(|_| !link.status().lag.is_small()) {
                    None => return Ok(found),
                    Some(doubt) if started.elapsed() > SHORT_WAIT => break doubt,
                    Some(_) => {
                        out.hold(log)?;
                        continue;
                    }
                }
            }
            Err(miss @ Miss::NotYet(_)) => miss,
            Err(miss) => break miss,
        };
        if log.is_closed() {
            return Err(End::Closed);
        }
        if link.status().lag.current.is_none_or(|lag| lag > started.elapsed()) {
            last_behind = Instant::now();
        }
        // The source would refuse it too. Later it might grow to that position, and mean another.
        let source_lacks_it = last_behind.elapsed() > CAUGHT_UP_FOR;
        if source_lacks_it || (request.non_blocking && started.elapsed() > SHORT_WAIT) {
            break miss;
        }
        out.hold(log)?;
    };

    let problem = format!("The source's position {name:.100}:{offset} {miss}");
    let from = "Client requested source to start replication from";
    Err(End::Refused(match miss {
        Miss::Log(error) => return Err(error.into()),
        Miss::UnknownFile => UNKNOWN_FILE.into(),
        Miss::Ambiguous(_) => format!(
            "{problem}. Use auto-position (SOURCE_AUTO_POSITION=1). For the GTID set to go on from, run SELECT \
             GTID_SET_AT_POSITION('{name}', {offset}, 'UUID') on the hub, with the UUID of the server that it is from"
        ),
        Miss::NotYet(Some(end)) if end.file.name == name => {
            format!("{from} position > file size. {problem}")
        }
        Miss::PastEnd => format!("{from} position > file size. {problem}"),
        Miss::InsideEvent => format!("{from} {name}:{offset}, in the middle of an event"),
        Miss::NotYet(_) | Miss::NotKept | Miss::NoPositions => format!(
            "Could not find first log file name in binary log index file. {problem}. Use auto-position \
             (SOURCE_AUTO_POSITION=1), or read from the source itself"
        ),
    }))
}
