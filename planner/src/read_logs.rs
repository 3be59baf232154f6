//! Reads a result log onward from a known point, and seals it if it is to end.

use reporter::Log;

use crate::inputs::{End, Reading};

/// A tick reads no more of one log, so that a long backlog does not hold up every other decision.
const MAX_SEGMENTS_PER_TICK: usize = 256;

/// How far to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    /// Through the segments that the worker's status announces.
    Announced,
    /// Until one is not there.
    Missing,
    /// Until a seal, which is written where the segments end.
    Sealed,
}

/// Reads from segment `first`. Those below `announced` are known to have been written: if one is
/// missing, that is damage, and never a place for a seal.
pub(crate) async fn read(log: Log<'_>, first: u32, announced: u32, until: Until) -> Reading {
    let mut manifests = Vec::new();
    let mut end = End::Unknown;
    for number in (first..u32::MAX).take(MAX_SEGMENTS_PER_TICK) {
        let found = match until {
            _ if number < announced => log.read_known(number).await.map(|it| Some(it.manifest)),
            Until::Announced => Ok(None),
            Until::Missing => log.read(number).await.map(|found| found.map(|it| it.manifest)),
            Until::Sealed => log.seal(number).await.map(Some),
        };
        end = match found {
            Ok(Some(manifest)) if !manifest.seal => {
                manifests.push(manifest);
                continue;
            }
            Ok(Some(_)) => End::Sealed,
            Ok(None) => End::Open,
            Err(error) if error.is_flaw() => End::Damaged(error.to_string()),
            Err(_) => End::Unknown,
        };
        break;
    }
    Reading { first, manifests, end }
}
