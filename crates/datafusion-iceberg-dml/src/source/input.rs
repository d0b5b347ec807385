//! Standard input as a source.

use std::io::{self, Read, Write};
use std::path::Path;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::execution::disk_manager::RefCountedTempFile;
use tokio::sync::Mutex;

use super::text::decode_text;
use crate::threads::spawn_blocking;

/// Lets a session's statements read the process's standard input, as the file `-` or `/dev/stdin`.
///
/// Add it with `SessionConfig::with_extension`, and also call `enable_url_table`. The first
/// statement that names it copies the input to a temporary file, so that a write can run again
/// after a conflict. Later statements read the same rows.
#[derive(Debug, Default)]
pub struct StandardInput(Mutex<Progress>);

#[derive(Debug, Default)]
enum Progress {
    #[default]
    Unread,
    /// The copy failed or was cancelled, so some of the input is gone.
    Broken,
    Copied(RefCountedTempFile, &'static str),
}

pub(super) fn is_standard_input(location: &str) -> bool {
    matches!(location, "-" | "/dev/stdin")
}

/// The path of the copy, and the extension that its first bytes suggest.
pub(super) async fn copy_of_input(state: &SessionState) -> Result<(String, &'static str)> {
    let Some(input) = state.config().get_extension::<StandardInput>() else {
        return plan_err!(
            "standard input is not a source in this session: in the shell, give the statements with \
             -c or -f"
        );
    };
    let mut progress = input.0.lock().await;
    if let Progress::Unread = *progress {
        *progress = Progress::Broken;
        let mut copy = state.runtime_env().disk_manager.create_tmp_file("standard input")?;
        *progress = spawn_blocking(move || {
            // The disk manager refuses to go past its limit.
            while io::copy(&mut io::stdin().take(64 << 20), &mut copy.inner())? > 0 {
                copy.inner().flush()?;
                copy.update_disk_usage()?;
            }
            let extension = extension_of(copy.path())?;
            Ok(Progress::Copied(copy, extension))
        })
        .await?;
    }
    match &*progress {
        Progress::Copied(copy, extension) => Ok((copy.path().to_string_lossy().into(), extension)),
        _ => plan_err!("an earlier statement has failed while it read standard input"),
    }
}

fn extension_of(path: &Path) -> Result<&'static str> {
    let mut head = Vec::new();
    decode_text(std::fs::File::open(path)?).take(1024).read_to_end(&mut head)?;
    Ok(match head.trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] => "parquet",
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] => "arrow",
        [b'{' | b'[', ..] | [b'n', b'u', b'l', b'l', b'\r' | b'\n', ..] => "json",
        _ => "csv",
    })
}
