//! What an archive holds: the sum of its objects' headers. Both are stored as JSON.

use std::collections::BTreeMap;
use std::ops::Range;

use binrelay_protocol::gtid::GtidSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::seal::Key;
use super::store::{Generation, Opened};
use crate::disk::record::as_text;
use crate::log::Block;
use crate::log::archived::{ArchivedSegment, Extent, Witness};
use crate::schema::history::Facts;

/// The transactions' bytes in each part of an object.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct PartSize(pub u64);

/// That of format 1, whose headers do not give it.
impl Default for PartSize {
    fn default() -> Self {
        Self(4 << 20)
    }
}

/// What one object adds. All but `log` and `time` are there only if they have changed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The log that wrote it. Segment numbers and offsets are that log's.
    pub log: Uuid,
    pub time: u64,
    pub extent: Option<Extent>,
    pub blocks: Vec<Block>,
    /// The hashes that name the parts, which hold the extent's bytes before those in the body.
    pub parts: Vec<String>,
    #[serde(default)]
    pub part_size: PartSize,
    pub part_bytes: u64,
    pub witness: Option<Witness>,
    pub channel: Option<ChannelState>,
    pub facts: Option<Facts>,
    /// The objects before this one have expired.
    pub first_object: Option<u64>,
    /// Some objects from this one on were deleted. None of them counts, and their transactions come again.
    pub withdrawn_from: Option<u64>,
}

impl Header {
    /// How many of the extent's bytes come before those in the body.
    pub fn bytes_in_parts(&self) -> u64 {
        self.parts.len() as u64 * self.part_size.0
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ChannelState {
    /// `channel.json`, without passwords.
    pub record: Value,
    /// What two logs must agree on to continue each other.
    pub selection: Value,
}

/// Extents that continue each other, as one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub log: Uuid,
    pub first_object: u64,
    pub last_object: u64,
    /// When it last gained anything.
    pub time: u64,
    /// In the bucket.
    pub bytes: u64,
    pub extent: Extent,
}

impl Entry {
    pub fn numbered(&self, number: u32, next: u32) -> ArchivedSegment {
        let Self { log, first_object, last_object, .. } = *self;
        ArchivedSegment {
            number,
            next,
            log,
            first_object,
            last_object,
            extent: self.extent.clone(),
        }
    }

    /// Whether `next` is the very next segment of the same log, from its top.
    pub fn leads_to(&self, next: &Self) -> bool {
        self.log == next.log
            && self.extent.segment < next.extent.segment
            && self.extent.through == next.extent.previous
            && next.extent.from == next.extent.top()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    pub id: Uuid,
    /// The oldest object that is kept, and the newest.
    pub first_object: u64,
    pub last_object: u64,
    /// The log that wrote the newest.
    pub writer: Option<Uuid>,
    pub entries: Vec<Entry>,
    /// How many entries before those have expired.
    pub expired: u64,
    pub witness: Option<Witness>,
    pub channel: ChannelState,
    /// Each log's schema history.
    pub facts: BTreeMap<Uuid, Facts>,
    /// Every key that has been used, the present one last. So that one alone opens everything.
    pub keys: Vec<Key>,
    /// The objects that could not be read when this was made, and why.
    pub damage: BTreeMap<u64, String>,
    /// The objects that no longer count.
    #[serde(default)]
    pub withdrawn: Vec<Range<u64>>,
    /// It is known to have had all this, so more than its end if the newest objects are lost.
    #[serde(default, with = "as_text")]
    pub reached: GtidSet,
    /// Its writer keeps an end mark, so one must be there.
    #[serde(default)]
    pub has_marks: bool,
    /// The numbers of the end marks in the bucket.
    #[serde(skip)]
    pub marks: Vec<u64>,
    #[serde(skip)]
    pub mark_damage: Option<String>,
    #[serde(skip)]
    pub generation: Generation,
    /// The stored catalog that this began from. While that is there, nothing has been deleted.
    #[serde(skip)]
    pub checkpoint: Option<u64>,
    /// What is wrong with the stored catalog, if this had to do without it.
    #[serde(skip)]
    pub checkpoint_damage: Option<String>,
    /// It had to do without its first objects as well.
    #[serde(skip)]
    pub lacks_start: bool,
    /// Something has happened that the stored catalog must not go without for long.
    #[serde(skip)]
    pub is_checkpoint_due: bool,
}

impl Catalog {
    pub fn new(id: Uuid, generation: Generation) -> Self {
        Self { id, generation, first_object: 1, ..Self::default() }
    }

    /// All that came before its first transaction.
    pub fn start(&self) -> GtidSet {
        self.entries.first().map(|first| first.extent.previous.clone()).unwrap_or_default()
    }

    /// All up to its last transaction.
    pub fn end(&self) -> GtidSet {
        self.entries.last().map(|last| last.extent.through.clone()).unwrap_or_default()
    }

    /// What it lacks after its first transaction, and once had or should have had.
    pub fn gaps(&self) -> GtidSet {
        let pairs =
            self.entries.windows(2).map(|pair| (&pair[0].extent.through, &pair[1].extent.previous));
        let gaps = pairs
            .filter(|(through, next)| through != next)
            .map(|(through, next)| next.difference(through));
        gaps.fold(self.reached.difference(&self.end()), |all, gap| all.union(&gap))
    }

    /// What is wrong with its objects, each with the fix.
    pub fn findings(&self) -> impl Iterator<Item = &String> {
        self.checkpoint_damage.iter().chain(&self.mark_damage).chain(self.damage.values())
    }

    /// Whether that object is known to be damaged, or no longer counts.
    pub fn does_without(&self, object: u64) -> bool {
        self.damage.contains_key(&object) || self.withdrawn.iter().any(|it| it.contains(&object))
    }

    /// The transactions that it can give back.
    pub fn gtids(&self) -> GtidSet {
        self.end().difference(&self.start()).difference(&self.gaps())
    }

    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    /// Takes in the next object.
    pub fn add(&mut self, Opened { header, key, size, .. }: Opened<Header>) {
        self.last_object += 1;
        self.writer = Some(header.log);
        if let Some(key) = key.filter(|key| self.keys.last() != Some(key)) {
            self.keys.push(key);
            self.is_checkpoint_due = true;
        }
        if let Some(channel) = header.channel {
            self.channel = channel;
        }
        if let Some(facts) = header.facts {
            self.facts.entry(header.log).or_default().add(facts);
        }
        if let Some(first) = header.withdrawn_from {
            self.withdraw_from(first);
        }
        self.witness = header.witness.or(self.witness.take());
        if let Some(extent) = header.extent {
            let (log, time, bytes, number) =
                (header.log, header.time, size + header.part_bytes, self.last_object);
            let is_unbroken =
                |last: &Entry| !(last.last_object..number).any(|it| self.does_without(it));
            let is_continued = self.entries.last().is_some_and(|last| {
                last.log == log && last.extent.is_continued_by(&extent) && is_unbroken(last)
            });
            match self.entries.last_mut().filter(|_| is_continued) {
                Some(last) => {
                    last.extent.extend(extent);
                    (last.last_object, last.time, last.bytes) = (number, time, last.bytes + bytes);
                }
                None => self.entries.push(Entry {
                    log,
                    first_object: number,
                    last_object: number,
                    time,
                    bytes,
                    extent,
                }),
            }
        }
        if let Some(first_object) = header.first_object {
            self.expire_before(first_object);
        }
    }

    /// Goes on without the next object. Its transactions become a gap.
    pub fn pass_over(&mut self, problem: String) {
        self.last_object += 1;
        self.damage.insert(self.last_object, problem);
        self.facts.values_mut().for_each(Facts::note_loss);
        self.is_checkpoint_due = true;
    }

    fn withdraw_from(&mut self, first: u64) {
        self.reached = self.reached.union(&self.end());
        self.entries.retain(|entry| entry.first_object < first);
        self.damage.retain(|&number, _| number < first);
        self.withdrawn.push(first..self.last_object);
        self.is_checkpoint_due = true;
    }

    fn expire_before(&mut self, first_object: u64) {
        let count = self.entries.partition_point(|entry| entry.first_object < first_object);
        self.entries.drain(..count);
        self.expired += count as u64;
        self.first_object = first_object;
        self.damage.retain(|&number, _| number >= first_object);
        self.withdrawn.retain(|objects| objects.end > first_object);
        self.facts.retain(|log, facts| {
            let oldest = self.entries.iter().find(|entry| entry.log == *log);
            oldest.inspect(|oldest| facts.forget_before(oldest.extent.segment)).is_some()
        });
        self.is_checkpoint_due = true;
    }
}
