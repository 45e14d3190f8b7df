//! A client for each kind of store, with the credentials that the vendor's own tools would use.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use rustls::crypto::CryptoProvider;
use url::Url;

use super::{Error, Result};
use crate::config::{self, StoreEndpoint, StoreKind};
use crate::net::tls;

const AMAZON_DOMAINS: &[&str] = &[".amazonaws.com", ".amazonaws.com.cn"];
const GOOGLE_DOMAINS: &[&str] = &[".googleapis.com"];
const AZURE_DOMAINS: &[&str] = &[
    ".core.windows.net",
    ".storage.azure.net",
    ".core.usgovcloudapi.net",
    ".core.chinacloudapi.cn",
];

/// It makes no request.
pub(super) fn open(settings: &config::Archive) -> Result<Arc<dyn ObjectStore>> {
    // This fails only if it has been done.
    drop(CryptoProvider::install_default((*tls::provider()).clone()));
    let (bucket, endpoint) = (&settings.url.bucket, settings.endpoint.as_ref());
    let endpoint = endpoint.map(|StoreEndpoint(url)| url.as_str().trim_end_matches('/').to_owned());
    let retry = RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(5),
        ..RetryConfig::default()
    };
    // Each request has a timeout of its own, which allows for its size.
    let options = |endpoint: Option<&str>| {
        let is_plain = endpoint.is_some_and(|url| url.starts_with("http://"));
        [
            (ClientConfigKey::Timeout, "1h".into()),
            (ClientConfigKey::AllowHttp, is_plain.to_string()),
        ]
    };
    let failed = |error| Error::Unreachable(format!("cannot use {}: {error}", settings.url));
    Ok(match settings.url.kind {
        StoreKind::Folder => Arc::new(LocalFileSystem::new().with_fsync(true)),
        StoreKind::S3 => {
            let (mut builder, endpoint) = s3(settings, endpoint)?;
            for (key, value) in options(endpoint.as_deref()) {
                builder = builder.with_config(AmazonS3ConfigKey::Client(key), value);
            }
            Arc::new(builder.with_bucket_name(bucket).with_retry(retry).build().map_err(failed)?)
        }
        StoreKind::Gcs => {
            let mut builder = gcs(settings, endpoint.as_deref())?;
            for (key, value) in options(endpoint.as_deref()) {
                builder = builder.with_config(GoogleConfigKey::Client(key), value);
            }
            if let Some(endpoint) = endpoint {
                builder = builder.with_base_url(&endpoint);
            }
            Arc::new(builder.with_bucket_name(bucket).with_retry(retry).build().map_err(failed)?)
        }
        StoreKind::Azure => {
            let (mut builder, endpoint) = azure(settings, endpoint)?;
            for (key, value) in options(endpoint.as_deref()) {
                builder = builder.with_config(AzureConfigKey::Client(key), value);
            }
            if let Some(endpoint) = endpoint {
                builder = builder.with_endpoint(endpoint);
            }
            Arc::new(builder.with_container_name(bucket).with_retry(retry).build().map_err(failed)?)
        }
    })
}

/// Also returns the endpoint, which may be from the environment.
fn s3(
    settings: &config::Archive,
    endpoint: Option<String>,
) -> Result<(AmazonS3Builder, Option<String>)> {
    use AmazonS3ConfigKey::*;
    // With a key of its own, it takes nothing of the machine's, such as a session token.
    let (mut builder, mut profile) = match &settings.access_key {
        Some(key) => {
            let builder = AmazonS3Builder::new().with_access_key_id(&key.id);
            (builder.with_secret_access_key(key.secret.expose()), HashMap::new())
        }
        None => (AmazonS3Builder::from_env(), aws_profile()),
    };
    if let Some(region) =
        settings.region.clone().or(builder.get_config_value(&Region)).or(profile.remove("region"))
    {
        builder = builder.with_region(region);
    }
    let endpoint = endpoint
        .or(builder.get_config_value(&S3Endpoint))
        .or(builder.get_config_value(&Endpoint))
        .or(profile.remove("endpoint_url"));
    if let Some(endpoint) = &endpoint {
        builder = builder.with_config(S3Endpoint, endpoint);
    }
    let has_credentials = |builder: &AmazonS3Builder| {
        let kinds: [&[_]; _] = [
            &[AccessKeyId],
            &[WebIdentityTokenFile, RoleArn],
            &[ContainerCredentialsRelativeUri],
            &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
        ];
        kinds.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
    };
    if !has_credentials(&builder) {
        let names = [
            (AccessKeyId, "aws_access_key_id"),
            (SecretAccessKey, "aws_secret_access_key"),
            (Token, "aws_session_token"),
        ];
        for (key, value) in
            names.into_iter().filter_map(|(key, name)| Some((key, profile.remove(name)?)))
        {
            builder = builder.with_config(key, value);
        }
    }
    if !has_credentials(&builder) {
        let fix =
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials";
        check_is_vendors(settings, endpoint.as_deref(), AMAZON_DOMAINS, fix)?;
    }
    Ok((builder, endpoint))
}

/// Without credentials a client uses the machine's own identity, which is only the vendor's to see.
fn check_is_vendors(
    settings: &config::Archive,
    endpoint: Option<&str>,
    domains: &[&str],
    fix: &str,
) -> Result<()> {
    let is_vendors = |url: Url| {
        url.domain().is_some_and(|host| domains.iter().any(|domain| host.ends_with(domain)))
    };
    if endpoint.is_none_or(|url| Url::parse(url).is_ok_and(is_vendors)) {
        return Ok(());
    }
    Err(Error::Unreachable(format!("there are no credentials for {}; {fix}", settings.url)))
}

/// A builder gives a value for a switch that is off, too.
fn is_set(value: Option<String>) -> bool {
    value.is_some_and(|value| value != "false")
}

fn gcs(settings: &config::Archive, endpoint: Option<&str>) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey::*;
    let builder = GoogleCloudStorageBuilder::from_env();
    let kinds =
        [ApplicationCredentials, ServiceAccount, ServiceAccountKey, BearerToken, SkipSignature];
    if !kinds.iter().any(|key| is_set(builder.get_config_value(key))) {
        let from_env = builder.get_config_value(&BaseUrl);
        let fix = "set GOOGLE_APPLICATION_CREDENTIALS";
        check_is_vendors(settings, endpoint.or(from_env.as_deref()), GOOGLE_DOMAINS, fix)?;
    }
    Ok(builder)
}

/// The settings of the profile in use, from `~/.aws/config` and `~/.aws/credentials`.
fn aws_profile() -> HashMap<String, String> {
    let profile = env::var("AWS_PROFILE").unwrap_or_else(|_| "default".into());
    let mut settings = HashMap::new();
    for (variable, name) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let usual = || Some(Path::new(&env::var_os("HOME")?).join(".aws").join(name));
        let path = env::var_os(variable).map(PathBuf::from).or_else(usual);
        let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let mut is_ours = false;
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']'))
            {
                is_ours = section.trim().trim_start_matches("profile ").trim() == profile;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours) {
                settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
            }
        }
    }
    settings
}

/// The crate has names of its own for some of the variables that the `az` command reads.
fn azure(
    settings: &config::Archive,
    endpoint: Option<String>,
) -> Result<(MicrosoftAzureBuilder, Option<String>)> {
    use AzureConfigKey::*;
    let mut builder = MicrosoftAzureBuilder::from_env();
    let connection = env::var("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    for (key, variable, field) in [
        (AccountName, "AZURE_STORAGE_ACCOUNT", "AccountName="),
        (AccessKey, "AZURE_STORAGE_KEY", "AccountKey="),
        (SasKey, "AZURE_STORAGE_SAS_TOKEN", "SharedAccessSignature="),
        (Endpoint, "AZURE_STORAGE_SERVICE_ENDPOINT", "BlobEndpoint="),
    ] {
        let in_connection = connection.split(';').find_map(|pair| pair.strip_prefix(field));
        if let Some(value) = env::var(variable).ok().or(in_connection.map(Into::into)) {
            builder = builder.with_config(key, value);
        }
    }
    if builder.get_config_value(&AccountName).is_none() {
        return Err(Error::Unreachable(
            "an az:// archive needs its storage account; set AZURE_STORAGE_ACCOUNT".into(),
        ));
    }
    let endpoint = endpoint.or(builder.get_config_value(&Endpoint));
    let has = |key: &AzureConfigKey| is_set(builder.get_config_value(key));
    let has_principal = [ClientId, AuthorityId].iter().all(has)
        && [ClientSecret, FederatedTokenFile].iter().any(has);
    if !has_principal && ![AccessKey, SasKey, Token, UseEmulator, SkipSignature].iter().any(has) {
        let fix = "set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN";
        check_is_vendors(settings, endpoint.as_deref(), AZURE_DOMAINS, fix)?;
    }
    Ok((builder, endpoint))
}
