//! The HTTP layer of the object store clients: shared connections, retries, and redacted errors.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    SpawnedReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use parking_lot::Mutex;
use tokio::time::timeout;
use url::Url;

use super::lease::store_error;
use crate::error::{Error, Result};
use crate::io::network::{FIRST_CONTACT, run, runtime};
use crate::io::settings::{Settings, redact};
use crate::process::PerProcess;

/// A connector that shares one HTTP client among all stores with the same options. A table with
/// vended credentials has its own store, which would otherwise open new connections.
#[derive(Debug)]
pub(super) struct Shared;

impl HttpConnector for Shared {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        static CLIENTS: PerProcess<Mutex<HashMap<String, HttpClient>>> =
            PerProcess::new(Mutex::default);
        let (mut clients, key) = (CLIENTS.get().lock(), format!("{options:?}"));
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let connector = SpawnedReqwestConnector::new(runtime().map_err(store_error)?.clone());
        let client = HttpClient::new(FirstContactTimeout {
            inner: connector.connect(options)?,
            answered: Mutex::default(),
        });
        let client = HttpClient::new(LogRequests(client));
        let client = HttpClient::new(RedactErrors(HttpClient::new(RetryOnReset(client))));
        clients.insert(key, client.clone());
        Ok(client)
    }
}

/// Applies a short timeout, without retries, to a server that has never answered.
#[derive(Debug)]
struct FirstContactTimeout {
    inner: HttpClient,
    answered: Mutex<HashSet<String>>,
}

#[async_trait]
impl HttpService for FirstContactTimeout {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        const SLOWEST_BYTES_PER_SECOND: u64 = 32 << 10;
        let server = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        if self.answered.lock().contains(&server) {
            return self.inner.execute(request).await;
        }
        let sending =
            Duration::from_secs(request.body().content_length() as u64 / SLOWEST_BYTES_PER_SECOND);
        let inner = self.inner.clone();
        let timed =
            async move { Ok(timeout(FIRST_CONTACT + sending, inner.execute(request)).await) };
        let Ok(Ok(response)) = run(timed).await else {
            let silence = std::io::Error::other(format!("{server} timed out without an answer"));
            return Err(HttpError::new(HttpErrorKind::Unknown, silence));
        };
        self.answered.lock().extend(response.is_ok().then_some(server));
        response
    }
}

/// Logs each request as `METHOD MICROSECONDS BYTES URL`, with the time until its reply began. The
/// URL lacks its query, which may be a signature.
#[derive(Debug)]
struct LogRequests(HttpClient);

#[async_trait]
impl HttpService for LogRequests {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        const TARGET: &str = "iceberg_txn::requests";
        if !log::log_enabled!(target: TARGET, log::Level::Trace) {
            return self.0.execute(request).await;
        }
        let (method, uri, start) =
            (request.method().clone(), request.uri().clone(), Instant::now());
        let sent = request.body().content_length();
        let response = self.0.execute(request).await;
        let length = response.iter().filter(|_| method != "HEAD").find_map(|it| {
            it.headers().get("content-length")?.to_str().ok()?.parse::<usize>().ok()
        });
        let (micros, bytes) = (start.elapsed().as_micros(), sent + length.unwrap_or_default());
        let host = uri.host().unwrap_or_default();
        log::trace!(target: TARGET, "{method} {micros} {bytes} {host}{}", uri.path());
        response
    }
}

/// Makes a request retryable after a connection reset, as when a server closes an idle connection.
///
/// `object_store` would not retry a deletion, but all our requests are safe to repeat.
#[derive(Debug)]
struct RetryOnReset(HttpClient);

#[async_trait]
impl HttpService for RetryOnReset {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await.map_err(|error| match error.kind() {
            HttpErrorKind::Interrupted => HttpError::new(HttpErrorKind::Request, error),
            _ => error,
        })
    }
}

/// Reduces an error response to its code and message, since the rest may repeat the request's
/// tokens.
#[derive(Debug)]
struct RedactErrors(HttpClient);

#[async_trait]
impl HttpService for RedactErrors {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let headers = ["authorization", "x-amz-security-token"].map(|it| request.headers().get(it));
        let sent = headers.into_iter().flatten().filter_map(|value| value.to_str().ok());
        let sent = Vec::from_iter(sent.map(|it| it.trim_start_matches("Bearer ").to_owned()));
        let response = self.0.execute(request).await?;
        if response.status().as_u16() < 400 {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let body = redact(&String::from_utf8_lossy(&body), sent.iter().map(String::as_str));
        let element = |name: &str| {
            let (_, rest) = body.split_once(&format!("<{name}>"))?;
            rest.split(['<', '\n']).next()
        };
        let summary = match (element("Code"), element("Message")) {
            (Some(code), message) => format!("{code}: {}", message.unwrap_or_default()),
            (None, _) => body.chars().take(300).collect(),
        };
        Ok(HttpResponse::from_parts(head, summary.into()))
    }
}

/// Client options, which allow plain HTTP only if the endpoint is `http://`.
pub(super) fn options(endpoint: Option<&Url>) -> ClientOptions {
    ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|url| url.scheme() == "http"))
        .with_connect_timeout(Duration::from_secs(4))
        .with_timeout(Duration::from_secs(300))
}

/// Enough retries for a store that throttles, and few enough that a wrong address fails in seconds.
pub(super) fn retries() -> RetryConfig {
    let (init_backoff, max_backoff) = (Duration::from_millis(150), Duration::from_secs(5));
    RetryConfig {
        backoff: BackoffConfig { init_backoff, max_backoff, base: 2.5 },
        max_retries: 5,
        retry_timeout: Duration::from_secs(400),
    }
}

/// Parses an endpoint. The client would panic on one that is not a valid URL.
pub(super) fn endpoint(key: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or_else(|| Error::invalid(format!("{key} is not an http:// or https:// URL")))?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._~/:[]%".contains(letter);
    if url.as_str().chars().all(is_plain) { Ok(url) } else { Err(Settings::bad(key)) }
}

/// Checks that `text` can go in an HTTP header. The client would panic otherwise.
pub(super) fn header_text(key: &str, text: &str) -> Result<String> {
    if text.trim().chars().all(|letter| letter.is_ascii_graphic()) {
        Ok(text.trim().to_owned())
    } else {
        Err(Settings::bad(key))
    }
}
