//! A short name for what a stream lacks, by which a hub notices that its source's filter changed.
//!
//! Hubs store it, so what is hashed, and how, can never change. A new key adds a section only when
//! it is set.

use std::collections::BTreeSet;

use crate::config::{FilterRules, LoopTags, TablePattern};

/// The fingerprint of `rules` applied to a stream that has the fingerprint `upstream`.
///
/// The order of a list, and repeats in it, make no difference. `None` if nothing is filtered.
pub(crate) fn fingerprint(rules: &FilterRules, upstream: Option<&str>) -> Option<String> {
    if rules.is_empty() {
        return upstream.map(str::to_owned);
    }
    let patterns = |list: &[TablePattern]| {
        list.iter().map(|pattern| format!("{}\0{}", pattern.database, pattern.table)).collect()
    };
    let sections: [(&str, BTreeSet<String>); 5] = [
        ("upstream", upstream.map(str::to_owned).into_iter().collect()),
        ("include_tables", patterns(&rules.include_tables)),
        ("exclude_tables", patterns(&rules.exclude_tables)),
        ("skip_marker_tables", patterns(&rules.skip_marker_tables)),
        (
            "skip_loop_tags",
            match &rules.skip_loop_tags {
                LoopTags::None => BTreeSet::new(),
                LoopTags::All => ["*".to_owned()].into(),
                LoopTags::Sites(sites) => sites.iter().cloned().collect(),
            },
        ),
    ];
    let mut text = String::new();
    for (key, values) in sections {
        text.extend(values.iter().map(|value| format!("{key}={}:{value}\n", value.len())));
    }
    Some(format!("{:016x}", fnv1a(text.as_bytes())))
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
