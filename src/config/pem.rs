//! Certificates and keys: in a file, or in the configuration itself.

use std::path::{Display, Path, PathBuf};

use super::Secret;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pem {
    /// The file, or else the key that has the text.
    name: PathBuf,
    text: Option<Secret>,
}

impl From<PathBuf> for Pem {
    fn from(file: PathBuf) -> Self {
        Self { name: file, text: None }
    }
}

impl Pem {
    /// The `text` that `key` holds.
    pub fn inline(key: &str, text: Secret) -> Self {
        Self { name: key.into(), text: Some(text) }
    }

    /// A file is read anew each time.
    pub fn read(&self) -> std::io::Result<Vec<u8>> {
        match &self.text {
            Some(text) => Ok(text.expose().into()),
            None => std::fs::read(&self.name),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        self.text.is_none().then_some(&self.name)
    }

    /// What messages call it.
    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn display(&self) -> Display<'_> {
        self.name.display()
    }

    /// From `key`, which names a file, or from `<key>_pem`.
    pub(super) fn given(
        key: &str,
        folder: &Path,
        file: Option<PathBuf>,
        text: Option<Secret>,
    ) -> Result<Option<Self>, String> {
        match (file, text) {
            (Some(_), Some(_)) => Err(format!("give `{key}` or `{key}_pem`, not both")),
            // The API shows certificates.
            (_, Some(text)) if key != "ssl_key" && text.expose().contains("PRIVATE KEY") => {
                Err(format!("`{key}_pem` holds a private key; that goes in `ssl_key_pem` alone"))
            }
            (_, Some(text)) => Ok(Some(Self::inline(&format!("{key}_pem"), text))),
            (file, None) => Ok(file.map(|file| folder.join(file).into())),
        }
    }
}

/// A certificate chain and its private key.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct KeyPair {
    pub cert: Pem,
    pub key: Pem,
}

/// `ssl_ca`, `ssl_cert` and `ssl_key`, in that order, and the same with `_pem`.
pub(super) struct ClientPems {
    pub files: [Option<PathBuf>; 3],
    pub texts: [Option<Secret>; 3],
}

impl ClientPems {
    /// The authority to trust, and the client's own certificate.
    pub fn check(self, folder: &Path) -> Result<(Option<Pem>, Option<KeyPair>), String> {
        let ([ca, cert, key], [ca_pem, cert_pem, key_pem]) = (self.files, self.texts);
        let ending = if cert_pem.is_some() || key_pem.is_some() { "_pem" } else { "" };
        let cert = Pem::given("ssl_cert", folder, cert, cert_pem)?;
        let identity = match (cert, Pem::given("ssl_key", folder, key, key_pem)?) {
            (Some(cert), Some(key)) => Some(KeyPair { cert, key }),
            (None, None) => None,
            _ => {
                return Err(format!(
                    "give both `ssl_cert{ending}` and `ssl_key{ending}`, or neither"
                ));
            }
        };
        Ok((Pem::given("ssl_ca", folder, ca, ca_pem)?, identity))
    }
}

/// Takes those six keys out of a table. Serde's `flatten` would let unknown keys pass.
macro_rules! client_pems {
    ($table:ident) => {
        $crate::config::pem::ClientPems {
            files: [$table.ssl_ca, $table.ssl_cert, $table.ssl_key],
            texts: [$table.ssl_ca_pem, $table.ssl_cert_pem, $table.ssl_key_pem],
        }
    };
}
pub(super) use client_pems;
