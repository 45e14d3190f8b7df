//! What a connection can do with subscriptions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use binrelay_protocol::code;
use binrelay_protocol::gtid::GtidSet;

use super::feed::{Feed, FeedError, Fetched, Progress};
use super::state::Subscription;
use super::stored::{Pattern, Stored};
use super::{Definition, Start, Subscriptions};
use crate::change::{Position, ReadError, Reader, Scope};
use crate::config::{Role, User};
use crate::log::{self, Log};
use crate::status::Refusal;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SUBSCRIPTIONS: usize = 4096;
const MAX_TEMPORARY: usize = 16;
/// How long a new subscription waits for its channel to reach the source for the first time.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// In microseconds: how far a client's clock may be ahead.
const CLOCK_SKEW: u64 = 5_000_000;
/// How soon a `FETCH` that waits notices that its connection is gone.
const WAIT_SLICE: Duration = Duration::from_millis(100);
/// How long a `FETCH` waits for the definition of a table.
const DEFINITION_WAIT: Duration = Duration::from_secs(30);
/// A batch renews its lease after so many changes.
const RENEW_EVERY: u64 = 256;

/// Dropping it rolls back whatever the connection has not acknowledged.
pub(crate) struct Consumer {
    subscriptions: Arc<Subscriptions>,
    connection_id: u32,
    /// Those whose lease it may hold, by name in lower case.
    fetched: BTreeMap<String, Arc<Subscription>>,
    temporary: BTreeMap<String, Arc<Subscription>>,
}

impl Consumer {
    pub(super) fn new(subscriptions: Arc<Subscriptions>, connection_id: u32) -> Self {
        Self { subscriptions, connection_id, fetched: BTreeMap::new(), temporary: BTreeMap::new() }
    }

    pub fn create(
        &mut self,
        user: &User,
        name: &str,
        definition: Definition,
        if_absent: bool,
    ) -> Result<(), Refusal> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
            let problem = "a subscription's name has 1 to 64 letters, digits, '_' and '-'";
            return Err(Refusal::new(code::WRONG_ARGUMENTS, problem));
        }
        let exists = |existing: &Subscription| match if_absent {
            true => check_owner(existing, user),
            false => Err(existing.refusal(code::TABLE_EXISTS_ERROR, "exists already")),
        };
        if let Ok(existing) = self.find(name) {
            return exists(&existing);
        }
        let temporary = definition.temporary;
        let stored = self.define(user, name, definition)?;

        let (service, key) = (&self.subscriptions, name.to_lowercase());
        let mut durable = service.all.lock();
        if let Some(existing) = durable.get(&key) {
            return exists(existing);
        }
        let (siblings, limit, file) = match temporary {
            true => (&mut self.temporary, MAX_TEMPORARY, None),
            false => {
                let file = (service.disk.clone(), service.path_of(&key));
                (&mut *durable, MAX_SUBSCRIPTIONS, Some(file))
            }
        };
        if siblings.len() >= limit {
            let problem = format!("there are {limit} subscriptions already; drop some first");
            return Err(Refusal::new(code::USER_LIMIT_REACHED, problem));
        }
        let subscription = Subscription::new(stored, file, &service.logs);
        subscription.create()?;
        siblings.insert(key, subscription);
        Ok(())
    }

    fn define(&self, user: &User, name: &str, definition: Definition) -> Result<Stored, Refusal> {
        let channel = definition.channel.unwrap_or_else(|| user.channel.clone());
        check_channel(user, &channel)?;
        let log = self.subscriptions.logs.get(&channel).ok_or_else(|| {
            Refusal::new(
                code::REPLICA_CHANNEL_DOES_NOT_EXIST,
                format!("there is no channel named '{channel}'"),
            )
        })?;
        if matches!(definition.start, Start::Time(time) if time > crate::status::now() + CLOCK_SKEW)
        {
            let problem = "that time is in the future; give it in UTC, or start FROM NOW";
            return Err(Refusal::new(code::WRONG_ARGUMENTS, problem));
        }
        let done = resolve(&log, definition.start).map_err(|error| {
            let fix = match error {
                log::Error::Purged(_) | log::Error::TimeIsPurged => {
                    "; start later, or FROM EARLIEST"
                }
                _ => "",
            };
            Refusal::new(
                code::SOURCE_FATAL_ERROR_READING_BINLOG,
                format!("cannot start there: {error}{fix}"),
            )
        })?;
        let timeout_ms = match definition.timeout.unwrap_or(DEFAULT_TIMEOUT).as_millis() {
            0 => return Err(Refusal::new(code::WRONG_ARGUMENTS, "TIMEOUT must be more than 0")),
            // Nobody else could take it over, and its consumer may be paused in a pager.
            _ if definition.temporary && definition.timeout.is_none() => u64::MAX,
            millis => millis.try_into().unwrap_or(u64::MAX),
        };
        Ok(Stored {
            name: name.into(),
            user: user.name.clone(),
            channel,
            tables: definition.tables.into_iter().map(Pattern).collect(),
            timeout_ms,
            acked: Position { done, ..Position::default() },
            acked_batch: 0,
            batches_reserved: 0,
            log_was_reset: false,
        })
    }

    /// An admin may drop anybody's.
    pub fn remove(&mut self, user: &User, name: &str, if_present: bool) -> Result<(), Refusal> {
        let key = name.to_lowercase();
        self.fetched.remove(&key);
        if self.temporary.remove(&key).is_some() {
            return Ok(());
        }
        let mut durable = self.subscriptions.all.lock();
        let Some(subscription) = durable.get(&key) else {
            return if if_present { Ok(()) } else { Err(unknown(name)) };
        };
        if user.role < Role::Admin {
            check_owner(subscription, user)?;
        }
        subscription.remove()?;
        durable.remove(&key);
        Ok(())
    }

    /// Waits up to `wait` for the first change, and for no other.
    pub fn fetch(
        &mut self,
        user: &User,
        name: &str,
        count: u64,
        wait: Duration,
        is_gone: &dyn Fn() -> bool,
    ) -> Result<Batch, Refusal> {
        let (subscription, connection_id) = (self.own(user, name)?, self.connection_id);
        check_channel(user, &subscription.channel)?;
        if count == 0 {
            return Err(Refusal::new(code::WRONG_ARGUMENTS, "FETCH at least 1 change"));
        }
        let started = Instant::now();
        let (kept, position) = subscription.claim(connection_id)?;
        self.fetched.insert(name.to_lowercase(), subscription.clone());
        let scope = Scope { user: user.filter.clone(), own: subscription.tables.clone() };
        let mut reader = match kept.filter(|reader| reader.serves(&scope)) {
            Some(reader) => reader,
            None => self
                .open_reader(&subscription, position, scope)
                .map_err(|error| self.fail(&subscription, &error))?,
        };
        let number = loop {
            let progress = reader.search();
            if matches!(progress, Ok(Progress::Ready)) {
                break subscription.begin_batch(connection_id)?;
            }
            subscription.pass(connection_id, reader.position())?;
            let progress = match progress {
                Err(FeedError::Read(ReadError::Waiting(_)))
                    if started.elapsed() < DEFINITION_WAIT =>
                {
                    Ok(Progress::Searching)
                }
                progress => progress,
            };
            if progress.map_err(|error| self.fail(&subscription, &error))? == Progress::CaughtUp {
                match wait.saturating_sub(started.elapsed()) {
                    Duration::ZERO => break 0,
                    left => reader.wait(left.min(WAIT_SLICE)),
                }
            }
            if is_gone() {
                return Err(Refusal::new(
                    code::QUERY_INTERRUPTED,
                    "Query execution was interrupted",
                ));
            }
        };
        let count = if number == 0 { 0 } else { count };
        let reader = Some(reader);
        Ok(Batch { subscription, connection_id, number, count, taken: 0, reader, failed: false })
    }

    fn fail(&self, subscription: &Subscription, error: &FeedError) -> Refusal {
        if self.subscriptions.is_stopping.load(Ordering::Acquire) {
            let problem = "the hub is shutting down; FETCH again once it is back";
            return Refusal::new(code::SERVER_SHUTDOWN, problem);
        }
        subscription.fail(error)
    }

    fn open_reader(
        &self,
        subscription: &Subscription,
        from: Position,
        scope: Scope,
    ) -> Result<Box<Feed>, FeedError> {
        let (log, history) =
            (subscription.log()?, self.subscriptions.histories.get(&subscription.channel));
        let history = history.filter(|it| Arc::ptr_eq(&it.log, &log)).ok_or(log::Error::Closed)?;
        let reader = Reader::open(history, from, scope)?;
        reader.cursor().set_holder(format!("the consumer of subscription {}", subscription.name));
        Ok(Box::new(Feed::new(reader)))
    }

    pub fn ack(&mut self, user: &User, name: &str, batch: u64) -> Result<(), Refusal> {
        self.own(user, name)?.ack(self.connection_id, batch)
    }

    pub fn rollback(&mut self, user: &User, name: &str) -> Result<(), Refusal> {
        self.own(user, name)?.rollback(self.connection_id)
    }

    fn find(&self, name: &str) -> Result<Arc<Subscription>, Refusal> {
        let key = name.to_lowercase();
        let durable = || self.subscriptions.all.lock().get(&key).cloned();
        self.temporary.get(&key).cloned().or_else(durable).ok_or_else(|| unknown(name))
    }

    fn own(&self, user: &User, name: &str) -> Result<Arc<Subscription>, Refusal> {
        let subscription = self.find(name)?;
        check_owner(&subscription, user).map(|()| subscription)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.fetched.values().for_each(|subscription| subscription.release(self.connection_id));
    }
}

fn unknown(name: &str) -> Refusal {
    let problem = format!("there is no subscription named '{name}'; SHOW SUBSCRIPTIONS lists them");
    Refusal::new(code::NO_SUCH_TABLE, problem)
}

fn check_owner(subscription: &Subscription, user: &User) -> Result<(), Refusal> {
    if subscription.user == user.name {
        return Ok(());
    }
    Err(subscription.refusal(
        code::SPECIFIC_ACCESS_DENIED_ERROR,
        &format!("belongs to user {}", subscription.user),
    ))
}

fn check_channel(user: &User, channel: &str) -> Result<(), Refusal> {
    if channel == user.channel || user.role == Role::Admin {
        return Ok(());
    }
    let problem = format!("user {} may read only channel {}", user.name, user.channel);
    Err(Refusal::new(code::SPECIFIC_ACCESS_DENIED_ERROR, problem))
}

/// All that lies before `start`.
fn resolve(log: &Arc<Log>, start: Start) -> Result<GtidSet, log::Error> {
    if !log.wait_for(&GtidSet::new(), FIRST_CONTACT) {
        return Err(log::Error::NotStarted);
    }
    match start {
        Start::Earliest => Ok(log.purged()),
        Start::Now => Ok(log.executed()),
        Start::After(had) => log.cursor_after(&had).map(|_| had),
        Start::Time(time) => log.gtids_at(time),
    }
}

/// The changes of one `FETCH`, decoded as they are taken. It is outstanding once it is dropped.
///
/// An error only ends it: the next `FETCH` starts a new reader, which meets that error first.
pub(crate) struct Batch {
    subscription: Arc<Subscription>,
    connection_id: u32,
    number: u64,
    count: u64,
    taken: u64,
    /// `None` only while it is dropped.
    reader: Option<Box<Feed>>,
    failed: bool,
}

impl Batch {
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl Iterator for Batch {
    type Item = Fetched;

    fn next(&mut self) -> Option<Fetched> {
        let reader = self.reader.as_mut().filter(|_| self.taken < self.count)?;
        let fetched = reader.take()?;
        self.taken += 1;
        if self.taken.is_multiple_of(RENEW_EVERY) && !self.subscription.renew(self.connection_id) {
            self.count = self.taken;
        }
        // Looking ahead now lets the batch's ACK cover the end of its last transaction.
        while !self.failed {
            match reader.search() {
                Ok(Progress::Searching) if self.subscription.renew(self.connection_id) => {}
                Ok(_) => break,
                Err(_) => self.failed = true,
            }
        }
        Some(fetched)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Some(reader) = self.reader.take() else { return };
        if self.taken > 0 {
            let after = reader.position();
            self.subscription.end_batch(self.connection_id, self.number, self.taken, after);
        }
        if !self.failed {
            self.subscription.put_back(self.connection_id, reader);
        }
    }
}
