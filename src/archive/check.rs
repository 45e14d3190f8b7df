//! Trying a bucket, for `binrelay check` and before an archive is begun.

use std::path::Path;

use uuid::Uuid;

use super::bucket::{Bucket, block_on};
use super::store::Store;
use super::{Error, Result};
use crate::config::{self, StoreKind};
use crate::status::{ArchiveStatus, Finding};

/// Writes a small object twice, reads it and deletes it. Returns why it could not be deleted, if so.
pub(super) fn try_conditional_put(bucket: &Bucket) -> Result<Option<Error>> {
    let url = &bucket.settings.url;
    if url.kind == StoreKind::Folder {
        // So that it is private, as the data directory is.
        crate::disk::ensure_dir(&crate::disk::OsDisk, &Path::new("/").join(&url.prefix))
            .map_err(|error| Error::Unreachable(format!("cannot create {url}: {error}")))?;
    }
    let name = format!("probe-{}", Uuid::new_v4());
    block_on(async {
        bucket.create(&name, "first".into()).await?;
        let second = bucket.create(&name, "second".into()).await;
        let read = bucket.read(&name).await;
        let deleted = bucket.delete([name]).await;
        match (second, read?) {
            (Err(Error::Taken), bytes) if bytes == b"first" => Ok(deleted.err()),
            (Err(error @ Error::Unreachable(_)), _) => Err(error),
            _ => Err(Error::Refused(format!(
                "{url} lets an object be overwritten by a conditional put (If-None-Match), so two hubs could \
                 damage the archive; upgrade that server, or use another"
            ))),
        }
    })
}

/// It leaves nothing in the bucket.
pub(crate) fn check(settings: &config::Archive, data_dir: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    let folder = Path::new("/").join(&settings.url.prefix);
    if settings.url.kind == StoreKind::Folder
        && std::path::absolute(data_dir).is_ok_and(|it| folder.starts_with(it))
    {
        findings.push(Finding::warning(
            "the archive is in the data directory, and would be lost with it",
            "put it on another disk",
        ));
    }
    if let Err(error) = try_bucket(&Store::new(Bucket::new(settings.clone())), &mut findings) {
        findings.push(Finding { is_error: true, message: error.to_string() });
    }
    findings
}

fn try_bucket(store: &Store, findings: &mut Vec<Finding>) -> Result<()> {
    let newest = block_on(store.generations())?.pop();
    if let Some(catalog) = newest.map(|newest| block_on(store.load(newest))).transpose()?.flatten()
    {
        let gap = ArchiveStatus { gaps: catalog.gaps(), ..ArchiveStatus::default() }.gap_problem();
        let problems = catalog.findings().cloned().chain(gap);
        findings.extend(problems.map(|message| Finding { is_error: false, message }));
    }
    if let Some(error) = try_conditional_put(&store.bucket)? {
        let is_error = store.bucket.settings.retain_for.is_some();
        findings.push(Finding { is_error, message: error.to_string() });
    }
    Ok(())
}
