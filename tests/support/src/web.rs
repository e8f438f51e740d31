//! A scripted HTTP server that stands for a user's own service, or for one that is out of bounds.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, Default)]
pub struct WebRequest {
    pub method: String,
    /// With its query.
    pub path: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Default)]
struct Shared {
    connections: AtomicUsize,
    requests: Mutex<Vec<WebRequest>>,
    has_ended: AtomicBool,
}

/// It listens on loopback until it is dropped, and answers one request at a time.
pub struct WebServer {
    pub port: u16,
    shared: Arc<Shared>,
}

impl WebServer {
    /// `script` gives the whole response. If that is empty, the connection just closes.
    pub fn start(script: impl Fn(&WebRequest) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared::default());
        let state = shared.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                if state.has_ended.load(Ordering::SeqCst) {
                    return;
                }
                state.connections.fetch_add(1, Ordering::SeqCst);
                if let Ok(request) = read_request(&stream) {
                    state.requests.lock().unwrap().push(request.clone());
                    let _ = stream.write_all(script(&request).as_bytes());
                }
            }
        });
        Self { port, shared }
    }

    /// A response for a script to give. Each line of `headers` ends with `\r\n`.
    pub fn response(status: u16, headers: &str, body: &str) -> String {
        let length = body.len();
        format!("HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\n\r\n{body}")
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    pub fn requests(&self) -> Vec<WebRequest> {
        self.shared.requests.lock().unwrap().clone()
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Ordering::SeqCst);
        // This wakes the thread, which then closes the listener.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn read_request(stream: &TcpStream) -> io::Result<WebRequest> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines();
    let first = lines.next().transpose()?.unwrap_or_default();
    let mut words = first.split(' ').map(String::from);
    let mut request = WebRequest {
        method: words.next().unwrap_or_default(),
        path: words.next().unwrap_or_default(),
        ..WebRequest::default()
    };
    for line in lines {
        let line = line?;
        let Some((name, value)) = line.split_once(": ") else {
            break;
        };
        request.headers.insert(name.to_lowercase(), value.into());
    }
    let length = request.headers.get("content-length");
    let length = length.and_then(|text| text.parse().ok()).unwrap_or(0);
    reader.take(length).read_to_string(&mut request.body)?;
    Ok(request)
}
