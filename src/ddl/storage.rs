//! Where a table is stored.

use super::Dialect;
use super::tokens::Tokens;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Storage {
    /// Those of the table and its partitions, without InnoDB's own.
    pub tablespaces: Vec<String>,
    /// In KiB, if it is compressed.
    pub block_size: Option<u32>,
    pub is_encrypted: bool,
}

impl Storage {
    /// From what follows the columns in SHOW CREATE TABLE.
    pub fn parse(options: &[u8]) -> Self {
        const DEFAULT_BLOCK_SIZE: u32 = 8;
        let (mut tokens, mut storage) = (Tokens::new(options, Dialect::default()), Self::default());
        loop {
            if tokens.eat_any(&["TABLESPACE =", "TABLESPACE"]) {
                let name = tokens.name().filter(|name| !name.starts_with("innodb_"));
                storage.tablespaces.extend(name);
            } else if tokens.eat("ROW_FORMAT = COMPRESSED") {
                storage.block_size.get_or_insert(DEFAULT_BLOCK_SIZE);
            } else if tokens.eat("KEY_BLOCK_SIZE =") {
                storage.block_size = tokens.number();
            } else if tokens.eat("ENCRYPTION =") {
                storage.is_encrypted = tokens.label().as_deref() == Some("y");
            } else if tokens.next().is_none() {
                storage.tablespaces.sort();
                storage.tablespaces.dedup();
                return storage;
            }
        }
    }
}
