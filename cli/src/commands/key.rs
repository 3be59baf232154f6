//! `holdfast key`.

use bucket_layout::KeyId;
use serde_json::json;

use crate::connect::{Globals, demand_all, warn_of_outages};
use crate::failure::{Exit, Outcome};
use crate::table::Table;
use crate::{output, sandboxes};

#[derive(clap::Subcommand)]
pub(crate) enum Key {
    /// List the keys whose tokens workers accept
    List,
    /// Give yourself a new key; the old one stays valid until it is revoked
    Rotate,
    /// Have workers refuse every token of a key
    Revoke {
        /// As `holdfast key list` shows it
        #[arg(value_name = "KEY")]
        id: KeyId,
    },
}

impl Key {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let all = sandboxes::open(globals, sandboxes::PATIENCE)?;
        let changed = match self {
            Self::List => None,
            Self::Rotate => Some(all.rotate_key().await?),
            Self::Revoke { id } => all.revoke_key(id).await.map(|()| Some(id))?,
        };
        let (signers, own) = all.signers().await?;
        if own.and_then(|id| signers.get(&id)).is_some_and(|it| it.is_revoked) {
            tracing::warn!("your own key is revoked; `holdfast key rotate` makes another");
        }
        if signers.is_empty() {
            output::note("there is no key; the first `holdfast sandbox create` makes one");
        }
        let mut table = Table::new(["KEY", "ADDED", "STATE", "WHOSE"]);
        for (id, signer) in signers.into_iter().filter(|(id, _)| changed.is_none_or(|it| it == *id))
        {
            let (added_at, is_yours) = (signer.added_at, own == Some(id));
            if globals.json {
                output::json(
                    &json!({ "key": id, "added_at": added_at, "revoked": signer.is_revoked, "yours": is_yours, "gateway": signer.is_gateway }),
                )?;
            } else {
                let state = if signer.is_revoked { "revoked" } else { "valid" };
                table.push([
                    id.to_string(),
                    format!("{added_at:.0}"),
                    state.into(),
                    if is_yours {
                        "yours"
                    } else if signer.is_gateway {
                        "a gateway's"
                    } else {
                        "another user's"
                    }
                    .into(),
                ])?;
            }
        }
        table.flush()?;
        match changed {
            Some(_) => demand_all(all.fleet().await?)?,
            None => warn_of_outages(all.fleet().await?, "its keys are not listed"),
        }
        Ok(Exit::Done)
    }
}
