//! A client configured by the server's `/v1/config`, which turns replies into tables with their
//! vended credentials.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::TableIdent;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::client::Client;
use super::message::{Failure, Request, Routes, encode, unusable};
use crate::error::{Context, Result};
use crate::format::metadata_json;
use crate::io::settings::Settings;
use crate::io::storage::{Grant, Storage, Vendor};
use crate::spec::refs::Refs;
use crate::table::Table;

pub(super) struct Session {
    pub(super) client: Arc<Client>,
    pub(super) routes: Routes,
    pub(super) storage: Storage,
    /// The endpoints that the server supports, or empty if it does not list them.
    endpoints: Vec<String>,
}

impl Session {
    pub(super) async fn open(name: &str, first: &Arc<Client>) -> Result<Self> {
        let warehouse = first.settings.text("warehouse");
        let query = warehouse.map(|it| format!("?warehouse={}", encode(it))).unwrap_or_default();
        let config = first.send(Request::get(format!("{}/v1/config{query}", first.uri))).await?;
        Self::configured(name, first, &config).within(&first.label)
    }

    fn configured(name: &str, first: &Client, config: &Json) -> Result<Self> {
        if !config.is_object() {
            return Err(unusable("configuration"));
        }
        let (defaults, overrides) = (settings(&config["defaults"]), settings(&config["overrides"]));
        let settings = defaults.with(&first.settings).with(&overrides);
        let storage = Storage::new(name, &settings.0)?;
        let client = Arc::new(Client::new(first.label.clone(), settings, Some(first))?);
        let prefix = client.settings.text("prefix").unwrap_or_default().trim_matches('/');
        if prefix.contains(['?', '#']) {
            return Err(Settings::bad("prefix"));
        }
        let routes = Routes {
            root: format!("{}/v1/{prefix}", client.uri).trim_end_matches('/').to_owned(),
            separator: client.settings.text("namespace-separator").unwrap_or("%1F").to_owned(),
        };
        let endpoints = items(&config["endpoints"]).filter_map(Json::as_str).map(Into::into);
        Ok(Self { client, routes, storage, endpoints: endpoints.collect() })
    }

    /// Whether the server lists its endpoints, and `endpoint` is not among them.
    pub(super) fn lacks(&self, endpoint: &str) -> bool {
        !self.endpoints.is_empty() && !self.lists(endpoint)
    }

    pub(super) fn lists(&self, endpoint: &str) -> bool {
        self.endpoints.iter().any(|it| it.ends_with(endpoint))
    }

    pub(super) async fn send(&self, request: Request) -> Result<Json, Failure> {
        self.client.send(request).await
    }

    /// The items under `key` of every page. `url` ends in `?` or `&`.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        url: &str,
        key: &str,
    ) -> Result<Vec<T>, Failure> {
        let size = self.client.settings.get::<u32>("rest-page-size")?;
        let size = size.map(|size| format!("&pageSize={size}")).unwrap_or_default();
        let bad = |what| unusable(what).within(&self.client.label);
        let (mut all, mut token, mut seen) = (Vec::new(), String::new(), HashSet::new());
        loop {
            let page = self.send(Request::get(format!("{url}pageToken={}{size}", encode(&token))));
            let page = page.await?;
            for item in items(&page[key]) {
                all.push(T::deserialize(item).map_err(|_| bad(key))?);
            }
            token = page["next-page-token"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(all);
            } else if !seen.insert(token.clone()) {
                return Err(bad("next-page-token").into());
            }
        }
    }

    /// Builds a table that exists from the server's reply to a load, a registration or a commit.
    pub(super) fn table(&self, ident: &TableIdent, reply: &Json) -> Result<Table> {
        let location = reply["metadata-location"].as_str();
        let location =
            location.ok_or_else(|| unusable("metadata-location").within(&self.client.label))?;
        // A server without an endpoint for credentials vends them with the table.
        let has_endpoint = !self.endpoints.is_empty() && !self.lacks("/credentials");
        let usual = format!(
            "{}{}",
            self.routes.table(ident)?,
            if has_endpoint { "/credentials" } else { "" }
        );
        let renewal = Request::get(self.named_endpoint(reply).unwrap_or(usual));
        self.table_at(ident, reply, Some(location.to_owned()), renewal)
    }

    /// The endpoint for refreshing credentials that the reply names. One on another server is
    /// ignored, since the request would carry our token.
    fn named_endpoint(&self, reply: &Json) -> Option<String> {
        let is_endpoint = |key: &str| key.ends_with(".refresh-credentials-endpoint");
        let mut pairs = grants(reply).into_iter().flat_map(|grant| grant.settings.0);
        let (_, path) = pairs.find(|(key, _)| is_endpoint(key))?;
        let root = format!("{}/", self.client.uri);
        if path.contains("://") {
            path.starts_with(&root).then_some(path)
        } else {
            Some(format!("{root}{}", path.trim_start_matches('/')))
        }
    }

    /// Builds a table from `reply`. `renewal` is the request that refreshes its vended credentials.
    pub(super) fn table_at(
        &self,
        ident: &TableIdent,
        reply: &Json,
        location: Option<String>,
        renewal: Request,
    ) -> Result<Table> {
        let metadata = metadata_json::parse(&reply["metadata"]).within(ident)?;
        let refs = Refs::of(&reply["metadata"], &metadata).within(ident)?;
        let grants = grants(reply);
        if grants.is_empty() {
            return Ok(Table::with_refs(
                ident.clone(),
                metadata,
                refs,
                location,
                self.storage.clone(),
            ));
        }
        let vendor = Arc::new(Credentials { client: Arc::clone(&self.client), renewal });
        let storage = self.storage.with_grants(grants, Some(vendor));
        Ok(Table::with_refs(ident.clone(), metadata, refs, location, storage))
    }
}

/// Renews one table's vended credentials.
struct Credentials {
    client: Arc<Client>,
    renewal: Request,
}

#[async_trait]
impl Vendor for Credentials {
    async fn grants(&self) -> Result<Vec<Grant>> {
        Ok(grants(&self.client.send(self.renewal.clone()).await?))
    }
}

fn grants(reply: &Json) -> Vec<Grant> {
    let grant = |json: &Json| Grant {
        prefix: json["prefix"].as_str().unwrap_or_default().to_owned(),
        settings: settings(&json["config"]),
    };
    let all = [reply].into_iter().chain(items(&reply["storage-credentials"])).map(grant);
    all.filter(|grant| !grant.settings.0.is_empty()).collect()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn settings(map: &Json) -> Settings {
    let pairs = map.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    pairs.map(|(key, value)| (key, value.as_str().map_or(value.to_string(), Into::into))).collect()
}
