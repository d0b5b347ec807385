//! AWS credentials: from settings, or else from where the AWS SDK looks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use tokio::sync::{Mutex, OnceCell};

use super::http::header_text;
use crate::error::{Error, ErrorKind, Result};
use crate::io::network::{Job, describe, run};
use crate::io::settings::Settings;
use crate::process::PerProcess;

/// Credentials are refreshed this long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

/// The first of `family.name` and `client.name` that is set.
fn setting(settings: &Settings, family: &str, name: &str) -> Option<String> {
    settings.any(&[&format!("{family}.{name}"), &format!("client.{name}")]).map(Into::into)
}

/// The static keys in the settings of `family`, such as `s3`, or else in those of `client`.
pub(super) fn keys(settings: &Settings, family: &str) -> Result<Option<Credentials>> {
    for family in [family, "client"] {
        let [id, secret, token] =
            ["access-key-id", "secret-access-key", "session-token"].map(|it| {
                let key = format!("{family}.{it}");
                settings.text(&key).map(|text| header_text(&key, text)).transpose()
            });
        match (id?, secret?) {
            (Some(id), Some(secret)) => {
                return Ok(Some(Credentials::new(id, secret, token?, None, "settings")));
            }
            (None, None) => {}
            _ => {
                let both = format!("{family}.access-key-id and {family}.secret-access-key");
                return Err(Error::invalid(format!("{both} must be set together")));
            }
        }
    }
    Ok(None)
}

/// The settings that determine which AWS principal a client acts as.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    keys: Option<(String, String, Option<String>)>,
    profile: Option<String>,
    role: Option<String>,
    external_id: Option<String>,
    session: Option<String>,
    region: String,
}

/// A credentials provider chain, with its latest credentials cached.
pub(crate) struct Chain {
    identity: Identity,
    provider: OnceCell<SharedCredentialsProvider>,
    latest: Mutex<Option<Credentials>>,
}

impl std::fmt::Debug for Chain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Chain").finish_non_exhaustive()
    }
}

pub(super) fn role(settings: &Settings, family: &str) -> Option<String> {
    setting(settings, family, "role-arn").or(setting(settings, family, "assume-role.arn"))
}

/// The region from the settings, the environment or the profile, or else `us-east-1`.
pub(crate) fn region(settings: &Settings, family: &str) -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let set = setting(settings, family, "region")
        .or(setting(settings, family, "assume-role.region"))
        .or(variable("AWS_REGION"))
        .or(variable("AWS_DEFAULT_REGION"));
    let region = match set {
        Some(region) => Some(region),
        None => Job::start(profile_region(setting(settings, family, "profile-name"))).block()?,
    };
    let region = region.unwrap_or("us-east-1".into());
    if region.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter)) {
        Ok(region)
    } else {
        Err(Settings::bad("the AWS region"))
    }
}

async fn profile_region(name: Option<String>) -> Result<Option<String>> {
    use aws_config::meta::region::ProvideRegion;
    let profile = aws_config::profile::ProfileFileRegionProvider::builder();
    let profile = name.into_iter().fold(profile, |profile, name| profile.profile_name(name));
    Ok(profile.build().region().await.map(|region| region.to_string()))
}

impl Chain {
    /// The chain for these settings. Clients with the same identity share one, so that a role is
    /// not assumed again for each table.
    pub(crate) fn of(settings: &Settings, family: &str, region: &str) -> Result<Arc<Self>> {
        static CHAINS: PerProcess<parking_lot::Mutex<HashMap<Identity, Arc<Chain>>>> =
            PerProcess::new(Default::default);
        let identity = Identity {
            keys: keys(settings, family)?.map(|it| {
                let token = it.session_token().map(Into::into);
                (it.access_key_id().into(), it.secret_access_key().into(), token)
            }),
            profile: setting(settings, family, "profile-name"),
            role: role(settings, family),
            external_id: setting(settings, family, "assume-role.external-id"),
            session: setting(settings, family, "role-session-name").or(setting(
                settings,
                family,
                "assume-role.session-name",
            )),
            region: region.to_owned(),
        };
        let new = |identity: &Identity| {
            let (provider, latest) = Default::default();
            Arc::new(Self { identity: identity.clone(), provider, latest })
        };
        Ok(Arc::clone(CHAINS.get().lock().entry(identity).or_insert_with_key(new)))
    }

    pub(crate) async fn credentials(self: &Arc<Self>) -> Result<Credentials> {
        let mut latest = self.latest.lock().await;
        let lasts = |it: &Credentials| it.expiry().is_none_or(|at| SystemTime::now() + MARGIN < at);
        if let Some(credentials) = latest.clone().filter(lasts) {
            return Ok(credentials);
        }
        let this = Arc::clone(self);
        let credentials = run(async move {
            let provider = this.provider.get_or_try_init(|| this.identity.provider()).await?;
            provider.provide_credentials().await.map_err(|error| {
                Error::new(ErrorKind::Storage, describe(&error)).within("no AWS credentials")
            })
        });
        let credentials = credentials.await?;
        header_text("the AWS access key id", credentials.access_key_id())?;
        header_text("the AWS session token", credentials.session_token().unwrap_or_default())?;
        Ok(latest.insert(credentials).clone())
    }
}

impl Identity {
    async fn provider(&self) -> Result<SharedCredentialsProvider> {
        let tls = Provider::Rustls(CryptoMode::Ring);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().tls_provider(tls).build_https())
            .region(Region::new(self.region.clone()));
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some((id, secret, token)) = self.keys.clone() {
            loader =
                loader.credentials_provider(Credentials::new(id, secret, token, None, "settings"));
        }
        let config = loader.load().await;
        let Some(role) = &self.role else {
            let none = || Error::new(ErrorKind::Storage, "no AWS credentials");
            return config.credentials_provider().ok_or_else(none);
        };
        let mut assumed = AssumeRoleProvider::builder(role).configure(&config);
        if let Some(id) = &self.external_id {
            assumed = assumed.external_id(id);
        }
        if let Some(name) = &self.session {
            assumed = assumed.session_name(name);
        }
        Ok(SharedCredentialsProvider::new(assumed.build().await))
    }
}
