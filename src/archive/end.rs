//! Where an archive ends, so that the loss of its newest objects shows.
//!
//! After new objects the writer puts an end mark under the number of the last, and then deletes the
//! mark before. So objects that are deleted leave a mark beyond them, or no mark at all.

use binrelay_protocol::gtid::GtidSet;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::pack::Body;
use super::store::{Kind, Store};
use super::{Error, Result};
use crate::disk::record::as_text;

/// A listing can miss both the mark that is being deleted and the one that replaces it.
const LISTINGS: usize = 3;
/// How many objects before a missing one are listed first, in search of one that is there.
const FIRST_SEARCH: u64 = 1000;

#[derive(Serialize, Deserialize)]
struct Mark {
    /// All up to the archive's last transaction.
    #[serde(with = "as_text")]
    through: GtidSet,
}

impl Store {
    /// Marks the catalog's last object as the newest, unless that is done.
    pub async fn mark_end(&self, catalog: &mut Catalog) -> Result<()> {
        let (generation, last) = (catalog.generation, catalog.last_object);
        if last == 0 || catalog.marks.contains(&last) {
            return Ok(());
        }
        let (name, mark) = (generation.name(Kind::End, last), Mark { through: catalog.end() });
        let object = self.seal(catalog.id, catalog.keys.last(), &name, &mark, Body::default())?;
        match self.create(&name, object).await {
            Err(Error::Taken) if self.bucket.has(&name).await? => {}
            stored => stored?,
        }
        catalog.is_checkpoint_due |= !catalog.has_marks;
        (catalog.has_marks, catalog.mark_damage) = (true, None);
        let older = std::mem::replace(&mut catalog.marks, vec![last]);
        // A bucket that allows no deleting is still a good archive. The sweep of catalogs says so.
        drop(self.bucket.delete(older.into_iter().map(|it| generation.name(Kind::End, it))).await);
        Ok(())
    }

    /// Returns the number of the newest object that was marked, and notes what it reached.
    pub async fn read_mark(&self, catalog: &mut Catalog) -> Result<Option<u64>> {
        let generation = catalog.generation;
        let after = catalog.checkpoint.and_then(|checkpoint| checkpoint.checked_sub(1));
        for _ in 0..LISTINGS {
            catalog.marks = self.numbers(generation, Kind::End, after).await?;
            if !catalog.marks.is_empty() || !catalog.has_marks {
                break;
            }
        }
        let Some(&newest) = catalog.marks.last() else {
            catalog.mark_damage = catalog.has_marks.then(|| {
                format!(
                    "{} is empty, so the objects after {} may have been deleted too; start the hub \
                     that wrote them, or restore them from a copy of the bucket",
                    self.bucket.url_of(&generation.folder(Kind::End)),
                    generation.name(Kind::Log, catalog.last_object)
                )
            });
            return Ok(None);
        };
        match self.header::<Mark>(&generation.name(Kind::End, newest), Some(catalog.id)).await {
            Ok(mark) => catalog.reached = catalog.reached.union(&mark.header.through),
            // A later one has just replaced it.
            Err(Error::Missing(_)) => {}
            Err(damage) if damage.is_damage() => {
                catalog.mark_damage = Some(damage.to_string());
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        Ok(Some(newest))
    }

    /// The first of the catalog's newest objects that are no longer there, if the very newest is not.
    pub async fn first_deleted(&self, catalog: &Catalog) -> Result<Option<u64>> {
        let (generation, last) = (catalog.generation, catalog.last_object);
        if last == 0 || self.bucket.has(&generation.name(Kind::Log, last)).await? {
            return Ok(None);
        }
        let mut count = FIRST_SEARCH;
        loop {
            let after = last.saturating_sub(count);
            let listed = self.numbers(generation, Kind::Log, Some(after)).await?;
            match listed.into_iter().rfind(|&number| number < last) {
                Some(kept) => return Ok(Some(kept + 1)),
                None if after < catalog.first_object => return Ok(Some(catalog.first_object)),
                None => count *= 16,
            }
        }
    }
}
