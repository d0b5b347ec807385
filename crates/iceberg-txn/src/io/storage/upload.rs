//! Uploads a new object in the background, as a multipart upload if it is large.
//!
//! An upload that fails or is cancelled is aborted, so that it leaves no parts in the store.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use object_store::{MultipartUpload, ObjectStoreExt, Result as StoreResult};
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Object;
use super::bucket::Bucket;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::io::network::Job;
use crate::process::PerProcess;

/// The most bytes that the process uploads at once. Writers block beyond it.
const MAX_IN_FLIGHT: usize = 64 << 20;
/// The least that a part counts toward that limit, which bounds the number of connections.
const MIN_WEIGHT: usize = 1 << 20;

/// The bytes being uploaded, and the signal that some have arrived.
static IN_FLIGHT: PerProcess<(Mutex<usize>, Condvar)> = PerProcess::new(Default::default);

/// A permit for one part's share of [`MAX_IN_FLIGHT`].
struct Weight(usize);

impl Weight {
    fn take(bytes: usize) -> Self {
        // Cap the weight, so that even very large parts are sent two at a time.
        let weight = bytes.clamp(MIN_WEIGHT, MAX_IN_FLIGHT / 2);
        let (in_flight, arrived) = IN_FLIGHT.get();
        let mut in_flight = in_flight.lock();
        arrived.wait_while(&mut in_flight, |in_flight| *in_flight + weight > MAX_IN_FLIGHT);
        *in_flight += weight;
        Self(weight)
    }
}

impl Drop for Weight {
    fn drop(&mut self) {
        let (in_flight, arrived) = IN_FLIGHT.get();
        *in_flight.lock() -= self.0;
        arrived.notify_all();
    }
}

struct Part {
    bytes: Vec<u8>,
    weight: Weight,
    is_last: bool,
}

/// The next part, or `None` to cancel the upload.
type Message = Option<Part>;

/// The writer's handle on an upload. Dropping it unfinished cancels the upload.
#[derive(Debug)]
pub(crate) struct Upload {
    buffer: Vec<u8>,
    part_bytes: usize,
    state: Uploading,
}

/// The transaction's handle on an upload, to wait for it or cancel it.
#[derive(Clone, Debug)]
pub(crate) struct Uploading {
    pub(crate) job: Job<()>,
    parts: UnboundedSender<Message>,
    is_finished: Arc<AtomicBool>,
}

impl Uploading {
    /// Whether the writer has handed over all of the object.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }

    /// Cancels the upload, unless the writer has finished it.
    pub(crate) fn cancel(&self) {
        let _ = self.parts.send(None);
    }
}

pub(super) fn start(bucket: Arc<Bucket>, object: Object) -> (Upload, Uploading) {
    let ((parts, received), part_bytes) = (unbounded_channel(), bucket.part_bytes);
    let job = Job::start(async move {
        match send(&bucket, &object, received).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::new(ErrorKind::Storage, "the upload was cancelled")),
            Err(error) => Err(bucket.failure(&error)),
        }
        .within(object)
    });
    let state = Uploading { job, parts, is_finished: Arc::default() };
    (Upload { buffer: Vec::new(), part_bytes, state: state.clone() }, state)
}

/// Uploads the parts as they arrive. Returns `false` if the upload was cancelled.
async fn send(
    bucket: &Bucket,
    object: &Object,
    mut parts: UnboundedReceiver<Message>,
) -> StoreResult<bool> {
    let Some(first) = parts.recv().await.flatten() else { return Ok(false) };
    if first.is_last {
        return bucket.store.put(&object.key, first.bytes.into()).await.map(|_| true);
    }
    let mut upload = bucket.store.put_multipart(&object.key).await?;
    let sent = send_parts(upload.as_mut(), first, parts).await;
    if !matches!(sent, Ok(true))
        && let Err(error) = upload.abort().await
    {
        log::warn!("cannot abort the upload of {object}: {}", bucket.failure(&error));
    }
    sent
}

async fn send_parts(
    upload: &mut dyn MultipartUpload,
    first: Part,
    mut parts: UnboundedReceiver<Message>,
) -> StoreResult<bool> {
    let (mut sending, mut next) = (FuturesUnordered::new(), Ok(Some(first)));
    let ending = loop {
        let Ok(Some(Part { bytes, weight, is_last })) = next else { break next.map(|_| false) };
        sending.push(upload.put_part(bytes.into()).inspect(move |_| drop(weight)));
        if is_last {
            break Ok(true);
        }
        next = loop {
            tokio::select! {
                part = parts.recv() => break Ok(part.flatten()),
                Some(sent) = sending.next() => if let Err(error) = sent { break Err(error) },
            }
        };
    };
    drop(parts);
    // Wait for the parts in flight: one that arrived after the abort would stay in the store.
    sending.collect::<Vec<_>>().await.into_iter().collect::<StoreResult<()>>()?;
    if ending? { upload.complete().await.map(|_| true) } else { Ok(false) }
}

impl Upload {
    fn hand_over(&mut self, is_last: bool) -> Result<()> {
        let bytes = std::mem::take(&mut self.buffer);
        let part = Part { weight: Weight::take(bytes.len()), bytes, is_last };
        self.state.parts.send(Some(part)).or_else(|_| self.state.job.block())
    }

    /// Hands over the last part. The object exists once the job has succeeded.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.state.is_finished.store(true, Ordering::Release);
        self.hand_over(true)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.buffer.capacity()
    }
}

impl Write for Upload {
    /// All parts but the last have the same size, as some stores require. A full buffer is sent
    /// only when more bytes come, so that the last part is not empty.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes && !bytes.is_empty() {
            self.hand_over(false).map_err(io::Error::other)?;
            self.buffer.reserve_exact(self.part_bytes);
        }
        let count = bytes.len().min(self.part_bytes - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.state.cancel();
    }
}
