//! Fetching a file over HTTP: with resume, within a number of bytes and tries, and checked at the end.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use http::{HeaderMap, StatusCode, header};
use tokio::time::timeout;

use crate::{Failure, Fault, Throttle, bytes, crash, format, space};

/// For an answer, and for each part of it.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: u64 = 30;
/// Space is checked again after this many bytes, as others write to the disk too.
const SPACE_STRIDE: u64 = 16 << 20;

pub type Body = BoxStream<'static, Result<Bytes, String>>;

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub struct Download<'a> {
    /// What is there already counts as the file's beginning.
    pub path: &'a Path,
    /// The size and the digest, where they are known.
    pub size: Option<u64>,
    pub digest: Option<&'a str>,
    /// The most bytes that a file of unknown size may have.
    pub most: u64,
    pub reserve: u64,
    /// How many tries in a row may get no further than those before.
    pub attempts: u32,
    pub throttle: &'a Throttle,
    /// Told the bytes so far, and in all.
    pub progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}

pub async fn verify(path: PathBuf, digest: &str) -> Result<(), Failure> {
    match blocking(move || Ok(format::digest(&path)?)).await? {
        found if found == digest => Ok(()),
        found => Err(Fault::DigestMismatch.because(format!("its SHA-256 is {found}, not {digest}"))),
    }
}

impl Answer {
    /// Where its body starts in the file, and how long the file is.
    fn extent(&self) -> Result<(u64, Option<u64>), Failure> {
        let text = |name| self.headers.get(name).and_then(|value| value.to_str().ok());
        let fault = match self.status {
            StatusCode::OK => return Ok((0, text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()))),
            StatusCode::PARTIAL_CONTENT => {
                let range = text(header::CONTENT_RANGE).and_then(|it| it.strip_prefix("bytes ")?.split_once('-'));
                let extent =
                    range.and_then(|(from, rest)| Some((from.parse().ok()?, rest.split_once('/')?.1.parse().ok())));
                return extent.ok_or_else(|| Fault::Refused.because("the server's Content-Range cannot be read"));
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => Fault::NotFound,
            StatusCode::RANGE_NOT_SATISFIABLE => {
                return Err(Fault::Truncated.because("the server's file is shorter than what it has sent already"));
            }
            StatusCode::SERVICE_UNAVAILABLE if self.headers.contains_key(header::RETRY_AFTER) => Fault::Busy,
            _ => Fault::Refused,
        };
        Err(fault.because(format!("the server answers {}", self.status)))
    }

    /// A small file, whole.
    pub async fn collect(mut self, most: usize) -> Result<Vec<u8>, Failure> {
        let (_, mut all) = (self.extent()?, Vec::new());
        while let Some(chunk) = next(&mut self.body).await? {
            all.extend(chunk);
            if all.len() > most {
                return Err(Fault::TooLarge.because(format!("it is over {}", bytes(most as u64))));
            }
        }
        Ok(all)
    }
}

async fn next(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    let chunk = timeout(PATIENCE, body.next()).await.unwrap_or(Some(Err("nothing came for a minute".into())));
    chunk.transpose().map_err(|why| Fault::Truncated.because(format!("the transfer broke off: {why}")))
}

impl Download<'_> {
    fn have(&self) -> u64 {
        self.path.metadata().map_or(0, |it| it.len())
    }

    /// `open` asks for the file from a byte on. What cannot be the file's beginning is removed on failure.
    pub async fn fetch<'o>(&self, open: impl Fn(u64) -> BoxFuture<'o, Result<Answer, Failure>>) -> Result<(), Failure> {
        let (mut furthest, mut failures, mut waits, mut may_start_over) = (self.have(), 0, 0, true);
        loop {
            let (began_at, result) = (self.have(), self.try_once(&open).await);
            let Err(failure) = result else { return Ok(()) };
            if self.have() > furthest {
                (furthest, failures) = (self.have(), 0);
            } else if failure.fault != Fault::Busy {
                failures += 1;
            }
            if matches!(failure.fault, Fault::DigestMismatch | Fault::TooLarge | Fault::NoSpace) {
                _ = std::fs::remove_file(self.path);
            }
            // A power cut may have spoilt the part that was there.
            if failure.fault == Fault::DigestMismatch && began_at > 0 && std::mem::take(&mut may_start_over) {
                (furthest, failures) = (0, 0);
                continue;
            } else if !failure.fault.is_passing() || failures >= self.attempts.max(1) {
                return Err(failure);
            }
            waits = if failure.fault == Fault::Busy { (waits + 1).min(3) } else { failures };
            tracing::info!(error = %failure, "a download goes on after a pause");
            tokio::time::sleep(Duration::from_millis(500 << waits.min(8)).min(Duration::from_secs(LONGEST_PAUSE)))
                .await;
        }
    }

    async fn try_once<'o>(&self, open: &impl Fn(u64) -> BoxFuture<'o, Result<Answer, Failure>>) -> Result<(), Failure> {
        let have = self.have();
        if self.size.is_none_or(|size| have < size) {
            self.check_space(self.size.map_or(0, |size| size - have))?;
            let answer = timeout(PATIENCE, open(have)).await;
            let answer = answer.unwrap_or_else(|_| Err(Fault::Unreachable.because("the server does not answer")))?;
            let (from, length) = answer.extent()?;
            if from > have {
                return Err(Fault::Refused.because("the server sends another part than was asked for"));
            }
            self.receive(answer.body, from, length).await?;
        }
        self.check().await
    }

    pub async fn check(&self) -> Result<(), Failure> {
        match self.digest {
            Some(digest) => verify(self.path.into(), digest).await,
            None => Ok(()),
        }
    }

    fn check_space(&self, needed: u64) -> Result<(), Failure> {
        space::check(self.path.parent().unwrap_or(Path::new(".")), needed, self.reserve)
    }

    /// Writes a body into the file from a byte on. `length` is the whole file's, as the sender states it.
    pub async fn receive(&self, mut body: Body, mut at: u64, length: Option<u64>) -> Result<(), Failure> {
        let (size, most) = (self.size.or(length), self.size.unwrap_or(self.most));
        let too_large =
            || Fault::TooLarge.because(format!("the sender has more than the {most} bytes that are allowed"));
        let too_short = |has: u64, size: u64| Fault::Truncated.because(format!("the sender has {has} of {size} bytes"));
        match length.zip(size) {
            Some((length, _)) if length > most => return Err(too_large()),
            Some((length, size)) if length < size => return Err(too_short(length, size)),
            _ => {}
        }
        let file = Arc::new(File::options().create(true).write(true).truncate(false).open(self.path)?);
        file.set_len(at)?;
        let mut checked = None::<u64>;
        while let Some(chunk) = next(&mut body).await? {
            let (end, target) = (at + chunk.len() as u64, file.clone());
            if end > most {
                return Err(too_large());
            } else if checked.is_none_or(|checked| at - checked >= SPACE_STRIDE) {
                self.check_space(size.map_or(SPACE_STRIDE, |size| size.saturating_sub(at)))?;
                checked = Some(at);
            }
            self.throttle.pass(chunk.len()).await;
            blocking(move || Ok(target.write_all_at(&chunk, at)?)).await?;
            at = end;
            (self.progress)(at, size);
            crash::point("downloading");
        }
        match size.filter(|size| at < *size) {
            Some(size) => Err(too_short(at, size)),
            None => blocking(move || Ok(file.sync_all()?)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};
    use parking_lot::Mutex;

    use super::*;

    const FILE: &[u8] = b"0123456789";

    /// Gives the result, the offsets that were asked for, and what is left on disk.
    async fn fetch(serve: impl Fn(u64) -> Answer + Sync) -> (Result<(), Fault>, Vec<u64>, Vec<u8>) {
        let (folder, asked, digest) =
            (tempfile::tempdir().unwrap(), Mutex::new(Vec::new()), waveguide_api::digest(FILE));
        let path = &folder.path().join("part");
        let (throttle, progress) = (&Throttle::new(None), &|_, _| {});
        let download = Download {
            path,
            size: Some(10),
            digest: Some(&digest),
            most: 0,
            reserve: 0,
            attempts: 3,
            throttle,
            progress,
        };
        let open = |from| {
            asked.lock().push(from);
            std::future::ready(Ok(serve(from))).boxed()
        };
        let result = download.fetch(open).await.map_err(|failure| failure.fault);
        (result, asked.into_inner(), std::fs::read(path).unwrap_or_default())
    }

    fn answer(code: u16, range: Option<u64>, body: &'static [u8]) -> Answer {
        let range = range.map(|from| (header::CONTENT_RANGE, format!("bytes {from}-9/10").parse().unwrap()));
        let body = stream::iter([Ok(body.into())]).boxed();
        Answer { status: StatusCode::from_u16(code).unwrap(), headers: HeaderMap::from_iter(range), body }
    }

    #[tokio::test(start_paused = true)]
    async fn a_poor_link_resumes_for_as_long_as_it_gets_further() {
        let piece = |from: u64| answer(206, Some(from), &FILE[from as usize..][..2]);
        assert_eq!(fetch(piece).await, (Ok(()), vec![0, 2, 4, 6, 8], FILE.into()));
    }

    #[tokio::test(start_paused = true)]
    async fn each_bad_server_ends_in_a_named_failure_after_few_tries() {
        let endless = |_| Answer { body: stream::repeat(Ok(FILE.into())).boxed(), ..answer(200, None, b"") };
        assert_eq!(fetch(endless).await, (Err(Fault::TooLarge), vec![0], vec![]));
        assert_eq!(fetch(|_| answer(404, None, b"")).await, (Err(Fault::NotFound), vec![0], vec![]));
        assert_eq!(fetch(|_| answer(500, None, b"")).await, (Err(Fault::Refused), vec![0; 3], vec![]));
        assert_eq!(fetch(|_| answer(200, None, b"0123456780")).await, (Err(Fault::DigestMismatch), vec![0], vec![]));
        assert_eq!(
            fetch(|_| answer(200, None, b"012")).await,
            (Err(Fault::Truncated), vec![0, 3, 3, 3], b"012".into())
        );
    }
}
