//! Text with `{{placeholders}}`.

use super::error::{Problem, quote};

pub(super) const LITERAL_BRACES: &str = "For a literal `{{`, write `{{{{`.";

/// Text that was split once, so that no value put into it is ever looked at again.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pattern(pub(super) Vec<Piece>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Text(String),
    /// The column's slot.
    Placeholder(usize),
}

impl Pattern {
    /// In a run of `{`, every four are a literal `{{`, an odd one is itself, and two that are left
    /// open a placeholder.
    pub(super) fn parse(
        mut rest: &str,
        mut slot: impl FnMut(&str) -> usize,
    ) -> Result<Self, Problem> {
        let mut pieces = Vec::new();
        let mut text = String::new();
        while let Some(start) = rest.find("{{") {
            text.push_str(&rest[..start]);
            let after = rest[start..].trim_start_matches('{');
            let braces = rest.len() - start - after.len();
            text.push_str(&"{".repeat(braces / 4 * 2 + braces % 2));
            if braces % 4 < 2 {
                rest = after;
                continue;
            }
            let closed = after.split_once("}}");
            let Some((name, tail)) = closed.filter(|(name, _)| is_name(name)) else {
                return Err(Problem::new(
                    format!("{} does not start a whole placeholder", quote(&rest[start..])),
                    format!("write one as `{{{{column}}}}`. {LITERAL_BRACES}"),
                ));
            };
            pieces.push(Piece::Text(std::mem::take(&mut text)));
            pieces.push(Piece::Placeholder(slot(name.trim())));
            rest = tail;
        }
        pieces.push(Piece::Text(text + rest));
        Ok(Self(pieces))
    }

    /// The whole text, if it has no placeholder.
    pub(super) fn constant(&self) -> Option<&str> {
        match &self.0[..] {
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }
}

fn is_name(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains(['{', '}', '\n'])
}
