//! Commands and files as plain requests, for clients that want no WebSocket. Such a call ends with
//! its request.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream as Flow, StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;
use worker_api::{
    Call, CallJson, Complaint, Ending, EndingJson, Handles, Operation, Order, Refusal, Stream, Why,
    converse, wiring,
};

use super::guard::{Bearer, Pass};
use super::{Answer, line, read_json, routes};

/// With its input. More of that goes in a file, or over a channel.
const MAX_EXEC_BYTES: usize = 4 << 20;

/// Between two pieces of a file that is being sent.
const UPLOAD_SILENCE: Duration = Duration::from_secs(60);

enum Piece {
    Output(Stream, Vec<u8>),
    End(Result<Ending, Refusal>),
}

pub(super) async fn exec(bearer: Bearer, Path(id): Path<String>, body: Body) -> Answer {
    let pass = bearer.admit(Operation::Exec, &id).await?;
    let mut request: CallJson = read_json(body, MAX_EXEC_BYTES).await?;
    let (stdin, call) = (request.take_stdin()?, request.check(Operation::Exec)?);
    let (input, _, pieces) = begin(pass, call).await?;
    let _ = input.send(stdin).await;
    let lines = pieces.map(|piece| {
        Ok::<_, Infallible>(line(&match piece {
            Piece::Output(Stream::Stdout, data) => {
                json!({ "stdout": BASE64_STANDARD.encode(data) })
            }
            Piece::Output(Stream::Stderr, data) => {
                json!({ "stderr": BASE64_STANDARD.encode(data) })
            }
            Piece::End(Ok(ending)) => json!({ "exit": EndingJson::from(ending) }),
            Piece::End(Err(refusal)) => json!({ "refused": refusal }),
        }))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileQuery {
    path: String,
    user: Option<String>,
    #[serde(default)]
    tar: bool,
}

pub(super) async fn read(bearer: Bearer, Path(id): Path<String>, uri: Uri) -> Answer {
    let (pass, FileQuery { path, user, tar }) =
        (bearer.admit(Operation::Files, &id).await?, routes::query(&uri)?);
    let (read, pack) = if tar { (None, Some(path)) } else { (Some(path), None) };
    let (_, _, pieces) =
        begin(pass, CallJson { read, pack, user, ..CallJson::default() }.check(Operation::Files)?)
            .await?;
    // A failure before the first byte gets its own status. A later one breaks the answer off.
    let mut content = content(pieces).boxed();
    let first = content.next().await.transpose()?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(content));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

pub(super) async fn write(bearer: Bearer, Path(id): Path<String>, uri: Uri, body: Body) -> Answer {
    let (pass, FileQuery { path, user, tar }) =
        (bearer.admit(Operation::Files, &id).await?, routes::query(&uri)?);
    let (write, unpack) = if tar { (None, Some(path)) } else { (Some(path), None) };
    let (input, control, pieces) = begin(
        pass,
        CallJson { write, unpack, user, ..CallJson::default() }.check(Operation::Files)?,
    )
    .await?;
    let upload = Upload { unfinished: Some(control), input };
    let sending = async move {
        let (mut upload, mut body) = (upload, body.into_data_stream());
        loop {
            match timeout(UPLOAD_SILENCE, body.next()).await {
                Ok(Some(Ok(data))) if upload.input.send(data.to_vec()).await.is_ok() => {}
                Ok(None | Some(Ok(_))) => break,
                Ok(Some(Err(_))) | Err(_) => {
                    return Err(Refusal::new(Why::TooSlow, "the file stopped coming"));
                }
            }
        }
        upload.unfinished.take();
        Ok(())
    };
    let written = futures::TryStreamExt::try_for_each(content(pieces), |_| async { Ok(()) });
    tokio::try_join!(sending, written)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Dropped unfinished, it ends the call before the input, or the guest would take half for the whole.
struct Upload {
    unfinished: Option<mpsc::UnboundedSender<Order>>,
    input: mpsc::Sender<Vec<u8>>,
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.unfinished.iter().for_each(|control| drop(control.send(Order::Close)));
    }
}

/// Wakes the sandbox first, so that a failure to has its own status.
async fn begin(
    pass: Pass,
    call: Call,
) -> Result<
    (mpsc::Sender<Vec<u8>>, mpsc::UnboundedSender<Order>, impl Flow<Item = Piece> + Send + 'static),
    Refusal,
> {
    let awake = pass.server.patiently(pass.id, pass.server.desk.visit(pass.id, true)).await?;
    let surroundings = pass.server.desk.daemon().await.worker.surroundings.clone();
    let (Handles { input, control, output }, ends) = wiring();
    // In a task of its own, so that it closes the channel if the client goes away.
    let conversation = tokio::spawn(async move {
        let _awake = awake;
        converse(&pass, &surroundings, call, ends).await
    });
    let output = stream::unfold(output, |mut output| async {
        output.recv().await.map(|(stream, data)| (Piece::Output(stream, data), output))
    });
    let end = async {
        Piece::End(conversation.await.unwrap_or_else(|error| Err(Refusal::new(Why::Failed, error))))
    };
    Ok((input, control, output.chain(stream::once(end))))
}

/// The output of a transfer, and then what it complained of if it failed.
fn content(
    pieces: impl Flow<Item = Piece> + Send,
) -> impl Flow<Item = Result<Vec<u8>, Refusal>> + Send {
    let mut complaint = Complaint::default();
    pieces.filter_map(move |piece| {
        std::future::ready(match piece {
            Piece::Output(Stream::Stdout, data) => Some(Ok(data)),
            Piece::Output(Stream::Stderr, data) => {
                complaint.hear(&data);
                None
            }
            Piece::End(Ok(Ending::Exited(0))) => None,
            Piece::End(Ok(Ending::NotRunnable(cause))) => {
                Some(Err(Refusal::new(Why::BadFile, cause)))
            }
            Piece::End(Ok(_)) => Some(Err(Refusal::new(Why::BadFile, &complaint))),
            Piece::End(Err(refusal)) => Some(Err(refusal)),
        })
    })
}
