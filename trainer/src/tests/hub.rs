//! Downloads from a stand-in for the hub, the cache, and the hashes of files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::{HeaderMap, Response, StatusCode, Uri, header};
use coevo_core::{ErrorKind, hash, lock};
use futures::{StreamExt, stream};
use sha1::{Digest, Sha1};

use super::*;
use crate::checkpoint::hashes::{Algorithm, Hashes, MIN_REMEMBERED_BYTES};
use crate::checkpoint::hub::{Hub, Repository};
use crate::checkpoint::{TOKENIZER, WEIGHTS};

const COMMIT: &str = "0123456789012345678901234567890123456789";

/// How the server behaves, and what it has been asked.
#[derive(Default)]
struct State {
    /// The connection breaks after this many bytes of a file.
    breaks_after: Option<usize>,
    /// What it answers to a request for a range, in place of that range.
    answers_ranges_with: Option<StatusCode>,
    is_down: bool,
    /// It lists stars in place of the weights' hash.
    masks_hashes: bool,
    /// The endpoint to which it sends requests for files.
    redirects_to: Option<String>,
    requests: Vec<Asked>,
}

struct Asked {
    path: String,
    start: usize,
    authorization: Option<String>,
}

/// Serves a tiny checkpoint as `org/tiny`, with the hashes that its files had at the start.
struct Server {
    tiny: Tiny,
    listing: Vec<Value>,
    endpoint: String,
    state: Arc<Mutex<State>>,
    /// The client's `HF_HOME`.
    home: TempDir,
}

fn listing_entry(file: fs::DirEntry) -> Value {
    let path = file.file_name().into_string().unwrap();
    let bytes = fs::read(file.path()).unwrap();
    let blob = Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(&bytes);
    let lfs = (path == WEIGHTS).then(|| json!({ "oid": hash::sha256(&bytes) }));
    json!({ "path": path, "size": bytes.len(), "oid": hex::encode(blob.finalize()), "lfs": lfs })
}

fn file_response(bytes: &[u8], mut start: usize, state: &State) -> Response<Body> {
    let mut response = Response::builder();
    if start > 0 {
        if let Some(status) = state.answers_ranges_with {
            response = response.status(status);
            start = 0;
        } else {
            let range = format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
            response = response.status(206).header(header::CONTENT_RANGE, range);
        }
    }
    let rest = &bytes[start..];
    let body = match state.breaks_after.filter(|&len| len < rest.len()) {
        None => Body::from(rest.to_vec()),
        Some(len) => {
            let broken = stream::once(async {
                // The server sends what it has while it waits for more.
                tokio::task::yield_now().await;
                Err("broken")
            });
            Body::from_stream(stream::iter([Ok(rest[..len].to_vec())]).chain(broken))
        }
    };
    response.body(body).unwrap()
}

fn redirect(location: &str) -> Response<Body> {
    let response = Response::builder().status(StatusCode::FOUND);
    let response = response.header(header::LOCATION, location);
    response.body(Body::empty()).unwrap()
}

impl Server {
    async fn start() -> Self {
        let tiny = Tiny::llama();
        let files = tiny.0.path().read_dir().unwrap().map(Result::unwrap);
        let listing: Vec<_> = files.map(listing_entry).collect();
        let state = Arc::new(Mutex::new(State::default()));

        let folder = tiny.0.path().to_owned();
        let listing_json = json!(listing).to_string();
        let weights_hash = hash::sha256(fs::read(folder.join(WEIGHTS)).unwrap());
        let shared = state.clone();
        let answer = move |uri: Uri, headers: HeaderMap| async move {
            let text = |name| Some(headers.get(name)?.to_str().unwrap().to_owned());
            let range = text(header::RANGE).unwrap_or("bytes=0-".into());
            let start = range["bytes=".len()..range.len() - 1].parse().unwrap();
            let mut state = lock(&shared);
            state.requests.push(Asked {
                path: uri.path().into(),
                start,
                authorization: text(header::AUTHORIZATION),
            });
            match &uri.path().split('/').collect::<Vec<_>>()[1..] {
                _ if state.is_down => Err(StatusCode::BAD_GATEWAY),
                ["api", "models", "org", "tiny", "revision", "main"] => {
                    Ok(Response::new(json!({ "sha": COMMIT }).to_string().into()))
                }
                ["api", .., COMMIT] if state.masks_hashes => {
                    let masked = listing_json.replace(&weights_hash, &"*".repeat(64));
                    Ok(Response::new(masked.into()))
                }
                ["api", "models", "org", "tiny", "tree", COMMIT] => {
                    Ok(Response::new(listing_json.into()))
                }
                ["moved", path @ ..] => Ok(redirect(&format!("/{}", path.join("/")))),
                ["org", ..] if let Some(endpoint) = &state.redirects_to => {
                    Ok(redirect(&format!("{endpoint}/moved{}", uri.path())))
                }
                ["org", "tiny", "resolve", COMMIT, file] => match fs::read(folder.join(file)) {
                    Ok(bytes) => Ok(file_response(&bytes, start, &state)),
                    Err(_) => Err(StatusCode::BAD_GATEWAY),
                },
                _ => Err(StatusCode::NOT_FOUND),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self {
            tiny,
            listing,
            endpoint,
            state,
            home: TempDir::new().unwrap(),
        }
    }

    /// Fetches `name` as a new process with these environment variables would.
    async fn fetch_with(&self, name: &str, variables: &[(&str, &str)]) -> coevo_core::Result<()> {
        let own = [
            ("HF_ENDPOINT", &*self.endpoint),
            ("HF_HOME", self.home.path().to_str().unwrap()),
        ];
        let hub = Hub::from_variables(|wanted| {
            let (_, value) = own
                .iter()
                .chain(variables)
                .find(|(key, _)| *key == wanted)?;
            Some(value.to_string())
        });
        let repository = Repository::new(name.into(), None);
        let checkpoint = hub.fetch(&repository, &Silent).await?;
        assert_eq!(checkpoint.folder, self.snapshot());
        let weights = |folder: &Path| fs::read(folder.join(WEIGHTS)).unwrap();
        assert!(weights(&checkpoint.folder) == weights(self.tiny.0.path()));
        Ok(())
    }

    async fn fetch(&self) -> coevo_core::Result<()> {
        self.fetch_with("org/tiny", &[]).await
    }

    async fn fetch_offline(&self) -> coevo_core::Result<()> {
        self.fetch_with("org/tiny", &[("HF_HUB_OFFLINE", "1")])
            .await
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join("hub/models--org--tiny")
    }

    fn snapshot(&self) -> PathBuf {
        self.cache().join("snapshots").join(COMMIT)
    }

    /// Where each request for the weights began.
    fn starts(&self) -> Vec<usize> {
        let state = lock(&self.state);
        let for_weights = state
            .requests
            .iter()
            .filter(|asked| asked.path.ends_with(WEIGHTS));
        for_weights.map(|asked| asked.start).collect()
    }

    /// Leaves `bytes` as an interrupted download of the weights would.
    fn leave_partial(&self, bytes: &[u8]) {
        fs::create_dir_all(self.snapshot()).unwrap();
        fs::write(self.snapshot().join(format!(".partial-{WEIGHTS}")), bytes).unwrap();
    }

    /// Fills the cache as transformers does, with links to blobs that are named by their hashes.
    fn cache_as_transformers(&self) {
        for folder in [
            self.cache().join("blobs"),
            self.cache().join("refs"),
            self.snapshot(),
        ] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(self.cache().join("refs/main"), COMMIT).unwrap();
        for entry in &self.listing {
            let name = entry["path"].as_str().unwrap();
            let hash = entry["lfs"]["oid"].as_str().or(entry["oid"].as_str());
            let blob = Path::new("../../blobs").join(hash.unwrap());
            fs::copy(self.tiny.0.path().join(name), self.snapshot().join(&blob)).unwrap();
            std::os::unix::fs::symlink(blob, self.snapshot().join(name)).unwrap();
        }
    }
}

#[track_caller]
fn assert_fails(result: coevo_core::Result<()>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.cause.contains(cause), "{error}");
}

#[tokio::test]
async fn a_model_downloads_once_and_is_checked_at_every_load() {
    let server = Server::start().await;
    assert_fails(server.fetch_offline().await, "HF_HUB_OFFLINE");
    server.fetch().await.unwrap();
    server.fetch().await.unwrap();
    assert_eq!(lock(&server.state).requests.len(), 2 + 4);
    assert_eq!(server.snapshot().read_dir().unwrap().count(), 4);

    let missing = server.fetch_with("org/other", &[]).await;
    assert_fails(missing, "cannot get `hf/org/other`: the hub answered 404");
    for file in [WEIGHTS, TOKENIZER] {
        fs::write(server.snapshot().join(file), "changed").unwrap();
        assert_fails(
            server.fetch_offline().await,
            &format!("{file}` differs from"),
        );
    }
}

#[tokio::test]
async fn a_failed_download_is_retried_and_leaves_nothing_behind() {
    let server = Server::start().await;
    let weights = server.tiny.0.path().join(WEIGHTS);
    fs::write(&weights, "damaged on the way").unwrap();
    assert_fails(server.fetch().await, "arrived with the wrong hash");
    fs::remove_file(weights).unwrap();
    assert_eq!(server.fetch().await.unwrap_err().kind, ErrorKind::Outage);
    assert_eq!(server.starts(), [0; 2 * 3]);
    assert_eq!(server.snapshot().read_dir().unwrap().count(), 3);
}

#[tokio::test]
async fn a_download_goes_on_from_where_it_broke_as_often_as_it_must() {
    let server = Server::start().await;
    let len = server.tiny.0.path().join(WEIGHTS).metadata().unwrap().len() as usize;
    let part = len.div_ceil(5);
    lock(&server.state).breaks_after = Some(part);
    server.fetch().await.unwrap();
    assert_eq!(server.starts(), [0, part, 2 * part, 3 * part, 4 * part]);
}

#[tokio::test]
async fn a_download_that_fails_is_kept_for_the_next_process() {
    let server = Server::start().await;
    lock(&server.state).breaks_after = Some(20_000);
    lock(&server.state).answers_ranges_with = Some(StatusCode::BAD_GATEWAY);
    assert_fails(server.fetch().await, "502");
    assert!(!server.snapshot().join(WEIGHTS).exists());
    *lock(&server.state) = State::default();
    server.fetch().await.unwrap();
    assert_eq!(server.starts(), [20_000]);
}

#[tokio::test]
async fn a_download_starts_again_if_its_first_part_is_wrong_or_the_server_cannot_resume() {
    for (status, starts) in [
        (None, &[5, 0][..]),
        (Some(StatusCode::OK), &[5]),
        (Some(StatusCode::PARTIAL_CONTENT), &[5, 0]),
        (Some(StatusCode::RANGE_NOT_SATISFIABLE), &[5, 0]),
    ] {
        let server = Server::start().await;
        server.leave_partial(b"wrong");
        lock(&server.state).answers_ranges_with = status;
        server.fetch().await.unwrap();
        assert_eq!(server.starts(), starts, "{status:?}");
    }
}

#[tokio::test]
async fn two_downloads_at_once_fetch_the_weights_once() {
    let server = Server::start().await;
    futures::try_join!(server.fetch(), server.fetch()).unwrap();
    assert_eq!(server.starts(), [0]);
    assert_eq!(server.snapshot().read_dir().unwrap().count(), 4);
}

#[tokio::test]
async fn the_cache_of_transformers_is_used_and_checked_without_the_hub() {
    let server = Server::start().await;
    server.cache_as_transformers();
    server.fetch_offline().await.unwrap();
    assert!(lock(&server.state).requests.is_empty());
    lock(&server.state).is_down = true;
    server.fetch().await.unwrap();

    for file in [WEIGHTS, TOKENIZER] {
        fs::write(server.snapshot().join(file), "changed").unwrap();
        assert_fails(
            server.fetch_offline().await,
            &format!("{file}` differs from"),
        );
    }
    // Nothing vouches for a file that is no link.
    let tokenizer = server.snapshot().join(TOKENIZER);
    fs::remove_file(&tokenizer).unwrap();
    fs::write(&tokenizer, "{}").unwrap();
    assert_fails(server.fetch_offline().await, "HF_HUB_OFFLINE");
}

#[tokio::test]
async fn the_token_comes_from_the_variable_or_else_from_its_file() {
    let server = Server::start().await;
    let elsewhere = server.home.path().join("elsewhere");
    fs::write(server.home.path().join("token"), "stored\n").unwrap();
    fs::write(&elsewhere, "moved").unwrap();
    for (variable, sent) in [
        (("HF_TOKEN", ""), Some("Bearer stored")),
        (("HF_TOKEN", "set"), Some("Bearer set")),
        (
            ("HF_TOKEN_PATH", elsewhere.to_str().unwrap()),
            Some("Bearer moved"),
        ),
        (("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), None),
    ] {
        assert_fails(server.fetch_with("org/gated", &[variable]).await, "404");
        let asked = lock(&server.state).requests.pop().unwrap();
        assert_eq!(asked.authorization.as_deref(), sent);
    }
    let two_lines = [("HF_TOKEN", "one\ntwo")];
    assert_fails(
        server.fetch_with("org/gated", &two_lines).await,
        "not a single word",
    );
}

#[tokio::test]
async fn the_token_goes_to_no_other_server_however_often_it_redirects() {
    let hub = Server::start().await;
    let store = Server::start().await;
    lock(&hub.state).redirects_to = Some(store.endpoint.clone());
    let token = [("HF_TOKEN", "secret")];
    hub.fetch_with("org/tiny", &token).await.unwrap();
    let has_token = |server: &Server| -> Vec<bool> {
        let state = lock(&server.state);
        let requests = state.requests.iter();
        requests
            .map(|asked| asked.authorization.is_some())
            .collect()
    };
    assert_eq!(has_token(&hub), [true; 2 + 4]);
    assert_eq!(has_token(&store), [false; 2 * 4]);

    lock(&store.state).redirects_to = Some(store.endpoint.clone());
    assert_fails(store.fetch().await, "without end");
}

#[tokio::test]
async fn a_listing_with_masked_hashes_condemns_no_cached_file() {
    let server = Server::start().await;
    lock(&server.state).masks_hashes = true;
    assert_fails(server.fetch().await, "withholds the hashes");
    server.cache_as_transformers();
    server.fetch().await.unwrap();
}

#[tokio::test]
async fn a_large_file_is_hashed_again_only_when_it_has_changed() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("shard");
    let hashes = Hashes {
        records: folder.path().join("records"),
    };
    let hash_of_file = async || {
        let files = vec![(path.clone(), Algorithm::Sha256)];
        hashes.of_all(files).await.unwrap().remove(0)
    };
    let write = |byte: u8, time: SystemTime| {
        let bytes = vec![byte; MIN_REMEMBERED_BYTES as usize];
        fs::write(&path, &bytes).unwrap();
        File::open(&path).unwrap().set_modified(time).unwrap();
        hash::sha256(bytes)
    };

    let hour = Duration::from_secs(3600);
    let unsettled = write(1, SystemTime::now() + hour);
    assert_eq!(hash_of_file().await, unsettled);
    assert!(!hashes.records.exists());

    let long_ago = SystemTime::now() - hour;
    let first = write(2, long_ago);
    assert_eq!(hash_of_file().await, first);
    let record = hashes.records.read_dir().unwrap().next().unwrap().unwrap();
    let text = fs::read_to_string(record.path()).unwrap();
    fs::write(record.path(), text.replace(&first, "remembered")).unwrap();
    assert_eq!(hash_of_file().await, "remembered");

    let second = write(3, long_ago + Duration::from_secs(10));
    assert_eq!(hash_of_file().await, second);
    fs::write(record.path(), "damaged").unwrap();
    assert_eq!(hash_of_file().await, second);
}
