//! Putting another configuration in force, from the file or from the API.

use std::sync::Arc;

use super::{Hub, UserChannels, access, patterns, reload_summary};
use crate::config::{Config, Kind};
use crate::server::Access;
use crate::source::{self, Link};

impl Hub {
    /// What SIGHUP does. Applies what `load` makes of the running configuration, or on an error changes nothing.
    pub fn reload(
        &self,
        load: impl FnOnce(&Config) -> anyhow::Result<Config>,
    ) -> anyhow::Result<()> {
        let _turn = self.take_turn()?;
        let config = self.running();
        let mut change = self.audit.begin(None, "reload", None);
        let reloaded = load(&config).and_then(|new| self.take_file(&config, new));
        let mut changes = reload_summary::changes(&config, &self.running());
        if reloaded.is_ok() {
            changes.extend(self.deferred.lock().changes().into_iter().map(|it| it.message));
        }
        if !changes.is_empty() {
            change.describe(&format!("reload: {}", changes.join(", ")));
        }
        change.end(reloaded.as_ref().err());
        reloaded
    }

    fn take_file(&self, config: &Config, mut new: Config) -> anyhow::Result<()> {
        let mut needs_restart = Vec::new();
        macro_rules! keep {
            ($($key:ident),*) => {$(
                if new.$key != config.$key {
                    needs_restart.push(stringify!($key));
                    new.$key.clone_from(&config.$key);
                }
            )*};
        }
        if new.site != config.site && keep_two_way_pipelines(config, &mut new) {
            needs_restart.push("two-way pipelines");
        }
        keep!(data_dir, listen, report_host, http, site, server_id, server_uuid, consul);
        self.apply(config, new, |new| access::of(new, &self.identity.hostname))?;
        self.deferred.lock().keys = needs_restart;
        // An archive logs its own.
        for change in self.deferred.lock().changes().iter().filter(|it| it.channel.is_none()) {
            tracing::warn!("{}", change.message);
        }
        Ok(())
    }

    /// For the holder of the turn. On an error nothing has changed, and what `new` has as before is not touched.
    pub(super) fn apply(
        &self,
        before: &Config,
        mut new: Config,
        access: impl FnOnce(&Config) -> anyhow::Result<Access>,
    ) -> anyhow::Result<()> {
        let changed = new.channels.iter().filter(|it| before.channel(&it.name) != Some(it));
        let changed = Vec::from_iter(changed.cloned());
        for channel in &changed {
            source::check_none_removed(&*self.disk, &new.data_dir, channel)?;
        }
        let deferred = self.deferred.lock().after(before, &new);
        deferred.check(&new)?;
        let user_channels = UserChannels::bind(&mut new)?;
        patterns::follow_source_case(&mut new, &(self.links.clone() as _));
        let access = access(&new)?;
        let folders = changed.iter().map(|it| new.data_dir.join(&it.name));
        let new_folders = Vec::from_iter(folders.filter(|it| it.symlink_metadata().is_err()));
        let stored = self.open_links(&new).and_then(|links| {
            store(before, &mut new, &user_channels).inspect_err(|_| self.close_unused(&links))?;
            Ok(links)
        });
        let links = stored
            .inspect_err(|_| new_folders.iter().for_each(|it| drop(std::fs::remove_dir_all(it))))?;

        let settings = |link: &Link| changed.iter().find(|it| it.name == link.name);
        let touched = Vec::from_iter(links.iter().filter(|it| settings(it).is_some()).cloned());
        let removed = Vec::from_iter(
            self.links.all().into_iter().filter(|it| new.channel(&it.name).is_none()),
        );
        self.install(links, &touched, &new);
        self.links.set_users(&new.users);
        self.server.set_access(access);
        for link in removed {
            self.logs.remove(&link.name);
            link.close();
            tracing::info!(
                channel = link.name,
                "removed; its files stay in {}",
                link.log.dir().display()
            );
        }
        for link in &touched {
            match settings(link).filter(|_| before.channel(&link.name).is_some()) {
                Some(channel) => link.configure(channel.clone()),
                None => link.start(),
            }
        }
        for name in
            new.pipelines.iter().map(|it| &it.name).filter(|it| before.pipeline(it).is_none())
        {
            if new.definitions.is_from_api(Kind::Pipeline, name) {
                self.pipelines.forget(name);
            }
        }
        let new = Arc::new(new);
        *self.config.write() = new.clone();
        *self.deferred.lock() = deferred;
        // The rest is in force by now, so a pipeline that cannot start does not fail the change.
        if let Err(error) = self.pipelines.configure(&new.pipelines) {
            tracing::error!("{error:#}");
        }
        Ok(())
    }
}

/// The definitions come first: after a crash between the two, a start works the users' channels out again.
fn store(before: &Config, new: &mut Config, user_channels: &UserChannels) -> std::io::Result<()> {
    if !new.has_unsaved_definitions() {
        return user_channels.save();
    }
    let saved = new.save_definitions().and_then(|()| user_channels.save());
    // Even a save that failed may have replaced the file.
    saved.inspect_err(|_| drop(before.clone().save_definitions()))
}

/// A two-way pipeline's settings hold the `site`, so while that waits for a restart, they do too.
/// Says whether `new` had any.
fn keep_two_way_pipelines(old: &Config, new: &mut Config) -> bool {
    let mut has_any = false;
    new.pipelines.retain_mut(|pipeline| {
        if pipeline.two_way().is_none() {
            return true;
        }
        has_any = true;
        let running = old.pipelines.iter().find(|running| running.name == pipeline.name);
        running.map(|running| pipeline.clone_from(running)).is_some()
    });
    has_any
}
