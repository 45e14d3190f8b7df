//! Changes of definitions that come through the API.

use binrelay_protocol::code;
use serde_json::{Value, json};

use super::{Hub, UserChannels, access, edit_summary};
use crate::config::{Channel, Config, Draft, Kind, Mistake, Role, User};
use crate::net::tls;
use crate::source::{self, Link};
use crate::status::subscription::SubscriptionKeys;
use crate::status::{Change, Condition, Edit, Refusal};
use crate::subscription::Definition;
use crate::{disk, pipeline};

/// How many of an object's dependents a refusal names.
const MOST_NAMED: usize = 10;

impl Hub {
    /// Returns what it did, for the audit log.
    pub(super) fn change(&self, user: &User, change: Change) -> Result<String, Refusal> {
        let condition = &change.condition;
        let details = match change.edit {
            Edit::Put(drafts) => self.put(&drafts, condition)?,
            Edit::Remove(kind, name) => self.remove(kind, &name, condition)?,
            Edit::PutSubscription(name, keys) => {
                let before = self.subscription_to_change(user, &name, condition)?;
                self.put_subscription(user, &name, &keys, before.as_ref())?;
                edit_summary::of_keys(&json!(before), &json!(self.subscriptions.keys_of(&name)))
            }
            Edit::RemoveSubscription(name) => {
                let before = self.subscription_to_change(user, &name, condition)?;
                let before = before.ok_or_else(|| Refusal::unknown("subscription", &name))?;
                self.subscriptions.consumer(0).remove(user, &name, false)?;
                edit_summary::of_keys(&json!(before), &Value::Null)
            }
        };
        Ok(format!("{}: {details}", change.summary))
    }

    fn put(&self, drafts: &[Draft], condition: &Condition) -> Result<String, Refusal> {
        let _turn = self.take_turn()?;
        let before = self.running();
        for Draft { kind, name, .. } in drafts {
            check_condition(&before, *kind, name, condition)?;
        }
        let new = self.with_drafts(&before, drafts)?;
        let is_same = |it: &Draft| {
            let revision = |config: &Config| {
                config.definitions.get(it.kind, &it.name).map(|it| it.revision.clone())
            };
            revision(&before) == revision(&new)
        };
        let describe = |draft: &Draft| {
            let [then, now] =
                [&*before, &new].map(|it| it.definitions.get(draft.kind, &draft.name));
            let changes = edit_summary::of_draft(draft, then.map(|it| &**it), now?);
            Some(if drafts.len() == 1 { changes } else { format!("{draft} with {changes}") })
        };
        let mut details = Vec::from_iter(drafts.iter().filter_map(describe));
        if !drafts.iter().all(is_same) {
            self.commit(&before, new)?;
        }
        let deferred = self.deferred.lock().changes().into_iter();
        let own = deferred.filter(|change| drafts.iter().any(|it| change.is_of(it.kind, &it.name)));
        details.extend(own.map(|change| change.message));
        Ok(details.join("; "))
    }

    /// The configuration that `drafts` would give, or why they would be refused.
    pub(super) fn with_drafts(&self, before: &Config, drafts: &[Draft]) -> Result<Config, Refusal> {
        let mut new = before.clone();
        for draft in drafts {
            new.put(draft)?;
            let wrong = |error: anyhow::Error| Mistake::new(format!("{error:#}"));
            if let Some(channel) = new.channel(&draft.name).filter(|_| draft.kind == Kind::Channel)
            {
                tls::client_config(&channel.tls).map_err(wrong)?;
                self.check_channel(before, channel)?;
            }
            if let Some(it) = new.pipeline(&draft.name).filter(|_| draft.kind == Kind::Pipeline) {
                pipeline::check_files(it).map_err(wrong)?;
            }
        }
        self.deferred.lock().after(before, &new).check(&new).map_err(conflict)?;
        UserChannels::bind(&mut new).map_err(conflict)?;
        Ok(new)
    }

    fn check_channel(&self, before: &Config, channel: &Channel) -> Result<(), Refusal> {
        let name = &channel.name;
        let is_own_log = UserChannels::check_heir(before, channel).map_err(conflict)?;
        match self.links.get(name) {
            Some(link) if link.would_expose_password(channel) => {
                let problem = "this channel has been repointed with a password, which would now be sent with TLS that \
                               checks less; put its new server and password in `source`";
                return Err(Mistake::of_key("source", problem).into());
            }
            None if !is_own_log => {
                let left = self.subscriptions_with(|it| it.channel.as_ref() == Some(name));
                refuse_if_any(
                    left,
                    &format!("an earlier channel '{name}' is still needed by"),
                    "remove them, or choose another name",
                )?;
            }
            _ => {}
        }
        source::check_none_removed(&*self.disk, &before.data_dir, channel).map_err(conflict)
    }

    fn remove(&self, kind: Kind, name: &str, condition: &Condition) -> Result<String, Refusal> {
        let _turn = self.take_turn()?;
        let before = self.running();
        check_condition(&before, kind, name, condition)?;
        let definition = before.definitions.get(kind, name);
        let definition = definition.ok_or_else(|| Refusal::unknown(kind, name))?;
        let mut new = Config::clone(&before);
        new.remove(kind, name)?;
        let dependents = match kind {
            Kind::Channel => {
                let subscriptions =
                    self.subscriptions_with(|it| it.channel.as_deref() == Some(name));
                [new.dependents_of(name), subscriptions].concat()
            }
            Kind::User => self.subscriptions_with(|it| it.user.as_deref() == Some(name)),
            Kind::Pipeline => Vec::new(),
        };
        refuse_if_any(
            dependents,
            &format!("{kind} '{name}' is needed by"),
            "remove or change them first",
        )?;
        let link = self.links.get(name).filter(|_| kind == Kind::Channel);
        // The log will be deleted, and the archive is then all that is left.
        link.iter().for_each(|link| self.archives.catch_up(&link.name));
        self.commit(&before, new)?;
        link.inspect(|link| self.set_aside(link));
        Ok(edit_summary::of_keys(&json!(definition.show().keys), &Value::Null))
    }

    fn commit(&self, before: &Config, new: Config) -> Result<(), Refusal> {
        let access = |new: &Config| Ok(access::after_change(&self.server.access(), before, new));
        self.apply(before, new, access).map_err(|error| {
            Refusal::new(code::ERROR_ON_WRITE, format!("{error:#}; nothing has changed"))
        })
    }

    /// Frees a removed channel's name. If the log stays, the name is refused until somebody moves it.
    fn set_aside(&self, link: &Link) {
        let (name, dir) = (&link.name, link.log.dir());
        // One may have been made since they were counted.
        drop(self.subscriptions.end_with_log(name));
        let aside = disk::aside(dir, "removed");
        let move_aside =
            || self.disk.rename(dir, &aside).and_then(|()| self.disk.sync_dir(disk::parent(dir)));
        match self.indexers.without(name, move_aside) {
            Ok(()) => tracing::warn!(channel = name, "its log is now in {}", aside.display()),
            Err(error) => tracing::error!("cannot move {} aside: {error}", dir.display()),
        }
    }

    fn subscriptions_with(&self, test: impl Fn(&SubscriptionKeys) -> bool) -> Vec<String> {
        let names = self.subscriptions.keys().into_iter().filter(test).filter_map(|it| it.name);
        names.map(|name| format!("subscription '{name}'")).collect()
    }

    fn put_subscription(
        &self,
        user: &User,
        name: &str,
        asked: &SubscriptionKeys,
        existing: Option<&SubscriptionKeys>,
    ) -> Result<(), Refusal> {
        let mut consumer = self.subscriptions.consumer(0);
        let config = self.running();
        match existing {
            None => {
                let owner = asked.owner(&config, user)?;
                consumer.create(owner, name, Definition::of_keys(asked)?, false)
            }
            Some(existing) => {
                let definition = Definition::of_edit(existing, asked)?;
                consumer.amend(existing.owner(&config, user), existing, definition)
            }
        }
    }

    /// `None` if the name is free.
    fn subscription_to_change(
        &self,
        user: &User,
        name: &str,
        condition: &Condition,
    ) -> Result<Option<SubscriptionKeys>, Refusal> {
        let existing = self.subscriptions.keys_of(name);
        if let Some(existing) = &existing {
            let (its_name, owner) = (existing.name(), existing.user.as_deref().unwrap_or_default());
            if user.role < Role::Admin && owner != user.name {
                let problem = format!("subscription {its_name} belongs to user {owner}");
                return Err(Refusal::new(code::SPECIFIC_ACCESS_DENIED_ERROR, problem));
            }
            if its_name != name {
                return Err(conflict(format!(
                    "there is a subscription '{its_name}', and names may not differ only in letter case"
                )));
            }
        }
        let revision = existing.as_ref().map(SubscriptionKeys::revision);
        condition.check(&format!("subscription '{name}'"), revision.as_deref())?;
        Ok(existing)
    }
}

fn check_condition(
    config: &Config,
    kind: Kind,
    name: &str,
    condition: &Condition,
) -> Result<(), Refusal> {
    let revision = config.definitions.get(kind, name).map(|it| it.revision.as_str());
    condition.check(&format!("{kind} '{name}'"), revision)
}

fn refuse_if_any(mut dependents: Vec<String>, problem: &str, fix: &str) -> Result<(), Refusal> {
    if dependents.is_empty() {
        return Ok(());
    }
    if dependents.len() > MOST_NAMED {
        let more = dependents.split_off(MOST_NAMED).len();
        dependents.push(format!("and {more} more"));
    }
    Err(conflict(format!("{problem} {}; {fix}", dependents.join(", "))))
}

fn conflict(problem: impl std::fmt::Display) -> Refusal {
    Mistake::conflict(format!("{problem:#}")).into()
}
