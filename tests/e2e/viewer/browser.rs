//! Headless Chromium, driven through ChromeDriver, and just enough HTTP to speak to loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// How long anything may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,900",
];

/// A process that ends with the test.
pub struct Process(pub Child);

impl Process {
    /// Starts `command`, and gives what follows `mark` on the first line of its output that has it.
    pub fn announcing(command: &mut Command, mark: &str) -> (Self, String) {
        let mut process = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        let rest = lines
            .find_map(|line| Some(line.unwrap().split_once(mark)?.1.to_owned()))
            .unwrap();
        (process, rest)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

/// Sends `request`, such as `GET /`, to a port of 127.0.0.1, calling it `host`.
pub fn http(port: u16, host: &str, request: &str, body: &str) -> std::io::Result<Reply> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let length = body.len();
    stream.write_all(
        format!(
            "{request} HTTP/1.1\r\nHost: {host}:{port}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .as_bytes(),
    )?;
    let mut reader = BufReader::new(stream);
    let mut headers = String::new();
    while reader.read_line(&mut headers)? > 2 {}
    headers.make_ascii_lowercase();
    let length = headers
        .lines()
        .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok(Reply {
        status: headers
            .split(' ')
            .nth(1)
            .and_then(|code| code.parse().ok())
            .unwrap_or(0),
        headers,
        body,
    })
}

pub struct Browser {
    port: u16,
    /// The path of the session, once there is one.
    session: String,
    _driver: Process,
}

impl Browser {
    /// Without Chromium and ChromeDriver on the PATH, the test is reported as skipped.
    pub fn start() -> Option<Self> {
        let find = |names: &[&str]| {
            let path = std::env::var_os("PATH")?;
            let mut places = std::env::split_paths(&path)
                .flat_map(|folder| names.iter().map(move |name| folder.join(name)));
            places.find(|file| file.is_file())
        };
        let (Some(binary), Some(driver)) = (
            find(&["chromium", "chromium-browser"]),
            find(&["chromedriver"]),
        ) else {
            coevo_testkit::skip("`chromium` and `chromedriver` are not both on the PATH");
            return None;
        };
        let (driver, port) = Process::announcing(
            Command::new(driver).arg("--port=0"),
            "successfully on port ",
        );
        let port = port.trim_end_matches('.').parse().unwrap();
        let mut browser = Self {
            port,
            session: "/session".into(),
            _driver: driver,
        };

        // Chromium refuses to run as root with its own sandbox.
        let flags: Vec<_> = FLAGS
            .into_iter()
            .chain(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .collect();
        let options = json!({
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let reply = http(
            self.port,
            "127.0.0.1",
            &format!("POST {}{path}", self.session),
            &body.to_string(),
        )
        .unwrap();
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
        serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Waits until an element that matches `selector` holds `text`.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) {
        let found = format!(
            "[...document.querySelectorAll({})].some(e => e.textContent.includes({}))",
            json!(selector),
            json!(text)
        );
        let start = Instant::now();
        while self.value(&found) != true {
            if start.elapsed() > PATIENCE {
                self.has_no_errors();
                panic!(
                    "no `{text}` in `{selector}`:\n{}",
                    self.value("document.body.innerText")
                );
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    /// Clicks with the pointer on the first match of `selector`, once there is one.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.shows(selector, "");
        let found = self.post(
            "/element",
            json!({"using": "css selector", "value": selector}),
        );
        let element = found
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap();
        self.post(&format!("/element/{element}/click"), json!({}));
    }

    pub fn press(&self, key: &str) {
        let actions = ["keyDown", "keyUp"].map(|action| json!({"type": action, "value": key}));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}),
        );
    }

    /// No script has thrown, and nothing has broken the content security policy.
    #[track_caller]
    pub fn has_no_errors(&self) {
        assert_eq!(self.post("/se/log", json!({"type": "browser"})), json!([]));
        assert_eq!(
            self.value("document.querySelector('#trouble').textContent"),
            ""
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http(
            self.port,
            "127.0.0.1",
            &format!("DELETE {}", self.session),
            "",
        );
    }
}
