//! `skip_loop_tags`: transactions that an applier committed under a link UUID.

use binrelay_protocol::link::{SiteId, link_site};

use super::walk::Walk;
use super::{Problem, Reach, Reason, Rule};
use crate::config::{FilterRules, LoopTags};

struct SkipLoopTags {
    /// `None` is every site.
    sites: Option<Vec<SiteId>>,
}

pub(super) fn rule(rules: &FilterRules) -> Option<Box<dyn Rule>> {
    let sites = match &rules.skip_loop_tags {
        LoopTags::None => return None,
        LoopTags::All => None,
        LoopTags::Sites(names) => Some(names.iter().map(|name| SiteId::of(name)).collect()),
    };
    Some(Box::new(SkipLoopTags { sites }))
}

impl Rule for SkipLoopTags {
    fn reason(&self) -> Reason {
        Reason::LoopTag
    }

    fn reach(&self, walk: &mut Walk<'_>) -> Result<Reach<'_>, Problem> {
        let skipped = link_site(walk.transaction.gtid().origin())
            .is_some_and(|site| self.sites.as_ref().is_none_or(|sites| sites.contains(&site)));
        Ok(if skipped { Reach::Everything } else { Reach::Nothing })
    }
}
