//! Which of two concurrent writes to a row stands.

use crate::config::{ConflictRule, TwoWay};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    Stop,
    Trusted { here: bool },
    Newest { wins_ties: bool },
}

/// What a rule knows of one write. Both sites read it from the same event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    pub is_delete: bool,
    /// The row's `newest_column`. NULL is older than any value.
    pub stamp: Option<i128>,
    pub commit_time: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The incoming write replaces the local one.
    Overwrite,
    /// The local write stands, and the row is still what it wrote.
    Keep,
    /// The local write stands, but an earlier incoming one may have replaced it: write it again.
    Restore,
    Stop,
}

impl Rule {
    pub fn of(two_way: &TwoWay) -> Self {
        match &two_way.rule {
            ConflictRule::Stop => Self::Stop,
            ConflictRule::Trusted { site } => Self::Trusted { here: *site == two_way.site },
            ConflictRule::Newest { .. } => {
                Self::Newest { wins_ties: two_way.site > two_way.origin_site }
            }
        }
    }

    /// Judges an incoming write against the last local one, which its writer had not seen.
    ///
    /// The row always ends as the winner of the two sites' last writes, whatever came before them.
    /// That is why clocks, and stamps that go backwards, cannot make the sites differ.
    pub fn judge(self, incoming: Version, local: Version) -> Verdict {
        match self {
            Self::Stop => Verdict::Stop,
            Self::Trusted { here: true } => Verdict::Keep,
            Self::Trusted { here: false } => Verdict::Overwrite,
            Self::Newest { wins_ties } => {
                // A delete carries no stamp of its own.
                let order = if incoming.is_delete || local.is_delete {
                    local.commit_time.cmp(&incoming.commit_time)
                } else {
                    local.stamp.cmp(&incoming.stamp)
                };
                if order.is_gt() || order.is_eq() && wins_ties {
                    Verdict::Restore
                } else {
                    Verdict::Overwrite
                }
            }
        }
    }
}
