//! Reads a case.

use std::path::{Path, PathBuf};

use binrelay_sandbox::{Mysql, MysqlBuilder, Version};

pub struct Case {
    /// Each `-- key: value`.
    settings: Vec<(String, String)>,
    pub steps: Vec<Step>,
}

#[derive(PartialEq)]
pub enum Step {
    Start,
    /// Not all of it need be UTF-8.
    Sql {
        at_target: bool,
        text: Vec<u8>,
    },
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/cases").join(name)
}

pub fn names_in(name: &str) -> Vec<String> {
    let stem = |path: PathBuf| path.file_stem().unwrap().to_string_lossy().into_owned();
    let mut names =
        Vec::from_iter(folder(name).read_dir().unwrap().map(|it| stem(it.unwrap().path())));
    names.sort();
    names
}

impl Case {
    pub fn read(folder_name: &str, name: &str) -> Self {
        let file = std::fs::read(folder(folder_name).join(name).with_extension("sql")).unwrap();
        let (mut settings, mut steps, mut at_target) = (Vec::new(), Vec::new(), false);
        let mut is_new_session = true;
        for line in file.split_inclusive(|&byte| byte == b'\n').skip(1) {
            let comment = String::from_utf8_lossy(line);
            match (comment.trim().strip_prefix("-- "), steps.last_mut()) {
                (Some("@start"), _) => steps.push(Step::Start),
                (Some(server @ ("@source" | "@target")), _) => {
                    (at_target, is_new_session) = (server == "@target", true)
                }
                (Some(comment), _) => settings.extend(
                    comment.split_once(": ").map(|(key, value)| (key.into(), value.into())),
                ),
                (None, Some(Step::Sql { text, .. })) if !is_new_session => text.extend(line),
                (None, _) => {
                    steps.push(Step::Sql { at_target, text: line.into() });
                    is_new_session = false;
                }
            }
        }
        if !steps.contains(&Step::Start) {
            steps.insert(0, Step::Start);
        }
        Self { settings, steps }
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        self.settings
            .iter()
            .filter(|(known, _)| known == key)
            .map(|(_, value)| &value[..])
            .collect()
    }

    pub fn words(&self, key: &str) -> Vec<&str> {
        self.all(key).into_iter().flat_map(str::split_whitespace).collect()
    }

    pub fn server(&self, role: &str) -> MysqlBuilder {
        let words = self.words(role);
        let versions = [("5.7", Version::V5_7), ("8.0", Version::V8_0), ("9.6", Version::V9_6)];
        let named =
            versions.iter().find(|(start, _)| words.iter().any(|word| word.starts_with(start)));
        let builder = Mysql::builder(named.map_or(Version::V8_4, |(_, version)| *version));
        words.iter().fold(builder, |builder, word| match word.strip_prefix("TZ=") {
            Some(zone) => builder.system_zone(zone.to_owned().leak()),
            None if word.starts_with("--") => builder.option(*word),
            None => builder,
        })
    }

    /// As keys of the configuration.
    pub fn filter(&self) -> String {
        let key = |name| {
            Some(self.words(name))
                .filter(|it| !it.is_empty())
                .map(|it| format!("{name}_tables = {it:?}\n"))
        };
        ["include", "exclude"].into_iter().filter_map(key).collect()
    }

    pub fn wants(&self, table: &str) -> bool {
        let is_in = |key| {
            self.words(key).iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(table))
        };
        (self.words("include").is_empty() || is_in("include")) && !is_in("exclude")
    }
}
