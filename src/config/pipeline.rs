//! `[[pipeline]]`: a channel's changes, applied to an output.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use binrelay_protocol::link::SiteId;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::copy::{CopyFrom, CopyTable, ExistingRows, Loading};
use super::filter::with_filter_keys;
use super::pem::client_pems;
use super::redis::{RedisOutput, RedisTable, only_name};
use super::route::{self, Route, RouteTable, Routes};
use super::two_way::{Setting, TwoWay, TwoWayKeys};
use super::values::{self, List, Name, choice};
use super::{
    Cascades, ClientTls, Endpoint, FilterRules, Labels, RedisMode, Secret, SslMode, Start,
    TablePattern,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pipeline {
    pub name: String,
    pub channel: String,
    pub filter: FilterRules,
    pub routes: Vec<Route>,
    pub cascades: Cascades,
    /// `None` is the earliest, provided that the channel's log reaches back to the very beginning.
    pub start: Option<Start>,
    pub copy: Option<CopyFrom>,
    /// Also for what it copies through its channel's `read_from`.
    pub loading: Loading,
    /// The other pipelines that may write to the same keys of one Redis, with their tables.
    pub neighbours: Vec<(String, FilterRules)>,
    pub output: Output,
}

impl Pipeline {
    /// A change of its neighbours restarts a pipeline, so those that plainly have other tables are left out.
    pub(super) fn find_neighbours(all: &mut [Self]) {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (at, pipeline) in all.iter().enumerate() {
            if let Output::Redis(redis) = &pipeline.output
                && redis.mode != RedisMode::Invalidate
            {
                let tables = pipeline.routes().at_output();
                let sole = [TablePattern::only_database, TablePattern::only_table].map(|part| {
                    let name = only_name(&tables.include_tables, part);
                    name.filter(|_| redis.key.names_table()).map(|name| name.to_lowercase())
                });
                let keys = (redis.url.expose().to_owned(), redis.key.to_string());
                groups.entry(keys).or_default().push((at, pipeline.name.clone(), tables, sole));
            }
        }
        for group in groups.values() {
            for (at, _, _, own) in group {
                let differs = |(a, b): (&Option<String>, &Option<String>)| {
                    a.is_some() && b.is_some() && a != b
                };
                let others = group.iter().filter(|(other, _, _, theirs)| {
                    other != at && !own.iter().zip(theirs).any(differs)
                });
                all[*at].neighbours =
                    others.map(|(_, name, tables, _)| (name.clone(), tables.clone())).collect();
            }
        }
    }

    /// Fails if a refresh would take a neighbour's keys for rows that `table` no longer has.
    pub fn check_unshared(&self, database: &str, table: &str) -> Result<(), String> {
        let Output::Redis(redis) = &self.output else { return Ok(()) };
        let names_table = redis.key.names_table();
        let mut neighbours = self.neighbours.iter();
        match neighbours.find(|(_, it)| !names_table || it.wants_table(database, table)) {
            Some((other, _)) if self.loading.existing_rows == ExistingRows::Stop => Err(self
                .would_lose(
                    format_args!("{database}.{table}"),
                    &format!("the rows of pipeline {other}, which has the same keys"),
                )),
            _ => Ok(()),
        }
    }

    pub fn would_lose(&self, table: impl std::fmt::Display, what: &str) -> String {
        format!(
            "to copy {table} again would lose {what}. If that is wanted, set existing_rows = \"delete\" \
             under [pipeline.copy] of pipeline {} and reload",
            self.name
        )
    }

    pub fn routes(&self) -> Routes<'_> {
        Routes { list: &self.routes, filter: &self.filter }
    }

    /// Whether it has routes, or hides columns.
    pub fn reshapes(&self) -> bool {
        !self.routes.is_empty() || !self.filter.columns.is_empty()
    }

    pub fn two_way(&self) -> Option<&TwoWay> {
        match &self.output {
            Output::Mysql(mysql) => mysql.two_way.as_ref(),
            Output::Redis(_) => None,
        }
    }

    /// A two-way pipeline refuses the tables whose cascades are not logged.
    pub fn follows_cascades(&self) -> bool {
        self.cascades == Cascades::Follow && self.two_way().is_none()
    }

    /// The site in the loop tag of what it writes.
    pub fn tagged_site(&self) -> SiteId {
        SiteId::of(self.two_way().map_or(&self.channel, |two_way| &two_way.origin_site))
    }

    /// `None` if it cannot do without names.
    pub fn match_columns(&self) -> Option<MatchColumns> {
        match &self.output {
            Output::Mysql(mysql) if mysql.two_way.is_none() => Some(mysql.match_columns),
            _ => None,
        }
    }

    /// Those whose logs it reads.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        [&self.channel]
            .into_iter()
            .chain(self.two_way().map(|it| &it.local_channel))
            .map(String::as_str)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Output {
    Mysql(MysqlOutput),
    Redis(RedisOutput),
}

impl Output {
    /// The settings that say where a row is kept, if it has any.
    pub fn layout(&self) -> Option<String> {
        match self {
            Self::Mysql(_) => None,
            // It keeps nothing under its keys.
            Self::Redis(redis) if redis.mode == RedisMode::Invalidate => {
                Some(format!("mode = \"{}\"", redis.mode))
            }
            Self::Redis(redis) => {
                Some(format!("mode = \"{}\" and key = \"{}\"", redis.mode, redis.key))
            }
        }
    }

    /// Whether its tables can have foreign keys of their own.
    pub fn keeps_keys(&self) -> bool {
        matches!(self, Self::Mysql(_))
    }

    /// Its own, and the authority that it trusts.
    pub fn certificates(&self) -> (&Option<super::KeyPair>, Option<&super::Pem>) {
        match self {
            Self::Mysql(mysql) => (&mysql.tls.identity, mysql.tls.ca.as_ref()),
            Self::Redis(redis) => (&redis.identity, redis.ca.as_ref()),
        }
    }

    /// Its `type`, and the address that it writes to.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Mysql(mysql) => ("mysql", mysql.target.to_string()),
            Self::Redis(redis) => ("redis", redis.address.clone()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MysqlOutput {
    pub target: Endpoint,
    pub tls: ClientTls,
    pub on_conflict: OnConflict,
    pub match_columns: MatchColumns,
    /// `None` leaves it to the checkpoint, or else to what the account may do.
    pub method: Option<Method>,
    pub two_way: Option<TwoWay>,
}

/// How rows reach a MySQL target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Method {
    /// As rows events, under link GTIDs.
    #[default]
    Binlog,
    /// As INSERT, UPDATE and DELETE.
    Sql,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Binlog => "binlog",
            Self::Sql => "sql",
        }
    }
}

choice! {
    enum MethodKey {
        Auto = "auto",
        Binlog = "binlog",
        Sql = "sql",
    }
}

choice! {
    /// How columns are paired where the log has no names.
    enum MatchColumns {
        Name = "name",
        Position = "position",
    }
}

choice! {
    /// What to do when the target's row is not as the source's change expects it.
    enum OnConflict {
        Stop = "stop",
        Overwrite = "overwrite",
        Trusted = "trusted",
        Newest = "newest",
    }
}

choice! {
    enum OutputType {
        Mysql = "mysql",
        Redis = "redis",
    }
}

with_filter_keys! {
    pub(super) struct PipelineTable {
        name: Name,
        // These two are taken from the definition.
        #[serde(rename = "labels")]
        _labels: Option<Labels>,
        #[serde(rename = "replaces")]
        _replaces: Option<String>,
        channel: Option<String>,
        #[serde(default)]
        route: Vec<RouteTable>,
        cascades: Option<Cascades>,
        start: Option<Start>,
        copy_from: Option<Endpoint>,
        copy: Option<CopyTable>,
        output: OutputHead,
    }
}

/// The one key that says which others `[pipeline.output]` may have.
#[derive(Deserialize)]
struct OutputHead {
    #[serde(rename = "type")]
    kind: OutputType,
}

pub(super) enum OutputTable {
    Mysql(MysqlTable),
    Redis(RedisTable),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MysqlTable {
    url: Endpoint,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
    ssl_mode: Option<SslMode>,
    ssl_ca: Option<PathBuf>,
    ssl_cert: Option<PathBuf>,
    ssl_key: Option<PathBuf>,
    ssl_ca_pem: Option<Secret>,
    ssl_cert_pem: Option<Secret>,
    ssl_key_pem: Option<Secret>,
    on_conflict: Option<OnConflict>,
    match_columns: Option<MatchColumns>,
    method: Option<MethodKey>,
    origin_site: Option<Name>,
    local_channel: Option<String>,
    trusted_site: Option<Name>,
    newest_column: Option<String>,
}

impl PipelineTable {
    /// Reads the rest of `[pipeline.output]`. Serde's tagged enums would lose the line of an error.
    pub fn read_output(&self, mut raw: Spanned<DeValue>) -> Result<OutputTable, toml::de::Error> {
        if let DeValue::Table(keys) = raw.get_mut() {
            keys.remove("type");
        }
        let keys = ValueDeserializer::from(raw);
        match self.output.kind {
            OutputType::Mysql => MysqlTable::deserialize(keys).map(OutputTable::Mysql),
            OutputType::Redis => RedisTable::deserialize(keys).map(OutputTable::Redis),
        }
    }

    pub fn check(
        mut self,
        output: OutputTable,
        folder: &Path,
        site: Option<&str>,
        channels: &[String],
        only_channel: Option<&str>,
    ) -> Result<Pipeline, String> {
        let has_loop_tags = self.skip_loop_tags.is_some();
        let mut filter = self.take_filter(folder)?;
        let channel = match (self.channel, only_channel) {
            (Some(channel), _) => channel,
            (None, Some(only)) => only.into(),
            _ if channels.len() > 1 => {
                return Err("there are several channels; name one in `channel`".into());
            }
            _ => return Err("name the channel that it reads in `channel`".into()),
        };
        values::known_name("channel", &channel, channels)?;
        let routes = route::read(self.route)?;
        let output = match output {
            OutputTable::Mysql(table) => {
                let mysql = table.check(folder, &Setting { site, channels, channel: &channel })?;
                if let Some(two_way) = &mysql.two_way {
                    two_way.skip_echoes(&mut filter, has_loop_tags, mysql.method)?;
                }
                Output::Mysql(mysql)
            }
            OutputTable::Redis(table) => Output::Redis(
                table.check(folder, &Routes { list: &routes, filter: &filter }.at_output())?,
            ),
        };
        Routes { list: &routes, filter: &filter }.check(&output)?;
        let keys = self.copy.unwrap_or_default();
        let loading = keys.loading();
        let copy = CopyFrom::check(self.copy_from, keys, self.start.is_some(), &output, folder)?;
        Ok(Pipeline {
            name: self.name.0,
            channel,
            filter,
            routes,
            cascades: self.cascades.unwrap_or(Cascades::Follow),
            start: self.start,
            copy,
            loading,
            neighbours: Vec::new(),
            output,
        })
    }
}

impl MysqlTable {
    fn check(self, folder: &Path, around: &Setting<'_>) -> Result<MysqlOutput, String> {
        let Self { origin_site, local_channel, trusted_site, newest_column, .. } = self;
        let two_way = TwoWayKeys { origin_site, local_channel, trusted_site, newest_column };
        let on_conflict = self.on_conflict.unwrap_or(OnConflict::Stop);
        let password = Secret::indirect("password", folder, self.password_file, self.password_env)?;
        let (ca, identity) = client_pems!(self).check(folder)?;
        let (two_way, match_columns) =
            (two_way.check(on_conflict, around)?, self.match_columns.unwrap_or(MatchColumns::Name));
        if two_way.is_some() && match_columns == MatchColumns::Position {
            return Err(
                "a two-way pipeline needs the names of columns; remove `match_columns`".into()
            );
        }
        Ok(MysqlOutput {
            target: self.url.with_password(password)?,
            tls: ClientTls::new(self.ssl_mode, ca, identity)?,
            on_conflict,
            match_columns,
            method: match self.method {
                None | Some(MethodKey::Auto) => None,
                Some(MethodKey::Binlog) => Some(Method::Binlog),
                Some(MethodKey::Sql) => Some(Method::Sql),
            },
            two_way,
        })
    }
}
