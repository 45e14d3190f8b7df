//! Describing, checking and exporting an archive from outside, even while a hub is writing to it.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::bucket::{Bucket, block_on};
use super::catalog::{Catalog, Header};
use super::fetch::{Fetcher, PARTS_AT_ONCE, Sink};
use super::store::{Generation, Kind, Store};
use super::{Error, Result, past};
use crate::config;
use crate::disk::OsDisk;
use crate::log::archived::{self, Archive, ArchivedSegment, FetchError, OnArrival, Target};
use crate::log::inspect::{Report, SegmentReport};
use crate::log::{Block, segment_name};
use crate::status::ArchiveStatus;

const OBJECTS_AT_ONCE: usize = 16;

/// An archive as it was when its catalog was read.
pub(crate) struct Snapshot {
    fetcher: Fetcher,
    catalog: Catalog,
    segments: Vec<ArchivedSegment>,
    /// Those of logs that were reset, or that came after a reset.
    other_generations: Vec<u32>,
}

impl Snapshot {
    /// Of the newest generation, unless another is named.
    pub fn take(settings: &config::Archive, generation: Option<u32>) -> Result<Self> {
        let store = Arc::new(Store::new(Bucket::new(settings.clone())));
        let all = block_on(store.generations())?;
        let generation = generation.map(Generation).or(all.last().copied()).unwrap_or_default();
        let catalog = block_on(store.load(generation))?.ok_or_else(|| {
            Error::Refused(format!(
                "{} holds no such archive; give the `url` of a [channel.archive]",
                settings.url
            ))
        })?;
        Ok(Self {
            fetcher: Fetcher { store, generation, archive: catalog.id },
            segments: past::as_they_were(&catalog, past::JUMP),
            other_generations: all.iter().filter(|it| **it != generation).map(|it| it.0).collect(),
            catalog,
        })
    }

    pub fn generation(&self) -> u32 {
        self.catalog.generation.0
    }

    pub fn stored_bytes(&self) -> u64 {
        self.catalog.bytes()
    }

    pub fn is_encrypted(&self) -> bool {
        !self.catalog.keys.is_empty()
    }

    pub fn gaps(&self) -> GtidSet {
        self.catalog.gaps()
    }

    /// With `check`, reads every object.
    pub fn describe(&self, check: bool) -> Result<Report> {
        let catalog = &self.catalog;
        let mut findings = Vec::from_iter(catalog.findings().cloned());
        findings.extend(
            ArchiveStatus { gaps: catalog.gaps(), ..ArchiveStatus::default() }.gap_problem(),
        );
        if check {
            findings.extend(block_on(self.check())?);
        }
        let describe = |segment: &ArchivedSegment| SegmentReport {
            name: segment_name(segment.number),
            successor: segment.next,
            size: segment.end(),
            server_version: segment.extent.format.server_version(),
            previous: segment.extent.previous.clone(),
            gtids: segment.extent.gtids(),
            first_commit: segment.extent.first_commit,
            latest_commit: segment.extent.last_commit,
            source_place: segment.extent.source_place(),
        };
        let note = |number| {
            format!(
                "generation {number} is another log, across a RESET REPLICA ALL; --generation {number} shows it"
            )
        };
        let (segments, notes) =
            (self.segments.iter().map(describe), self.other_generations.iter().map(note));
        Ok(Report { segments: segments.collect(), findings, notes: notes.collect() })
    }

    async fn check(&self) -> Result<Vec<String>> {
        let (catalog, fetcher) = (&self.catalog, &self.fetcher);
        let sink: &Sink = &(Arc::new(|_: &[u8], _| Ok(())) as _);
        let numbers =
            (catalog.first_object..=catalog.last_object).filter(|it| !catalog.does_without(*it));
        let checks = stream::iter(numbers).map(|number| async move {
            let read = async {
                let name = catalog.generation.name(Kind::Log, number);
                let (header, _) = fetcher.object(&name, sink, |_: &Header| None).await?;
                let parts = stream::iter(&header.parts)
                    .map(|hash| fetcher.part(number, hash, header.part_size, 0, sink));
                parts.buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await
            };
            match read.await {
                Err(damage) if damage.is_damage() => Ok(Some((number, damage.to_string()))),
                read => read.map(|()| None),
            }
        });
        let mut damage: Vec<_> = checks
            .buffer_unordered(OBJECTS_AT_ONCE)
            .try_filter_map(async |it| Ok(it))
            .try_collect()
            .await?;
        if !damage.is_empty() && !fetcher.store.is_current(catalog).await? {
            // What has expired meanwhile is not missing.
            let first_object =
                fetcher.store.load(catalog.generation).await?.map_or(0, |now| now.first_object);
            damage.retain(|(number, _)| *number >= first_object);
        }
        damage.sort();
        Ok(damage.into_iter().map(|(_, finding)| finding).collect())
    }

    /// Writes the segments with commits in `times` into `dir`, as plain binlog files. It stops at
    /// damage or a gap, since a tool that reads the files would pass over it, and returns that too.
    pub fn export(
        &self,
        dir: &Path,
        times: &RangeInclusive<u64>,
    ) -> Result<(Vec<PathBuf>, Option<String>)> {
        let is_too_old = |it: &&ArchivedSegment| {
            *times.start() > 0 && it.extent.last_commit.is_none_or(|last| last < *times.start())
        };
        let is_in_time =
            |it: &ArchivedSegment| it.extent.first_commit.is_none_or(|first| first <= *times.end());
        let (mut files, mut before) = (Vec::new(), None::<&ArchivedSegment>);
        const GO_ON: &str = "--from exports what comes after it";
        for segment in self.segments.iter().skip_while(is_too_old) {
            let gap = before
                .map(|before| segment.extent.previous.difference(&before.extent.through))
                .unwrap_or_default();
            let is_done = before
                .and_then(|before| before.extent.last_commit)
                .is_some_and(|last| last > *times.end());
            if !gap.is_empty() && !is_done {
                return Ok((
                    files,
                    Some(format!(
                        "the export stopped at a gap, since the archive lacks {gap}; {GO_ON}"
                    )),
                ));
            }
            if is_done || !is_in_time(segment) {
                break;
            }
            match archived::export(&OsDisk, dir, self, segment) {
                Ok(file) => files.push(file),
                Err(FetchError::Damaged(damage)) => {
                    return Ok((
                        files,
                        Some(format!("the export stopped, since {damage}; {GO_ON}")),
                    ));
                }
                Err(FetchError::Unavailable(cause)) => return Err(Error::Unreachable(cause)),
            }
            before = Some(segment);
        }
        Ok((files, None))
    }
}

impl Archive for Snapshot {
    fn download(
        &self,
        segment: &ArchivedSegment,
        target: &Target,
        on_arrival: OnArrival<'_>,
    ) -> std::result::Result<Vec<Block>, FetchError> {
        let target = target.clone();
        let sink: Sink = Arc::new(move |bytes, offset| target.write_at(bytes, offset));
        Ok(block_on(self.fetcher.segment(segment, &sink, on_arrival))?)
    }

    fn cache_size(&self) -> u64 {
        0
    }

    fn status(&self) -> ArchiveStatus {
        ArchiveStatus::default()
    }
}
