//! Finds the other site's pipeline among the checkpoints in the log, and checks that the two agree.

use std::sync::Arc;

use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::link::link_site;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::change::Effect;
use crate::config::{self, ConflictRule, TablePattern};
use crate::disk::record::as_text;
use crate::log::{Log, Position};
use crate::pipeline::checkpoint::LoggedRow;
use crate::pipeline::reader::{Found, Reader};
use crate::pipeline::{Checkpoint, Failure};

/// What the two pipelines of a pair must agree on. Each writes its own into its checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub site: String,
    pub origin_site: String,
    /// In the words of the configuration, as is `tables`.
    pub rule: String,
    pub tables: String,
}

/// The other site's pipeline, as its last checkpoint showed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub link: Uuid,
    pub terms: Terms,
    /// What it had applied of this site's log.
    #[serde(with = "as_text")]
    pub seen: GtidSet,
}

impl Terms {
    pub fn of(pipeline: &config::Pipeline) -> Option<Self> {
        let two_way = pipeline.two_way()?;
        let list = |patterns: &[TablePattern]| {
            let mut patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
            patterns.sort();
            patterns.join(", ")
        };
        let (included, excluded) =
            (&pipeline.filter.include_tables, &pipeline.filter.exclude_tables);
        let mut tables = if included.is_empty() { "*.*".into() } else { list(included) };
        tables.extend((!excluded.is_empty()).then(|| format!(" without {}", list(excluded))));
        let rule = match &two_way.rule {
            ConflictRule::Stop => "on_conflict = stop".into(),
            ConflictRule::Trusted { site } => format!("trusted_site = {site}"),
            ConflictRule::Newest { column } => format!("newest_column = {}", column.to_lowercase()),
        };
        Some(Self {
            site: two_way.site.clone(),
            origin_site: two_way.origin_site.clone(),
            rule,
            tables,
        })
    }

    /// Whether `theirs` carries the same tables between the same sites, the other way.
    pub fn is_paired_with(&self, theirs: &Self) -> bool {
        (&theirs.site, &theirs.origin_site, &theirs.tables)
            == (&self.origin_site, &self.site, &self.tables)
    }

    /// What keeps a pipeline of the other site from being this one's partner, and the fix.
    pub fn disagreement(&self, theirs: &Self) -> Option<(String, &'static str)> {
        Some(if theirs.site == self.site {
            (format!("both sites are named {}", self.site), "give each hub its own `site`")
        } else if (&theirs.site, &theirs.origin_site) != (&self.origin_site, &self.site) {
            let Self { site, origin_site, .. } = theirs;
            let problem =
                format!("the other site is named {site} and calls this one {origin_site}");
            (problem, "make each `origin_site` the other hub's `site`")
        } else if theirs.tables != self.tables {
            let problem =
                format!("site {} applies {}, not {}", theirs.site, theirs.tables, self.tables);
            (problem, "give both pipelines the same `include_tables` and `exclude_tables`")
        } else if theirs.rule != self.rule {
            let problem =
                format!("site {} has {} and this one has {}", theirs.site, theirs.rule, self.rule);
            (problem, "give both pipelines the same rule, and reload")
        } else {
            return None;
        })
    }
}

pub(crate) struct Pairing {
    terms: Terms,
    /// Up to here, what the log shows of the other site's terms is known to be out of date.
    agreed_until: Position,
}

impl Pairing {
    pub fn new(terms: Terms) -> Self {
        Self { terms, agreed_until: Position::default() }
    }

    /// The other site's pipeline, if `row` is its checkpoint. Its link tells it while its terms change.
    pub fn recognize(&self, row: LoggedRow<'_>, known: Option<&Peer>) -> Option<Peer> {
        let is_known = |peer: &Peer| known.is_some_and(|known| known.link == peer.link);
        row.peer().filter(|peer| is_known(peer) || self.terms.is_paired_with(&peer.terms))
    }

    /// Makes sure that the other site runs a pipeline on the same terms, before anything at `at` is
    /// applied. If `position` does not know that pipeline yet, it learns where that one started.
    pub fn confirm(
        &mut self,
        log: &Arc<Log>,
        reader: &mut Reader,
        position: &mut Checkpoint,
        at: Position,
    ) -> Result<(), Failure> {
        let known = position.details.peer.as_deref();
        if at < self.agreed_until
            || known.is_some_and(|peer| self.terms.disagreement(&peer.terms).is_none())
        {
            return Ok(());
        }
        // Only its newest checkpoint says what its terms are now.
        let (mut first, mut newest, mut stranger) = (None, known.cloned(), None);
        let end = log.end().map_or(at, |(end, _)| end);
        let mut cursor = log.cursor_after(&position.applied)?;
        while cursor.position() < end
            && let Some(stored) = cursor.next()?
        {
            if link_site(stored.transaction.gtid().origin()).is_none() {
                continue;
            }
            reader.read(log, &stored, Effect::Own, &mut |found| {
                let Found::Checkpoint { before, after } = found else { return Ok(()) };
                match self.recognize(after, newest.as_ref()) {
                    Some(peer) => {
                        let seen = before
                            .and_then(LoggedRow::checkpoint)
                            .map_or(peer.seen.clone(), |earlier| earlier.finished());
                        first.get_or_insert(Peer { seen, ..peer.clone() });
                        newest = Some(peer);
                    }
                    None => stranger = after.peer().or(stranger.take()),
                }
                Ok(())
            })?;
        }
        let origin_site = &self.terms.origin_site;
        let Some(Peer { terms, .. }) = newest.or(stranger) else {
            return Err(Failure::passing(format!(
                "waiting for the first checkpoint of site {origin_site}'s pipeline; start that one too"
            )));
        };
        if let Some((problem, fix)) = self.terms.disagreement(&terms) {
            // With several pairs of pipelines, this one's partner may only be late.
            let may_be_late = self
                .terms
                .is_paired_with(&Terms { tables: self.terms.tables.clone(), ..terms.clone() })
                && terms.tables != self.terms.tables;
            let failure = if may_be_late { Failure::passing } else { Failure::halt };
            return Err(failure(format!("{problem}; {fix}")));
        }
        self.agreed_until = end;
        position.details.peer = position.details.peer.take().or(first.map(Arc::new));
        Ok(())
    }
}
