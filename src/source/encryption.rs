//! A source that encrypts its binary log sends it decrypted, and the hub stores what it is sent.

use std::collections::BTreeMap;

use super::facts::Source;
use super::trouble::Trouble;
use crate::config;

/// Among the variables that a channel keeps, whether the first server encrypts its log.
pub(crate) const SOURCE_ENCRYPTION: &str = "binrelay_source_encryption";

/// Why the log is less protected than its source's, if it is.
pub(super) fn problem(
    source_variables: &BTreeMap<String, String>,
    settings: &config::Channel,
) -> Option<String> {
    let is_encrypted = source_variables.get(SOURCE_ENCRYPTION).is_some_and(|value| value == "ON");
    (is_encrypted && !settings.encrypted_disk).then(|| {
        "the source has binlog_encryption=ON, but the hub's files are not encrypted; put `data_dir` on an \
         encrypted volume, then set encrypted_disk = true in the [[channel]] (with flags, --encrypted-disk)"
            .into()
    })
}

/// Refuses to begin a log that would have that problem.
pub(super) fn check_new_log(source: &Source, settings: &config::Channel) -> Result<(), Trouble> {
    problem(&source.variables.passed_on(), settings).map_or(Ok(()), |it| Err(Trouble::unusable(it)))
}
