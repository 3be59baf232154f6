//! Hides secrets in a stream of bytes, however the stream is cut into pieces.
//!
//! Every byte of every occurrence is hidden, also where occurrences overlap. Only an ending that
//! could still become a secret is held back, so other output is never late.

use std::borrow::Cow;
use std::fmt::Display;
use std::iter::repeat_n;
use std::rc::Rc;

use memchr::{memchr_iter, memmem};

use crate::protocol::Start;

/// A reason quotes the user's text, which can be longer than a frame.
const MAX_REASON_CHARS: usize = 1000;

/// The values to hide.
#[derive(Clone)]
pub(crate) struct Secrets(Rc<[Vec<u8>]>);

/// What takes a secret's place.
#[derive(Clone, Copy)]
pub(crate) enum Cover {
    ThreeStars,
    /// Keeps a file's length, and every offset in it.
    StarPerByte,
}

impl Secrets {
    pub(crate) fn of(start: &Start) -> Self {
        Self::new(start.secrets.values().map(|secret| &secret.0[..]))
    }

    /// White space around a value is left out: programs strip the newline that a file ends with.
    pub(crate) fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let values = values.into_iter().map(<[u8]>::trim_ascii);
        Self(values.filter(|value| !value.is_empty()).map(Vec::from).collect())
    }

    pub(crate) fn mask(&self, cover: Cover) -> Mask {
        Mask { secrets: self.clone(), cover, held: Vec::new(), hidden: Vec::new(), hiding: false }
    }

    /// Masks something that is whole.
    pub(crate) fn hide(&self, text: &[u8]) -> Vec<u8> {
        let mut mask = self.mask(Cover::ThreeStars);
        [mask.pass(text).into_owned(), mask.finish()].concat()
    }

    /// A reason that is fit to send: masked, and then cut.
    pub(crate) fn quote(&self, reason: impl Display) -> String {
        let masked = self.hide(reason.to_string().as_bytes());
        String::from_utf8_lossy(&masked).chars().take(MAX_REASON_CHARS).collect()
    }
}

pub(crate) struct Mask {
    secrets: Secrets,
    cover: Cover,
    held: Vec<u8>,
    /// For each byte of `held`, whether it is known to be part of a secret.
    hidden: Vec<bool>,
    /// Whether the last byte to be released was.
    hiding: bool,
}

impl Mask {
    /// Takes the next piece, and returns what may be shown by now.
    pub(crate) fn pass<'a>(&mut self, piece: &'a [u8]) -> Cow<'a, [u8]> {
        if self.secrets.0.is_empty() {
            return piece.into();
        }
        self.held.extend_from_slice(piece);
        self.hidden.resize(self.held.len(), false);
        let mut settled = self.held.len();
        for secret in self.secrets.0.iter() {
            let (finder, mut from) = (memmem::Finder::new(secret), 0);
            while let Some(found) = finder.find(&self.held[from..]) {
                self.hidden[from + found..][..secret.len()].fill(true);
                from += found + 1;
            }
            settled = settled.min(unfinished_start(&self.held, secret));
        }
        self.release(settled).into()
    }

    /// The rest, once the stream has ended.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> Vec<u8> {
        let (mut shown, mut at) = (Vec::with_capacity(length), 0);
        for run in self.hidden[..length].chunk_by(|a, b| a == b) {
            match (run[0], self.cover) {
                (false, _) => shown.extend_from_slice(&self.held[at..][..run.len()]),
                (true, Cover::StarPerByte) => shown.extend(repeat_n(b'*', run.len())),
                (true, Cover::ThreeStars) if self.hiding => {}
                (true, Cover::ThreeStars) => shown.extend_from_slice(b"***"),
            }
            (at, self.hiding) = (at + run.len(), run[0]);
        }
        self.held.drain(..length);
        self.hidden.drain(..length);
        shown
    }
}

/// Where the longest ending of `text` starts that more bytes could turn into `secret`.
fn unfinished_start(text: &[u8], secret: &[u8]) -> usize {
    let earliest = text.len().saturating_sub(secret.len() - 1);
    let mut starts = memchr_iter(secret[0], &text[earliest..]).map(|at| earliest + at);
    starts.find(|&at| secret.starts_with(&text[at..])).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_what_could_become_a_secret_is_held_back() {
        let mut mask = Secrets::new([&b"hunter2\n"[..], b"", b" "]).mask(Cover::ThreeStars);
        assert_eq!(&*mask.pass(b"is it hun"), b"is it ");
        assert_eq!(&*mask.pass(b"ter2? or hunt"), b"***? or ");
        assert_eq!(&*mask.pass(b"ing, h"), b"hunting, ");
        assert_eq!(mask.finish(), b"h");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_occurrence_is_hidden_wherever_the_stream_is_cut(
            values in prop::collection::vec("[ab]{1,5}", 1..4),
            pieces in prop::collection::vec("[abc]{0,6}", 0..12),
        ) {
            let text = pieces.concat();
            let mut expected = text.clone();
            for (value, at) in values.iter().flat_map(|v| (0..text.len()).map(move |at| (v, at))) {
                if text[at..].starts_with(value) {
                    expected.replace_range(at..at + value.len(), &"*".repeat(value.len()));
                }
            }
            let masked = |cover| {
                let mut mask = Secrets::new(values.iter().map(String::as_bytes)).mask(cover);
                let shown: Vec<_> = pieces.iter().map(|piece| mask.pass(piece.as_bytes())).collect();
                [shown.concat(), mask.finish()].concat()
            };
            prop_assert_eq!(masked(Cover::StarPerByte), expected.as_bytes());

            let runs = expected.as_bytes().chunk_by(|a, b| a == b);
            let short: Vec<_> = runs.map(|run| if run[0] == b'*' { b"***" } else { run }).collect();
            prop_assert_eq!(masked(Cover::ThreeStars), short.concat());
        }
    }
}
